"""The root of a tree, and the Morton order of points in it."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from polyframe.backend.arrays import HostArray

_MARGIN = 1 / 64
_SIDES = {1: (1,), 2: (1, 1.375), 3: (1, 1.25, 1.625)}
"""From each to the next, a box's volume about doubles."""


@dataclass(frozen=True, eq=False)
class Cube:
    """The root of a tree: its lowest corner, ``(n,)``, and the length of its sides."""

    corner: HostArray
    side: float

    @classmethod
    def around(cls, *point_sets: HostArray) -> "Cube":
        """A cube that holds the points, with a margin.

        Its side is one of the `_SIDES` times a power of 2, so that trees share their matrices.
        """
        columns = list(zip(*(points.T for points in point_sets), strict=True))
        low = np.array([min(part.min() for part in parts) for parts in columns])
        high = np.array([max(part.max() for part in parts) for parts in columns])
        extent = float((high - low).max()) or 1.0
        side = _round_side(len(low), extent * (1 + _MARGIN))
        step = 2.0 ** math.floor(math.log2(side * _MARGIN / 4))  # so the boxes' middles are exact
        return cls(np.floor(low / step - 1) * step, side)

    def grown(self, factor: int) -> "Cube":
        """A wider cube with the same middle."""
        return Cube(self.corner - self.side * (factor // 2 - 0.5), self.side * factor)

    def variants(self) -> list["Cube"]:
        """This cube, and those with the other `_SIDES` that are less than twice as wide."""
        n, cubes = len(self.corner), [self]
        while len(cubes) < len(_SIDES[n]):
            cubes.append(Cube(self.corner, _round_side(n, 1.01 * cubes[-1].side)))
        return cubes

    def holds(self, X: HostArray) -> HostArray:
        """Which rows lie inside. A row with a NaN does not."""
        inside = np.ones(len(X), bool)
        for column, low in zip(X.T, self.corner, strict=True):
            inside &= (column >= low) & (column <= low + self.side)
        return inside

    def keys(self, X: HostArray, depth: int) -> HostArray:
        """Morton keys: the bits of each row's box at this depth, interleaved across the axes."""
        n = X.shape[1]
        keys = np.zeros(len(X), np.int64)
        for column, low in zip(X.T, self.corner, strict=True):
            cells = ((column - low) * (2**depth / self.side)).astype(np.int64)
            np.minimum(cells, 2**depth - 1, out=cells)
            keys <<= 1
            if depth <= _SPREAD_BITS:
                keys |= _spread_bits(n)[cells]
                continue
            for first in range(0, depth, _SPREAD_BITS):
                keys |= _spread_bits(n)[(cells >> first) & (2**_SPREAD_BITS - 1)] << (first * n)
        return keys


def _round_side(n: int, least: float) -> float:
    octave = 2.0 ** math.floor(math.log2(least))
    return min(side * octave for side in (*_SIDES[n], 2) if side * octave >= least)


_SPREAD_BITS = 14


@cache
def _spread_bits(n: int) -> HostArray:
    """For each small integer, the one whose bits are the same but n places apart."""
    numbers = np.arange(2**_SPREAD_BITS)
    return np.asarray(sum(((numbers >> bit) & 1) << (bit * n) for bit in range(_SPREAD_BITS)))
