"""Equations of a graph's Laplacian, by aggregation multigrid with Notay's K-cycle."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import Array, Namespace
from polyframe.backend.sparse import Sparse, row_starts
from polyframe.fitting.embeddings.edges import Edges

_DENSE = 400
"""A graph of so few nodes is inverted."""
_STRONG = 0.5
"""A node joins no neighbour by an edge under this share of its mean weight."""
_DAMPING = 0.8
_MOST_STEPS = 200


class Aggregation:
    """Merges each node of a connected graph with those around it.

    Nodes are ranked at random, and each follows its highest neighbour up to a local maximum.

    Attributes
    ----------
    parents, links
        ``(N,)``: the node that each follows, or itself; and the edge to it, if there is one.
    labels
        ``(N,)``, each node's aggregate.
    crossing
        The edges between aggregates.
    reversed
        Whether each of those runs against the edge of `coarse` that it is part of.
    coarse, adding
        The graph of the aggregates, and the matrix that adds up `crossing` edges into its own.
    """

    def __init__(self, edges: Edges, weights: Array, degrees: Array) -> None:
        backend, xp = edges.backend, edges.backend.xp
        own = xp.arange(edges.nodes, device=backend.device)
        self.parents, self.links = _followed(edges, weights, degrees)
        roots = self.parents
        while xp.any((higher := xp.take(roots, roots)) != roots):
            roots = higher
        numbers = xp.cumulative_sum(xp.astype(roots == own, xp.int64)) - 1
        self.labels = xp.take(numbers, roots)

        first, second = xp.take(self.labels, edges.first), xp.take(self.labels, edges.second)
        (self.crossing,) = xp.nonzero(first != second)
        first, second = xp.take(first, self.crossing), xp.take(second, self.crossing)
        self.reversed = first > second
        self._count = int(numbers[-1]) + 1
        if not self.is_last:
            ends = xp.minimum(first, second), xp.maximum(first, second)
            self.coarse, self.adding = Edges.merged(backend, self._count, *ends)

    @property
    def is_last(self) -> bool:
        """Whether all nodes make one aggregate, so that there is no `coarse` graph."""
        return self._count == 1


def _followed(edges: Edges, weights: Array, degrees: Array) -> tuple[Array, Array]:
    """`Aggregation.parents` and `Aggregation.links`."""
    backend, xp, nodes = edges.backend, edges.backend.xp, edges.nodes
    ranks = backend.asarray(np.random.default_rng(0).permutation(nodes))
    first, second = xp.take(ranks, edges.first), xp.take(ranks, edges.second)
    lower = xp.where(first < second, edges.first, edges.second)
    means = degrees / edges.degrees(xp.ones_like(weights))
    (strong,) = xp.nonzero(weights >= _STRONG * xp.take(means, lower))
    keys = xp.take(lower * nodes + xp.maximum(first, second), strong)
    strong = xp.take(strong, xp.argsort(keys, stable=False))
    starts = row_starts(xp, xp.take(lower, strong), nodes)
    links = xp.take(strong, xp.clip(starts[1:] - 1, min=0))
    own = xp.arange(nodes, device=backend.device)
    others = xp.take(edges.first, links) + xp.take(edges.second, links) - own
    return xp.where(starts[1:] > starts[:-1], others, own), links


class Laplacian:
    """The normalised Laplacian ``I - D^(-1/2) W D^(-1/2)`` of a connected graph.

    Attributes
    ----------
    roots
        ``(N, 1)``, the square roots of the degrees D. They span the null space.
    shares
        ``(E,)``, the entries of ``D^(-1/2) W D^(-1/2)``.
    """

    def __init__(self, edges: Edges, weights: Array) -> None:
        xp = edges.backend.xp
        self.edges, self.weights = edges, weights
        self._xp = xp
        self._degrees = edges.degrees(weights)
        roots = xp.sqrt(self._degrees)
        self.roots = roots[:, None]
        self.shares = weights / (xp.take(roots, edges.first) * xp.take(roots, edges.second))
        self._adjacency = edges.adjacency(self.shares)
        self._null = self.roots / xp.linalg.vector_norm(roots)

    @cached_property
    def aggregation(self) -> Aggregation:
        """The next level's nodes and edges."""
        return Aggregation(self.edges, self.weights, self._degrees)

    @cached_property
    def coarse(self) -> "Laplacian":
        """That of the aggregates."""
        found = self.aggregation
        crossing = self._xp.take(self.weights, found.crossing)
        return Laplacian(found.coarse, found.adding.times(crossing[:, None])[:, 0])

    def times(self, V: Array) -> Array:
        """The product with ``(N, m)``."""
        return V - self._adjacency(V)

    def roughly(self, B: Array) -> Array:
        """The pseudo-inverse times ``(N, m)``, well enough for a preconditioner."""
        return self._cycle(self._in_range(B))

    def solve(self, B: Array, tolerance: float) -> Array:
        """A solution for ``(N, m)`` sides, with a residual of this share of their size."""
        B = self._in_range(B)
        return _conjugate_gradients(self._xp, self.times, self.roughly, B, _MOST_STEPS, tolerance)

    def _in_range(self, B: Array) -> Array:
        return B - self._null @ (self._null.mT @ B)

    def _cycle(self, B: Array) -> Array:
        if self.edges.nodes <= _DENSE:
            return self._inverse @ B
        X = _DAMPING * B  # Jacobi's method, from zero
        if not self.aggregation.is_last:
            restricted = self._prolongation.transposed_times(B - self.times(X))
            X = X + self._prolongation.times(self.coarse._correction(restricted))
        return X + _DAMPING * (B - self.times(X))

    def _correction(self, B: Array) -> Array:
        """Flat aggregates are too stiff. Two steps of conjugate gradients make up for that."""
        if self.edges.nodes <= _DENSE:
            return self._cycle(B)
        return _conjugate_gradients(self._xp, self.times, self._cycle, B, 2)

    @cached_property
    def _inverse(self) -> Array:
        xp = self._xp
        eye = xp.eye(self.edges.nodes, dtype=xp.float64, device=self.roots.device)
        return xp.linalg.inv(self.times(eye) + self._null @ self._null.mT)

    @cached_property
    def _prolongation(self) -> Sparse:
        backend, xp, labels = self.edges.backend, self._xp, self.aggregation.labels
        entries = self.roots[:, 0] / xp.take(self.coarse.roots[:, 0], labels)
        starts = xp.arange(self.edges.nodes + 1, device=backend.device)
        return backend.sparse(starts, labels, entries, self.coarse.edges.nodes)


def _conjugate_gradients(
    xp: Namespace,
    times: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    B: Array,
    steps: int,
    tolerance: float | None = None,
) -> Array:
    """The flexible method, for a preconditioner that varies. All columns take the same steps."""

    def dot(U: Array, V: Array) -> Array:
        return xp.reshape(U, (-1,)) @ xp.reshape(V, (-1,))

    solution, residual, last = xp.zeros_like(B), B, None
    goal = tolerance and tolerance**2 * dot(B, B)
    for _ in range(steps):
        direction = precondition(residual)
        if last is not None:
            direction = direction - dot(direction, last[1]) / last[2] * last[0]
        image = times(direction)
        energy = xp.abs(dot(direction, image)) + 1e-300
        length = dot(direction, residual) / energy
        solution = solution + length * direction
        residual = residual - length * image
        last = direction, image, energy
        if tolerance and dot(residual, residual) <= goal:
            break
    return solution
