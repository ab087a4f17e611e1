"""The logarithm and the exponential of fused kernels, by range reduction and Chebyshev series."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from polyframe.formulas.arithmetic import LN2, Number


class SeriesArithmetic(ABC):
    """An `Arithmetic` for a processor, which supplies the steps that read a number's bits.

    Parameters
    ----------
    dtype
        float32 or float64.
    reach
        The largest size of the s that `reduce` gives.
    unit
        The value of ``log(2)``.
    """

    def __init__(self, dtype: DTypeLike, reach: float, unit: int = 1) -> None:
        self.info = np.finfo(dtype)
        self.nats = LN2 / unit
        self._log_series = [unit * c for c in _log2_series(reach, float(self.info.eps))]

    @abstractmethod
    def reduce(self, x: Number) -> tuple[Number, Number]:
        """Find a small s, and e, with ``log(x) = log((1 + s) / (1 - s)) + e``."""

    @abstractmethod
    def as_exponent(self, x: Number) -> Number:
        """The power of 2 whose exponent field holds the lowest bits of x."""

    @abstractmethod
    def sqrt(self, x: Number) -> Number:
        """See `Arithmetic.sqrt`."""

    @abstractmethod
    def at_least(self, x: Number, limit: float) -> Number:
        """See `Arithmetic.at_least`."""

    @abstractmethod
    def where(self, condition: Number, chosen: Number, other: Number) -> Number:
        """See `Arithmetic.where`."""

    def log(self, x: Number) -> Number:
        """See `Arithmetic.log`."""
        return self.reduced_log(*self.reduce(x))

    def log2(self, x: Number) -> Number:
        """The binary logarithm."""
        return self.log(x) * (self.nats / LN2)

    def reduced_log(self, s: Number, e: Number) -> Number:
        """The rest of `log`, for a schedule that calls `reduce` earlier."""
        return s * _horner(self._log_series, s * s) + e

    def exp2_less(self, y: Number, one: Number) -> Number:
        """See `Arithmetic.exp2_less`."""
        bias = float(self.info.maxexp - 1)
        y = self.where(y < -bias, -bias, y)
        y = self.where(y > bias + 1, bias + 1, y)
        # Adding 1.5 * 2**nmant rounds y to a whole number, which then fills the lowest bits.
        rounder = 1.5 * 2.0**self.info.nmant + bias
        rounded = y + rounder
        fraction = y - (rounded - rounder)
        power = self.as_exponent(rounded)
        series = _horner(_exp2_series(0.5, float(self.info.eps)), fraction)
        return (power * fraction) * series + (power - one)


def exp2_less_near_zero(y: Number, reach: float, eps: float) -> Number:
    """``2**y - 1``, to this relative precision, for y up to `reach` in size."""
    return y * _horner(_exp2_series(reach, eps), y)


def _horner(coefficients: Sequence[float], x: Number) -> Number:
    """The polynomial with these coefficients, lowest first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


@cache
def _log2_series(reach: float, eps: float) -> tuple[float, ...]:
    """The polynomial p with ``log2((1 + s) / (1 - s)) = s p(s^2)``, for s up to `reach` in size."""
    taylor = [2 / (odd * LN2) for odd in range(1, 32, 2)]
    return _economised(taylor, (0, reach**2), eps / reach)


@cache
def _exp2_series(reach: float, eps: float) -> tuple[float, ...]:
    """The polynomial p with ``2^f - 1 = f p(f)``, for f up to `reach` in size."""
    taylor = [LN2**i / math.factorial(i) for i in range(1, 18)]
    return _economised(taylor, (-reach, reach), 2 * eps)


def _economised(
    taylor: list[float], domain: tuple[float, float], tolerance: float
) -> tuple[float, ...]:
    """Chebyshev economisation: drop the terms that stay under the tolerance on the domain."""
    chebyshev = np.polynomial.Polynomial(taylor).convert(domain, np.polynomial.Chebyshev)
    shortened = chebyshev.trim(tolerance).convert(kind=np.polynomial.Polynomial)
    return tuple(map(float, shortened.coef))
