"""`Backend.fit_hulls`, fused. Each query's Gram matrix is built in turn, and inverted in a lane."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.hulls import NEARNESS, TINY, Hulls
from polyframe_numpy.jit.lanes import load_rows, store_rows
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Memory, Value
from polyframe_numpy.threads import share

_LANES = VECTOR_BYTES // 32
_TILE = 4
"""The Gram matrix is summed in squares of this side, which stay in registers."""


def fit_hulls(sample: HostArray, queries: HostArray, rows: HostArray, slack: HostArray) -> Hulls:
    """See `Backend.fit_hulls`."""
    sample, queries, slack = (np.ascontiguousarray(a, float) for a in (sample, queries, slack))
    rows = np.ascontiguousarray(rows, np.int64)
    r, count = rows.shape
    total, n = sample.shape
    in_range = rows.min(initial=0) >= 0 and rows.max(initial=0) < total
    if queries.shape != (r, n) or slack.shape != rows.shape or not in_range:
        raise ValueError(f"rows {rows.shape} do not join {queries.shape} to {sample.shape}")

    shares, theirs, squares = np.empty((3, r, count))
    misfit, spacing = np.empty((2, r, 1))
    arrays = sample, queries, rows, slack, shares, misfit, theirs, squares, spacing
    side = count + _TILE
    vectors = side * (side + n // _LANES + 7)

    def work(start: int, stop: int) -> None:
        scratch = np.zeros(VECTOR_BYTES + 8 * _LANES * vectors, np.uint8)
        _kernel()(start, stop, r, n, count, id(scratch), *map(id, arrays))

    share(work, -(-r // _LANES), r * count**2 * (count + n) / 40)
    return Hulls(shares, misfit, theirs, squares, spacing)


class _Workspace:
    """The working memory of as many queries as there are lanes."""

    def __init__(self, trace: Trace, scratch: Value, n: Value, count: Value) -> None:
        self.trace = trace
        self.n = n
        self.count = count
        self.tiles = (count + _TILE - 1) // _TILE
        self.width = (n + _LANES - 1) // _LANES
        self.ridges = trace.aligned(scratch)
        self.pivot = self.ridges + count
        self.sums = self.pivot + count
        self.diagonal = self.sums + count
        self.squares = self.diagonal + count
        self.offsets = self.squares + count
        self.triangle = self.offsets + self.tiles * _TILE * self.width

    def row(self, i: Value) -> Memory:
        """A row of the lower triangle, which is packed in whole tiles."""
        band = i // _TILE
        return self.triangle + (band + 1) * (band * (_TILE**2 // 2) + i % _TILE * _TILE)

    def gather(self, sample: Memory, query: Memory, rows: Memory) -> None:
        """Fill `offsets` for one query. Their padding stays zero."""
        trace = self.trace
        whole = self.n // _LANES
        for i in trace.range(self.count):
            source = sample + rows[i] * self.n
            target = self.offsets + i * self.width
            for j in trace.range(whole):
                target[j] = trace.as_vectors(source)[j] - trace.as_vectors(query)[j]
            for rest in trace.range(self.n % _LANES):
                j = whole * _LANES + rest
                trace.as_scalars(target)[j] = source[j] - query[j]

    def multiply(self, lane: Value) -> None:
        """Put the inner products of the `offsets` in one lane of the triangle."""
        trace = self.trace
        places = list(product(range(_TILE), repeat=2))
        for band in trace.range(self.tiles):
            left = [self.offsets + (band * _TILE + a) * self.width for a in range(_TILE)]
            targets = [self.row(band * _TILE + a) for a in range(_TILE)]
            for tile in trace.range(band + 1):
                right = [self.offsets + (tile * _TILE + b) * self.width for b in range(_TILE)]
                totals = trace.registers(len(places))
                for j in trace.range(self.width):
                    first, second = ([row[j] for row in rows] for rows in (left, right))
                    for slot, (a, b) in enumerate(places):
                        totals[slot] = totals[slot] + first[a] * second[b]
                for slot, (a, b) in enumerate(places):
                    entry = trace.as_scalars(targets[a] + (tile * _TILE + b))
                    entry[lane] = totals[slot].fold(Value.__add__)

    def find_spacing(self) -> None:
        """Leave the neighbours' mean distance to the nearest of the others first in `pivot`."""
        trace, nearest = self.trace, self.sums
        for i in trace.range(self.count):
            row = self.row(i)
            self.squares[i] = row[i]
            least = trace.registers(1, np.inf)
            for j in trace.range(i):
                apart = row[i] + self.squares[j] - 2.0 * row[j]
                least[0] = least[0].at_most(apart)
                nearest[j] = nearest[j].at_most(apart)
            nearest[i] = least[0]
        total, terms = trace.registers(1), trace.registers(1)
        for i in trace.range(self.count):
            total[0] = total[0] + abs(nearest[i]).sqrt()
            terms[0] = terms[0] + 1.0
        self.pivot[0] = total[0] / terms[0]

    def add_ridges(self) -> None:
        """Turn the slack that `ridges` holds into ridges, and add them to the diagonal."""
        trace = self.trace
        total, terms = trace.registers(1), trace.registers(1)
        for i in trace.range(self.count):
            total[0] = total[0] + self.row(i)[i]
            terms[0] = terms[0] + 1.0
        floor = total[0] / terms[0] * NEARNESS + TINY
        for i in trace.range(self.count):
            square = self.squares[i]
            self.ridges[i] = self.ridges[i] * (square + floor)
            self.row(i)[i] = square + self.ridges[i]

    def invert(self) -> None:
        """Find the row `sums` and the `diagonal` of the inverse, by elimination in place.

        With the matrix as L D L', step p finishes row p of the inverse of L, left of the diagonal.
        """
        trace, pivot = self.trace, self.pivot
        one = trace.zero.like(1.0)
        for p in trace.range(self.count):
            finished = self.row(p)
            reciprocal = one / finished[p]
            total = trace.registers(1, 1.0)
            for j in trace.range(p):
                pivot[j] = finished[j]
                total[0] = total[0] + pivot[j]
            pivot[p] = one
            self.sums[p] = self.diagonal[p] = trace.zero
            for j in trace.range(p + 1):
                scaled = pivot[j] * reciprocal
                self.sums[j] = self.sums[j] + scaled * total[0]
                self.diagonal[j] = self.diagonal[j] + scaled * pivot[j]

            for below in trace.range(self.count - p - 1):
                i = p + 1 + below
                row = self.row(i)
                pivot[i] = row[p]
                factor = row[p] * reciprocal
                row[p] = trace.zero
                for start in trace.range(i + 1, _TILE):  # past the diagonal lies only padding
                    for j in (start + step for step in range(_TILE)):
                        row[j] = row[j] - factor * pivot[j]

    def finish(self) -> None:
        """Leave the shares in `sums`, the misfit first in `pivot`, and theirs in `diagonal`."""
        trace = self.trace
        one = trace.zero.like(1.0)
        total = trace.registers(1)
        for j in trace.range(self.count):
            total[0] = total[0] + self.sums[j]
        self.pivot[0] = one / total[0]
        for j in trace.range(self.count):
            part = self.sums[j] * self.pivot[0]
            self.diagonal[j] = one / (self.diagonal[j] - self.sums[j] * part) - self.ridges[j]
            self.sums[j] = part


