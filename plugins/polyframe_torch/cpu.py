"""Torch on the CPU, which runs the NumPy backend's kernels on the tensors' own memory."""

import os
from collections.abc import Callable
from dataclasses import replace

import torch

from polyframe.backend.arrays import Array
from polyframe.backend.choice import host
from polyframe.backend.earlier import EarlierSearch
from polyframe.backend.hulls import Hulls
from polyframe.backend.mesh import Spread
from polyframe.backend.multipole.steps import Steps
from polyframe.backend.neighbours import Search
from polyframe.backend.polytope import PullBack
from polyframe.backend.radial import Radial
from polyframe.backend.sparse import Sparse
from polyframe.backend.sums import Expansion
from polyframe_torch.backend import TorchBackend
from polyframe_torch.multipole import BorrowedSteps

# A forked process would wait for ever for OpenMP threads that only its parent has. Torch's own
# DataLoader does the same in its workers.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class CpuBackend(TorchBackend):
    """Torch on the CPU."""

    def kernel_sum(self, expansion: Expansion) -> Callable[[Array], Array]:
        return self._borrow(host().kernel_sum, super().kernel_sum, expansion)

    def kernel_gradient(self, expansion: Expansion) -> Callable[[Array, Array], Array]:
        return self._borrow(host().kernel_gradient, super().kernel_gradient, expansion)

    def kernel_curvature(self, expansion: Expansion) -> Callable[[Array], Array]:
        return self._borrow(host().kernel_curvature, super().kernel_curvature, expansion)

    def radial(self, radial: Radial, squared: Array) -> Array:
        if radial.cutoff is not None or self.tracked(squared):
            return super().radial(radial, squared)
        return torch.from_numpy(host().radial(self._on_host(radial), self.to_numpy(squared)))

    def kernel_matrix(
        self, radial: Radial, centres: Array, diagonal: Array, left: Array, right: Array
    ) -> Array:
        if radial.cutoff is not None:
            return super().kernel_matrix(radial, centres, diagonal, left, right)
        arrays = map(self.to_numpy, (centres, diagonal, left, right))
        return torch.from_numpy(host().kernel_matrix(self._on_host(radial), *arrays))

    def multipole_steps(self) -> Steps:
        return BorrowedSteps(self)

    def polytope_layer(self, X: Array, values: Array) -> tuple[Array, PullBack]:
        Y, pull_back = host().polytope_layer(self.to_numpy(X), self.to_numpy(values))

        def gradients(
            G: Array, by_input: bool = True, by_values: bool = True
        ) -> tuple[Array, Array]:
            first, second = pull_back(self.to_numpy(G), by_input, by_values)
            return torch.from_numpy(first), torch.from_numpy(second)

        return torch.from_numpy(Y), gradients

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        if self.tracked(matrices):
            return super().eigh(matrices)
        values, vectors = host().eigh(self.to_numpy(matrices))
        return torch.from_numpy(values), torch.from_numpy(vectors)

    def interpolate(
        self, heights: Array, knots: Array, shares: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        found, pull_back = host().interpolate(*map(self.to_numpy, (heights, knots, shares)))
        return torch.from_numpy(found), lambda G: torch.from_numpy(pull_back(self.to_numpy(G)))

    def sparse(self, starts: Array, columns: Array, entries: Array, width: int) -> Sparse:
        starts, columns, entries = map(self.to_numpy, (starts, columns, entries))
        return _Sparse(host().sparse(starts, columns, entries, width))

    def sparse_gradient(
        self, radial: Radial, starts: Array, columns: Array, entries: Array
    ) -> Callable[[Array], Array]:
        if radial.cutoff is not None:
            return super().sparse_gradient(radial, starts, columns, entries)
        arrays = map(self.to_numpy, (starts, columns, entries))
        gradient = host().sparse_gradient(self._on_host(radial), *arrays)
        return lambda points: torch.from_numpy(gradient(self.to_numpy(points)))

    def spread(self, places: Array, shape: tuple[int, ...]) -> Spread:
        grid, gradient = host().spread(self.to_numpy(places), shape)
        return torch.from_numpy(grid), lambda other: torch.from_numpy(
            gradient(self.to_numpy(other))
        )

    def search(self, sample: Array) -> Search:
        nearest = host().search(self.to_numpy(sample))
        return lambda X, count: torch.from_numpy(nearest(self.to_numpy(X), count))

    def earlier_search(self, points: Array) -> EarlierSearch:
        nearest = host().earlier_search(self.to_numpy(points))
        return lambda start, stop, count: torch.from_numpy(nearest(start, stop, count))

    def kriging(
        self, radial: Radial, trend: tuple[float, ...], offsets: Array, noise: Array
    ) -> tuple[Array, Array]:
        if radial.cutoff is not None or self.tracked(offsets, noise):
            return super().kriging(radial, trend, offsets, noise)
        weights, variance = host().kriging(radial, trend, *map(self.to_numpy, (offsets, noise)))
        return torch.from_numpy(weights), torch.from_numpy(variance)

    def approximate_search(self, sample: Array) -> Search:
        nearest = host().approximate_search(self.to_numpy(sample))
        return lambda X, count: torch.from_numpy(nearest(self.to_numpy(X), count))

    def fit_hulls(self, sample: Array, queries: Array, rows: Array, slack: Array) -> Hulls:
        found = host().fit_hulls(*map(self.to_numpy, (sample, queries, rows, slack)))
        return Hulls(*map(torch.from_numpy, found))

    def _on_host(self, radial: Radial) -> Radial:
        return replace(radial, shift=self.to_numpy(radial.shift)) if radial.shifts else radial

    def _borrow(
        self,
        tuned: Callable[[Expansion], Callable[..., Array]],
        generic: Callable[[Expansion], Callable[..., Array]],
        expansion: Expansion,
    ) -> Callable[..., Array]:
        if expansion.radial.cutoff is not None or self.tracked(*expansion.arrays):
            return generic(expansion)
        radial = self._on_host(expansion.radial)
        fused = tuned(Expansion(radial, *map(self.to_numpy, expansion.arrays)))

        def run(*arrays: Array) -> Array:
            if self.tracked(*arrays):
                return generic(expansion)(*arrays)
            return torch.from_numpy(fused(*map(self.to_numpy, arrays)))

        return run


class _Sparse:
    """The host's sparse matrix, for tensors."""

    def __init__(self, matrix: Sparse) -> None:
        self._matrix = matrix

    def times(self, V: Array) -> Array:
        return torch.from_numpy(self._matrix.times(V.numpy(force=True)))

    def transposed_times(self, V: Array) -> Array:
        return torch.from_numpy(self._matrix.transposed_times(V.numpy(force=True)))
