"""The variance of a large package, by kriging from neighbours at every scale.

A point's nearest centres alone would all lie on one side of a gap. So it takes some from each of
several levels of an order from coarse to fine. In a wide gap or far outside, an even sample of
all the centres may do better still. Fewer centres can only leave more variance, and so the result
errs on the wide side.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from polyframe.backend.arrays import Array, by_rows, gather, squared_norms
from polyframe.backend.multipole import MAX_INPUTS
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.iterative.bins import Bins
from polyframe.operators.splines.iterative.field import Field, Sites
from polyframe.operators.splines.observations import Observations
from polyframe.operators.splines.system import System

_NEAREST = {1: 12, 2: 24, 3: 40}
_NEAREST_IN_MANY = 128
_COARSER = 6
"""The ratio between the sizes of two levels."""
_FAR = 2.0
"""From this distance in the frame, only the sample is used."""
_SAMPLE = 400


class Variance:
    """Variances in the frame, for some `Equations` and the bins of their rows."""

    def __init__(self, equations: Equations, field: Field, bins: Bins) -> None:
        backend = field.backend
        self._equations, self._field, self._bins = equations, field, bins
        self._sites = Sites(*map(backend.asarray, bins.sites))
        k, n = self._sites.places.shape
        self._directions = equations.observations.directions
        if self._directions is not None:  # each row is then a bin
            order = backend.asarray(np.argsort(bins.of))
            self._directions = gather(backend.xp, self._directions, order)
        nearest = _NEAREST.get(n, _NEAREST_IN_MANY)
        bounds = [k]
        while n <= MAX_INPUTS and bounds[-1] > 4 * nearest:
            bounds.append(bounds[-1] // _COARSER)
        spans = [(start, stop) for stop, start in pairwise([*bounds, 0])]
        self._levels = [(a, backend.search(self._sites.places[a:b, :])) for a, b in spans]

        def counts(finest: int, coarser: int) -> list[int]:
            return [min(finest if b == k else coarser, b - a) for a, b in spans]

        self._anywhere = counts(nearest, nearest // 3)
        self._among_centres = counts(nearest, nearest // 8)
        if self._directions is not None and n <= MAX_INPUTS:  # these problems have no fused kernel
            self._among_centres = counts(2 * nearest // 3, nearest // 10)

    def at(self, X: Array) -> Array:
        """Map ``(r, n)`` points, some perhaps NaN, to ``(r, 1)``."""
        backend, xp = self._field.backend, self._field.backend.xp
        reach = squared_norms(xp, backend.detach(X))
        within = reach <= _FAR**2
        variance = self._in_blocks(self._anywhere, xp.where(within, X, 0.0))
        variance = xp.where(within, variance, xp.inf)
        in_gap = variance[:, 0] > self._gap
        (rows,) = xp.nonzero(in_gap)
        if not rows.shape[0]:
            return variance
        frame, unit = self._equations.frame, self._equations.unit
        points = xp.take(X, rows, axis=0) * frame.diameter + frame.origin
        places = xp.clip(xp.cumulative_sum(xp.astype(in_gap, xp.int64)) - 1, min=0)
        coarse = xp.take(self._sample.variance(points) / unit, places, axis=0)
        return xp.where(in_gap[:, None], xp.minimum(variance, coarse), variance)

    def left_out(self, rows: Array) -> Array:
        """The ``(c, 1)`` variances of the function at some centres, each given all the others."""
        backend, xp, bins = self._field.backend, self._field.backend.xp, self._bins
        host = backend.to_numpy(rows)
        own, rest = bins.of[host], 1 - bins.shares[host]
        noise = np.where(rest > 1e-9, bins.sites.noise[own] / np.maximum(rest, 1e-9), np.inf)
        X = gather(xp, self._equations.centres, rows)
        changes = map(backend.asarray, (own[:, None], noise[:, None]))
        return self._in_blocks(self._among_centres, X, *changes)

    def _in_blocks(self, counts: list[int], *arrays: Array) -> Array:
        """Krige points from so many bins of each level. One bin's noise may be changed for each."""
        backend, xp = self._field.backend, self._field.backend.xp

        def block(X: Array, own: Array = None, remaining: Array = None) -> Array:
            levels = zip(self._levels, counts, strict=True)
            found = [start + search(backend.detach(X), count) for (start, search), count in levels]
            near = xp.concat(found, axis=1)
            noise = gather(xp, self._sites.noise, near)
            if own is not None:
                noise = xp.where(near == own, remaining, noise)
            return self._krige(X, near, noise)

        size = sum(counts) * (arrays[0].shape[1] if self._directions is None else sum(counts))
        return by_rows(xp, block, arrays, backend.chunk // size, backend)

    def _krige(self, X: Array, near: Array, noise: Array) -> Array:
        backend, xp = self._field.backend, self._field.backend.xp
        if self._directions is None:
            return self._field.predict(X, self._sites.places, near, noise)[1][:, None]
        rows = Observations(self._sites.places, self._directions).take(backend, near)
        matrix, ones = self._field.pinned(rows, noise[..., None], X[:, None, :])
        scale = xp.abs(xp.linalg.diagonal(matrix))[..., None] ** -0.5
        solved = xp.linalg.solve(scale * matrix * scale.mT, scale * ones)
        return 1 / (xp.abs(xp.sum(scale * ones * solved, axis=1)) + 1e-300)

    @cached_property
    def _gap(self) -> float:
        """A variance from which on the sample may leave less than the neighbours do."""
        backend, sample = self._field.backend, self._sample
        rows = backend.xp.arange(sample.equations.rows, device=backend.device)
        precisions = backend.detach(sample.precisions(rows) * self._equations.unit)
        return 0.5 / (float(np.median(backend.to_numpy(precisions))) + 1e-300)

    @cached_property
    def _sample(self) -> System:
        backend, equations = self._field.backend, self._equations
        frame, sites = equations.frame, self._bins.sites
        rows = np.unique(self._bins.of[: equations.centres.shape[0]])[:_SAMPLE]
        places, noise = (backend.asarray(array[rows]) for array in sites)
        centres = places * frame.diameter + frame.origin
        smoothing = (noise[:, None] + 1e-12 * frame.magnitude(equations.kernel)) * equations.unit
        settings = equations.single, frame
        return System(Equations(backend, equations.kernel, centres, smoothing, *settings))
