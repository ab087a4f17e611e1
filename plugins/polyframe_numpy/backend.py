"""The NumPy backend's overrides. SciPy and the compiler load when they are first needed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from polyframe import Backend
from polyframe.seam.arrays import Array
from polyframe.seam.neighbours import Search
from polyframe.seam.polytope import PullBack
from polyframe.seam.profiles import look_up
from polyframe.seam.radial import Radial
from polyframe.seam.solvers import Solver
from polyframe.seam.sums import Expansion
from polyframe_numpy.threads import each, serial_blas, thread_count

_ROTATED = 16
"""Up to this size, many eigenproblems are solved faster by rotations than by LAPACK."""


def _fused(kind: str, expansion: Expansion) -> Callable[..., Array]:
    from polyframe_numpy.sums import Fused

    return Fused(kind, expansion)


class NumpyBackend(Backend):
    """NumPy on the CPU."""

    def __init__(self) -> None:
        super().__init__("numpy", np, "cpu")

    def to_numpy(self, array: Array) -> Array:
        return array

    @property
    def workers(self) -> int:
        return thread_count()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        return each(function, items)

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        if matrices.shape[-1] <= _ROTATED and matrices.dtype == np.float64:
            from polyframe_numpy.jacobi import eigh

            return eigh(matrices)
        values, vectors = zip(*self._in_parts(np.linalg.eigh, matrices), strict=True)
        return np.concatenate(values), np.concatenate(vectors)

    def eigvalsh(self, matrices: Array) -> Array:
        if matrices.shape[-1] <= _ROTATED // 2:
            return self.eigh(matrices)[0]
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

    def polytope_layer(self, X: Array, values: Array) -> tuple[Array, PullBack]:
        from polyframe_numpy.layers import layer

        return layer(X, values)

    def interpolate(
        self, heights: Array, knots: Array, shares: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        (low, rise, places), shares = look_up(np, heights, knots), shares[:, None]

        def pull_back(G: Array) -> Array:
            upper = G * shares
            sums = np.bincount(places.ravel(), (G - upper).ravel(), heights.size)
            sums[1:] += np.bincount(places.ravel(), upper.ravel(), heights.size - 1)
            return sums.astype(G.dtype).reshape(heights.shape)

        return low + rise * shares, pull_back

    def cholesky(self, matrix: Array) -> Solver:
        from polyframe_numpy.solvers import cholesky

        return cholesky(matrix)

    def pivoted(self, matrix: Array) -> Solver:
        from polyframe_numpy.solvers import pivoted

        return pivoted(matrix)

    def search(self, sample: Array) -> Search:
        from polyframe_numpy import trees

        rows, n = sample.shape
        if n <= trees.INPUTS:
            return trees.tree_search(sample)
        products = super().search(sample)
        return trees.rotated_search(sample, products) if rows > 500 * n else products

    def sum_rows(self, rows: Array, groups: Array, count: int) -> Array:
        return np.stack([np.bincount(groups, column, count) for column in rows.T], axis=1)

    def smallest(self, matrix: Array, count: int) -> Array:
        columns = np.argpartition(matrix, count - 1, axis=1)[:, :count]
        order = np.argsort(np.take_along_axis(matrix, columns, axis=1), axis=1)
        return np.take_along_axis(columns, order, axis=1)
