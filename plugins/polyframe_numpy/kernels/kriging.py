"""Small kriging problems side by side: each lane of a vector holds one problem."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.kriging import JITTER, LEAST, MOST
from polyframe.backend.radial import Radial
from polyframe.formulas.radial import Form
from polyframe_numpy.jit.lanes import Size, each, load_rows, store_rows
from polyframe_numpy.jit.radial import Phi, phi_numbers, spare_vectors
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Memory, Value
from polyframe_numpy.threads import share

_LANES = VECTOR_BYTES // 32
"""One register, so that a matrix of 32 neighbours stays in the first-level cache."""
_BLOCK = 4
"""The side of the blocks that the factorisation holds in registers."""


def kriging(
    radial: Radial, trend: tuple[float, ...], offsets: HostArray, noise: HostArray
) -> tuple[HostArray, HostArray]:
    """See `Backend.kriging`."""
    rows, count, n = offsets.shape
    offsets = np.ascontiguousarray(offsets, float)
    noise = np.ascontiguousarray(np.broadcast_to(noise, (rows, count)), float)
    weights, variance = np.empty((rows, count)), np.empty(rows)
    numbers = phi_numbers(radial, np.dtype(float))
    arrays = numbers, np.array([*trend, 0.0]), offsets, noise, weights, variance
    kernel = _kernel(radial.form, len(trend), n if n <= 3 else None)
    size = count + _BLOCK
    vectors = size * (size + 1) // 2 + size * (n + 5) + spare_vectors(size)

    def work(start: int, stop: int) -> None:
        scratch = np.zeros(vectors * _LANES + VECTOR_BYTES)
        kernel(start, stop, rows, count, n, id(scratch), *map(id, arrays))

    groups = -(-rows // _LANES)
    share(work, groups, groups * count**2 * (2 + n / 4 + count / 25))
    return weights, variance


class _Problems:
    """One vector of problems. G, and then its Cholesky factor, is packed row by row.

    Absent neighbours pad it to whole blocks. The factor's diagonal holds reciprocals.
    """

    def __init__(self, trace: Trace, scratch: Value, count: Value, n: Size) -> None:
        self._trace, self._count, self._n = trace, count, n
        self._size = size = (count + _BLOCK - 1) // _BLOCK * _BLOCK
        self.offsets = trace.aligned(scratch)
        self.noise = self.offsets + size * n
        self.solution = self.noise + size
        self._to_target = self.solution + size
        self._rounding = self._to_target + size + 1
        self._matrix = self._rounding + size
        self._spare = self._row(size)

    def _row(self, i: Value) -> Memory:
        return self._matrix + i * (i + 1) // 2

    def _total(self, start: Value, term: Callable[[Size], Value]) -> Value:
        total = self._trace.variable(start)
        for axis in each(self._trace, self._n):
            total[0] = total[0] + term(axis)
        return total[0]

    def fill(self, phi: Phi, trend: list[Value]) -> None:
        """Build G, the covariance of the neighbours' differences from the target."""
        trace, n, size, to_target = self._trace, self._n, self._size, self._to_target
        for i in trace.range(size - self._count):
            self.noise[self._count + i] = trace.zero.like(MOST)
        for i in trace.range(size):
            u = self.offsets + i * n
            to_target[i] = self._total(phi.start, lambda axis: u[axis] * u[axis])
        to_target[size] = phi.start
        phi.apply(to_target, self._spare, size + 1)
        at_zero = to_target[size]

        for i in trace.range(size):
            row, u = self._row(i), self.offsets + i * n
            for j in trace.range(i + 1):
                v = self.offsets + j * n
                row[j] = self._total(phi.start, lambda axis: _square(u[axis] - v[axis]))
            phi.apply(row, self._spare, i + 1)
            own = to_target[i] - at_zero
            for j in trace.range(i + 1):
                entry = (row[j] - to_target[j] - own) * phi.factor
                if trend:
                    v = self.offsets + j * n
                    inner = self._total(trace.zero, lambda axis: u[axis] * v[axis])
                    polynomial = trend[-1]
                    for variance in trend[-2::-1]:
                        polynomial = polynomial * inner + variance
                    entry = entry + polynomial * inner
                row[j] = entry
            terms = abs(row[i]) + abs((abs(to_target[i]) + abs(at_zero)) * phi.factor)
            self._rounding[i] = terms * JITTER + LEAST
            row[i] = row[i] + terms * JITTER + self.noise[i].at_least(LEAST).at_most(MOST)

    def factorise(self) -> None:
        """Cholesky's method, a block at a time, by rows."""
        trace = self._trace
        for top in trace.range(self._size, _BLOCK):
            for left in trace.range(top, _BLOCK):
                self._block(top, left, diagonal=False)
            self._block(top, top, diagonal=True)

    def _block(self, top: Value, left: Value, diagonal: bool) -> None:
        trace, side = self._trace, range(_BLOCK)
        rows = [self._row(top + a) for a in side]
        pivots = rows if diagonal else [self._row(left + b) for b in side]
        cells = [(a, b) for a, b in product(side, side) if b <= a or not diagonal]
        totals = trace.registers(len(cells))
        for p in trace.range(left):
            first = [row[p] for row in rows]
            second = first if diagonal else [row[p] for row in pivots]
            for slot, (a, b) in enumerate(cells):
                totals[slot] = totals[slot] + first[a] * second[b]
        for slot, (a, b) in enumerate(cells):
            entry = rows[a][left + b] - totals[slot]
            for c in range(b):
                entry = entry - rows[a][left + c] * pivots[b][left + c]
            if diagonal and a == b:
                # A neighbour that adds nothing but rounding to the earlier ones is left out.
                useful = entry > self._rounding[top + a] * 0.25
                rows[a][left + b] = useful.choose(entry.like(1.0) / entry.sqrt(), trace.zero)
            else:
                rows[a][left + b] = entry * pivots[b][left + b]

    def solve(self) -> Value:
        """Put the weights in `solution`, and return the variance."""
        trace, count, solution = self._trace, self._count, self.solution
        precision = trace.registers(1)
        for i in trace.range(count):
            row, total = self._row(i), trace.registers(1, 1.0)
            for p in trace.range(i):
                total[0] = total[0] - row[p] * solution[p]
            solution[i] = total[0] * row[i]
            precision[0] = precision[0] + _square(solution[i])
        variance = precision[0].like(1.0) / precision[0]
        for step in trace.range(count):
            i = count - step - 1
            row = self._row(i)
            found = solution[i] * row[i]
            for p in trace.range(i):
                solution[p] = solution[p] - row[p] * found
            solution[i] = found * variance
        return variance


