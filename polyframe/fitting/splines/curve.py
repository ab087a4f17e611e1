"""Points along a space-filling curve, on which every dyadic cube is one run."""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.fitting.splines.points import Points

_BITS = 30
_FEWEST = 500
"""There is nothing to gain from dividing the data's box into fewer bins than this."""


@dataclass(frozen=True, eq=False)
class Curve:
    """Points in Morton order.

    Attributes
    ----------
    reach
        ``(N,)``, the side of the smallest dyadic cube that holds a point and the one before. The
        points whose reach exceeds h are a sample with one point in each occupied cube of side h.
    resolution
        The side of the smallest cubes, within which the order is arbitrary.
    """

    points: Points
    reach: Array
    resolution: float

    @classmethod
    def through(cls, points: Points) -> "Curve":
        """Sort the points."""
        n, low = points.X.shape[1], points.X.min(axis=0)
        step = (np.ptp(points.X, axis=0).max() or 1.0) / (2**_BITS - 1)
        digits = ((points.X - low) / step).astype(np.int32)
        width = _BITS if n <= 2 else _BITS // 2
        spaced = sum((np.arange(2**15) >> bit & 1) << (n * bit) for bit in range(15))
        words = []
        for shift in range(0, _BITS, width):  # least significant first
            word = np.zeros(len(points), np.int64)
            for part in range(0, width, 15):
                for j in range(n):
                    word |= np.take(spaced, digits[:, j] >> (shift + part) & 0x7FFF) << (
                        n * part + j
                    )
            words.append(word)
        order = np.argsort(words[0]) if len(words) == 1 else np.lexsort(words)
        digits = np.take(digits, order, axis=0)
        differing = np.bitwise_or.reduce((digits[1:] ^ digits[:-1]).T)
        levels = np.r_[_BITS + 1, np.frexp(differing)[1]]
        return cls(points[order], np.ldexp(step, levels), step)

    def binned(self, smoothing: float, order: int) -> Points:
        """Average within the cubes in which the kernel varies less than the mean's noise.

        The smoothed spline could not have followed the detail that this removes.
        """
        first, weights = np.ones(len(self.reach), bool), self.points.weights[:, 0]
        side, total = self.reach.min(), np.r_[0, np.cumsum(weights)]
        allowed = smoothing / 2
        largest = self.reach[0] / 2 * _FEWEST ** (-1 / self.points.X.shape[1])
        while 2 * weights.min() * side**order <= allowed and side <= 1.001 * largest:
            (inner,) = np.nonzero(self.reach == side)
            bounds = np.r_[np.flatnonzero(self.reach > side), len(first)]
            cube = np.searchsorted(bounds, inner)
            first[inner] = (total[bounds[cube]] - total[bounds[cube - 1]]) * side**order > allowed
            side *= 2
        return self.points.merged(first)
