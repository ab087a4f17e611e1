"""Exact neighbour search in many dimensions, at the speed of a float32 product.

The product gives a lower bound for each squared distance. Only the rows that it cannot rule out
are measured, in float64.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray, by_rows
from polyframe.backend.choice import host
from polyframe_numpy.jit.tracing import Trace, compiled
from polyframe_numpy.jit.values import Memory, Value
from polyframe_numpy.search.ranking import Ranking

LANES, _TILE = 32, 8192


class Queries(NamedTuple):
    """A search in progress: the points, and the squared distances and rows of their best so far."""

    X: HostArray
    lifted: HostArray
    distances: HostArray
    found: HostArray


class Screen:
    """A `Search` of the float64 ``(N, n)`` sample.

    `order` is the sequence in which its rows are laid out. Its length is a multiple of `LANES`,
    and a number past the last row is padding.
    """

    def __init__(self, sample: HostArray, order: HostArray | None = None) -> None:
        self._sample, (total, n) = np.ascontiguousarray(sample, float), sample.shape
        self._origin = np.median(sample[:: -(-total // 9)], axis=0)
        extent = max(sample.max() - self._origin.min(), self._origin.max() - sample.min())
        self._unit = np.clip(extent, 1e-150, 1e150)
        if order is None:  # in sorted data, each row would be nearer than the last, and displace it
            order = np.random.default_rng(0).permutation(total + -total % LANES)
        self._order = order

        def dual(rows: HostArray) -> HostArray:
            lifted = self._lifted(self._sample[np.minimum(rows[:, 0], total - 1)], -2.0, -1)
            lifted[rows[:, 0] >= total, -1] = 1e30
            return lifted

        self._dual = by_rows(np, dual, [order[:, None]], 2**17 // n, host())

    def __call__(self, X: HostArray, count: int) -> HostArray:
        total, n = self._sample.shape
        step = max(min(4 * n, 512), 2**18 // total, 64)  # so that the bounds stay in cache

        def block(X: HostArray) -> HostArray:
            queries = self.begin(X, count)
            for start in range(0, len(X), step):
                self.scan(queries, np.arange(start, min(start + step, len(X))), 0, len(self._order))
            return queries.found

        most = min(max(-(-len(X) // host().workers), 64), max(step, 2**16 // n))
        return by_rows(np, block, [X], most, host())  # type: ignore[no-any-return]

    def begin(self, X: HostArray, count: int) -> Queries:
        """Start a search. Until they are beaten, the first rows stand in, infinitely far away."""
        total, n = self._sample.shape
        if X.shape[1] != n or not 1 <= count <= total:  # the kernel checks no bounds
            raise ValueError(f"cannot find {count} of {total} rows of {n} near an array {X.shape}")
        X = np.ascontiguousarray(X, float)
        found = np.tile(np.arange(count), (len(X), 1))
        return Queries(X, self._lifted(X, 1.0, -2), np.full(found.shape, np.inf), found)

    def scan(self, queries: Queries, asked: HostArray, start: int, stop: int) -> None:
        """Offer a stretch of the `order`, in whole vectors, to the queries with these numbers."""
        total, n = self._sample.shape
        unit, lifted = np.array([self._unit**-2]), queries.lifted[asked]
        for first in range(start, stop, _TILE):
            bounds = lifted @ self._dual[first : min(first + _TILE, stop)].T
            sizes = len(asked), n, total, queries.found.shape[1], first, bounds.shape[1]
            arrays = unit, bounds, self._order, self._sample, asked, queries.X
            _kernel()(*sizes, *map(id, (*arrays, queries.distances, queries.found)))

    def _lifted(self, X: HostArray, factor: float, place: int) -> HostArray:
        """``[factor x, 1, 1]``, with a little less than ``|x|^2`` in one of the last two places."""
        n, result = X.shape[1], np.ones((len(X), X.shape[1] + 2), np.float32)
        # A far query is brought nearer to the sample, which keeps its bounds true and finite.
        x = np.clip((X - self._origin) * (1 / self._unit), -1e9, 1e9, out=result[:, :n])
        result[:, place] = np.vecdot(x, x) * (1 - (2 * n + 16) * 2.0**-23) - 1e-30
        x *= factor
        return result


def _exact(trace: Trace, a: Memory, b: Memory, n: Value) -> Value:
    """The squared distance between two rows."""
    wide, whole = trace.registers(1), n // trace.lanes
    for j in trace.range(whole):
        gap = trace.as_vectors(a)[j] - trace.as_vectors(b)[j]
        wide[0] = wide[0] + gap * gap
    total = trace.variable(wide[0].fold(Value.__add__))
    for j in trace.range(n % trace.lanes):
        gap = a[whole * trace.lanes + j] - b[whole * trace.lanes + j]
        total[0] = total[0] + gap * gap
    return total[0]


def _likely(trace: Trace, bounds: Memory, vectors: Value, count: Value) -> Value:
    """A guess that a few more than `count` bounds are under: the mean least of 2 `count` piles."""
    groups = (count * 2 // LANES + 1).at_most(vectors)
    total, tally = trace.registers(1), trace.registers(1)
    for group in trace.range(groups):
        least = trace.registers(1, np.inf)
        for i in trace.range(vectors // groups):
            least[0] = least[0].at_most(bounds[group * (vectors // groups) + i])
        total[0], tally[0] = total[0] + least[0], tally[0] + 1.0
    return (total[0] / tally[0]).fold(Value.__add__) * (1 / LANES)


@cache
def _kernel() -> Callable[..., None]:
    def source(
        trace: Trace,
        r: Value,
        n: Value,
        total: Value,
        count: Value,
        first: Value,
        columns: Value,
        unit: Value,
        all_bounds: Value,
        order: Value,
        sample: Value,
        asked: Value,
        X: Value,
        distances: Value,
        found: Value,
    ) -> None:
        single = Trace(trace.builder, np.dtype(np.float32), LANES)
        for step in trace.range(r):
            query = trace.indices(asked)[step]
            bounds, x = single.scalars(all_bounds) + step * columns, trace.scalars(X) + query * n
            lists = trace.scalars(distances) + query * count, trace.indices(found) + query * count
            best = Ranking(trace, *lists, count)

            def scan(ceiling: Value) -> None:
                """Measure the rows whose bounds are under the ceiling, and could rank."""
                for start in trace.range(columns, LANES):
                    limit = (best.farthest * trace.scalars(unit)[0]).single().at_most(ceiling)
                    passed = single.as_vectors(bounds + start)[0] < single.spread(limit)
                    for lane in trace.marked(passed):
                        row = trace.indices(order)[first + start + lane]
                        with trace.when(row < total):
                            best.offer(_exact(trace, x, trace.scalars(sample) + row * n, n), row)
                        bounds[start + lane] = limit.like(np.inf)

            with trace.when(best.farthest > 1e308):
                scan(_likely(single, single.as_vectors(bounds), columns // LANES, count))
            scan(bounds[0].like(np.inf))

    return compiled(source, np.dtype(np.float64), 16)