def _square(value: Value) -> Value:
    return value * value


@cache
def _kernel(form: Form, degree: int, inputs: int | None) -> Callable[..., None]:
    def source(
        trace: Trace,
        start: Value,
        stop: Value,
        rows: Value,
        count: Value,
        any_inputs: Value,
        scratch: Value,
        numbers: Value,
        trend: Value,
        offsets: Value,
        noise: Value,
        weights: Value,
        variance: Value,
    ) -> None:
        n = inputs or any_inputs
        problems = _Problems(trace, scratch, count, n)
        phi = Phi(trace, form, trace.scalars(numbers))
        variances = [trace.at(trace.scalars(trend), d) for d in range(degree)]
        for step in trace.range(stop - start):
            first = (start + step) * _LANES
            present = (rows - first).at_most(_LANES)
            given = trace.scalars(offsets) + first * count * n
            load_rows(trace, problems.offsets, given, present, count * n)
            load_rows(trace, problems.noise, trace.scalars(noise) + first * count, present, count)
            problems.fill(phi, variances)
            problems.factorise()
            problems.noise[0] = problems.solve()
            store_rows(trace, trace.scalars(variance) + first, problems.noise, present, 1)
            found = trace.scalars(weights) + first * count
            store_rows(trace, found, problems.solution, present, count)

    return compiled(source, np.dtype(np.float64), _LANES)
