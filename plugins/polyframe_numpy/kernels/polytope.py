"""The fused kernels of a cascade layer: cardinal functions and products, by vectors of rows.

X, G and the results by row are stored column by column, so a vector of rows is one load.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from polyframe.formulas.polytope import Cardinal, LayerSteps
from polyframe_numpy.jit.arithmetic import VectorArithmetic
from polyframe_numpy.jit.lanes import Size, contract
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Memory, Value

BYTES = VECTOR_BYTES // 2
_TOGETHER = 4
"""Two registers of rows by four sums keep the multipliers busy, and fit the first-level cache."""


def scratch_bytes(inputs: int, padded_outputs: int) -> int:
    """The working memory of one thread, with room to align it."""
    return VECTOR_BYTES + BYTES * (5 * inputs + 2 * padded_outputs + 2)


class _Rows:
    """A vector of rows in one layer. `LayerSteps` has the formulas."""

    def __init__(self, trace: Trace, scratch: Value, numbers: Value, n: Value, m: Value) -> None:
        self.trace, self.n, self.m, self.k = trace, n, m, 2 * n + 1
        self.padded = (m + trace.lanes - 1) // trace.lanes * trace.lanes
        self.numbers = trace.scalars(numbers)
        self.x = trace.aligned(scratch)
        self.logs = self.x + n
        self.H = self.logs + self.k
        self.by_output = self.H + self.k
        self.transposed = self.by_output + self.padded

    def load(self, vectors: Memory, columns: Memory, width: Value, r: Value, count: Value) -> None:
        """Read `count` rows from columns of length r. Spare lanes are zero."""
        trace = self.trace
        with trace.when(count > trace.lanes - 1):
            for j in trace.range(width):
                vectors[j] = trace.as_vectors(columns + j * r)[0]
        with trace.when(count < trace.lanes):
            for j in trace.range(width):
                vectors[j] = trace.zero
                for lane in trace.range(count):
                    trace.as_scalars(vectors + j)[lane] = columns[j * r + lane]

    def store(self, columns: Memory, vectors: Memory, width: Value, r: Value, count: Value) -> None:
        """The inverse of `load`."""
        trace = self.trace
        with trace.when(count > trace.lanes - 1):
            for j in trace.range(width):
                trace.as_vectors(columns + j * r)[0] = vectors[j]
        for lane in trace.range(count % trace.lanes):
            for j in trace.range(width):
                columns[j * r + lane] = trace.as_scalars(vectors + j)[lane]

    def steps(self) -> LayerSteps:
        """The constants are read where they are used, or they would crowd the registers."""
        constants = (self.trace.at(self.numbers, i) for i in range(len(Cardinal._fields)))
        return LayerSteps(VectorArithmetic(self.trace), Cardinal(*constants))

    def basis(self) -> None:
        """Fill `H`, and `logs` with `LayerSteps.log` of each squared distance."""
        trace, n, x, H, logs = self.trace, self.n, self.x, self.H, self.logs
        steps = self.steps()
        totals = trace.registers(2)
        for j in trace.range(n):
            totals[0] = totals[0] + x[j] * x[j]
        q = totals[0]
        logs[0] = steps.log(q)
        for j in trace.range(n):
            for p, m in zip((j + 1, j + n + 1), steps.squares(q, x[j]), strict=True):
                logs[p] = log = steps.log(m)
                H[p] = steps.phi(m, log)
            totals[1] = totals[1] + (H[j + 1] + H[j + n + 1])
        steps = self.steps()
        H[0], vertex = steps.common(q, steps.phi(q, logs[0]), totals[1])
        for j in trace.range(n):
            H[j + 1], H[j + n + 1] = steps.vertices(vertex, H[j + 1], H[j + n + 1], x[j])

    def forward(self, values: Memory) -> None:
        """Fill `by_output` with H times the values."""
        contract(
            self.trace,
            self.m,
            self.k,
            lambda t, p: self.H[p] * self.trace.at(values, p * self.m + t),
            self.by_output.__setitem__,
            together=_TOGETHER,
        )

    def by_values(self, totals: Memory) -> None:
        """Add H' G to ``(k, padded)`` totals. Here a lane holds one output, not one row."""
        trace, lanes, H = self.trace, self.trace.lanes, self.trace.as_scalars(self.H)
        for first in trace.range(self.m, lanes):
            G = trace.as_scalars(self.by_output + first)
            for t in trace.range((self.m - first).at_most(lanes)):
                for lane in range(lanes):
                    trace.as_scalars(self.transposed + lane)[t] = G[t * lanes + lane]

            def add(p: Size, value: Value) -> None:
                total = trace.as_vectors(totals + first + p * self.padded)
                total[0] = total[0] + value

            contract(
                trace,
                self.k,
                lanes,
                lambda p, lane: self.transposed[lane] * self.trace.at(H, p * lanes + lane),
                add,
                together=_TOGETHER,
            )

    def by_input(self, values: Memory) -> None:
        """Replace `x` by its gradient, given G in `by_output`. `H` is lost."""
        trace, n, x, G, logs = self.trace, self.n, self.x, self.H, self.logs
        contract(
            trace,
            self.k,
            self.m,
            lambda p, t: self.by_output[t] * self.trace.at(values, p * self.m + t),
            G.__setitem__,
            together=_TOGETHER,
        )
        steps = self.steps()
        totals = trace.registers(2)
        for j in trace.range(n):
            totals[0] = totals[0] + (G[j + 1] + G[j + n + 1])
        by_total = steps.by_total(G[0], totals[0])
        for j in trace.range(n):
            plus = steps.slope(None, logs[j + 1])
            minus = steps.slope(None, logs[j + n + 1])
            pull, G[j + 1] = steps.pulls(plus, minus, by_total, G[j + 1], G[j + n + 1])
            totals[1] = totals[1] + pull
        along = steps.along(steps.slope(None, logs[0]), G[0], totals[0], totals[1])
        for j in trace.range(n):
            x[j] = x[j] * along + G[j + 1]


