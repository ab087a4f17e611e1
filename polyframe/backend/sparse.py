"""Sparse matrices in compressed rows, in generic array code."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from polyframe.backend.arrays import Array, Namespace, by_rows, gather, squared_norms
from polyframe.backend.core import Core
from polyframe.backend.radial import Radial


class Sparse(Protocol):
    """A matrix of r rows and k columns."""

    def times(self, V: Array) -> Array:
        """The matrix times ``(k, m)``."""

    def transposed_times(self, V: Array) -> Array:
        """Its transpose times ``(r, m)``."""


def row_starts(xp: Namespace, rows: Array, count: int) -> Array:
    """Where each of `count` rows begins and the last ends, given each entry's ascending row."""
    return xp.searchsorted(rows, xp.arange(count + 1, dtype=rows.dtype, device=rows.device))


def entry_rows(xp: Namespace, starts: Array, entries: int) -> Array:
    """The inverse of `row_starts`, for so many entries."""
    numbers = xp.arange(entries, dtype=starts.dtype, device=starts.device)
    return xp.searchsorted(starts, numbers, side="right") - 1


class Sliced:
    """See `Backend.sparse`.

    The standard has no scatter, so this is the sliced ELLPACK format: rows of like length are
    padded to one table, and a product gathers along it.
    """

    def __init__(
        self, backend: Core, starts: Array, columns: Array, entries: Array, width: int
    ) -> None:
        xp = backend.xp
        self._backend = backend
        self._starts = xp.astype(starts, xp.int64, copy=False)
        self._columns = xp.astype(columns, xp.int64, copy=False)
        self._entries = entries
        self._width = width

    def times(self, V: Array) -> Array:
        """See `Sparse.times`."""
        backend, xp = self._backend, self._backend.xp
        if not self._entries.shape[0]:
            shape = (self._starts.shape[0] - 1, V.shape[1])
            return xp.zeros(shape, dtype=V.dtype, device=V.device)

        def block(columns: Array, entries: Array) -> Array:
            return xp.sum(entries[..., None] * gather(xp, padded, columns), axis=1)

        padded = xp.concat([V, xp.zeros_like(V[:1, :])])
        tables, places = self._slices
        sums = [
            by_rows(xp, block, table, backend.chunk // (table[0].shape[1] * V.shape[1]), backend)
            for table in tables
        ]
        return xp.take(xp.concat(sums), places, axis=0)

    def transposed_times(self, V: Array) -> Array:
        """See `Sparse.transposed_times`."""
        return self._transpose.times(V)

    @cached_property
    def _slices(self) -> tuple[list[list[Array]], Array]:
        """Tables of columns and entries, and each row's place among all their rows."""
        xp, starts = self._backend.xp, self._starts
        lengths = starts[1:] - starts[:-1]
        tables, members, shortest = [], [], 0
        while shortest <= int(xp.max(lengths)):
            (rows,) = xp.nonzero((lengths >= shortest) & (lengths <= 2 * shortest + 3))
            shortest = 2 * shortest + 4
            if rows.shape[0]:
                own = xp.take(lengths, rows)[:, None]
                steps = xp.arange(max(int(xp.max(own)), 1), device=starts.device)
                places = xp.where(steps < own, xp.take(starts, rows)[:, None] + steps, 0)
                columns = xp.where(steps < own, gather(xp, self._columns, places), self._width)
                tables.append([columns, gather(xp, self._entries, places)])
                members.append(rows)
        return tables, xp.argsort(xp.concat(members))

    @cached_property
    def _transpose(self) -> "Sliced":
        xp = self._backend.xp
        order = xp.argsort(self._columns)
        starts = row_starts(xp, xp.take(self._columns, order), self._width)
        rows = xp.take(entry_rows(xp, self._starts, order.shape[0]), order)
        height = self._starts.shape[0] - 1
        return Sliced(self._backend, starts, rows, xp.take(self._entries, order), height)


def sparse_gradient(
    backend: Core, radial: Radial, starts: Array, columns: Array, entries: Array
) -> Callable[[Array], Array]:
    """See `Backend.sparse_gradient`."""
    xp, count = backend.xp, entries.shape[0]
    rows = entry_rows(xp, starts, count)
    totals = Sliced(backend, starts, xp.arange(count, device=backend.device), entries, count)

    def gradient(points: Array) -> Array:
        offsets = xp.take(points, rows, axis=0) - xp.take(points, columns, axis=0)
        return totals.times(backend.radial(radial.slope, squared_norms(xp, offsets)) * offsets)

    return gradient
