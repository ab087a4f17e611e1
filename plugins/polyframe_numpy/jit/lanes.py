"""Building blocks of the fused kernels, in which each lane of a vector holds one row."""

from collections.abc import Callable, Iterable

from polyframe_numpy.jit.tracing import Trace
from polyframe_numpy.jit.values import Memory, Value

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
    start: Value | float = -0.0,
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
