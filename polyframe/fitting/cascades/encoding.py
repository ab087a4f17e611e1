"""What a cascade sees of its raw inputs: scaled columns, and a table of heights for some."""

import math
from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, Namespace, gather
from polyframe.storage import (
    Floats,
    Integers,
    stored,
)

_LINEAR = 3.0
"""Up to about this many spreads from the median, a column is scaled linearly."""
_MOST_PROFILES, _MOST_PIECES, _ROWS_A_PIECE = 64, 512, 4
_APART = 4.0
"""Each profile's knots are mapped to [0, 1], then moved along by this, to be searched as one."""


@stored(
    "squashing",
    median=Floats("n"),
    reach=Floats("n", above=0),
    mean=Floats("n"),
    gain=Floats("n", least=0),
)
@dataclass(frozen=True, eq=False)
class Squashing:
    """Sees x as ``(asinh((x - median) / reach) - mean) * gain``; each is float64 ``(n,)``."""

    median: Array
    reach: Array
    mean: Array
    gain: Array

    @classmethod
    def fitted(cls, X: Array, span: Array, length: float) -> "Squashing":
        """Give each column of a sample the same spread, or none if its `span` is zero.

        Rows then have about this `length`; a layer's centres have length 1.
        """
        low, median, high = np.quantile(X, [0.16, 0.5, 0.84], axis=0)
        extent = np.where(span > 0, span, 1.0)
        spread = ((X - median) / extent).std(axis=0) * extent
        # A column that mostly holds one value, such as a flag or a pixel at the edge, is
        # measured by its range: its rare cells would otherwise swamp the other columns.
        sparse = high == low
        reach = _LINEAR * np.where(sparse, extent / 2, np.minimum((high - low) / 2, spread))
        Z = np.arcsinh((X - median) / reach)
        gain = (span > 0) / np.where(sparse, 1 / _LINEAR, Z.std(axis=0))
        norm = math.sqrt(np.sum(Z.var(axis=0) * gain**2))
        return cls(median, reach, Z.mean(axis=0), gain * length / max(norm, 1.0))

    def __call__(self, xp: Namespace, X: Array) -> Array:
        return (xp.asinh((X - self.median) / self.reach) - self.mean) * self.gain

    def slope(self, xp: Namespace, X: Array) -> Array:
        """The derivative of each cell."""
        return self.gain / xp.hypot(X - self.median, self.reach)


@stored(
    "knots",
    columns=Integers("p", below="n"),
    low=Floats("p"),
    span=Floats("p", above=0),
    marks=Floats("p K"),
)
@dataclass(frozen=True, eq=False)
class Knots:
    """The quantiles of p columns, between which their profiles are linear.

    Attributes
    ----------
    columns
        ``(p,)``, which inputs have a profile.
    low, span
        ``(p,)``, their ranges once squashed.
    marks
        ``(p, K + 1)``, rising throughout. A column with fewer knots is padded past its end.
    """

    columns: Array
    low: Array
    span: Array
    marks: Array

    @classmethod
    def fitted(cls, Z: Array) -> "Knots | None":
        """None if no column has three values, or very many have."""
        pieces, found = min(max(len(Z) // _ROWS_A_PIECE, 2), _MOST_PIECES), {}
        for column in range(Z.shape[1]):
            values, counts = np.unique(Z[:, column].round(9), return_counts=True)
            if len(values) > pieces:  # a common value takes one knot, and leaves the rest
                ranks = np.cumsum(np.minimum(counts, len(Z) / pieces))
                wanted = np.linspace(ranks[0], ranks[-1], pieces + 1)
                values = np.unique(values[np.searchsorted(ranks, wanted)])
            if len(values) > 2:
                found[column] = values
            if len(found) > _MOST_PROFILES:
                return None
        if not found:
            return None
        low, span = np.array([(knots[0], np.ptp(knots)) for knots in found.values()]).T
        marks = np.tile(np.linspace(2, 3, 1 + max(map(len, found.values()))), (len(found), 1))
        for row, knots, start, size in zip(marks, found.values(), low, span, strict=True):
            row[: len(knots)] = (knots - start) / size
        return cls(
            np.array(list(found)), low, span, marks + _APART * np.arange(len(found))[:, None]
        )

    def locate(self, xp: Namespace, Z: Array) -> tuple[Array, Array, Array]:
        """For float64 ``(..., n)``, three ``(..., p)`` arrays.

        They are the knot below, the share of the way from there to the
        next, and that share's derivative. Outside its knots a profile is flat.
        """
        marks, unit = xp.reshape(self.marks, (-1,)), xp.take(Z, self.columns, axis=-1)
        unit = (unit - self.low) / self.span
        inside, zero = (unit >= 0) & (unit < 1), xp.zeros_like(unit)
        place = xp.where(inside, unit, xp.astype(unit >= 1, unit.dtype)) + self.marks[:, 0]
        knot = xp.searchsorted(marks, xp.reshape(place, (-1,)), side="right") - 1
        knot = xp.reshape(knot, place.shape)
        below = gather(xp, marks, knot)
        gap = gather(xp, marks, knot + 1) - below
        knot = knot % self.marks.shape[1]
        return knot, (place - below) / gap, xp.where(inside, 1 / (gap * self.span), zero)
