"""The neighbour graph of one connected sample, and its Laplacian's equations. All on the host."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from polyframe.backend.arrays import Array, by_rows
from polyframe.backend.choice import host


@dataclass(frozen=True, eq=False)
class Graph:
    """N `points`, their ``(N, n, dim)`` `tangents`, and the ``(N, c)`` rows `around` each.

    A point is joined to the first `joined` of those, none of which is the point itself.
    """

    points: Array
    tangents: Array
    around: Array
    joined: int

    @property
    def neighbours(self) -> Array:
        return self.around[:, : self.joined]

    @property
    def dim(self) -> int:
        return int(self.tangents.shape[2])

    @cached_property
    def edges(self) -> Array:
        """``(E, 2)``, each pair of neighbours once, in rising order."""
        rows = len(self.points)
        own = np.arange(rows)[:, None]
        keys = np.sort(
            (np.minimum(own, self.neighbours) * rows + np.maximum(own, self.neighbours)), axis=None
        )
        return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], rows), axis=1)

    def along_edges(self, function: Callable[[Array, Array], Array]) -> Array:
        """Gather the ``(e, b)`` results of ``function(i, j)`` over blocks of edges."""
        step = 2**18 // self.tangents[0].size
        return by_rows(np, lambda ends: function(*ends.T), [self.edges], step, host())

    def at_points(self, function: Callable[[Array], Array]) -> Array:
        """Gather the results of ``function(rows)`` over blocks of points, each as a flat row."""

        def block(rows: Array) -> Array:
            return function(rows[:, 0]).reshape(len(rows), -1)

        step = 2**20 // (self.around.shape[1] * self.points.shape[1])
        return by_rows(np, block, [np.arange(len(self.points))[:, None]], step, host())

    def patches(self, values: Array, rows: Array) -> Array:
        """The ``(r, c, b)`` deviations of ``(N, b)`` values from their mean around each row."""
        found = values[self.around[rows]]
        return found - found.mean(axis=1, keepdims=True)

    def adjacency(self, weights: Array) -> Any:
        """The symmetric sparse matrix of the edges' weights."""
        upper = sparse.csr_array((weights, self.edges.T.astype(np.int32)), (len(self.points),) * 2)
        return upper + upper.T

    @property
    def factorises(self) -> bool:
        """Whether a sparse factor of the graph's matrices stays small."""
        return len(self.points) <= {1: 10**7, 2: 30_000, 3: 4000}.get(self.dim, 1500)


class Laplacian:
    """Solves the equations of a weighted graph's Laplacian, with one point tied to zero."""

    def __init__(self, graph: Graph, weights: Array) -> None:
        self.adjacency = graph.adjacency(weights)
        self.degrees = self.adjacency.sum(axis=1)
        tied = self.degrees.copy()
        tied[tied.argmax()] *= 2
        self._matrix = (sparse.diags_array(tied) - self.adjacency).tocsr()
        self._exact = graph.factorises
        if self._exact:
            self._inverse = factorised(self._matrix)
        else:
            from pyamg import smoothed_aggregation_solver

            smooth = ("jacobi", {"weighting": "local"})  # the default draws random numbers
            levels = smoothed_aggregation_solver(
                self._matrix, smooth=smooth, max_coarse=500, coarse_solver="splu"
            )
            self._inverse = levels.aspreconditioner()

    def roughly(self, B: Array) -> Array:
        """An approximate solution for ``(N, c)`` sides, as a preconditioner."""
        return self._inverse @ B if self._exact else _by_column(self._inverse.matvec, B)

    def solve(self, B: Array) -> Array:
        """The solution, for sides that sum to zero."""
        if self._exact:
            return self.roughly(B)
        return _by_column(lambda b: linalg.cg(self._matrix, b, rtol=1e-8, M=self._inverse)[0], B)


def factorised(matrix: Any) -> Any:
    """The inverse of a sparse positive definite matrix, as an operator."""
    settings: Any = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
    solve = linalg.splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", **settings).solve
    return linalg.LinearOperator(matrix.shape, matvec=solve, matmat=solve, dtype=float)


def lowest(matrix: Any, start: Array, precondition: Callable[[Array], Array], steps: int) -> Array:
    """Improve ``(N, c)`` guesses at the lowest eigenvectors, which come in ascending order."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the steps are a budget
        found = linalg.lobpcg(matrix, start, M=precondition, tol=1e-9, maxiter=steps, largest=False)
    return found[1][:, np.argsort(found[0])]


def _by_column(function: Callable[[Array], Array], B: Array) -> Array:
    return np.stack(list(host().map(function, list(np.ascontiguousarray(B.T)))), axis=1)
