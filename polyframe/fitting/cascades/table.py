"""The training table, which stays where the caller holds it and is read a part at a time."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.data.frames import same_order
from polyframe.data.inputs import (
    as_matrix,
    check_size,
    not_finite,
    on_host,
    read,
    row_weights,
    same_rows,
)
from polyframe.errors import InputError
from polyframe.fitting.cascades.labels import read_labels

_CELLS, _SMALL, _FEW = 2**20, 1000, 32
_SEARCHED = 250_000
"""A larger table has too many rows for its copies to be learned by heart."""


class Table:
    """Inputs, targets and weights on the host. Rows of weight 0 are not counted.

    Attributes
    ----------
    classes
        The sorted labels, if the targets are labels; else None.
    low, high
        ``(n,)``, the range of each input.
    """

    def __init__(self, X: Any, Y: Any, weights: Any, labelled: bool, suffix: str = "") -> None:
        self._names = f"X{suffix}", f"Y{suffix}"
        same_order(X=X, Y=Y, weights=weights)
        self._X = as_matrix(_numbers(X, self._names[0]))
        Y = read_labels(Y, self._names[1]) if labelled else _targets(Y, self._names[1])
        self._Y, self.flat = as_matrix(Y), Y.ndim == 1 and not labelled
        same_rows(self._X, self._Y, *self._names)
        self._weights = None if weights is None else row_weights(weights, len(self._X))[:, 0]
        self._kept = None if self._weights is None else np.flatnonzero(self._weights)
        self.rows = len(self._X if self._kept is None else self._kept)
        self.inputs = self._X.shape[1]
        self.single = all(_is_single(a) for a in (self._X, self._Y)[: 1 if labelled else 2])
        self.classes = self._distinct_labels() if labelled else None
        self.outputs = self._Y.shape[1] if self.classes is None else len(self.classes)
        self._survey()
        if self.rows <= _SMALL:
            self._merge()

    def take(self, rows: Array) -> tuple[Array, Array, Array]:
        """Float64 columns: inputs, targets or class numbers, and weights."""
        rows = rows if self._kept is None else self._kept[rows]
        Y = self._Y[rows] if self.classes is None else np.searchsorted(self.classes, self._Y[rows])
        weights = np.ones(len(rows)) if self._weights is None else self._weights[rows]
        return np.asarray(self._X[rows], float), np.asarray(Y, float), weights[:, None]

    def parts(self, rows: Array) -> list[Array]:
        """Split row numbers into parts that are small to `take`."""
        return np.split(rows, range(self._step, len(rows), self._step))

    def adopt(self, training: "Table") -> None:
        """Make this a validation table for `training`."""
        known = training.classes
        if known is not None and self.classes is not None:
            if unknown := sorted(set(self.classes.tolist()) - set(known.tolist())):
                raise InputError(f"`validation` has labels that `Y` lacks: {unknown[:5]}")
            self.classes, self.outputs = known, training.outputs
        found, needed = ((table.inputs, table.outputs) for table in (self, training))
        if found != needed:
            raise InputError(f"`validation` has {found} inputs and outputs, and needs {needed}")

    def digest(self) -> str:
        """Identifies the contents."""
        digest = hashlib.sha256()
        for cells in (cells for rows in self._in_order() for cells in self.take(rows)):
            digest.update(np.ascontiguousarray(cells).data)
        return digest.hexdigest()

    def originals(self) -> Array | None:
        """For each row, the first that it is a copy of; None if there are no copies.

        Where equal inputs often have different targets, equal rows are fresh draws and not copies.
        """
        if self.rows > _SEARCHED:
            return None
        keys = [[*map(_hashes, self.take(rows)[:2])] for rows in self._in_order()]
        by_input, by_target = np.concatenate(keys, axis=1)
        _, first, places = np.unique(
            3 * by_input + by_target, return_index=True, return_inverse=True
        )
        copies, rivals = self.rows - len(first), len(first) - len(np.unique(by_input[first]))
        return first[places] if 0.05 * min(copies, len(first)) > rivals else None

    @property
    def _step(self) -> int:
        return max(_CELLS // (self.inputs + self._Y.shape[1]), 1)

    def _in_order(self) -> Iterator[Array]:
        for start in range(0, self.rows, self._step):
            yield np.arange(start, min(start + self._step, self.rows))

    def _distinct_labels(self) -> Array:
        labels = self._Y[:, 0] if self._kept is None else self._Y[self._kept, 0]
        found = [np.unique(labels[rows]) for rows in self._in_order()]
        return np.unique(np.concatenate(found))

    def _merge(self) -> None:
        """A few distinct rows all fit in each batch, so their repeats become weights."""
        X, Y, weights = self.take(np.arange(self.rows))
        cells, places = np.unique(np.c_[X, Y], axis=0, return_inverse=True)
        if len(cells) <= _FEW:
            self._X, Y = np.hsplit(cells, [self.inputs])
            self._Y = Y if self.classes is None else self.classes[Y.astype(int)]
            self._weights, self._kept, self.rows = np.bincount(places, weights[:, 0]), None, len(Y)
            self._survey()

    def _survey(self) -> None:
        """One pass, for missing cells, ranges, and the weighted moments of the targets."""
        first, origin, _ = self.take(np.arange(1))
        self.low = self.high = first[0]
        sums, total, largest = np.zeros((2, 1, 1)), 0.0, 0.0
        for rows in self._in_order():
            X, Y, weights = self.take(rows)
            for cells, name in zip((X, Y), self._names, strict=True):
                if not np.isfinite(cells).all():
                    raise not_finite(cells, name, rows if self._kept is None else self._kept[rows])
            self.low = np.fmin(self.low, X.min(axis=0))
            self.high, largest = np.fmax(self.high, X.max(axis=0)), max(largest, np.abs(Y).max())
            with np.errstate(over="ignore", invalid="ignore"):  # huge targets are refused below
                sums = sums + [weights.T @ (Y - origin) ** power for power in (1, 2)]
            total += weights.sum()
        check_size(np.abs([self.low, self.high]).max(), self._names[0])
        check_size(largest, self._names[1])
        mean, square = sums / total
        self.mean, self.spread = origin + mean, np.sqrt(np.maximum(square - mean**2, 0))
        self.mean_weight = total / self.rows


def _hashes(cells: Array) -> Array:
    bits = (cells + 0.0).view(np.uint64)  # adding zero merges its two signs
    factors = np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64)
    return (bits ^ bits >> 31) @ (factors | 1)


def _is_single(array: Array) -> bool:
    return bool(array.dtype.kind == "f" and array.itemsize <= 4)


def _targets(data: Any, name: str) -> Array:
    try:
        return _numbers(data, name)
    except InputError as error:
        if any(isinstance(cell, str) for cell in np.array(on_host(data), object).flat):
            raise InputError(
                f"`{name}` holds text; for labels, pass loss='cross-entropy'"
            ) from error
        raise


def _numbers(data: Any, name: str) -> Array:
    """An array of real numbers, such as a mapped file, is not converted or copied."""
    plain = type(data) in (np.ndarray, np.memmap) and data.dtype.kind in "biuf"
    array = data if plain else on_host(read(data, name)[0])
    if array.ndim not in (1, 2) or 0 in array.shape:
        raise InputError(
            f"`{name}` has shape {tuple(array.shape)}; it must be (rows, columns), and not empty"
        )
    return array
