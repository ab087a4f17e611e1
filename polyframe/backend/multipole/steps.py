"""The four heavy steps of the fast multipole method, in generic array code.

Numbers are float64 arrays of the backend; tables and spans are on the host. Expansions are
``(boxes, m, padded terms)``. Ragged boxes are cut into pieces of equal length, so that each step
is a batch of matrix products.
"""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from polyframe.backend.arrays import Array, HostArray, gather
from polyframe.backend.core import Core
from polyframe.backend.multipole import chebyshev
from polyframe.backend.multipole.boxes import Boxes, Neighbours
from polyframe.backend.multipole.translations import Translation, padded
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion

_PIECE = 16


class Summing(Core, Protocol):
    """What the method needs of a `Backend`."""

    def __hash__(self) -> int: ...
    def kernel_sum(self, expansion: Expansion) -> Callable[[Array], Array]: ...
    def sum_rows(self, rows: Array, groups: Array, count: int) -> Array: ...
    def multipole_steps(self) -> "Steps": ...


class Steps:
    """The generic steps on one backend. A plugin may override any of them."""

    def __init__(self, backend: Summing) -> None:
        self._backend = backend

    def pair_cost(self, radial: Radial) -> float:
        """How many of `translate`'s multiplications take the time of one pair in `near`."""
        return 40.0 if radial.cutoff is None else 400.0

    def moments(self, centres: Array, weights: Array, boxes: Boxes, size: int) -> Array:
        """For each box, the weighted sums of the Chebyshev terms at its centres. None is empty.

        Weights that are ``(k, m, 1 + n)`` also weigh the terms' gradients.
        """
        backend, xp, n = self._backend, self._backend.xp, centres.shape[1]
        pieces = _Pieces(boxes.spans)
        m, terms = weights.shape[1], chebyshev.term_count(n, size)
        weights = weights if weights.ndim == 3 else weights[..., None]
        parts = []
        for batch in self._batches(len(pieces.rows), _PIECE * terms):
            own = self._real(self._take(weights, pieces.rows[batch]), pieces.real[batch])
            places = self._within(centres, boxes, pieces, batch)
            part = own[..., 0].mT @ chebyshev.basis(xp, places, size)
            for slot, orders in zip(
                range(1, own.shape[-1]), chebyshev.partials(n, 1), strict=False
            ):
                slopes = chebyshev.basis(xp, places, size, orders) * (2 / boxes.width)
                part = part + own[..., slot].mT @ slopes
            parts.append(part)
        flat = xp.reshape(xp.concat(parts), (-1, m * terms))
        sums = backend.sum_rows(flat, backend.asarray(pieces.boxes), len(boxes.spans))
        return self._widen(xp.reshape(sums, (-1, m, terms)), padded(terms))

    def translate(
        self,
        expansions: Array,
        table: HostArray,
        translation: Translation,
        total: Array | None = None,
    ) -> Array:
        """For each row of the table, the sum of its boxes' expansions, each by its column's map.

        It is added to the `total`, if there is one, which may be overwritten.
        """
        backend, xp = self._backend, self._backend.xp
        m, length = expansions.shape[1], translation.column_signs.shape[1]
        if total is None:
            total = self._zeros(len(table), m, length)
        used = np.flatnonzero(table.max(axis=0, initial=-1) >= 0)
        for number in np.unique(translation.which[used]):
            matrix = backend.asarray(translation.matrix(number))
            rows, columns = matrix.shape
            if not rows:
                continue
            sources = xp.concat([self._zeros(1, m, rows), expansions[..., :rows]])
            part = self._zeros(len(table) * m, columns)
            for j in used[translation.which[used] == number]:
                before = backend.asarray(translation.row_signs[j, :rows, None])
                after = backend.asarray(translation.column_signs[j, :columns])
                taken = xp.reshape(self._take(sources, table[:, j] + 1), (-1, rows))
                part = part + taken @ (before * matrix * after)
            total = total + self._widen(xp.reshape(part, (-1, m, columns)), length)
        return total

    def evaluate(
        self,
        polynomials: Array,
        size: int,
        numbers: HostArray,
        boxes: Boxes,
        X: Array,
        derivative: int,
        total: Array,
    ) -> Array:
        """Add to the ``(r, m, n**derivative)`` total, which may be overwritten, the partial
        derivatives of the polynomials with these numbers at the rows of X in their boxes.
        """
        xp, n = self._backend.xp, X.shape[1]
        pieces, terms = _Pieces(boxes.spans), chebyshev.term_count(n, size)
        parts = []
        for batch in self._batches(len(pieces.rows), _PIECE * terms):
            own = self._take(polynomials, numbers[pieces.boxes[batch]])[..., :terms].mT
            places = self._within(X, boxes, pieces, batch)
            partials = chebyshev.partials(n, derivative)
            values = [chebyshev.basis(xp, places, size, orders) @ own for orders in partials]
            parts.append(xp.stack(values, axis=-1) * (2 / boxes.width) ** derivative)
        return total + self._by_row(parts, pieces, X.shape[0])

    def near(
        self,
        radial: Radial,
        power: int,
        centres: Array,
        weights: Array,
        X: Array,
        neighbours: Neighbours,
    ) -> Array:
        """The ``(r, m, n**power)`` sums of ``phi(x, c) * weights`` over each row's near centres.

        Each term is multiplied by the outer product of `power` copies of ``x - c``. With two
        copies, the sum at a centre is NaN for orders up to 2 with no shift. Weights that are
        ``(k, m, n)`` stand for their inner products with ``x - c``.
        """
        backend, (r, n), m = self._backend, X.shape, weights.shape[1]
        counts = np.diff(neighbours.near).sum(axis=(1, 2))
        order = np.argsort(-counts)  # so that the pieces of a batch are about as long
        pieces = _Pieces(neighbours.spans[order])
        boxes = order[pieces.boxes]
        longest = max(backend.chunk // _PIECE, 1)
        parts, first = [], 0
        while first < len(boxes):
            count = int(counts[boxes[first]])
            batch = slice(first, first + max(longest // max(count, m), 1))
            first = batch.stop
            points = self._take(X, pieces.rows[batch])
            rows, real = _spread(neighbours.near[boxes[batch]], count)
            total = self._zeros(len(rows), _PIECE, m, n**power)
            for start in range(0, count, longest):
                some = np.s_[:, start : start + longest]
                own = self._real(self._take(weights, rows[some]), real[some])
                others = self._take(centres, rows[some])
                total = total + self._pairs(radial, power, others, own, points)
            parts.append(total)
        return self._by_row(parts, pieces, r)

    def _pairs(self, radial: Radial, power: int, centres: Array, weights: Array, X: Array) -> Array:
        backend, xp, n = self._backend, self._backend.xp, X.shape[-1]
        offsets = [X[..., j : j + 1] - centres[..., j : j + 1].mT for j in range(n)]
        squared = sum((offset**2 for offset in offsets[1:]), offsets[0] ** 2)
        undefined = radial.shifted(xp, squared) == 0 if power == 2 and radial.order <= 2 else None
        phi = backend.radial(radial, squared)
        if undefined is not None:
            phi = xp.where(undefined, xp.full_like(phi, math.nan), phi)
        sums = []
        for axes in np.ndindex((n,) * power):
            product = math.prod((offsets[axis] for axis in axes), start=phi)
            if weights.ndim == X.ndim:
                sums.append(product @ weights)
            else:
                sums.append(sum((product * offsets[j]) @ weights[..., j] for j in range(n)))
        return xp.stack(sums, axis=-1)

    def _real(self, weights: Array, real: HostArray) -> Array:
        """The weights in the slots that are real, and zero in the others."""
        mask = self._backend.asarray(real.reshape(real.shape + (1,) * (weights.ndim - 2)))
        return self._backend.xp.where(mask, weights, self._backend.xp.zeros_like(weights))

    def _batches(self, count: int, numbers: int) -> Iterator[slice]:
        step = max(self._backend.chunk // numbers, 1)
        return (slice(first, first + step) for first in range(0, count, step))

    def _within(self, points: Array, boxes: Boxes, pieces: "_Pieces", batch: slice) -> Array:
        """The places of the pieces' points in their boxes, from -1 to 1."""
        middles = self._backend.asarray(boxes.middles[pieces.boxes[batch], None])
        return (self._take(points, pieces.rows[batch]) - middles) * (2 / boxes.width)

    def _by_row(self, parts: list[Array], pieces: "_Pieces", r: int) -> Array:
        """Put the results of the pieces in the order of the rows; other rows get zeros."""
        xp, shape = self._backend.xp, parts[0].shape[2:]
        slots = np.zeros(r, np.int64)
        slots[pieces.rows[pieces.real]] = 1 + np.flatnonzero(pieces.real)
        flat = [xp.reshape(part, (-1, *shape)) for part in parts]
        return self._take(xp.concat([self._zeros(1, *shape), *flat]), slots)

    def _take(self, array: Array, rows: HostArray) -> Array:
        return gather(self._backend.xp, array, self._backend.asarray(rows))

    def _widen(self, array: Array, length: int) -> Array:
        zeros = self._zeros(*array.shape[:-1], length - array.shape[-1])
        return self._backend.xp.concat([array, zeros], axis=-1)

    def _zeros(self, *shape: int) -> Array:
        xp = self._backend.xp
        return xp.zeros(shape, dtype=xp.float64, device=self._backend.device)


class _Pieces:
    """Spans, cut into pieces of equal length.

    Attributes
    ----------
    boxes
        The span of each piece.
    rows, real
        ``(pieces, length)``. Slots that are not real repeat the span's last row.
    """

    def __init__(self, spans: HostArray) -> None:
        counts = -((spans[:, 0] - spans[:, 1]) // _PIECE)
        self.boxes = np.repeat(np.arange(len(spans)), counts)
        starts, stops = spans[self.boxes].T
        rows = (starts + _PIECE * _ramps(counts))[:, None] + np.arange(_PIECE)
        self.real = rows < stops[:, None]
        self.rows = np.minimum(rows, stops[:, None] - 1)


def _spread(spans: HostArray, length: int) -> tuple[HostArray, HostArray]:
    """List the rows in ``(b, j, 2)`` spans as ``(b, length)``, and say which slots are real."""
    counts = np.diff(spans)[..., 0]
    real = np.arange(length) < counts.sum(axis=1, keepdims=True)
    rows = np.zeros(real.shape, np.int64)
    rows[real] = np.repeat(spans[..., 0].ravel(), counts.ravel()) + _ramps(counts.ravel())
    return rows, real


def _ramps(counts: HostArray) -> HostArray:
    """``range(count)`` for each count, end to end."""
    return np.asarray(np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts))
