"""Building blocks of the fused kernels, in which each lane of a vector holds one row."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction

import numpy as np

from polyframe.backend.radial import log2_series
from polyframe_numpy.jit.tracing import Trace
from polyframe_numpy.jit.values import Memory, Value

AHEAD = 2
_ANCHOR, _REACH = (1 + math.sqrt(2)) / 2, 0.109

Size = Value | int
"""A Python integer if it is fixed when the kernel is compiled."""


def each(trace: Trace, count: Size) -> Iterable[Size]:
    """A loop that is unrolled if its length is fixed."""
    return range(count) if isinstance(count, int) else trace.range(count)


def load_rows(trace: Trace, vectors: Memory, rows: Memory, count: Value, width: Size) -> None:
    """Transpose `count` rows into `width` vectors. Spare lanes repeat the last row."""
    scalars = trace.as_scalars(vectors)
    for lane in trace.range(trace.lanes):
        row = rows + lane.at_most(count - 1) * width
        for j in each(trace, width):
            scalars[lane + j * trace.lanes] = row[j]


def store_rows(trace: Trace, rows: Memory, vectors: Memory, count: Value, width: Size) -> None:
    """Transpose `width` vectors into `count` rows."""
    scalars = trace.as_scalars(vectors)
    for lane in trace.range(count):
        row = rows + lane * width
        for j in each(trace, width):
            row[j] = scalars[lane + j * trace.lanes]


def contract(
    trace: Trace,
    count: Size,
    depth: Size,
    term: Callable[[Size, Size], Value],
    finish: Callable[[Size, Value], None],
    start: float = -0.0,
    together: int = 2,
) -> None:
    """Call ``finish(i, start + sum over j < depth of term(i, j))`` for each i < count.

    Several sums run `together` where they can, to share loads and keep the multipliers busy.
    Unlike 0.0, a start of -0.0 costs no addition.
    """

    def group(*indices: Size) -> None:
        totals = trace.registers(len(indices), start)
        for j in each(trace, depth):
            terms = [term(i, j) for i in indices]
            for slot, value in enumerate(terms):
                totals[slot] = totals[slot] + value
        for slot, i in enumerate(indices):
            finish(i, totals[slot])

    for first in each(trace, count // together):
        group(*(together * first + i for i in range(together)))
    for i in each(trace, count % together):
        group(count // together * together + i)


def apply_radial(
    trace: Trace,
    terms: tuple[float, float, float],
    tile: Memory,
    spare: Memory,
    count: Value,
    at_zero: float = 0.0,
) -> float:
    """Replace `count` squared distances by phi / factor, and return the factor.

    `at_zero` stands for a phi that has no limit there. `spare` holds ``2 * (count + AHEAD)``
    vectors. A logarithm is a longer chain of dependent operations than a processor looks ahead, so
    each is started `AHEAD` steps before it is needed.
    """
    power, log, constant = terms
    factor = log * math.log(2) / _offset(trace).denominator if log else constant

    def start_log(p: Value) -> None:
        spare[2 * p], spare[2 * p + 1] = _split(trace, tile[p])

    if log:
        for p in trace.range(AHEAD):
            start_log(p)
    for p in trace.range(count):
        m = tile[p]
        if log:
            phi = _log2(trace, spare[2 * p], spare[2 * p + 1])
            phi = phi + constant / factor if constant else phi
        else:
            phi = m.sqrt() if power % 1 else m.like(1.0)
        for _ in range(abs(math.floor(power))):
            phi = phi * m if power > 0 else phi / m
        if power <= 0:
            phi = _is_zero(trace, m).choose(m.like(at_zero), phi)
        tile[p] = phi
        if log:
            start_log(p + AHEAD)
    return factor


def logarithm(trace: Trace, m: Value) -> Value:
    """ln(m); zero where m is zero, or has been rounded below it."""
    found = _log2(trace, *_split(trace, m)) * (math.log(2) / _offset(trace).denominator)
    return _is_zero(trace, m).choose(trace.zero, found)


def _is_zero(trace: Trace, m: Value) -> Value:
    return m <= float(np.finfo(trace.dtype).smallest_normal)


def _split(trace: Trace, m: Value) -> tuple[Value, Value]:
    """Find s, of size under `_REACH`, and e with ``m = 2**(e / unit) * (1 + s) / (1 - s)``.

    m's exponent and first mantissa bit choose an anchor: a power of 2 times `_ANCHOR` or
    `_ANCHOR` + 1/2. Those are sqrt(2) apart, so the anchor's logarithm is linear in the bits.
    """
    info, offset = np.finfo(trace.dtype), _offset(trace)
    numbers = np.array([math.inf, 1, 1.5, _ANCHOR, 2**info.nexp], info.dtype)
    exponent, one, one_and_half, mantissa, base = numbers.view(f"i{info.bits // 8}").tolist()
    leading = trace.bits(m) & (exponent | one_and_half)
    anchor = trace.numbers(leading | (mantissa - one))
    # Moved to the top of the mantissa of 2**nexp, the leading bits are added to it exactly.
    biased = trace.numbers((leading >> info.nexp) | base)
    return (m - anchor) / (m + anchor), biased * float(offset.denominator) - float(offset.numerator)


def _offset(trace: Trace) -> Fraction:
    """What `_split` subtracts, as a ratio of small integers, the lower of which is `unit`."""
    info = np.finfo(trace.dtype)
    offset: Fraction = 2**info.nexp + info.maxexp - 1 - Fraction(math.log2(_ANCHOR))
    return offset.limit_denominator(2 ** (info.nmant - info.nexp - 1))


def _log2(trace: Trace, s: Value, exponent: Value) -> Value:
    """The logarithm, times `unit`."""
    unit = _offset(trace).denominator
    series = [unit * c for c in log2_series(6 if trace.dtype.itemsize == 8 else 3, _REACH)]
    square, total = s * s, s.like(series.pop())
    for coefficient in reversed(series):
        total = total * square + coefficient
    return s * total + exponent
