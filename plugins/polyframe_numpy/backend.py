"""The NumPy backend's overrides. SciPy and the compiler load when they are first needed."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.earlier import EarlierSearch
from polyframe.backend.hulls import Hulls
from polyframe.backend.mesh import Spread
from polyframe.backend.multipole.steps import Steps
from polyframe.backend.neighbours import Search
from polyframe.backend.ordering import FEW_INPUTS
from polyframe.backend.polytope import PullBack
from polyframe.backend.profiles import look_up
from polyframe.backend.radial import Radial
from polyframe.backend.sparse import Sparse
from polyframe.backend.sums import Expansion
from polyframe_numpy.plain import PlainBackend
from polyframe_numpy.threads import blas_threads, each, thread_count

_WIDE = 64
"""Past so many inputs and rows, or eight times the outputs, BLAS's products beat a fused kernel."""
_IN_LANES = 64
"""Up to this size, eigenproblems are solved faster side by side than by LAPACK."""


def _fused(kind: str, expansion: Expansion) -> Callable[..., Array]:
    from polyframe_numpy.kernels.fused import Fused

    return Fused(kind, expansion)


def _fastest(
    kind: str, expansion: Expansion, generic: Callable[[Expansion], Callable[..., Array]]
) -> Callable[..., Array]:
    if expansion.radial.cutoff is not None:
        return generic(expansion)
    fused, n, m = _fused(kind, expansion), expansion.centres.shape[-1], expansion.weights.shape[-1]
    if (n <= _WIDE and m <= 8 * _WIDE) or (expansion.radial.needs_differences and n > 4):
        return fused
    products = cache(lambda: generic(expansion))
    return lambda X, *G: (products() if X.shape[-2] > _WIDE else fused)(X, *G)


def _fit_lanes(matrices: Array) -> bool:
    return bool(
        len(matrices) > 2 and matrices.shape[-1] <= _IN_LANES and matrices.dtype == np.float64
    )


def _in_lanes(matrices: Array, vectors: bool) -> tuple[Array, Array]:
    from polyframe_numpy.kernels.eigen import eigh

    return eigh(matrices, vectors)


def _in_parts(function: Callable[[Array], Any], matrices: Array) -> list[Any]:
    parts = min(thread_count(), len(matrices)) if matrices.size > 2**16 else 1
    if parts > 1:
        return list(each(function, np.array_split(matrices, parts)))
    with blas_threads(thread_count() if matrices.shape[-1] >= 1000 else 1):
        return [function(matrices)]


class NumpyBackend(PlainBackend):
    """NumPy on the CPU, with fused kernels."""

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        if _fit_lanes(matrices):
            return _in_lanes(matrices, vectors=True)
        values, vectors = zip(*_in_parts(np.linalg.eigh, matrices), strict=True)
        return np.concatenate(values), np.concatenate(vectors)

    def eigvalsh(self, matrices: Array) -> Array:
        if _fit_lanes(matrices):
            return _in_lanes(matrices, vectors=False)[0]
        return np.concatenate(_in_parts(np.linalg.eigvalsh, matrices))

    def kernel_sum(self, expansion: Expansion) -> Callable[[Array], Array]:
        return _fastest("sum", expansion, super().kernel_sum)

    def kernel_gradient(self, expansion: Expansion) -> Callable[[Array, Array], Array]:
        return _fastest("gradient", expansion, super().kernel_gradient)

    def kernel_curvature(self, expansion: Expansion) -> Callable[[Array], Array]:
        if expansion.radial.cutoff is not None or expansion.centres.shape[-1] > _WIDE // 2:
            return super().kernel_curvature(expansion)
        return _fused("curvature", expansion)

    def radial(self, radial: Radial, squared: Array) -> Array:
        from polyframe_numpy.kernels.fused import apply

        return apply(radial, squared) if radial.cutoff is None else super().radial(radial, squared)

    def kernel_matrix(
        self, radial: Radial, centres: Array, diagonal: Array, left: Array, right: Array
    ) -> Array:
        if radial.cutoff is not None:
            return super().kernel_matrix(radial, centres, diagonal, left, right)
        no_tail = np.zeros((centres.shape[-1] + 2, right.shape[-1]), centres.dtype)
        matrix = _fused("matrix", Expansion(radial, centres, right, no_tail))(centres, left)
        np.einsum("...ii->...i", matrix)[...] += diagonal[..., 0]
        return matrix

    def multipole_steps(self) -> Steps:
        from polyframe_numpy.multipole import FusedSteps

        return FusedSteps(self)

    def cosine(self, turns: Array) -> Array:
        from polyframe_numpy.kernels.cosine import cosine

        return cosine(turns)

    def polytope_layer(self, X: Array, values: Array) -> tuple[Array, PullBack]:
        from polyframe_numpy.kernels.layers import layer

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

    def sparse(self, starts: Array, columns: Array, entries: Array, width: int) -> Sparse:
        from polyframe_numpy.sparse import Compressed

        return Compressed(starts, columns, entries, width)

    def sparse_gradient(
        self, radial: Radial, starts: Array, columns: Array, entries: Array
    ) -> Callable[[Array], Array]:
        from polyframe_numpy.kernels.pairs import Pairs

        if radial.cutoff is not None:
            return super().sparse_gradient(radial, starts, columns, entries)
        return Pairs(radial, starts, columns, entries)

    def spread(self, places: Array, shape: tuple[int, ...]) -> Spread:
        from polyframe_numpy.kernels.mesh import spread

        return spread(places, shape)

    def search(self, sample: Array) -> Search:
        from polyframe_numpy.search.choice import search

        return search(sample)

    def earlier_search(self, points: Array) -> EarlierSearch:
        from polyframe_numpy.search.earlier import Packets

        few = points.shape[1] <= FEW_INPUTS
        return Packets(points) if few else super().earlier_search(points)

    def kriging(
        self, radial: Radial, trend: tuple[float, ...], offsets: Array, noise: Array
    ) -> tuple[Array, Array]:
        from polyframe_numpy.kernels.kriging import kriging

        if radial.cutoff is not None:
            return super().kriging(radial, trend, offsets, noise)
        return kriging(radial, trend, offsets, noise)

    def approximate_search(self, sample: Array) -> Search:
        from polyframe_numpy.search.choice import approximate_search

        return approximate_search(sample)

    def fit_hulls(self, sample: Array, queries: Array, rows: Array, slack: Array) -> Hulls:
        from polyframe_numpy.kernels.hulls import fit_hulls

        return fit_hulls(sample, queries, rows, slack)

    def sum_rows(self, rows: Array, groups: Array, count: int) -> Array:
        return np.stack([np.bincount(groups, column, count) for column in rows.T], axis=1)
