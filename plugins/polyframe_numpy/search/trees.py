"""Neighbour search in a tree of boxes. One vector holds a node's children, or a leaf's points."""

from collections.abc import Callable
from functools import cache

import numpy as np

from polyframe.backend.arrays import Array
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Value
from polyframe_numpy.search.ranking import Ranking
from polyframe_numpy.threads import each, share

_WIDTH = 16
_PART = 2**15


class Tree:
    """A `Search` of the float64 ``(N, n)`` sample."""

    def __init__(self, sample: Array) -> None:
        rows, real = _leaves(sample)
        self._rows = _widened(rows, 0)
        points = np.take(sample.T, rows.T, axis=1)
        low, high = points.min(axis=1), points.max(axis=1)
        points[:, ~real.T] = np.inf
        self._points = _widened(points.transpose(2, 0, 1), np.inf)

        levels: list[Array] = []
        while not levels or len(levels[0]) > 1:
            low, high = (a.reshape(len(a), -1, min(a.shape[1], _WIDTH)) for a in (low, high))
            levels.insert(0, _widened(np.stack([low, high]).transpose(2, 1, 0, 3), np.inf))
            low, high = low.min(axis=2), high.max(axis=2)
        self._boxes = np.concatenate(levels)
        self._firsts = np.cumsum([0, *map(len, levels)], dtype=np.int64)

    def __call__(self, X: Array, count: int) -> Array:
        X, n, depth = np.ascontiguousarray(X, float), self._points.shape[1], len(self._firsts) - 1
        if X.shape[1] != n or count < 1:  # the kernel checks no bounds
            raise ValueError(f"cannot find {count} rows of {n} columns near an array {X.shape}")
        found = np.empty((len(X), count), np.int64)
        arrays = self._firsts, self._boxes, self._points, self._rows, X, found

        def work(start: int, stop: int) -> None:
            scratch = np.empty(VECTOR_BYTES + 8 * (_WIDTH * (depth + 1) + count), np.uint8)
            _kernel()(start, stop, n, count, depth, id(scratch), *map(id, arrays))

        share(work, len(X), len(X) * (100 + 15 * count) * n)
        return found


def _leaves(sample: Array) -> tuple[Array, Array]:
    """Halve the rows along their widest column until they fit a vector.

    Some rows are repeated to make the halves equal. The mask marks those that are not repeats.
    """
    total = len(sample)
    leaves = 1 << ((total - 1) // _WIDTH).bit_length()
    spare = -total % leaves
    source = np.concatenate([np.arange(total), np.arange(spare) * total // max(spare, 1)])
    columns = np.take(sample.T, source, axis=1)
    parts = _halved(columns, min(leaves, 1 << (len(source) // _PART).bit_length()))

    def finish(part: Array) -> Array:
        """A part's own columns stay in the cache."""
        return part[_halved(np.take(columns, part, axis=1), leaves // len(parts))]

    slots = np.concatenate(list(each(finish, list(parts))))
    return source[slots], slots < total


def _halved(columns: Array, groups: int) -> Array:
    """Divide the points of ``(n, N)`` columns into ``(groups, N / groups)`` by repeated halving."""
    slots = np.arange(columns.shape[1])[None]
    while len(slots) < groups:
        count, size = slots.shape
        some = np.take(columns, slots[:, :: max(size // 32, 5)].T, axis=1)
        widest = (some.max(axis=1) - some.min(axis=1)).argmax(axis=0)
        keys = np.take(columns, slots + columns.shape[1] * widest[:, None])
        order = np.argpartition(keys, size // 2, axis=1) + size * np.arange(count)[:, None]
        slots = np.take(slots, order).reshape(2 * count, -1)
    return slots


def _widened(array: Array, filler: float) -> Array:
    result = np.full((*array.shape[:-1], _WIDTH), filler, array.dtype)
    result[..., : array.shape[-1]] = array
    return result


@cache
def _kernel() -> Callable[..., None]:
    def source(
        trace: Trace,
        start: Value,
        stop: Value,
        n: Value,
        count: Value,
        depth: Value,
        scratch: Value,
        firsts: Value,
        boxes: Value,
        points: Value,
        rows: Value,
        X: Value,
        found: Value,
    ) -> None:
        # For each level of the path, the distances to the children that are still to be visited.
        waiting = trace.aligned(scratch)
        here = waiting + depth
        for step in trace.range(stop - start):
            x, nearest = trace.scalars(X), trace.indices(found) + (start + step) * count
            x = x + (start + step) * n
            best = Ranking(trace, trace.as_scalars(here + 1), nearest, count)
            level, node = trace.variable(-1), trace.variable(0)

            def squares(gap: Callable[[Value, Value], Value]) -> Value:
                total = trace.registers(1)
                for j in trace.range(n):
                    along = gap(j, trace.at(x, j))
                    total[0] = total[0] + along * along
                return total[0]

            def enter(child: Value) -> None:
                level[0], node[0] = level[0] + 1, child
                number = trace.indices(firsts)[level[0]] + child
                box = trace.as_vectors(trace.scalars(boxes)) + number * n * 2
                waiting[level[0]] = squares(
                    lambda j, at: at - at.at_least(box[2 * j]).at_most(box[2 * j + 1])
                )

            def scan(leaf: Value) -> None:
                own = trace.as_vectors(trace.scalars(points)) + leaf * n
                here[0] = squares(lambda j, at: at - own[j])
                for lane in trace.marked(here[0] < trace.spread(best.farthest)):
                    best.offer(
                        trace.as_scalars(here)[lane], trace.indices(rows)[leaf * _WIDTH + lane]
                    )

            best.clear()
            enter(node[0])
            for _ in trace.repeat(lambda: level[0] > -1):
                children = waiting + level[0]
                least = children[0].fold(Value.at_most)
                worthwhile = least < best.farthest
                with trace.when(worthwhile):
                    lane = (children[0] <= trace.spread(least)).first()
                    trace.as_scalars(children)[lane] = least.like(np.inf)
                    child, inner = node[0] * _WIDTH + lane, level[0] + 1 < depth
                    with trace.when(inner):
                        enter(child)
                    with trace.when(~inner):
                        scan(child)
                with trace.when(~worthwhile):
                    level[0], node[0] = level[0] - 1, node[0] // _WIDTH

    return compiled(source, np.dtype(np.float64), _WIDTH)
