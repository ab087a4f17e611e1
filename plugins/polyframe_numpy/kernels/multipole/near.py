"""The sums over near pairs."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement
from math import nan, prod
from typing import NamedTuple

import numpy as np

from polyframe.formulas.radial import Form
from polyframe_numpy.jit.lanes import Size, each
from polyframe_numpy.jit.radial import Phi, spare_vectors
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace
from polyframe_numpy.jit.values import Memory, Value
from polyframe_numpy.kernels.multipole.plans import (
    DOUBLE,
    LANES,
    Kernel,
    between,
    compile_step,
    lane_sum,
)

_NARROW = 8
"""The lanes in which near centres are gathered. Few are then wasted on a short list."""
_GATHERED = 512 // _NARROW + 1
"""Vectors of near centres that are gathered at a time, and one to spare."""
_TILE = 1024 // LANES + 1
"""Whole vectors of phi that are taken at a time."""


def near_scratch(n: int, m: int) -> int:
    """The bytes of working memory of `near`."""
    gathered = 8 * _NARROW * _GATHERED * (n + 2 * m + 1)
    return gathered + VECTOR_BYTES * (_TILE + spare_vectors(_TILE) + 1)


@cache
def near(
    form: Form, n: int, power: int, cusp: bool, outputs: int | None, dipoles: bool, mutual: bool
) -> Kernel:
    """`Steps.near`, for a range of boxes. Lanes hold centres, so boxes may have few targets.

    If `mutual`, twins within the range share their phi, and so no two threads write to one row.

    The plan: m, spans per box, `phi_numbers`, centres, weights, X, spans, near, a result of zeros,
    and the twins if `mutual`.
    """

    def body(trace: Trace, start: Value, stop: Value, scratch: Value, plan: Memory) -> None:
        m, per_box = outputs or plan[0], plan[1]
        numbers, centres, weights, X = (trace.scalars(plan[i]) for i in range(2, 6))
        spans, lists = trace.indices(plan[6]), trace.indices(plan[7])
        result = trace.scalars(plan[8])
        phi = Phi(trace, form, numbers)
        # The long chains of phi's own operations run on whole vectors.
        wide = Trace(trace.builder, DOUBLE, LANES)
        wide_phi, wide_tile = Phi(wide, form, numbers, nan if cusp else None), wide.aligned(scratch)
        tile, spare = trace.as_vectors(wide_tile), wide_tile + _TILE
        memory = trace.as_vectors(spare + spare_vectors(_TILE))
        others = _Gathered(trace, memory, centres, n, weights, m, dipoles)
        per_wide = LANES // _NARROW
        for v in trace.range(_TILE):
            wide_tile[v] = wide.zero.like(1.0)  # subnormal leftovers would be slow
        for box in between(trace, start, stop):
            twins = None
            if mutual:
                twins = _Twins(trace.indices(plan[9]) + box * per_box, start, box, stop)
            first, rows = spans[2 * box], spans[2 * box + 1] - spans[2 * box]
            for vectors in others.fill(lists + box * per_box * 2, per_box, twins):
                group = vectors.like(_TILE * per_wide) // vectors
                for done in trace.range(rows, group):
                    count = (rows - done).at_most(group)
                    points = X + (first + done) * n
                    for row in trace.range(count):
                        x = [trace.at(points, row * n + j) for j in range(n)]
                        for v in trace.range(vectors):
                            offsets = (x[j] - others.places(j)[v] for j in range(n))
                            tile[row * vectors + v] = sum((o * o for o in offsets), phi.start)
                    wide_phi.apply(wide_tile, spare, (count * vectors + per_wide - 1) // per_wide)
                    for row in trace.range(count):
                        x = [trace.at(points, row * n + j) for j in range(n)]
                        own, own_phi = first + done + row, tile + row * vectors
                        own_weights = weights + own * m if mutual else None
                        out = result + own * m * n**power
                        others.weigh(own_phi, vectors, x, power, phi.factor, out, own_weights)
                if mutual:
                    others.give_back(vectors, phi.factor, result)

    return compile_step(body, _NARROW)


class _Twins(NamedTuple):
    """A box's row of `Neighbours.twins`, and the range of boxes that this thread has."""

    row: Memory
    start: Value
    box: Value
    stop: Value

    def is_done(self, span: Value) -> Value:
        return (self.row[span] < self.box) & (self.start <= self.row[span])

    def is_shared(self, span: Value) -> Value:
        return (self.row[span] > self.box) & (self.row[span] < self.stop)


