"""Weighted points on the host, and merging those that repeat."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.choice import host

_NEIGHBOURS = 32
_TOO_STEEP, _TOO_CLOSE = 3e-4, 1e-7
"""Shares of the distance within which most of those neighbours lie. Under the first, two points are
merged if their values span the neighbours' range; under the second, whatever their values."""


@dataclass(frozen=True, eq=False)
class Points:
    """Float64 ``(N, n)`` places X, ``(N, m)`` values Y, and positive ``(N, 1)`` weights.

    Attributes
    ----------
    scatter
        ``(m,)``, the weighted sum of squares that merging has averaged away.
    absorbed
        How many rows it has removed.
    """

    X: Array
    Y: Array
    weights: Array
    scatter: Array = 0.0
    absorbed: int = 0

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: Array) -> "Points":
        X, Y, weights = (np.take(array, rows, axis=0) for array in (self.X, self.Y, self.weights))
        return replace(self, X=X, Y=Y, weights=weights)

    @cached_property
    def spread(self) -> Array:
        """Each input's standard deviation, exactly 0 if it is constant."""
        return np.array([column.std() * (np.ptp(column) > 0) for column in self.X.T])

    def sample(self, size: int, random: np.random.Generator) -> "Points":
        """At most `size` of the points."""
        return self if len(self) <= size else self[random.choice(len(self), size, replace=False)]

    def merged(self, first: Array) -> "Points":
        """Replace each run of rows by its weighted mean. `first` marks the rows that start one."""
        (starts,), group = np.nonzero(first), np.cumsum(first) - 1
        if len(starts) == len(self):
            return self
        weights = np.add.reduceat(self.weights, starts)
        # Averaging the offsets from a run's first row keeps equal numbers exact.
        X, Y = (
            a[starts] + np.add.reduceat(self.weights * (a - a[starts[group]]), starts) / weights
            for a in (self.X, self.Y)
        )
        scatter = self.scatter + self.weights[:, 0] @ (self.Y - Y[group]) ** 2
        return Points(X, Y, weights, scatter, self.absorbed + len(self) - len(starts))

    def flattened(self, rounding: float) -> "Points":
        """Put the points exactly in any plane that they leave only by this relative rounding.

        Otherwise the spline would tilt steeply across the plane, to fit what the rounding did.
        """
        middle, sizes = self.X.mean(axis=0), np.abs(self.X).max(axis=0)
        sizes = np.where(sizes > 0, sizes, 1)
        relative = (self.X - middle) / sizes
        if len(self) <= self.X.shape[1]:  # only the directions in their span can be rounding's
            _, roots, axes = np.linalg.svd(relative, full_matrices=False)
            variances, axes = roots**2 / len(self), axes.T
        else:
            variances, axes = np.linalg.eigh(relative.T @ relative / len(self))
        normals = axes[:, variances < (rounding / 2) ** 2]
        if not normals.size:
            return self
        return replace(self, X=self.X - (relative @ normals) @ normals.T * sizes)

    def without_repeats(self) -> "Points":
        """Merge equal rows, and put the points in an order that the given one does not affect."""
        spans, mixers = np.ptp(self.X, axis=0), np.random.default_rng(0).random(self.X.shape[1]) + 1
        key = sum(
            (x - x.min()) * (c / (s or 1)) for x, c, s in zip(self.X.T, mixers, spans, strict=True)
        )
        ordered = self[np.argsort(key)]
        return ordered.merged(np.r_[True, np.any(ordered.X[1:] != ordered.X[:-1], axis=1)])

    def without_near_repeats(self) -> "Points":
        """Merge points so close that a spline through both would be wild, or unsolvable."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        # Nearness is judged with every axis at equal spread, whatever its units or its importance.
        X = (self.X - self.X[len(self) // 2]) / np.where(self.spread > 0, self.spread, 1)
        search, links = host().search(X), [np.empty((2, 0), int)]
        if len(self) < 3:
            return self

        def around(points: Array, count: int) -> tuple[Array, Array]:
            near = search(points, min(count + 1, len(X)))
            offsets = np.take(X, near, axis=0) - points[:, None]
            return near, np.sqrt(np.einsum("rcn,rcn->rc", offsets, offsets))

        def blocks(rows: Array, count: int) -> list[Array]:
            return np.array_split(rows, 1 + len(rows) * count * X.shape[1] // 2**18)

        usual = np.median(around(X[:: -(-len(X) // 256)], _NEIGHBOURS)[1][:, -1])
        gaps = np.concatenate([around(block, 1)[1][:, 1] for block in blocks(X, 1)])
        # A point that is repeated many times with a little jitter fills its own neighbourhood.
        for count, gap in (
            (_NEIGHBOURS, _TOO_STEEP * usual),
            (16 * _NEIGHBOURS, min(_TOO_CLOSE / 10, 1e-4 / len(X))),
        ):
            for rows in blocks(np.flatnonzero(gaps < gap), count):
                near, distances = around(X[rows], count)
                values = self.Y[near]
                jumps = np.abs(values - self.Y[rows, None]) / (
                    np.ptp(values, axis=1, keepdims=True) + 1e-300
                )
                local = distances[:, 3 * near.shape[1] // 4, None]  # not the last, a stray perhaps
                limit = local * np.maximum(_TOO_STEEP * jumps.max(axis=2), _TOO_CLOSE)
                row, column = np.nonzero((distances < limit) & (near != rows[:, None]))
                links.append(np.stack([rows[row], near[row, column]]))
        ends = np.concatenate(links, axis=1)
        if not ends.size:
            return self
        graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(self),) * 2)
        groups = connected_components(graph, directed=False)[1]
        order = np.argsort(groups, kind="stable")
        return self[order].merged(np.diff(groups[order], prepend=-1) > 0)
