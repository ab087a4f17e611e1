"""The neighbour graph of one connected sample, on a backend."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from polyframe.backend.arrays import Array, by_rows, gather
from polyframe.backend.base import Backend
from polyframe.fitting.embeddings.edges import Edges


@dataclass(frozen=True, eq=False)
class Graph:
    """N `points`, their ``(N, n, dim)`` `tangents`, and the ``(N, c)`` rows `around` each.

    A point is joined to the first `joined` of those, none of which is the point itself.
    """

    backend: Backend
    points: Array
    tangents: Array
    around: Array
    joined: int

    @property
    def rows(self) -> int:
        return int(self.points.shape[0])

    @property
    def dim(self) -> int:
        return int(self.tangents.shape[2])

    @property
    def neighbours(self) -> Array:
        return self.around[:, : self.joined]

    @cached_property
    def edges(self) -> Edges:
        """Each pair of neighbours once, from the lower row to the higher."""
        xp = self.backend.xp
        own = xp.arange(self.rows, device=self.backend.device)[:, None]
        ends = (xp.reshape(end(own, self.neighbours), (-1,)) for end in (xp.minimum, xp.maximum))
        return Edges.distinct(self.backend, self.rows, *ends)

    def some_edges(self, count: int) -> tuple[Array, Array]:
        """The ends of at most `count` edges, from all over the graph."""
        step = -(-self.edges.first.shape[0] // count)
        return self.edges.first[::step], self.edges.second[::step]

    def along_edges(self, function: Callable[[Array, Array], Array]) -> Array:
        """Join the results of ``function(i, j)`` over blocks of edges."""
        size = math.prod(self.tangents.shape[1:])
        return in_blocks(self.backend, function, [self.edges.first, self.edges.second], size)

    def at_points(self, function: Callable[[Array], Array]) -> Array:
        """Join the results of ``function(rows)`` over blocks of points."""
        own = self.backend.xp.arange(self.rows, device=self.backend.device)
        size = self.around.shape[1] * self.points.shape[1] // 4
        return in_blocks(self.backend, function, [own], size)

    def rises(self, values: Array, i: Array, j: Array) -> Array:
        """``values[j] - values[i]``"""
        xp = self.backend.xp
        return gather(xp, values, j) - gather(xp, values, i)

    def patches(self, values: Array, rows: Array) -> Array:
        """The ``(r, c, b)`` deviations of ``(N, b)`` values from their mean around each row."""
        xp = self.backend.xp
        found = gather(xp, values, gather(xp, self.around, rows))
        return found - xp.mean(found, axis=1, keepdims=True)


def in_blocks(
    backend: Backend, function: Callable[..., Array], arrays: list[Array], size: int
) -> Array:
    """`by_rows` for arrays and a result of any shape, with `size` temporary elements a row."""
    xp, shapes = backend.xp, []

    def block(*flat: Array) -> Array:
        pairs = zip(flat, arrays, strict=True)
        found = function(*(xp.reshape(part, (-1, *whole.shape[1:])) for part, whole in pairs))
        shapes.append(found.shape[1:])
        return xp.reshape(found, (found.shape[0], -1))

    flat = [xp.reshape(array, (array.shape[0], -1)) for array in arrays]
    result = by_rows(xp, block, flat, backend.chunk // max(size, 1), backend)
    return xp.reshape(result, (-1, *shapes[0]))


def median(backend: Backend, values: Array) -> float:
    """That of up to 10,000 evenly spaced entries of a vector."""
    some = backend.xp.sort(values[:: -(-values.shape[0] // 10_000)])
    return float(some[some.shape[0] // 2])
