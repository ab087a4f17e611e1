"""The NumPy backend's overrides. SciPy and the compiler load when they are first needed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from polyframe import Backend
from polyframe.seam.arrays import Array
from polyframe.seam.neighbours import Search
from polyframe.seam.radial import Radial
from polyframe.seam.solvers import Solver
from polyframe.seam.sums import Expansion
from polyframe_numpy.threads import each, serial_blas, thread_count

_TREE_INPUTS = 12
"""Past this many coordinates a tree prunes too little to beat matrix products."""


def _fused(kind: str, expansion: Expansion) -> Callable[..., Array]:
    from polyframe_numpy.sums import Fused

    return Fused(kind, expansion)


class NumpyBackend(Backend):
    """NumPy on the CPU."""

    def __init__(self) -> None:
        super().__init__("numpy", np, "cpu")

    def to_numpy(self, array: Array) -> Array:
        return array

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        return each(function, items)

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        values, vectors = zip(*self._in_parts(np.linalg.eigh, matrices), strict=True)
        return np.concatenate(values), np.concatenate(vectors)

    def eigvalsh(self, matrices: Array) -> Array:
        return np.concatenate(self._in_parts(np.linalg.eigvalsh, matrices))

    def _in_parts(self, function: Callable[[Array], Any], matrices: Array) -> list[Any]:
        if matrices.shape[-1] >= 1000:
            return [function(matrices)]
        parts = min(thread_count(), len(matrices)) if matrices.size > 2**16 else 1
        if parts > 1:
            return list(each(function, np.array_split(matrices, parts)))
        with serial_blas():
            return [function(matrices)]

    def kernel_sum(self, expansion: Expansion) -> Callable[[Array], Array]:
        if expansion.radial.cutoff is not None:
            return super().kernel_sum(expansion)
        return _fused("sum", expansion)

    def kernel_gradient(self, expansion: Expansion) -> Callable[[Array, Array], Array]:
        if expansion.radial.cutoff is not None:
            return super().kernel_gradient(expansion)
        return _fused("gradient", expansion)

    def kernel_matrix(
        self, radial: Radial, centres: Array, diagonal: Array, left: Array, right: Array
    ) -> Array:
        if radial.cutoff is not None:
            return super().kernel_matrix(radial, centres, diagonal, left, right)
        no_tail = np.empty((0, 0))
        matrix = _fused("matrix", Expansion(radial, centres, right, no_tail))(centres, left)
        np.einsum("...ii->...i", matrix)[...] += diagonal[..., 0]
        return matrix

    def cholesky(self, matrix: Array) -> Solver:
        from polyframe_numpy.solvers import cholesky

        return cholesky(matrix)

    def pivoted(self, matrix: Array) -> Solver:
        from polyframe_numpy.solvers import pivoted

        return pivoted(matrix)

    def search(self, sample: Array) -> Search:
        if sample.shape[1] > _TREE_INPUTS:
            return super().search(sample)
        from scipy.spatial import KDTree

        tree = KDTree(sample, leafsize=16, balanced_tree=False)

        def nearest(X: Array, count: int) -> Array:
            workers = thread_count() if len(X) * count > 4096 else 1
            return np.reshape(tree.query(X, count, workers=workers)[1], (len(X), count))

        return nearest

    def sum_rows(self, rows: Array, groups: Array, count: int) -> Array:
        return np.stack([np.bincount(groups, column, count) for column in rows.T], axis=1)

    def smallest(self, matrix: Array, count: int) -> Array:
        columns = np.argpartition(matrix, count - 1, axis=1)[:, :count]
        order = np.argsort(np.take_along_axis(matrix, columns, axis=1), axis=1)
        return np.take_along_axis(columns, order, axis=1)
