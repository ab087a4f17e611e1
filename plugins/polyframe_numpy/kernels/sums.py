"""Fused kernel sums, their derivatives, and kernel matrices.

One work item is a vector of rows of one member of the stack. It meets the centres a tile at a
time, so all its intermediate results stay in the first-level cache.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from polyframe.formulas.radial import Form
from polyframe_numpy.jit.lanes import Size, contract, each, load_rows, store_rows
from polyframe_numpy.jit.radial import Phi, spare_vectors
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Memory, Value

KINDS = {"sum": 0, "gradient": 1, "curvature": 2, "matrix": 0}
"""How often each takes the slope of phi."""

TILE = 8192 // VECTOR_BYTES
UNROLLED = 8
"""Up to this many inputs or outputs get a kernel of their own."""


def scratch_bytes(inputs: int, outputs: int) -> int:
    """The working memory of one thread, with room to align it."""
    return VECTOR_BYTES * (2 * inputs + outputs + TILE + spare_vectors(TILE) + 1)


class _Item:
    """The rows of one work item, transposed into vectors, and its member's arrays."""

    def __init__(self, trace: Trace, phi: Phi, scratch: Value, n: Size, m: Size) -> None:
        self.trace, self.phi = trace, phi
        self.n, self.m = n, m
        self.tile = trace.aligned(scratch)
        self.spare = self.tile + TILE
        self.x = self.spare + spare_vectors(TILE)
        self.by_input = self.x + n
        self.by_output = self.by_input + n

    def tiles(self, centres: Memory, k: Value) -> Iterator[tuple[Value, Value]]:
        """Fill `tile` with phi over its factor. Yields the tile's first centre and its length."""
        for first in self.trace.range(k, TILE):
            count = (k - first).at_most(TILE)
            near = centres + first * self.n

            def square(p: Size, j: Size, near: Memory = near) -> Value:
                difference = self.x[j] - self.trace.at(near, p * self.n + j)
                return difference * difference

            contract(self.trace, count, self.n, square, self.tile.__setitem__, self.phi.start)
            self.phi.apply(self.tile, self.spare, count)
            yield first, count

    def norms(self) -> Value:
        total = self.trace.registers(1)
        for j in each(self.trace, self.n):
            total[0] = total[0] + self.x[j] * self.x[j]
        return total[0]


def _accumulate(totals: Memory, factor: Value | float = 1.0) -> Callable[[Size, Value], None]:
    def finish(i: Size, value: Value) -> None:
        totals[i] = totals[i] + value * factor

    return finish


def _sum(item: _Item, k: Value, centres: Memory, weights: Memory, tail: Memory) -> None:
    trace, n, m, at = item.trace, item.n, item.m, item.trace.at
    norms = item.norms()
    for t in each(trace, m):
        item.by_output[t] = at(tail, t) + norms * at(tail, (n + 1) * m + t)
    linear = tail + m
    contract(
        trace, m, n, lambda t, j: item.x[j] * at(linear, j * m + t), _accumulate(item.by_output)
    )
    for first, count in item.tiles(centres, k):
        near = weights + first * m
        finish = _accumulate(item.by_output, item.phi.factor)
        contract(trace, m, count, lambda t, p: item.tile[p] * at(near, p * m + t), finish)


def _gradient(item: _Item, k: Value, centres: Memory, weights: Memory, tail: Memory) -> None:
    trace, n, m, at = item.trace, item.n, item.m, item.trace.at

    def pull(rows: Memory, count: Size, finish: Callable[[Size, Value], None]) -> None:
        contract(trace, count, m, lambda i, t: item.by_output[t] * at(rows, i * m + t), finish)

    def weigh(p: Size, value: Value) -> None:
        item.tile[p] = item.tile[p] * value  # P1 (50)

    pull(tail + (n + 1) * m, 1, item.spare.__setitem__)
    along = item.spare[0] * 2.0 + item.norms() * 0.0  # the zero spreads a NaN over its row
    pull(tail + m, n, lambda j, value: item.by_input.__setitem__(j, value + along * item.x[j]))
    for first, count in item.tiles(centres, k):
        pull(weights + first * m, count, weigh)
        near, finish = centres + first * n, _accumulate(item.by_input, item.phi.factor)
        contract(
            trace, n, count, lambda j, p: item.tile[p] * (item.x[j] - at(near, p * n + j)), finish
        )


def _curvature(item: _Item, k: Value, centres: Memory, weights: Memory) -> None:
    """Fill `by_output` with m matrices."""
    trace, n, m, at, H = item.trace, item.n, item.m, item.trace.at, item.by_output
    once, twice = item.spare, item.spare + TILE
    for entry in trace.range(m * n * n):
        H[entry] = trace.zero
    for first, count in item.tiles(centres, k):
        near, own = centres + first * n, weights + first * m
        for i in trace.range(n):
            for p in trace.range(count):
                once[p] = item.tile[p] * (item.x[i] - at(near, p * n + i))
            for j in trace.range(i + 1):
                for p in trace.range(count):
                    twice[p] = once[p] * (item.x[j] - at(near, p * n + j))

                def add(t: Size, value: Value) -> None:
                    H[(t * n + i) * n + j] = H[(t * n + i) * n + j] + value * item.phi.factor
                    H[(t * n + j) * n + i] = H[(t * n + i) * n + j]

                contract(trace, m, count, lambda t, p: twice[p] * at(own, p * m + t), add)


