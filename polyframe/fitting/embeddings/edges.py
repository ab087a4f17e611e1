"""Lists of edges on a backend, and the sparse matrices that they make."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from polyframe.backend.arrays import Array, Namespace
from polyframe.backend.base import Backend
from polyframe.backend.sparse import Sparse, row_starts


@dataclass(frozen=True, eq=False)
class Edges:
    """E distinct pairs of `nodes`, from ``(E,)`` `first`, which ascends, to `second`."""

    backend: Backend
    nodes: int
    first: Array
    second: Array

    @classmethod
    def distinct(cls, backend: Backend, nodes: int, first: Array, second: Array) -> "Edges":
        """Each of the pairs once."""
        xp = backend.xp
        keys = xp.sort(first * nodes + second, stable=False)
        return cls._of_keys(backend, nodes, xp.take(keys, _run_starts(xp, keys)[:-1]))

    @classmethod
    def merged(
        cls, backend: Backend, nodes: int, first: Array, second: Array
    ) -> tuple["Edges", Sparse]:
        """Like `distinct`, with the matrix that adds up the values of repeated pairs."""
        xp, keys = backend.xp, first * nodes + second
        order = xp.argsort(keys, stable=False)
        keys = xp.take(keys, order)
        starts = _run_starts(xp, keys)
        ones = xp.ones_like(order, dtype=xp.float64)
        adding = backend.sparse(starts, order, ones, order.shape[0])
        return cls._of_keys(backend, nodes, xp.take(keys, starts[:-1])), adding

    @classmethod
    def _of_keys(cls, backend: Backend, nodes: int, keys: Array) -> "Edges":
        first = keys // nodes
        return cls(backend, nodes, first, keys - first * nodes)

    @cached_property
    def starts(self) -> Array:
        """``(nodes + 1,)``, where each node's edges begin."""
        return row_starts(self.backend.xp, self.first, self.nodes)

    def adjacency(self, weights: Array) -> Callable[[Array], Array]:
        """The product of ``(nodes, m)`` with the symmetric matrix of ``(E,)`` weights."""
        upper = self.backend.sparse(self.starts, self.second, weights, self.nodes)
        return lambda V: upper.times(V) + upper.transposed_times(V)

    def degrees(self, weights: Array) -> Array:
        """``(nodes,)``, the total weight at each node."""
        ones = self.backend.xp.ones((self.nodes, 1), dtype=weights.dtype, device=weights.device)
        return self.adjacency(weights)(ones)[:, 0]

    def inflow(self, flows: Array) -> Array:
        """``(nodes, m)``: what arrives less what leaves, given ``(E, m)`` flows along the edges."""
        xp, count = self.backend.xp, flows.shape[0]
        ends = xp.reshape(xp.stack([self.first, self.second], axis=1), (-1,))
        signs = xp.tile(xp.asarray([-1.0, 1.0], dtype=flows.dtype, device=flows.device), (count,))
        starts = 2 * xp.arange(count + 1, device=flows.device)
        return self.backend.sparse(starts, ends, signs, self.nodes).transposed_times(flows)


def _run_starts(xp: Namespace, keys: Array) -> Array:
    """Where each run of equal keys begins, and the last ends."""
    bound = xp.ones(1, dtype=xp.bool, device=keys.device)
    return xp.nonzero(xp.concat([bound, keys[1:] != keys[:-1], bound]))[0]
