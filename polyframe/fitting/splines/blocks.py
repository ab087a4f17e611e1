"""Training rows in Dask arrays, which are sampled and summed over where they lie."""

from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from polyframe.backend.arrays import Array
from polyframe.data.inputs import as_matrix, not_finite, on_host, read, same_rows
from polyframe.errors import InputError
from polyframe.fitting.splines.least_squares import Sums, normal_sums
from polyframe.fitting.splines.points import Points
from polyframe.operators.splines.package import Package

_SAMPLE = 10_000
"""The most rows that are brought to the caller."""
_FAN_IN = 4


class Blocks:
    """X, Y and the weights, in matching blocks of whole rows."""

    def __init__(self, X: Array, Y: Any, weights: Any) -> None:
        X, Y, weights = (da.asarray(array) for array in (X, Y, 1.0 if weights is None else weights))
        X, Y, weights = (
            a.compute_chunk_sizes() if np.isnan(a.size) else a for a in (X, Y, weights)
        )
        if not (X.size and Y.size and {X.ndim, Y.ndim} <= {1, 2}) or weights.shape not in (
            (),
            X.shape[:1],
        ):
            raise InputError(
                f"`X`, `Y` and `weights` have shapes {X.shape}, {Y.shape} and {weights.shape}; "
                "they must be (rows, n), (rows, m) and (rows,)"
            )
        same_rows(X, Y, "X", "Y")
        self.rows, self._starts = len(X), np.cumsum([0, *X.chunks[0]])
        arrays = map(as_matrix, (X, Y, da.broadcast_to(weights, X.shape[:1])))
        columns = [array.rechunk((X.chunks[0], -1)).to_delayed().ravel() for array in arrays]
        self._blocks = [
            delayed(_checked)(*block) for block in zip(self._starts, *columns, strict=False)
        ]

    def sample(self, seed: int) -> tuple[Array, Array, Array]:
        """Some of X, Y and the weights, in memory. Which rows does not depend on the blocks."""
        rows = np.sort(
            np.random.default_rng(seed).choice(self.rows, min(self.rows, _SAMPLE), False)
        )
        own = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        parts = map(delayed(_take), self._blocks, map(np.subtract, own, self._starts))
        X, Y, weights = map(np.concatenate, zip(*delayed(list(parts)).compute(), strict=True))
        return X, Y, weights[:, 0]

    def total(self, centres: Package, scales: Array, offset: Array) -> Sums:
        """The least-squares sums of all rows, added up in a tree."""
        shared = delayed(centres, traverse=False)
        parts = [delayed(_sums)(shared, block, scales, offset) for block in self._blocks]
        while len(parts) > 1:
            parts = [delayed(_add)(*parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
        return Sums(*parts[0].compute())


def _checked(start: int, *block: Array) -> list[Array]:
    arrays = []
    for data, name in zip(block, ("X", "Y", "weights"), strict=True):
        arrays.append(array := on_host(read(data, name)[0]))
        if not np.isfinite(array).all():
            raise not_finite(array, name, start + np.arange(len(array)))
    if np.any(arrays[2] < 0):
        raise InputError("`weights` must not be negative")
    return arrays


def _take(block: list[Array], rows: Array) -> list[Array]:
    return [array[rows] for array in block]


def _sums(centres: Package, block: list[Array], scales: Array, offset: Array) -> Sums:
    X, Y, weights = _take(block, block[2][:, 0] > 0)
    with centres.backend.scope():
        return normal_sums(centres, Points(X / scales, Y - offset, weights.astype(float)))


def _add(*parts: Sums) -> Sums:
    return Sums(*map(sum, zip(*parts, strict=True)))