@cache
def kernel(
    kind: str,
    form: Form,
    cusp: bool,
    dtype: np.dtype[Any],
    inputs: int | None,
    outputs: int | None,
    lanes: int,
) -> Callable[..., None]:
    """Compile a kernel of one of the `KINDS`; sizes of None are read when it runs.

    With a `cusp`, the result at a centre is NaN.

    It takes a plan, the range of work items, the number of rows, scratch memory, X, G and the
    result; each array is contiguous, and passed as its ``id``. The plan holds k, n and m, then the
    centres, weights, tail and `phi_numbers`, and then for each member which matrix of X, G and
    those four it uses.
    """

    def source(
        trace: Trace,
        plan_id: Value,
        start: Value,
        stop: Value,
        r: Value,
        scratch: Value,
        X: Value,
        G: Value,
        result: Value,
    ) -> None:
        plan = trace.indices(plan_id)
        k, n, m = plan[0], inputs or plan[1], outputs or plan[2]
        per_member = (r + trace.lanes - 1) // trace.lanes
        for step in trace.range(stop - start):
            member, first = (start + step) // per_member, (start + step) % per_member * trace.lanes
            count, uses = (r - first).at_most(trace.lanes), plan + 7 + member * 6
            centres = trace.scalars(plan[3]) + uses[2] * k * n
            weights = trace.scalars(plan[4]) + uses[3] * k * m
            tail = trace.scalars(plan[5]) + uses[4] * (n + 2) * m
            numbers = trace.scalars(plan[6]) + uses[5] * Phi.NUMBERS
            phi = Phi(trace, form, numbers, math.nan if cusp else None)
            item = _Item(trace, phi, scratch, n, m)
            load_rows(trace, item.x, trace.scalars(X) + (uses[0] * r + first) * n, count, n)
            if kind in ("gradient", "matrix"):
                rows = trace.scalars(G) + (uses[1] * r + first) * m
                load_rows(trace, item.by_output, rows, count, m)
            out, row = trace.scalars(result), member * r + first
            if kind == "sum":
                _sum(item, k, centres, weights, tail)
                store_rows(trace, out + row * m, item.by_output, count, m)
            elif kind == "gradient":
                _gradient(item, k, centres, weights, tail)
                store_rows(trace, out + row * n, item.by_input, count, n)
            elif kind == "curvature":
                _curvature(item, k, centres, weights)
                width = plan[2] * n * n
                store_rows(trace, out + row * width, item.by_output, count, width)
            else:
                _matrix(item, k, centres, weights, out + member * r * k + first, count)

    return compiled(source, dtype, lanes)


def _matrix(
    item: _Item, k: Value, centres: Memory, right: Memory, out: Memory, rows: Value
) -> None:
    trace, m = item.trace, item.m
    for first, count in item.tiles(centres, k):
        near = right + first * m
        contract(
            trace,
            count,
            m,
            lambda p, t: item.by_output[t] * item.trace.at(near, p * m + t),
            lambda p, value: item.tile.__setitem__(p, item.tile[p] * item.phi.factor + value),
        )
        # The matrix is symmetric, so a vector of rows is stored as part of one row.
        for p in trace.range(count):
            row, lanes = out + (first + p) * k, trace.as_scalars(item.tile + p)
            with trace.when(rows > trace.lanes - 1):
                trace.as_vectors(row)[0] = item.tile[p]
            for lane in trace.range(rows % trace.lanes):
                row[lane] = lanes[lane]


@cache
def elementwise(form: Form, dtype: np.dtype[Any]) -> Callable[..., None]:
    """Compile phi in place.

    It takes a range of whole vectors, scratch memory, one row of `phi_numbers` and the array.
    """

    def source(
        trace: Trace, start: Value, stop: Value, scratch: Value, numbers: Value, array: Value
    ) -> None:
        tile = trace.aligned(scratch)
        phi = Phi(trace, form, trace.scalars(numbers))
        for first in trace.range(stop - start, TILE):
            count = (stop - start - first).at_most(TILE)
            own = trace.as_vectors(trace.scalars(array)) + start + first
            for p in trace.range(count):
                tile[p] = trace.zero.at_least(own[p]) + phi.start
            phi.apply(tile, tile + TILE, count)
            for p in trace.range(count):
                own[p] = tile[p] * phi.factor + own[p] * 0.0  # the zero keeps a NaN

    return compiled(source, dtype, VECTOR_BYTES // dtype.itemsize)
