"""The arithmetic with which `polyframe.formulas` records LLVM instructions on vectors."""

import math
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from polyframe.formulas.elementary import SeriesArithmetic
from polyframe_numpy.jit.tracing import Trace
from polyframe_numpy.jit.values import Value

_ANCHOR = (1 + math.sqrt(2)) / 2
_REACH = 0.109


class VectorArithmetic(SeriesArithmetic):
    """Functions of a trace's vectors."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace.dtype, _REACH, _bias(trace.dtype).denominator)
        self._trace = trace

    def reduce(self, x: Value) -> tuple[Value, Value]:
        """Reduce by half octaves, which saves a term of the series.

        x's exponent and first mantissa bit choose an anchor: a power of 2 times `_ANCHOR` or
        `_ANCHOR` + 1/2. Those are sqrt(2) apart, so the anchor's logarithm is linear in the bits.
        """
        trace, info = self._trace, self.info
        numbers = np.array([math.inf, 1, 1.5, _ANCHOR, 2**info.nexp], info.dtype)
        exponent, one, one_and_half, mantissa, base = numbers.view(f"i{info.bits // 8}").tolist()
        leading = trace.bits(x) & (exponent | one_and_half)
        anchor = trace.numbers(leading | (mantissa - one))
        # Moved to the top of the mantissa of 2**nexp, the leading bits are added to it exactly.
        biased = trace.numbers((leading >> info.nexp) | base)
        bias = _bias(trace.dtype)
        return (x - anchor) / (x + anchor), biased * float(bias.denominator) - float(bias.numerator)

    def as_exponent(self, x: Value) -> Value:
        return self._trace.numbers(self._trace.bits(x) << self.info.nmant)

    def sqrt(self, x: Value) -> Value:
        return x.sqrt()

    def at_least(self, x: Value, limit: float) -> Value:
        return x.at_least(limit)

    def where(self, condition: Value, chosen: Value | float, other: Value) -> Value:
        return condition.choose(other.like(chosen), other)


@cache
def _bias(dtype: np.dtype[Any]) -> Fraction:
    """What `reduce` subtracts, as a ratio of integers so small that the result is exact."""
    info = np.finfo(dtype)
    bias: Fraction = 2**info.nexp + info.maxexp - 1 - Fraction(math.log2(_ANCHOR))
    return bias.limit_denominator(2 ** (info.nmant - info.nexp - 1))


def nats(dtype: np.dtype[Any]) -> float:
    """`Arithmetic.nats`, for those who prepare a kernel's constants."""
    return math.log(2) / _bias(dtype).denominator