@cache
def kernel(backward: bool, dtype: np.dtype[Any]) -> Callable[..., None]:
    """Compile a kernel. Each array is contiguous, and passed as its ``id``.

    `numbers` are the layer's `Cardinal`. `uses` says which matrix of X and of the values
    each member takes. A work item is a vector of rows of one member; going backward, the items of
    a member add to the same `totals`, so they must not be split between threads. The bits 1
    and 2 of `wanted` ask for the gradients by X and by the values.
    """

    def source(
        trace: Trace,
        start: Value,
        stop: Value,
        scratch: Value,
        r: Value,
        n: Value,
        m: Value,
        wanted: Value,
        numbers: Value,
        uses: Value,
        X: Value,
        all_values: Value,
        result: Value,
        G: Value,
        totals: Value,
    ) -> None:
        rows = _Rows(trace, scratch, numbers, n, m)
        per_member = (r + trace.lanes - 1) // trace.lanes
        for step in trace.range(stop - start):
            member, first = (start + step) // per_member, (start + step) % per_member * trace.lanes
            count, used = (r - first).at_most(trace.lanes), trace.indices(uses) + member * 2
            values, out = trace.scalars(all_values) + used[1] * rows.k * m, trace.scalars(result)
            rows.load(rows.x, trace.scalars(X) + used[0] * n * r + first, n, r, count)
            rows.basis()
            if backward:
                rows.load(rows.by_output, trace.scalars(G) + member * m * r + first, m, r, count)
                with trace.when(wanted & 2 > 0):
                    rows.by_values(trace.scalars(totals) + member * rows.k * rows.padded)
                with trace.when(wanted & 1 > 0):
                    rows.by_input(values)
                    rows.store(out + member * n * r + first, rows.x, n, r, count)
            else:
                rows.forward(values)
                rows.store(out + member * m * r + first, rows.by_output, m, r, count)

    return compiled(source, dtype, BYTES // dtype.itemsize)
