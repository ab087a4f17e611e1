"""Each point's nearest earlier points, in few inputs.

The lanes of a vector hold consecutive points, which walk a binary tree of boxes together. Each
keeps its best candidates sorted by a network of minima and maxima, so no branch depends on a lane.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.ordering import morton_codes
from polyframe_numpy.jit.lanes import load_rows
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Memory, Value
from polyframe_numpy.threads import share

_LANES = VECTOR_BYTES // 32
_LEAF = 16
_TAG = 2.0**52
"""Added to a row's number, it leaves that number in the low bits of a float."""
_LOW = 2**32 - 1
"""A key is a squared distance, with these bits replaced by a row's number."""


class Packets:
    """See `Backend.earlier_search`."""

    def __init__(self, points: HostArray) -> None:
        k, n = points.shape
        # A record is a point and its tag. Spare ones are later than every point.
        self._records = np.empty((k, n + 1))
        self._records[:, :n] = points
        self._records[:, n] = _TAG + np.arange(k)
        order = np.argsort(morton_codes(points))
        order = np.concatenate([order, np.full(-k % _LEAF, k - 1)])
        order = np.sort(order.reshape(-1, _LEAF), axis=1)
        self._leaves = np.take(self._records, order, axis=0)

        # Node i has children 2i and 2i + 1. It holds its lowest and highest coordinates and tags.
        self._first_leaf = first = 1 << (len(order) - 1).bit_length()
        self._boxes = boxes = np.empty((2 * first, 2, n + 1))
        boxes[first:, 0], boxes[first:, 1] = np.inf, -np.inf
        low, high = boxes[first : first + len(order)].transpose(1, 0, 2)
        by_slot = np.ascontiguousarray(self._leaves.transpose(1, 0, 2))
        low[...], high[...] = by_slot.min(axis=0), by_slot.max(axis=0)
        while first > 1:
            left, right = boxes[first : 2 * first : 2], boxes[first + 1 : 2 * first : 2]
            boxes[first // 2 : first, 0] = np.minimum(left[:, 0], right[:, 0])
            boxes[first // 2 : first, 1] = np.maximum(left[:, 1], right[:, 1])
            first //= 2

    def __call__(self, start: int, stop: int, count: int) -> HostArray:
        k, n = len(self._records), self._records.shape[1] - 1
        if not (0 <= start <= stop <= k and count > 0):  # the kernel checks no bounds
            raise ValueError(f"cannot find {count} rows before rows {start} to {stop} of {k}")
        found = np.empty((stop - start, count), np.int64)
        arrays = self._records, self._leaves, self._boxes, found

        def work(first: int, last: int) -> None:
            scratch = np.empty(_LANES * (count + n + 1) + 64 + VECTOR_BYTES)
            sizes = first, last, start, stop, count, self._first_leaf
            _kernel(n)(*sizes, id(scratch), *map(id, arrays))

        share(work, -(-len(found) // _LANES), len(found) * 8 * count * n)
        return found


@cache
def _kernel(n: int) -> Callable[..., None]:
    def source(
        trace: Trace,
        first: Value,
        last: Value,
        start: Value,
        stop: Value,
        count: Value,
        first_leaf: Value,
        scratch: Value,
        records: Value,
        leaves: Value,
        boxes: Value,
        found: Value,
    ) -> None:
        query = trace.aligned(scratch)
        keys = query + (n + 1)
        stack = trace.as_indices(keys + count)
        never = trace.zero.like(np.inf)

        def key(squared: Value, tag: Value) -> Value:
            return trace.numbers((trace.bits(squared) & ~_LOW) | (trace.bits(tag) & _LOW))

        def distance(low: Memory, high: Memory) -> Value:
            """Squared, to a box; infinite if all that it holds is later than the query."""
            total = trace.zero.like(1e-300)
            for j in range(n):
                inside = query[j]
                if low is high:
                    gap = inside - trace.at(low, j)
                else:
                    gap = inside - inside.at_least(trace.at(low, j)).at_most(trace.at(high, j))
                total = total + gap * gap
            return (trace.at(low, n) < query[n]).choose(total, never)

        def to_node(node: Value) -> Value:
            low = trace.scalars(boxes) + node * (2 * n + 2)
            return distance(low, low + (n + 1))

        def scan(leaf: Value) -> None:
            for slot in trace.range(_LEAF):
                record = trace.scalars(leaves) + (leaf * _LEAF + slot) * (n + 1)
                squared = distance(record, record)
                with trace.when((squared < keys[count - 1]).any()):
                    offered = key(squared.at_most(1e305), trace.at(record, n))
                    larger = trace.variable(offered)
                    for j in trace.range(count):
                        held = keys[j]
                        keys[j] = held.at_most(larger[0])
                        larger[0] = held.at_least(offered)

        for step in trace.range(last - first):
            done = (first + step) * _LANES
            present = (stop - start - done).at_most(_LANES)
            rows = trace.scalars(records) + (start + done) * (n + 1)
            load_rows(trace, query, rows, present, n + 1)
            for j in trace.range(count):
                keys[j] = key(trace.zero.like(1e300), query[n])

            depth = trace.variable(1)
            stack[0] = depth[0]
            for _ in trace.repeat(lambda: depth[0] > 0):
                depth[0] = depth[0] - 1
                node = stack[depth[0]]
                with trace.when((to_node(node) < keys[count - 1]).any()):
                    with trace.when(node < first_leaf):
                        left, right = 2 * node, 2 * node + 1
                        nearer = (to_node(left) <= to_node(right)).marks() & (1 << _LANES // 2)
                        stack[depth[0]] = (nearer > 0).choose(right, left)
                        stack[depth[0] + 1] = (nearer > 0).choose(left, right)
                        depth[0] = depth[0] + 2
                    with trace.when(first_leaf <= node):
                        scan(node - first_leaf)

            for lane in trace.range(present):
                row = trace.indices(found) + (done + lane) * count
                for j in trace.range(count):
                    row[j] = trace.as_indices(keys + j)[lane] & _LOW

    return compiled(source, np.dtype(np.float64), _LANES)
