"""How a cascade sees features: on a common scale, and some of them through tables of heights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace, gather
from polyframe.backend.profiles import look_up
from polyframe.storage import Floats, Integers, Maybe, require, stored

_LINEAR = 3.0
"""Up to about this many spreads from the median, a column is scaled linearly."""
_STRAIGHT = 1e3
"""A reach at which a flag is scaled linearly."""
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
    def fitted(cls, X: HostArray, span: HostArray, steps: HostArray) -> "Squashing":
        """Give each column of a sample a spread of 1, or none if its `span` is zero.

        A column whose entry of `steps` is not NaN is only centred, and multiplied by that.
        """
        low, median, high = np.quantile(X, [0.16, 0.5, 0.84], axis=0)
        extent = np.where(span > 0, span, 1.0)
        spread = ((X - median) / extent).std(axis=0) * extent
        # A column that mostly holds one value, such as a flag or a pixel at the edge, is
        # measured by its range: its rare cells would otherwise swamp the other columns.
        sparse = (high == low) | (span == 0)
        reach = _LINEAR * np.where(sparse, extent / 2, np.minimum((high - low) / 2, spread))
        reach = np.where(np.isnan(steps), reach, _STRAIGHT)
        Z = np.arcsinh((X - median) / reach)
        gain = 1 / np.where(sparse, 1 / _LINEAR, Z.std(axis=0))
        gain = np.where(np.isnan(steps), gain, steps * _STRAIGHT)
        return cls(median, reach, Z.mean(axis=0), gain * (span > 0))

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

    def __check__(self) -> None:
        rising = np.all(np.diff(self.marks.ravel()) >= 0)
        require(
            rising and np.all(self.marks[:, -1] > self.marks[:, 0] + 1), "knots are out of order"
        )

    @classmethod
    def at(cls, places: dict[int, HostArray]) -> "Knots":
        """The knots at these rising places in some columns, which are in order."""
        low, span = np.array([(knots[0], np.ptp(knots)) for knots in places.values()]).T
        marks = np.tile(np.linspace(2, 3, 1 + max(map(len, places.values()))), (len(places), 1))
        for row, knots, start, size in zip(marks, places.values(), low, span, strict=True):
            row[: len(knots)] = (knots - start) / size
        marks += _APART * np.arange(len(places))[:, None]
        return cls(np.array(list(places)), low, span, marks)

    def locate(self, xp: Namespace, Z: Array) -> tuple[Array, Array]:
        """For float64 ``(..., n)``, the ``(..., p)`` knots below, and shares of the way onwards.

        Outside its knots a profile is flat.
        """
        unit = self._unit(xp, Z)
        place = xp.where(unit > 0, xp.where(unit < 1, unit, 1.0), 0.0) + self.marks[:, 0]
        flat, marks = xp.reshape(place, (-1,)), xp.reshape(self.marks, (-1,))
        above = xp.searchsorted(marks, flat, side="right")
        knot = above - 1
        below = xp.take(marks, knot)
        share = xp.reshape((flat - below) / (xp.take(marks, above) - below), place.shape)
        return xp.reshape(knot % self.marks.shape[1], place.shape), share + 0 * unit

    def slope(self, xp: Namespace, Z: Array, knot: Array) -> Array:
        """The derivative of each share."""
        (p, size), unit = self.marks.shape, self._unit(xp, Z)
        marks = xp.reshape(self.marks, (-1,))
        places = knot + xp.arange(0, p * size, size, device=knot.device)
        gap = gather(xp, marks, places + 1) - gather(xp, marks, places)
        return xp.where((unit >= 0) & (unit < 1), 1 / (gap * self.span), 0.0)

    def _unit(self, xp: Namespace, Z: Array) -> Array:
        return (xp.take(Z, self.columns, axis=-1) - self.low) / self.span


class Seen(NamedTuple):
    """Squashed ``(..., r, e)`` features, and where they lie among the knots, as ``(..., p, r)``."""

    Z: Array
    knots: Knots | None = None
    knot: Array = None
    share: Array = None

    @classmethod
    def of(cls, xp: Namespace, Z: Array, knots: Knots | None) -> "Seen":
        """Find the places of Z."""
        if knots is None:
            return cls(Z)
        return cls(Z, knots, *(array.mT for array in knots.locate(xp, Z)))

    def read(self, xp: Namespace, heights: Array) -> tuple[Array, Array]:
        """Interpolate ``(s, c, p, K)`` heights, giving ``(..., s, c, p, r)``, and their rises."""
        low, rise, _ = look_up(xp, heights, self.knot)
        return low + rise * self.share[..., None, :, :], rise

    def by_features(self, xp: Namespace, by_share: Array) -> Array:
        """Turn a ``(..., p, r)`` gradient by the shares into one by Z."""
        assert self.knots is not None
        by_column = by_share.mT * self.knots.slope(xp, self.Z, self.knot.mT)
        return scattered(xp, by_column, self.knots.columns, self.Z.shape[-1])


@stored(
    "cascade-inputs",
    direct=Integers("d", below="n", empty=True),
    gains=Floats("s 1 d", empty=True),
    heights=Maybe(Floats("s channels p K")),
)
@dataclass(frozen=True, eq=False)
class Inputs:
    """What each of s members takes: the `direct` features times its `gains`, then its profiles.

    A profile is a piecewise linear function of one feature, with these `heights` at the knots.
    """

    direct: Array
    gains: Array
    heights: Array | None

    def __check__(self) -> None:
        require(np.all(np.diff(self.direct) >= 0), "the direct features are out of order")

    @property
    def width(self) -> int:
        """How many inputs a member takes."""
        profiles = 0 if self.heights is None else self.heights.shape[1] * self.heights.shape[2]
        return int(self.direct.shape[0] + profiles)

    def __call__(self, xp: Namespace, seen: Seen) -> Array:
        """Map ``(..., 1, r, e)`` features to ``(..., s, r, width)``."""
        direct = (
            xp.take(seen.Z, self.direct, axis=-1) * self.gains if self.direct.shape[0] else None
        )
        if self.heights is None:
            return direct
        found, _ = seen.read(xp, self.heights)
        *stack, channels, p, r = found.shape
        columns = xp.reshape(found, (*stack, channels * p, r))
        return columns.mT if direct is None else xp.concat([direct.mT, columns], axis=-2).mT

    def pull_back(self, xp: Namespace, seen: Seen, G: Array) -> Array:
        """Turn a gradient by the inputs into one by the features, summed over the members."""
        d, result = self.direct.shape[0], 0.0
        if d:
            by_direct = xp.sum(G[..., :d] * self.gains, axis=-3, keepdims=True)
            result = scattered(xp, by_direct, self.direct, seen.Z.shape[-1])
        if self.heights is None:
            return result
        _, rise = seen.read(xp, self.heights)
        by_height = xp.reshape(G.mT[..., d:, :], (*G.shape[:-2], *rise.shape[-3:]))
        by_share = xp.sum(by_height * rise, axis=(-4, -3))[..., None, :, :]
        return result + seen.by_features(xp, by_share)

    def by_feature(self, xp: Namespace, seen: Seen, amounts: Array) -> Array:
        """Add up ``(..., width)`` amounts by the feature that each input comes from."""
        d, e, result = self.direct.shape[0], seen.Z.shape[-1], 0.0
        if d:
            result = scattered(xp, amounts[..., :d], self.direct, e)
        if self.heights is None or seen.knots is None:
            return result
        by_profile = xp.reshape(amounts[..., d:], (*amounts.shape[:-1], *self.heights.shape[1:3]))
        return result + scattered(xp, xp.sum(by_profile, axis=-2), seen.knots.columns, e)


def scattered(xp: Namespace, G: Array, columns: Array, count: int) -> Array:
    """Place G's columns at these sorted positions among `count` columns of zeros."""
    every = xp.arange(count, device=G.device)
    places = xp.clip(xp.searchsorted(columns, every), max=columns.shape[0] - 1)
    return xp.where(xp.take(columns, places) == every, xp.take(G, places, axis=-1), 0.0)