@cache
def _kernel() -> Callable[..., None]:
    def source(
        trace: Trace,
        start: Value,
        stop: Value,
        r: Value,
        n: Value,
        count: Value,
        scratch: Value,
        sample: Value,
        queries: Value,
        rows: Value,
        slack: Value,
        shares: Value,
        misfit: Value,
        theirs: Value,
        squares: Value,
        spacing: Value,
    ) -> None:
        hulls = _Workspace(trace, scratch, n, count)
        for step in trace.range(stop - start):
            first = (start + step) * _LANES
            used = (r - first).at_most(_LANES)
            for lane in trace.range(used):
                query = first + lane
                neighbours = trace.indices(rows) + query * count
                hulls.gather(trace.scalars(sample), trace.scalars(queries) + query * n, neighbours)
                hulls.multiply(lane)
            load_rows(trace, hulls.ridges, trace.scalars(slack) + first * count, used, count)
            hulls.find_spacing()
            store_rows(trace, trace.scalars(spacing) + first, hulls.pivot, used, 1)
            hulls.add_ridges()
            hulls.invert()
            hulls.finish()
            store_rows(trace, trace.scalars(shares) + first * count, hulls.sums, used, count)
            store_rows(trace, trace.scalars(misfit) + first, hulls.pivot, used, 1)
            store_rows(trace, trace.scalars(theirs) + first * count, hulls.diagonal, used, count)
            store_rows(trace, trace.scalars(squares) + first * count, hulls.squares, used, count)

    return compiled(source, np.dtype(np.float64), _LANES)
