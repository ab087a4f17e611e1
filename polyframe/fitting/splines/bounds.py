"""Limits on a spline's outputs, such as zero for rain.

The model is the spline, cut off at the limits. That never moves it away from a truth that lies
within them, and it is the median of the random function when that is cut off too.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace
from polyframe.data import Dataset, frames
from polyframe.errors import InputError
from polyframe.storage import Floats, require, stored

_FAR = 8.0
"""A limit that is so many standard deviations away is never met."""
_TAIL = 0.2316419, (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
"""Of the normal distribution's tail, to 1e-7: Abramowitz and Stegun, 26.2.17."""


@stored("bounds", low=Floats("m", finite=False), high=Floats("m", finite=False))
@dataclass(frozen=True, eq=False)
class Bounds:
    """The ``(m,)`` limits, infinite where there is none."""

    low: Array
    high: Array

    def __check__(self) -> None:
        require(np.all(self.low < self.high), "a lower bound is not below the upper")

    @classmethod
    def read(cls, given: Any, data: Dataset) -> "Bounds":
        """Check the argument of `fit_spline`, on the host."""
        outputs, names = data.Y.shape[1], data.output_names or ()
        low, high = np.full(outputs, -math.inf), np.full(outputs, math.inf)
        if not isinstance(given, Mapping):
            _fill(low, high, given)
            return cls(low, high)
        for key, pair in given.items():
            if key not in (names or range(outputs)):
                raise InputError(f"`bounds` names {key!r}, which is no column of `Y`")
            j = names.index(key) if names else key
            _fill(low[j : j + 1], high[j : j + 1], pair)
        return cls(low, high)

    def resized(self, outputs: int) -> "Bounds":
        """For another number of outputs, if all had the same limits. Those are on the host."""
        if outputs == len(self.low):
            return self
        if (self.low != self.low[0]).any() or (self.high != self.high[0]).any():
            raise InputError(f"the outputs have different bounds, so `Y` needs {len(self.low)}")
        return Bounds(np.full(outputs, self.low[0]), np.full(outputs, self.high[0]))

    def check(self, data: Dataset) -> None:
        """Raise if a value lies outside by more than float32 rounds. The limits are on the host."""
        slack = np.finfo(np.float32).eps * np.abs(data.Y)
        outside = (data.Y + slack < self.low) | (data.Y - slack > self.high)
        if outside.any():
            row, j = np.argwhere(outside)[0].tolist()
            title = "`Y`" if data.flat else frames.title("Y", data.output_names, j)
            number = row if data.kept is None else data.kept[row]
            raise InputError(
                f"{title} is {data.Y[row, j]:g} in row {number}, outside the bounds "
                f"({self.low[j]:g}, {self.high[j]:g}); mend the row, or widen `bounds`"
            )

    def clip(self, xp: Namespace, values: Array) -> Array:
        """Cut off ``(..., m)`` values."""
        low, high = (xp.astype(limit, values.dtype) for limit in (self.low, self.high))
        return xp.where(values < low, low, xp.where(values > high, high, values))

    def passing(self, xp: Namespace, values: Array) -> Array:
        """The derivative of `clip`: 0 where it cuts, and else 1."""
        return xp.astype(~((values < self.low) | (values > self.high)), values.dtype)

    def variance(self, xp: Namespace, mean: Array, variance: Array) -> Array:
        """That of a normal variable once it is cut off."""
        spread = xp.sqrt(variance + 1e-300)
        a, b = (
            xp.clip(xp.where(xp.isinf(limit), limit, (_finite(xp, limit) - mean) / spread), *_RANGE)
            for limit in (self.low, self.high)
        )
        below, above = _upper_tail(xp, -a), _upper_tail(xp, b)
        at_a, at_b = _density(xp, a), _density(xp, b)
        first = a * below + b * above + at_a - at_b
        second = a**2 * below + b**2 * above + (1 - below - above) + a * at_a - b * at_b
        return variance * xp.abs(second - first**2)


_RANGE = -_FAR, _FAR


def _fill(low: HostArray, high: HostArray, pair: Any) -> None:
    """Write a pair of limits, each of which is None, a number, or one for each output."""
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise InputError(f"`bounds` has {pair!r}; pass (low, high), with None for no limit")
    for limits, given in zip((low, high), pair, strict=True):
        items = list(given) if np.ndim(given) else [given] * len(limits)
        if len(items) != len(limits) or not all(isinstance(a, Real | None) for a in items):
            raise InputError(f"`bounds` has {given!r}; pass None, a number, or {len(limits)}")
        limits[:] = [limit if a is None else a for limit, a in zip(limits, items, strict=True)]
    if not np.all(low < high):
        raise InputError(f"`bounds` has {pair!r}; the lower limit must be below the upper")


def _finite(xp: Namespace, limit: Array) -> Array:
    """An infinite limit must stay out of the arithmetic, or gradients become NaN."""
    return xp.where(xp.isinf(limit), 0.0, limit)


def _density(xp: Namespace, z: Array) -> Array:
    return xp.exp(-(z**2) / 2) / math.sqrt(math.tau)


def _upper_tail(xp: Namespace, z: Array) -> Array:
    rate, coefficients = _TAIL
    t = 1 / (1 + rate * xp.abs(z))
    series = 0.0
    for coefficient in coefficients:
        series = (series + coefficient) * t
    tail = _density(xp, z) * series
    return xp.where(z < 0, 1 - tail, tail)
