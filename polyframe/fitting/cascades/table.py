"""The training rows, which stay where the caller holds them and are taken a part at a time."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import Dataset

_CELLS = 2**20
_SMALL, _FEW = 100, 32
"""A table of so few rows, of which so few are distinct, holds its repeats as weights."""


class Rows(NamedTuple):
    """Float64 columns: inputs, targets or class numbers, and weights."""

    X: HostArray
    Y: HostArray
    weights: HostArray


class Table:
    """The rows that count, numbered from 0, of a `Dataset` that was read in place."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        if self.rows <= _SMALL and data.groups is None:
            self.data = self._merged()
        self._mean_weight = sum(self.data.weights[self._places(r)].sum() for r in self.in_order())
        self._mean_weight /= self.rows

    @property
    def rows(self) -> int:
        """How many there are."""
        return len(self.data.X if self.data.kept is None else self.data.kept)

    @property
    def groups(self) -> HostArray | None:
        """The caller's group of each."""
        groups = self.data.groups
        return None if groups is None else groups[self._places(np.arange(self.rows))]

    def take(self, rows: HostArray) -> Rows:
        """Some rows. The weights of all rows have a mean of 1."""
        X, Y, weights = self._cells(rows)
        return Rows(X, Y, weights / self._mean_weight)

    def targets(self, rows: HostArray) -> tuple[HostArray, HostArray]:
        """Like `take`, without the inputs."""
        places = self._places(rows)
        return np.asarray(self.data.Y[places], float), self.data.weights[places] / self._mean_weight

    def some(self, count: int, random: np.random.Generator) -> HostArray:
        """The numbers of a sample of at most `count` rows, in order."""
        return np.sort(random.choice(self.rows, min(count, self.rows), replace=False))

    def parts(self, rows: HostArray) -> list[HostArray]:
        """Split row numbers into parts that are small to `take`."""
        return np.split(rows, range(self._step, len(rows), self._step))

    def in_order(self) -> Iterator[HostArray]:
        """The `parts` of all rows."""
        for start in range(0, self.rows, self._step):
            yield np.arange(start, min(start + self._step, self.rows))

    def extremes(self) -> HostArray:
        """``(2, n)``, the least and the greatest of each input."""
        low = high = self.take(np.arange(1)).X[0]
        for rows in self.in_order():
            X = self.data.X[self._places(rows)]
            low = np.fmin(low, np.fmin.reduce(X, axis=0))
            high = np.fmax(high, np.fmax.reduce(X, axis=0))
        return np.stack([low, high])

    def digest(self) -> str:
        """Identifies the contents."""
        digest = hashlib.sha256(repr(self.data.schema).encode())
        for cells in (cells for rows in self.in_order() for cells in self.take(rows)):
            digest.update(np.ascontiguousarray(cells).data)
        if (groups := self.groups) is not None:
            digest.update(groups.data)
        return digest.hexdigest()

    @property
    def _step(self) -> int:
        return max(_CELLS // int(self.data.X.shape[1] + self.data.Y.shape[1]), 1)

    def _places(self, rows: HostArray) -> HostArray:
        return rows if self.data.kept is None else self.data.kept[rows]

    def _cells(self, rows: HostArray) -> Rows:
        arrays = self.data.X, self.data.Y, self.data.weights
        return Rows(*(np.asarray(array[self._places(rows)], float) for array in arrays))

    def _merged(self) -> Dataset:
        """A few distinct rows all fit in each batch, so a weight of 2 is the same as a repeat."""
        X, Y, weights = self._cells(np.arange(self.rows))
        cells = np.nan_to_num(np.c_[X, Y], nan=np.inf)
        _, first, places = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        if len(first) > _FEW:
            return self.data
        totals = np.bincount(places, weights[:, 0])[:, None]
        return replace(self.data, X=X[first], Y=Y[first], weights=totals, kept=None)