class _Gathered:
    """Near centres and their weights, copied into columns of vectors, and their own sums."""

    def __init__(
        self,
        trace: Trace,
        memory: Memory,
        centres: Memory,
        n: int,
        weights: Memory,
        m: Size,
        dipoles: bool,
    ) -> None:
        self._trace, self._n, self._m = trace, n, m
        self._dipoles, self._columns = dipoles, m * n if dipoles else m
        self._centres, self._weights = centres, weights
        self._rows = trace.as_indices(memory)
        self._memory = memory + _GATHERED

    def places(self, axis: int) -> Memory:
        return self._memory + axis * _GATHERED

    def weights(self, output: Size) -> Memory:
        return self._memory + (self._n + output) * _GATHERED

    def sums(self, output: Size) -> Memory:
        return self.weights(self._columns + output)

    def fill(self, spans: Memory, count: Value, twins: _Twins | None) -> Iterator[Value]:
        """Copy the centres in some spans, as many at a time as fit. Yields how many vectors."""
        trace, room, zero = self._trace, (_GATHERED - 1) * self._trace.lanes, count.like(0)
        span, taken, filled = (trace.variable(0) for _ in range(3))
        for _ in trace.repeat(lambda: span[0] < count):
            filled[0] = zero
            for _ in trace.repeat(lambda: (span[0] < count) & (filled[0] < room)):
                first = spans[2 * span[0]] + taken[0]
                left = spans[2 * span[0] + 1] - first
                if twins:
                    left = twins.is_done(span[0]).choose(zero, left)
                    shared = twins.is_shared(span[0])
                copied = left.at_most(room - filled[0])
                for i in trace.range(copied):
                    self._copy(filled[0] + i, first + i)
                    if twins:
                        self._rows[filled[0] + i] = shared.choose(first + i, count.like(-1))
                filled[0] = filled[0] + copied
                unfinished = copied < left
                taken[0] = unfinished.choose(taken[0] + copied, zero)
                span[0] = unfinished.choose(span[0], span[0] + 1)
            with trace.when(filled[0] > 0):
                self.filled = filled[0]
                vectors = (self.filled + trace.lanes - 1) // trace.lanes
                self._pad()
                for t in each(trace, self._m if twins else 0):
                    for v in trace.range(vectors):
                        self.sums(t)[v] = trace.zero
                yield vectors

    def weigh(
        self,
        phi: Memory,
        vectors: Value,
        x: list[Value],
        power: int,
        factor: Value | float,
        out: Memory,
        own_weights: Memory | None,
    ) -> None:
        """Add up one target's weighted phi, times each product of `power` offsets.

        Given its own weights, add it to the centres' sums too.
        """
        trace, n = self._trace, self._n
        products = list(combinations_with_replacement(range(n), power))
        for t in each(trace, self._m):
            totals = trace.registers(len(products))
            own = own_weights and trace.at(own_weights, t)
            for v in trace.range(vectors):
                value = phi[v]
                offsets = [x[j] - self.places(j)[v] for j in range(n)]
                weighted = value * self._weight(t, v, offsets)
                for slot, axes in enumerate(products):
                    totals[slot] = totals[slot] + prod((offsets[j] for j in axes), start=weighted)
                if own:
                    self.sums(t)[v] = self.sums(t)[v] + value * own
            for slot, axes in enumerate(products):
                total = lane_sum(totals[slot] * factor)
                for place, others in enumerate(np.ndindex((n,) * power)):
                    if tuple(sorted(others)) == axes:
                        entry = out + t * n**power + place
                        entry[0] = entry[0] + total

    def give_back(self, vectors: Value, factor: Value | float, result: Memory) -> None:
        """Add the sums of the centres that came from a twin to their rows of the result."""
        trace = self._trace
        for t in each(trace, self._m):
            for v in trace.range(vectors):
                self.sums(t)[v] = self.sums(t)[v] * factor
            for slot in trace.range(self.filled):
                with trace.when(self._rows[slot] > -1):
                    entry = result + self._rows[slot] * self._m + t
                    entry[0] = entry[0] + trace.as_scalars(self.sums(t))[slot]

    def _weight(self, output: Size, v: Value, offsets: list[Value]) -> Value:
        if not self._dipoles:
            return self.weights(output)[v]
        terms = [self.weights(output * self._n + j)[v] * own for j, own in enumerate(offsets)]
        return sum(terms[1:], terms[0])

    def _copy(self, slot: Value, row: Value) -> None:
        scalars = self._trace.as_scalars
        for j in range(self._n):
            scalars(self.places(j))[slot] = self._centres[row * self._n + j]
        for t in each(self._trace, self._columns):
            scalars(self.weights(t))[slot] = self._weights[row * self._columns + t]

    def _pad(self) -> None:
        """Spare lanes repeat the first centre, with no weight."""
        trace, scalars = self._trace, self._trace.as_scalars
        with trace.when(self.filled % trace.lanes > 0):  # each column has a vector to spare
            for j in range(self._n):
                column = scalars(self.places(j))
                trace.as_vectors(column + self.filled)[0] = trace.at(column, 0)
            for t in each(trace, self._columns):
                trace.as_vectors(scalars(self.weights(t)) + self.filled)[0] = trace.zero
