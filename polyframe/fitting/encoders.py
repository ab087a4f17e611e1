"""Turning the caller's columns into features in which Euclidean distance makes sense."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace, gather
from polyframe.backend.choice import host
from polyframe.data import Column, Schema, spreads
from polyframe.storage import Floats, Nested, require, stored

_WIDEST = 32
"""A category with more levels gets this many features, and not one for each level."""
_RADIAN = 180 / math.pi


class Encoder(Protocol):
    """A differentiable map from the n columns that `Schema.read` gives, to e features."""

    @property
    def sources(self) -> HostArray:
        """``(e,)``, the caller's column that each feature comes from."""

    def encode(self, xp: Namespace, X: Array) -> Array:
        """Map ``(..., r, n)`` to ``(..., r, e)``."""

    def pull_back(self, xp: Namespace, X: Array, G: Array) -> Array:
        """Turn ``(..., r, m, e)`` derivatives by the features into ``(..., r, m, n)`` by X."""


@stored(
    "plain-encoder", schema=Nested(Schema, "n"), codes=Floats("c", empty=True), fill=Floats("e")
)
@dataclass(frozen=True, eq=False)
class PlainEncoder:
    """An `Encoder` that learns nothing from Y, and keeps the caller's units.

    The features are, in this order:

    - each number, boolean or time as it is;
    - the cosines, then the sines, of the periodic columns, on circles as long as their periods;
    - the point of `lonlat` on a sphere whose great circles are 360 long;
    - for each category, a point at distance 1 from those of its other levels: one-hot, or a random
      projection of that if there are many levels. An unseen level gets the training mean;
    - a flag for each column that had a missing cell, whose other features are then the `fill`.
      Any other missing cell gives NaN.

    Attributes
    ----------
    codes
        The ``(levels + 1, width)`` features of each category, flattened one after another.
    fill
        ``(e,)``, the typical features.
    """

    schema: Schema
    codes: Array
    fill: Array

    def __check__(self) -> None:
        sizes = [(len(column.levels) + 1) * _width(column) for _, column in self.schema.special]
        require(self.codes.shape == (sum(sizes),), "the codes do not suit the categories")
        require(self.schema.inputs <= self.fill.shape[0], "there are too few features")
        require(self.fill.shape == self.sources.shape, "the fill does not suit the features")

    @classmethod
    def fitted(cls, schema: Schema, X: HostArray) -> "PlainEncoder":
        """The encoder of `Dataset.X`, on the host. `carried` moves it to a backend."""
        tables = [_codes(schema.columns[j], X[:, j]).ravel() for j in schema.categories]
        unfilled = cls(schema, np.concatenate([np.empty(0), *tables]), np.empty(0))
        fill = np.zeros(len(unfilled.sources))
        if any(column.missing for _, column in schema.special):
            features = unfilled._features(host().xp, X[:: -(-len(X) // 20_000)], 0, 0)
            seen = np.flatnonzero(~np.isnan(features).all(axis=0))
            plain = seen < len(unfilled._plain)
            fill[seen[plain]] = np.nanmedian(features[:, seen[plain]], axis=0)
            fill[seen[~plain]] = np.nanmean(features[:, seen[~plain]], axis=0)
        return cls(schema, unfilled.codes, fill)

    @cached_property
    def is_identity(self) -> bool:
        """Whether the features are the columns themselves."""
        return len(self._plain) == len(self.sources)

    @cached_property
    def sources(self) -> HostArray:
        """``(e,)``, the caller's column of each feature.

        The sphere's two equatorial axes count as the longitude, and its polar axis as the latitude.
        """
        schema = self.schema
        sphere = [schema.lonlat[0], *schema.lonlat] if schema.lonlat else []
        levels = [j for j in schema.categories for _ in range(_width(schema.columns[j]))]
        parts = [*self._plain, *self._periodic * 2, *sphere, *levels, *self._gappy]
        return np.array(parts, np.int64)

    @property
    def features(self) -> int:
        """e, the number of features."""
        return len(self.sources)

    @cached_property
    def blocks(self) -> HostArray:
        """``(e,)`` integers from 0, equal for features that must be scaled alike.

        Those are the axes of one circle, of the sphere, or of one category.
        """
        keys = self.sources.copy()
        if lonlat := self.schema.lonlat:
            keys[keys == lonlat[1]] = lonlat[0]
        flags = len(self._gappy)
        keys[len(keys) - flags :] = self.schema.inputs + np.arange(flags)
        return np.unique(keys, return_inverse=True)[1]

    def spreads(self, Z: HostArray) -> HostArray:
        """``(e,)`` robust divisors for the encoded training rows, equal within each block.

        After them, each of the caller's columns varies about as much as a standardised number.
        """
        found = spreads(Z)
        shapes = np.arange(len(self._plain), self.features - len(self._gappy))
        for block in np.unique(self.blocks[shapes]):
            members = np.flatnonzero(self.blocks == block)
            if self.schema.columns[self.sources[members[0]]].kind == "category":
                found[members] = 0.5**0.5  # two levels are then as far apart as two usual numbers
            else:
                varied = np.ptp(Z[:, members], axis=0) > 1e-9 * np.abs(Z[:, members]).max()
                found[members] = found[members][varied if varied.any() else ~varied].max()
        return found

    def encode(self, xp: Namespace, X: Array) -> Array:
        """Map ``(..., r, n)`` to float64 ``(..., r, e)``, or to itself if that `is_identity`."""
        if self.is_identity:
            return X
        Z = self._features(xp, X, 0, 0)
        return xp.where(self._filled(xp, X), self.fill, Z) if self._gappy else Z

    def pull_back(self, xp: Namespace, X: Array, G: Array) -> Array:
        """Turn ``(..., r, m, e)`` derivatives by the features into ``(..., r, m, n)`` by X.

        They are per degree for `lonlat`, per second for times, and 0 for a category or a gap.
        """
        if self.is_identity:
            return G
        G = xp.astype(G, xp.float64, copy=False)
        result = (G * self._derivatives(xp, X, 1, 0)) @ self._by_source(xp, X)
        if self.schema.lonlat:
            across = xp.sum(G * self._derivatives(xp, X, 0, 1), axis=-1, keepdims=True)
            result = result + across * self._latitude(xp, X)
        return result

    def pull_back_hessian(self, xp: Namespace, X: Array, G: Array, H: Array) -> Array:
        """Turn ``(..., r, m, e, e)`` second derivatives H into ``(..., r, m, n, n)`` by X.

        The chain rule also needs the first derivatives G by the features.
        """
        if self.is_identity:
            return H
        G, H = (xp.astype(array, xp.float64, copy=False) for array in (G, H))
        by_source = self._by_source(xp, X)
        J = self._derivatives(xp, X, 1, 0)[..., None] * by_source
        own = (G * self._derivatives(xp, X, 2, 0)) @ by_source
        curved = own[..., None] * xp.eye(X.shape[-1], dtype=xp.float64, device=X.device)
        if self.schema.lonlat:
            latitude = self._latitude(xp, X)
            J = J + self._derivatives(xp, X, 0, 1)[..., None] * latitude
            mixed = ((G * self._derivatives(xp, X, 1, 1)) @ by_source)[..., None] * latitude
            twice = xp.sum(G * self._derivatives(xp, X, 0, 2), axis=-1)[..., None, None]
            curved = curved + mixed + mixed.mT + twice * latitude[:, None] * latitude
        return J.mT @ H @ J + curved

    @cached_property
    def _plain(self) -> list[int]:
        shaped = {*self._periodic, *self.schema.categories, *(self.schema.lonlat or ())}
        return [j for j in range(self.schema.inputs) if j not in shaped]

    @cached_property
    def _periodic(self) -> list[int]:
        return [j for j, column in self.schema.special if column.period]

    @cached_property
    def _gappy(self) -> list[int]:
        return [j for j, column in self.schema.special if column.missing]

    @cached_property
    def _lookup(self) -> tuple[HostArray, HostArray, HostArray]:
        """For each feature of a category: its column, and its start and stride in `codes`."""
        rows, start = [], 0
        for j in self.schema.categories:
            column = self.schema.columns[j]
            width = _width(column)
            rows += [(j, start + k, width) for k in range(width)]
            start += (len(column.levels) + 1) * width
        columns, starts, strides = np.array(rows, np.int64).T.copy()
        return columns, starts, strides

    def _features(self, xp: Namespace, X: Array, own: int, across: int) -> Array:
        """The features before filling, differentiated so often by two columns.

        Those are each feature's `own` source, and for the sphere's equatorial axes the latitude.
        """
        X = xp.astype(X, xp.float64, copy=False)
        flags = xp.astype(xp.isnan(_columns(xp, X, self._gappy)), xp.float64)
        X = xp.where(xp.isinf(X), math.nan, X)
        level = not own and not across
        plain = _columns(xp, X, self._plain)
        parts = [plain if level else xp.full_like(plain, (own, across) == (1, 0))]
        if self._periodic:
            periods = [self.schema.columns[j].period for j in self._periodic]
            period = xp.asarray(periods, dtype=xp.float64, device=X.device)
            radius = period / (2 * math.pi)
            angle = xp.remainder(_columns(xp, X, self._periodic), period) / radius
            parts += [
                wave * radius ** (1 - own) * int(not across) for wave in _waves(xp, angle, own)
            ]
        if self.schema.lonlat:
            lon, lat = (X[..., j : j + 1] / _RADIAN for j in self.schema.lonlat)
            size = _RADIAN ** (1 - own - across)
            parts += [size * wave * _waves(xp, lat, across)[0] for wave in _waves(xp, lon, own)]
            parts.append(size * _waves(xp, lat, own)[1] * int(not across))
        if self.schema.categories:
            columns, starts, strides = (xp.asarray(a, device=X.device) for a in self._lookup)
            cells = xp.take(X, columns, axis=-1)
            codes = xp.astype(xp.where(xp.isnan(cells), 0.0, cells), xp.int64)
            parts.append(gather(xp, self.codes, starts + codes * strides) * int(level) + 0 * cells)
        return xp.concat([*parts, flags * int(level)], axis=-1)

    def _derivatives(self, xp: Namespace, X: Array, own: int, across: int) -> Array:
        """``(..., r, 1, e)``"""
        found = self._features(xp, X, own, across)
        found = xp.where(self._filled(xp, X), 0.0, found) if self._gappy else found
        return found[..., None, :]

    @cached_property
    def _fillers(self) -> HostArray:
        """``(gappy, e)``, 1 where a gap in that column fills that feature."""
        flags = len(self._gappy)
        blocks = self.blocks[: self.features - flags]
        own = [blocks[np.argmax(self.sources == j)] for j in self._gappy]
        return np.pad(np.equal.outer(own, blocks).astype(float), ((0, 0), (0, flags)))

    def _filled(self, xp: Namespace, X: Array) -> Array:
        """``(..., r, e)``, whether each feature is replaced by the `fill`."""
        gaps = xp.astype(xp.isnan(_columns(xp, X, self._gappy)), xp.float64)
        return gaps @ xp.asarray(self._fillers, device=X.device) > 0

    def _by_source(self, xp: Namespace, X: Array) -> Array:
        """``(e, n)``, 1 at each feature's source."""
        sources = xp.asarray(self.sources, device=X.device)
        return xp.astype(sources[:, None] == xp.arange(X.shape[-1], device=X.device), xp.float64)

    def _latitude(self, xp: Namespace, X: Array) -> Array:
        """``(n,)``, 1 at the latitude."""
        assert self.schema.lonlat is not None
        chosen = xp.arange(X.shape[-1], device=X.device) == self.schema.lonlat[1]
        return xp.astype(chosen, xp.float64)


def _columns(xp: Namespace, X: Array, positions: list[int]) -> Array:
    return xp.take(X, xp.asarray(positions, dtype=xp.int64, device=X.device), axis=-1)


def _waves(xp: Namespace, angle: Array, order: int) -> tuple[Array, Array]:
    """The derivatives of this order of the cosine and the sine."""
    cosine, sine = xp.cos(angle), xp.sin(angle)
    for _ in range(order):
        cosine, sine = -sine, cosine
    return cosine, sine


def _width(column: Column) -> int:
    return min(len(column.levels), _WIDEST)


def _codes(column: Column, cells: HostArray) -> HostArray:
    """``(levels + 1, width)``: each level's features, then their mean over the training rows."""
    levels = len(column.levels)
    counts = np.bincount(cells[~np.isnan(cells)].astype(np.int64), minlength=levels)[:levels]
    if levels <= _WIDEST:
        codes = np.eye(levels)
    else:
        codes = np.random.default_rng(0).normal(size=(levels, _WIDEST))
        codes /= np.linalg.norm(codes, axis=1, keepdims=True)
        codes[np.argsort(-counts, kind="stable")[:_WIDEST]] = np.eye(_WIDEST)
    return np.r_[codes, [counts @ codes / max(counts.sum(), 1)]] / math.sqrt(2)  # type: ignore[no-any-return]
