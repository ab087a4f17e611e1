"""The distinct rows of a table, with copies and repeated readings merged."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import Array, HostArray, by_rows, gather
from polyframe.backend.base import Backend
from polyframe.backend.neighbours import Search
from polyframe.errors import InputError

_RESOLUTION = 1e-13
"""Cells that differ by this share of their column's size are equal."""
_PROBES, _SURVEYED = 96, 17
_THINNING, _FEWEST_SITES = 8, 8
_SAME = 1e-3
"""A point this share of the usual spacing away from a row is that row."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The sites at which a table has rows. All its arrays are on the backend.

    Attributes
    ----------
    rows
        Float64 ``(N, n)``, a row for each site. Their order keeps neighbours close, and does not
        depend on the order in which they were given.
    places
        ``(given,)``, the site of each given row.
    sources
        ``(N,)``, the given row that each site is.
    jitter
        The distance within which readings were merged; 0 if only copies were.
    """

    backend: Backend
    rows: Array
    places: Array
    sources: Array
    jitter: float = 0.0

    @classmethod
    def of(cls, backend: Backend, X: Array) -> "Sample":
        """The sites of finite float64 ``(given, n)`` rows."""
        return cls.distinct(backend, X).merged()

    @classmethod
    def distinct(cls, backend: Backend, X: Array) -> "Sample":
        """Merge only copies. Sorting along a random direction puts those side by side."""
        xp, (given, n) = backend.xp, X.shape
        low, high = xp.min(X, axis=0), xp.max(X, axis=0)
        rounding = _RESOLUTION * xp.maximum(xp.abs(low), xp.abs(high))
        direction = backend.asarray(np.random.default_rng(0).normal(size=n))
        direction = direction / xp.where(high - low > rounding, high - low, np.inf)
        keys = X @ direction
        order = xp.argsort(keys, stable=False)
        keys = xp.take(keys, order)

        def differ(pairs: Array) -> Array:
            cells = gather(xp, X, pairs)
            return xp.any(xp.abs(cells[:, 0, :] - cells[:, 1, :]) > rounding, axis=1, keepdims=True)

        new = keys[1:] - keys[:-1] > xp.sum(rounding * xp.abs(direction))
        if not xp.all(new):
            pairs = xp.stack([order[:-1][~new], order[1:][~new]], axis=1)
            differing = by_rows(xp, differ, [pairs], backend.chunk // n)[:, 0]
            numbers = xp.clip(xp.cumulative_sum(xp.astype(~new, xp.int64)) - 1, min=0)
            new = new | xp.take(differing, numbers)
        new = xp.concat([xp.ones(1, dtype=xp.bool, device=backend.device), new])
        sources = order[new]
        if sources.shape[0] < 3:
            raise InputError(
                f"`X` has {sources.shape[0]} distinct rows (n_samples={given}); it needs at least 3"
            )
        sites = xp.cumulative_sum(xp.astype(new, xp.int64)) - 1
        places = xp.take(sites, xp.argsort(order, stable=False))
        return cls(backend, xp.take(X, sources, axis=0), places, sources)

    @property
    def size(self) -> int:
        """N, the number of sites."""
        return int(self.rows.shape[0])

    @cached_property
    def search(self) -> Search:
        """Finds the nearest sites."""
        return self.backend.approximate_search(self.rows)

    @cached_property
    def ends(self) -> Array:
        """``(2, n)``, each column's least and greatest value."""
        xp = self.backend.xp
        return xp.stack([xp.min(self.rows, axis=0), xp.max(self.rows, axis=0)])

    @cached_property
    def counts(self) -> Array:
        """Float64 ``(N,)``, how many given rows each site has."""
        xp = self.backend.xp
        if self.places.shape[0] == self.size:
            return xp.ones_like(self.rows[:, 0])
        return xp.astype(xp.unique_counts(self.places).counts, xp.float64)

    @property
    def resolution(self) -> float:
        """The distance within which a point is one of the sites."""
        return max(self.jitter, _SAME * float(np.quantile(self._survey[:, 0], 0.1)))

    @property
    def local_dimension(self) -> float:
        """The maximum-likelihood dimension of small balls (Levina and Bickel), noise included.

        In d dimensions, the logarithms of distances in a ball lie 1 / d below its radius's.
        """
        inner, outer = self._survey[:, :-1], self._survey[:, -1:] + 1e-200
        depths = np.log(outer / np.maximum(inner, 1e-6 * outer)).mean(axis=1)
        return 1 / max(float(np.median(depths)), 1e-3)

    def evenly(self, count: int) -> Array:
        """The numbers of at most so many sites, spread evenly: a stratified sample."""
        count = min(count, self.size)
        return self.backend.asarray((2 * np.arange(count) + 1) * self.size // (2 * count))

    def subset(self, sites: Array) -> "Sample":
        """The sample of these sites alone."""
        xp = self.backend.xp
        places = xp.arange(sites.shape[0], device=self.backend.device)
        return Sample(self.backend, xp.take(self.rows, sites, axis=0), places, places)

    def distances(self, sites: Array, others: Array) -> Array:
        """The ``(r, c)`` distances from ``(r,)`` sites to ``(r, c)`` others."""
        xp = self.backend.xp

        def block(sites: Array, others: Array) -> Array:
            offsets = gather(xp, self.rows, others) - gather(xp, self.rows, sites)
            return xp.sqrt(xp.vecdot(offsets, offsets))

        step = self.backend.chunk // (4 * others.shape[1] * self.rows.shape[1])
        return by_rows(xp, block, [sites[:, None], others], step)

    def nearest(self, sites: Array, count: int) -> Array:
        """``(r, count)``: each of the ``(r,)`` sites itself, and then the nearest to it."""
        return self.search(self.backend.xp.take(self.rows, sites, axis=0), min(count, self.size))

    def merged(self) -> "Sample":
        """Merge readings that lie far nearer to each other than to any other row."""
        jitter = self._jitter()
        if not jitter:
            return self
        sample = self
        while (fewer := sample._joined(jitter)).size < sample.size:
            sample = fewer
        return sample

    @cached_property
    def _survey(self) -> HostArray:
        """The ascending distances from a few sites to their neighbours."""
        probes = self.evenly(_PROBES)
        others = self.nearest(probes, _SURVEYED)[:, 1:]
        return np.asarray(self.backend.to_numpy(self.distances(probes, others)))

    def _jitter(self) -> float:
        """The radius of a site's readings, or 0. Many readings show in a thinned sample."""
        ends = self.evenly(_FEWEST_SITES)
        size = float(self.backend.xp.mean(self.distances(ends[:-1], ends[1:, None])))
        sample = self
        while sample.size >= 2 * _FEWEST_SITES:
            if radius := _gap(sample._survey, sample.size):
                return radius
            # Without clumps, balls that grow at their present rate reach the sample's size.
            growth = (sample.size / _SURVEYED) ** (1 / max(sample.local_dimension, 0.5))
            if 3 * growth * np.median(sample._survey[:, -1]) > size:
                break
            sample = sample.subset(sample.evenly(sample.size // _THINNING + 1))
        return 0.0

    def _joined(self, jitter: float) -> "Sample":
        """Join each site to one of those among its nearest that lie within the radius.

        They are ranked by lot, so that the reading which remains is a typical one.
        """
        backend, xp = self.backend, self.backend.xp
        ranks = backend.asarray(np.random.default_rng(0).permutation(self.size))

        def first(sites: Array) -> Array:
            nearest = self.nearest(sites[:, 0], _SURVEYED)
            nearest = xp.where(self.distances(sites[:, 0], nearest) <= jitter, nearest, sites)
            nearest = xp.concat([sites, nearest], axis=1)
            chosen = xp.argmin(gather(xp, ranks, nearest), axis=1, keepdims=True)
            return xp.take_along_axis(nearest, chosen, axis=1)

        sites = xp.arange(self.size, device=backend.device)
        leaders = by_rows(xp, first, [sites[:, None]], 2**14)[:, 0]
        while xp.any((theirs := xp.take(leaders, leaders)) != leaders):
            leaders = theirs
        leading = leaders == sites
        numbers = xp.cumulative_sum(xp.astype(leading, xp.int64)) - 1
        places = xp.take(numbers, xp.take(leaders, self.places))
        return Sample(self.backend, self.rows[leading], places, self.sources[leading], jitter)


def _gap(distances: HostArray, size: int) -> float:
    """A radius inside a jump of the ``(r, c)`` ascending distances that chance cannot explain.

    The fewer sites that would leave, the wider the jump must be, or they might be clusters.
    """
    readings = np.arange(1, min(distances.shape[1], size // _FEWEST_SITES))
    inner, outer = distances[:, readings - 1], distances[:, readings]
    needed = np.maximum(3 + 3 / readings, (300 * (readings + 1) / size) ** 2)
    jumps = outer / np.maximum(needed * inner, 1e-200)
    widest = jumps.argmax(axis=1, keepdims=True)
    jumps, inner, outer = (np.take_along_axis(a, widest, axis=1) for a in (jumps, inner, outer))
    for least, share in ((1, 0.5), (10, 0.15), (1000, 0.03)):
        found = jumps > least
        if found.sum() > max(share * len(found), 2):
            within, between = np.quantile(inner[found], 0.9), np.median(outer[found])
            return float(min(20 * within, np.sqrt(within * between)))
    return 0.0
