"""The distinct places of the rows. Rows that repeat are merged into one site."""

from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.data import spreads
from polyframe.fitting.splines.rows import Rows

_NEIGHBOURS = 32
_COPY, _TOO_STEEP, _TOO_CLOSE = 3e-3, 3e-4, 1e-7
"""Shares of the distance within which most of those neighbours lie. Under the first, two sites are
merged if their values agree; under the second, if they span the neighbours' range; under the
third, whatever their values."""
_AGREE = 1e-6
"""Values that differ by this share of their size are the same but for rounding."""
_COMPARED_OUTPUTS = 8


@dataclass(frozen=True, eq=False)
class Sites:
    """``(k, e)`` features X, ``(k, m)`` mean values Y, and ``(k,)`` weights, on the host.

    Attributes
    ----------
    groups
        ``(k,)``, or None.
    scatter
        ``(k, m)``, the weighted sum of squares of a site's readings about their mean.
    replicates
        ``(k,)``, the degrees of freedom of that sum. A copy of a row adds none.
    copies
        ``(k,)``, the factor by which exact copies have raised each weight.
    of_row
        ``(N,)``, each training row's site, or -1 if it is left out.
    """

    X: HostArray
    Y: HostArray
    weights: HostArray
    groups: HostArray | None
    scatter: HostArray
    replicates: HostArray
    copies: HostArray
    of_row: HostArray

    @classmethod
    def of(cls, rows: Rows, kept: HostArray | None = None) -> "Sites":
        """The sites of all rows, or of the `kept` ones, in an order that theirs does not affect."""
        count = len(rows)
        none, ones = np.zeros(count), np.ones(count)
        scatter = np.zeros(rows.Y.shape)
        sites = cls(
            rows.features, rows.Y, rows.weights, rows.groups, scatter, none, ones, np.arange(count)
        )
        sites = sites if kept is None or kept.all() else sites[np.flatnonzero(kept)]
        sites = sites._without_repeats()._without_near_repeats()
        if rows.rounding > 1e-10:
            sites = replace(sites, X=_flattened(sites.X, rows.rounding))
        return sites

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, chosen: HostArray) -> "Sites":
        renumbered = np.full(len(self) + 1, -1)
        renumbered[chosen] = np.arange(len(chosen))
        return Sites(
            np.take(self.X, chosen, axis=0),
            np.take(self.Y, chosen, axis=0),
            self.weights[chosen],
            None if self.groups is None else self.groups[chosen],
            np.take(self.scatter, chosen, axis=0),
            self.replicates[chosen],
            self.copies[chosen],
            renumbered[self.of_row],
        )

    @property
    def has_groups(self) -> bool:
        """Whether there are at least two."""
        return self.groups is not None and bool(np.ptp(self.groups))

    def without(self, dropped: HostArray) -> "Sites":
        """All but the sites with these numbers."""
        return self[np.delete(np.arange(len(self)), dropped)] if len(dropped) else self

    def outputs(self, chosen: tuple[int, ...] | HostArray) -> "Sites":
        """The same sites, with only some outputs."""
        return replace(self, Y=self.Y[:, chosen], scatter=self.scatter[:, chosen])

    def merged(self, labels: HostArray) -> "Sites":
        """One site for each label from 0, at the weighted mean of those that have it.

        Its `scatter` and `replicates` are only those that they had.
        """
        order = np.argsort(labels, kind="stable")
        starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
        first = order[starts]

        def total(array: HostArray) -> HostArray:
            return np.add.reduceat(np.take(array, order, axis=0), starts)

        def mean(array: HostArray) -> HostArray:
            # Averaging the offsets from one member keeps equal numbers exact.
            offsets = self.weights[:, None] * (array - array[first][labels])
            return array[first] + total(offsets) / weights[:, None]

        weights = total(self.weights)
        return Sites(
            mean(self.X),
            mean(self.Y),
            weights,
            None if self.groups is None else self.groups[first],
            total(self.scatter),
            total(self.replicates),
            weights / total(self.weights / self.copies),
            np.append(labels, -1)[self.of_row],
        )

    def _as_readings(self, labels: HostArray, exact: bool) -> "Sites":
        """Merge repeats. Those whose values differ are replicates, which show the noise.

        Those whose values agree are one observation. If they are `exact` copies their weights
        still add, so that a weight of 2 and a repeated row give the same surface.
        """
        merged = self.merged(labels)
        count = np.bincount(labels)
        (shared,) = np.nonzero(count[labels] > 1)
        own = labels[shared]
        deviations = self.Y[shared] - merged.Y[own]
        scatter = merged.scatter.copy()
        np.add.at(scatter, own, self.weights[shared, None] * deviations**2)
        differ = (np.abs(deviations) > self._tolerance(shared)).any(axis=1)
        replicated = np.bincount(own, differ, len(merged)) > 0
        copies = np.where(replicated, 1, count)
        return replace(
            merged,
            weights=merged.weights if exact else merged.weights / copies,
            scatter=scatter,
            replicates=merged.replicates + (count - 1) * replicated,
            copies=merged.copies * copies if exact else merged.copies,
        )

    def _tolerance(self, chosen: HostArray) -> HostArray:
        """How far rounding may have moved the values of these sites."""
        spread = self.Y[:: -(-len(self) // 1000)].std(axis=0)
        return np.asarray(np.minimum(_AGREE * (np.abs(self.Y[chosen]) + spread), 1e-3 * spread))

    def _without_repeats(self) -> "Sites":
        low, spans = self.X.min(axis=0), np.ptp(self.X, axis=0)
        mixers = np.random.default_rng(0).random(len(low)) + 1
        key = np.einsum("kn,n->k", self.X - low, mixers / np.where(spans > 0, spans, 1))
        ordered = self[np.argsort(key)]
        first = np.r_[True, np.any(ordered.X[1:] != ordered.X[:-1], axis=1)]
        return ordered if first.all() else ordered._as_readings(np.cumsum(first) - 1, exact=True)

    def _without_near_repeats(self) -> "Sites":
        """Merge copies, and sites so close that a spline through both would be wild."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        if len(self) < 3 or not (links := self._near_repeats()).size:
            return self
        graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(len(self),) * 2)
        labels = connected_components(graph, directed=False)[1].astype(np.int64)
        return self._as_readings(labels, exact=False)

    def _near_repeats(self) -> HostArray:
        """``(2, pairs)``. Every axis is at equal spread, whatever its units or its importance."""
        X = (self.X - self.X[len(self) // 2]) / spreads(self.X)
        compared = slice(None, None, -(-self.Y.shape[1] // _COMPARED_OUTPUTS))
        Y, search = self.Y[:, compared], host().search(X)

        def around(rows: HostArray, count: int) -> tuple[HostArray, HostArray]:
            near = search(X[rows], min(count + 1, len(X)))
            offsets = np.take(X, near, axis=0) - X[rows, None]
            return near, np.sqrt(np.einsum("rcn,rcn->rc", offsets, offsets))

        def batches(rows: HostArray, count: int) -> list[HostArray]:
            size = len(rows) * min(count, len(X)) * max(X.shape[1], Y.shape[1])
            return np.array_split(rows, min(1 + size // 2**18, len(rows))) if len(rows) else []

        def reach(count: int) -> float:
            some = batches(everyone[:: -(-len(X) // 64)], count)
            return float(np.median(np.concatenate([around(b, count)[1][:, -1] for b in some])))

        everyone = np.arange(len(X))
        gaps = np.concatenate([around(rows, 1)[1][:, 1] for rows in batches(everyone, 1)])
        # A site that is repeated many times with a little jitter fills its own neighbourhood.
        count, usual = _NEIGHBOURS, reach(_NEIGHBOURS)
        if usual < _COPY * np.linalg.norm(np.ptp(X, axis=0)):
            wider = reach(16 * count)
            count, usual = (16 * count, wider) if usual < _COPY * wider else (count, usual)
        links = [np.empty((2, 0), np.int64)]
        for rows in batches(np.flatnonzero(gaps < _COPY * usual), count):
            near, distances = around(rows, count)
            values = Y[near]
            jumps = np.abs(values - Y[rows, None])
            steepness = (jumps / (np.ptp(values, axis=1, keepdims=True) + 1e-300)).max(axis=2)
            agree = (jumps <= self._tolerance(rows)[:, None, compared]).all(axis=2)
            limit = np.where(agree, _COPY, np.maximum(_TOO_STEEP * steepness, _TOO_CLOSE))
            local = distances[:, 3 * near.shape[1] // 4, None]  # not the last, a stray perhaps
            row, column = np.nonzero((distances < limit * local) & (near != rows[:, None]))
            links.append(np.stack([rows[row], near[row, column]]))
        return np.concatenate(links, axis=1)


def _flattened(X: HostArray, rounding: float) -> HostArray:
    """Put the places exactly in any plane that they leave only by this relative rounding.

    Otherwise the spline would tilt steeply across the plane, to fit what the rounding did.
    """
    sizes = np.abs(X).max(axis=0)
    sizes = np.where(sizes > 0, sizes, 1)
    relative = (X - X.mean(axis=0)) / sizes
    if len(X) <= X.shape[1]:  # only the directions in their span can be rounding's
        _, roots, axes = np.linalg.svd(relative, full_matrices=False)
        variances, axes = roots**2 / len(X), axes.T
    else:
        variances, axes = np.linalg.eigh(relative.T @ relative / len(X))
    normals = axes[:, variances < (rounding / 2) ** 2]
    return X - (relative @ normals) @ normals.T * sizes if normals.size else X
