"""A sparse U for which U A U' is near the identity: the Vecchia approximation.

Each row of U is a contrast: one value less its prediction from a few neighbours that come earlier
in an order from coarse to fine, over the standard deviation of that difference.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import array_api_extra as xpx
import numpy as np

from polyframe.backend.arrays import Array, Namespace, gather
from polyframe.backend.earlier import EarlierSearch
from polyframe.backend.sparse import Sparse
from polyframe.operators.splines.iterative.bins import Bins
from polyframe.operators.splines.iterative.field import Field, Sites

_BLOCK = 2048
_COARSE = 16
"""One bin in so many gets twice the neighbours."""
_AROUND_BINNED = 12


class _Rows(NamedTuple):
    """Some rows of U: their flat columns and entries, and a ``(r, 1)`` factor on each."""

    columns: Array
    entries: Array
    scales: Array


class Contrasts:
    """U, for host `centres`. It has a row for each bin, and then for each centre that shares one.

    The first rows act on the bins' means, each given `count` earlier bins. The others set a
    centre's value against the means around it.
    """

    def __init__(self, field: Field, centres: Sites, bins: Bins, count: int) -> None:
        backend, xp = field.backend, field.backend.xp
        self._field = field
        self._sites = Sites(*map(backend.asarray, bins.sites))
        size = len(bins.sites.noise)
        (shared,) = np.nonzero(np.bincount(bins.of)[bins.of] > 1)
        shared = shared[np.argsort(bins.of[shared])]
        self._inner = _means_and_shared(field, bins, shared)

        def of_bins(earlier: EarlierSearch, count: int, start: int, stop: int) -> _Rows:
            own = Sites(self._sites.places[start:stop, :], self._sites.noise[start:stop])
            return self._rows(own, start, earlier(start, stop, count))

        def of_shared(_count: int, start: int, stop: int) -> _Rows:
            some = shared[start - size : stop - size]
            own = Sites(*(backend.asarray(array[some]) for array in centres))
            return self._rows(own, start, gather(xp, around, backend.asarray(bins.of[some])))

        # Every level of the order adds alike to the error, and the coarse ones are cheap to mend.
        parts: list[tuple[Callable[..., _Rows], int, int, int]] = []
        for first, stop in pairwise(sorted({0, size // _COARSE, size // 4, size})):
            earlier = backend.earlier_search(self._sites.places[:stop, :])
            own = 2 * count if stop <= size // _COARSE else count
            parts.append((partial(of_bins, earlier), own, first, stop))
        if len(shared):
            few = min(_AROUND_BINNED, size)
            around = backend.search(self._sites.places)(self._sites.places, few)
            parts.append((of_shared, few, size, size + len(shared)))
        jobs = [
            partial(rows_of, count, start, min(start + _BLOCK, stop))
            for rows_of, count, first, stop in parts
            for start in range(first, stop, _BLOCK)
        ]
        lengths = np.concatenate([np.full(stop - first, c + 1) for _, c, first, stop in parts])
        starts = np.concatenate([[0], np.cumsum(lengths)])
        columns = xp.empty(int(starts[-1]), dtype=xp.int32, device=backend.device)
        entries = xp.empty(int(starts[-1]), dtype=xp.float32, device=backend.device)
        filled, scales = 0, []
        for some_columns, some_entries, some_scales in backend.map(lambda job: job(), jobs):
            span = slice(filled, filled + some_columns.shape[0])
            columns = xpx.at(columns, span).set(some_columns, xp=xp)
            entries = xpx.at(entries, span).set(some_entries, xp=xp)
            filled = span.stop
            scales.append(some_scales)
        self._scales = xp.concat(scales)
        self._outer = backend.sparse(backend.asarray(starts), columns, entries, len(lengths))

    def times(self, V: Array) -> Array:
        """U times ``(k, m)``."""
        return self._scales * self._outer.times(self._inner.transposed_times(V))

    def transposed_times(self, V: Array) -> Array:
        """U' times a matrix."""
        return self._inner.times(self._outer.transposed_times(self._scales * V))

    def _rows(self, targets: Sites, first: int, near: Array) -> _Rows:
        """Consecutive rows, given each one's neighbouring bins."""
        backend, xp = self._field.backend, self._field.backend.xp
        own = xp.arange(first, first + near.shape[0], device=backend.device)[:, None]
        noise = gather(xp, self._sites.noise, near)
        if first < near.shape[1]:  # the first rows have too few earlier ones
            noise = xp.where(near == own, math.inf, noise)
        weights, variance = self._field.predict(targets.places, self._sites.places, near, noise)
        scale = (variance + targets.noise)[:, None] ** -0.5
        columns = xp.astype(xp.concat([own, near], axis=1), xp.int32)
        entries = _in_single_precision(xp, weights)
        return _Rows(xp.reshape(columns, (-1,)), xp.reshape(entries, (-1,)), scale)


def _in_single_precision(xp: Namespace, weights: Array) -> Array:
    """The float32 contrasts ``[1, -weights]``, which still annul a constant exactly.

    For that, the weights are rounded to a grid so coarse that float32 holds their sum too.
    """
    largest = xp.clip(xp.max(xp.abs(weights), axis=1, keepdims=True), min=1.0)
    step = 2.0 ** (xp.floor(xp.log2(largest)) - 22)
    rounded = xp.round(weights / step) * step
    own = xp.sum(rounded, axis=1, keepdims=True)
    return xp.astype(xp.concat([own, -rounded], axis=1), xp.float32)


def _means_and_shared(field: Field, bins: Bins, shared: Array) -> Sparse:
    """The matrix whose transpose maps values to the bins' means, and then the `shared` values."""
    size, k = len(bins.sites.noise), len(bins.of)
    lengths = np.ones(k, int)
    lengths[shared] = 2
    starts = np.concatenate([[0], np.cumsum(lengths)])
    columns, entries = np.empty(starts[-1], np.int32), np.ones(starts[-1])
    columns[starts[:-1]] = bins.of
    entries[starts[:-1]] = bins.shares
    columns[starts[shared] + 1] = size + np.arange(len(shared))
    place = field.backend.asarray
    return field.backend.sparse(place(starts), place(columns), place(entries), size + len(shared))
