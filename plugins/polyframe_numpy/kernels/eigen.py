"""Many small symmetric eigenproblems, with one matrix in each lane.

Reflections make a matrix tridiagonal, and shifted QL steps make that diagonal.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from polyframe.backend.arrays import Array, check_layout
from polyframe_numpy.jit.lanes import contract, load_rows
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Memory, Value
from polyframe_numpy.threads import share

_LANES = VECTOR_BYTES // 16
_NEGLIGIBLE, _TINY = 2.0**-54, 2.0**-400
"""Both are shares of the largest entry."""
_MOST_STEPS = 50


def eigh(matrices: Array, vectors: bool) -> tuple[Array, Array]:
    """See `Backend.eigh`; for float64. Without `vectors`, the second result has no rows."""
    matrices, (count, n, _) = np.ascontiguousarray(matrices), matrices.shape
    check_layout("matrices", matrices, np.float64, n, n)
    width = n * vectors
    values, bases = np.full((count, n), np.nan), np.empty((count, n, width))

    def work(start: int, stop: int) -> None:
        scratch = np.empty(VECTOR_BYTES + 8 * _LANES * (2 * n * n + 3 * n + 1), np.uint8)
        _kernel()(start, stop, count, n, width, *map(id, (scratch, matrices, values, bases)))

    share(work, -(-count // _LANES), count * n * n * (8 + (n + 2 * width) / 6))
    return values, bases.mT


class _Problem:
    """A is n x n. The n rows of V, each `width` long, become the eigenvectors."""

    def __init__(self, trace: Trace, scratch: Value, n: Value, width: Value) -> None:
        self.trace, self.n, self.width = trace, n, width
        self.A = trace.aligned(scratch)
        self.V = self.A + n * n
        self.diagonal = self.V + n * n
        self.beside, self.spare = self.diagonal + n, self.diagonal + 2 * n
        self.one = trace.zero.like(1.0)

    def normalise(self) -> Value:
        """Divide by the largest entry, and return it, so that no square overflows."""
        largest = self.trace.registers(1, 1e-300)
        for i in self.trace.range(self.n * self.n):
            largest[0] = largest[0].at_least(abs(self.A[i]))
        factor = self.one / largest[0]
        for i in self.trace.range(self.n * self.n):
            self.A[i] = self.A[i] * factor
        return largest[0]

    def reduce(self) -> None:
        """Fill `diagonal` and `beside`. Row k of A keeps u, for the reflection I - u u'."""
        trace, n, A, p = self.trace, self.n, self.A, self.spare
        for k in trace.range(n - 2):
            u, size, rest = A + k * (n + 1) + 1, n - k - 1, A + (k + 1) * (n + 1)
            u[0] = u[0] + self.one.signed_as(u[0]) * _TINY
            length = self._dot(u, u, size).sqrt().signed_as(u[0])
            self.beside[k], u[0] = -length, u[0] + length
            factor = self.one / (length * u[0]).sqrt()
            for j in trace.range(size):
                u[j] = u[j] * factor
            contract(trace, size, size, lambda i, j: rest[i * n + j] * u[j], p.__setitem__)
            half = self._dot(u, p, size) * 0.5
            for j in trace.range(size):
                p[j] = p[j] - half * u[j]
            for i in trace.range(size):
                row, a, b = rest + i * n, u[i], p[i]
                for j in trace.range(size):
                    row[j] = row[j] - a * p[j] - b * u[j]
        for k in trace.range(n):
            self.diagonal[k] = A[k * (n + 1)]
        with trace.when(n > 1):
            self.beside[n - 2] = A[n * n - n - 1]

    def reflections(self) -> None:
        """Multiply them out in V, from the last."""
        trace, n, V = self.trace, self.width, self.V
        for i in trace.range(n * n):
            V[i] = trace.zero
        for i in trace.range(n):
            V[i * (n + 1)] = self.one
        for step in trace.range(n - 2):
            k, size = n - step - 3, step + 2
            u = self.A + k * (n + 1) + 1
            for i in trace.range(size):
                row = V + (k + 1) * (n + 1) + i * n
                along = self._dot(row, u, size)
                for j in trace.range(size):
                    row[j] = row[j] - along * u[j]

    def diagonalise(self) -> None:
        """Find the eigenvalues from the first. A lane that has one waits, exactly as it is."""
        trace, n, d, e = self.trace, self.n, self.diagonal, self.beside
        shifted = trace.registers(1)
        for top in trace.range(n - 1):
            steps = trace.variable(0)
            for _ in trace.repeat(
                lambda: (abs(e[top]) > _NEGLIGIBLE).any() & (steps[0] < _MOST_STEPS)
            ):
                active, half = abs(e[top]) > _NEGLIGIBLE, (d[top + 1] - d[top]) * 0.5
                root = (half * half + e[top] * e[top]).sqrt().signed_as(half)
                shift = active.choose(d[top] - e[top] * e[top] / (half + root), trace.zero)
                for i in trace.range(n - top):
                    d[top + i] = d[top + i] - shift
                shifted[0], steps[0] = shifted[0] + shift, steps[0] + 1
                self._step(top, active)
            d[top] = d[top] + shifted[0]
        d[n - 1] = d[n - 1] + shifted[0]

    def _step(self, top: Value, active: Value) -> None:
        """Factorise the rows from `top` as Q L by rotations, and replace them by L Q."""
        trace, n, d, e = self.trace, self.n, self.diagonal, self.beside
        state = trace.registers(3)
        state[0], state[1] = d[n - 1], self.one
        for step in trace.range(n - top - 1):
            i, (pivot, cosine, sine) = n - step - 2, (state[slot] for slot in range(3))
            safe = pivot + self.one.signed_as(pivot) * _TINY
            length = (safe * safe + e[i] * e[i]).sqrt()
            e[i + 1] = active.choose(sine * length, e[i + 1])
            inverse = self.one / length
            c = active.choose(safe * inverse, self.one)
            s = active.choose(e[i] * inverse, trace.zero)
            across = cosine * e[i]
            d[i + 1] = cosine * pivot + s * (c * across + s * d[i])
            state[0], state[1], state[2] = c * d[i] - s * across, c, s
            upper, lower = self.V + i * self.width, self.V + (i + 1) * self.width
            for j in trace.range(self.width):
                a, b = upper[j], lower[j]
                upper[j], lower[j] = c * a - s * b, s * a + c * b
        e[top], d[top] = active.choose(state[2] * state[0], e[top]), state[1] * state[0]

    def store(self, values: Memory, vectors: Memory, count: Value, factor: Value) -> None:
        """Write each eigenvalue and its vector at its rank. Of equal ones, the first is lower."""
        trace, n, width, d = self.trace, self.n, self.width, self.diagonal
        for i in trace.range(n):
            rank = trace.registers(1)
            for j in trace.range(n):
                lower = (j < i).choose(d[j] <= d[i], d[j] < d[i])
                rank[0] = rank[0] + lower.choose(self.one, trace.zero)
            self.spare[0], self.spare[1] = rank[0] + 2.0**52, d[i] * factor
            ranks, found = trace.as_indices(self.spare), trace.as_scalars(self.spare + 1)
            for lane in trace.range(count):
                place = lane * n + (ranks[lane] & 0xFFFF)
                values[place], own = found[lane], trace.as_scalars(self.V + i * width) + lane
                for j in trace.range(width):
                    vectors[place * width + j] = own[j * trace.lanes]

    def _dot(self, a: Memory, b: Memory, size: Value) -> Value:
        total = self.trace.registers(1)
        for j in self.trace.range(size):
            total[0] = total[0] + a[j] * b[j]
        return total[0]


@cache
def _kernel() -> Callable[..., None]:
    def source(
        trace: Trace,
        start: Value,
        stop: Value,
        total: Value,
        n: Value,
        width: Value,
        scratch: Value,
        matrices: Value,
        values: Value,
        vectors: Value,
    ) -> None:
        problem = _Problem(trace, scratch, n, width)
        for step in trace.range(stop - start):
            first = (start + step) * trace.lanes
            count = (total - first).at_most(trace.lanes)
            load_rows(trace, problem.A, trace.scalars(matrices) + first * n * n, count, n * n)
            factor = problem.normalise()
            problem.reduce()
            problem.reflections()
            problem.diagonalise()
            results = trace.scalars(values) + first * n, trace.scalars(vectors) + first * n * width
            problem.store(*results, count, factor)

    return compiled(source, np.dtype(np.float64), _LANES)
