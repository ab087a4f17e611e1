"""Many small symmetric eigenproblems by Jacobi's rotations, with one matrix in each lane."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from polyframe.seam.arrays import Array
from polyframe_numpy.lanes import load_rows, store_rows
from polyframe_numpy.threads import share
from polyframe_numpy.tracing import VECTOR_BYTES, Memory, Trace, Value, compiled

_LANES = VECTOR_BYTES // 16


def eigh(matrices: Array) -> tuple[Array, Array]:
    """See `Backend.eigh`; for float64. LAPACK takes any matrix that has not converged."""
    matrices, (count, n, _) = np.ascontiguousarray(matrices), matrices.shape
    values, vectors, left = np.empty((count, n)), np.empty((count, n, n)), np.empty(count)
    sweeps, blocks = 1 if n <= 2 else 2 + math.ceil(1.5 * math.log2(n)), -(-count // _LANES)

    def work(start: int, stop: int) -> None:
        scratch = np.empty(VECTOR_BYTES + 8 * _LANES * (2 * n * n + n + 1), np.uint8)
        _kernel()(
            start, stop, count, n, sweeps, *map(id, (scratch, matrices, values, vectors, left))
        )

    share(work, blocks, count * sweeps * n**3 / 2)
    size = np.abs(values).sum(axis=1)
    (again,) = np.nonzero(
        ~((left <= 1e-15 * size) & ((size == 0) | (size > 1e-100)) & (size < 1e100))
    )
    values[again], vectors.mT[again] = np.linalg.eigh(matrices[again])
    order = np.argsort(values, axis=1) + n * np.arange(count)[:, None]
    return values.take(order), vectors.reshape(-1, n).take(order, axis=0).mT


def _rotate(trace: Trace, A: Memory, V: Memory, n: Value, p: Value, q: Value) -> None:
    """Clear entry (p, q) of A. The rows of V become the eigenvectors."""
    pp, qq, pq = A[p * n + p], A[q * n + q], A[p * n + q]
    half = (qq - pp) * 0.5
    root = (half * half + pq * pq + 1e-290).sqrt()
    tangent = pq / (half + trace.numbers(trace.bits(root) | (trace.bits(half) & -(2**63))))
    cosine = tangent.like(1.0) / (tangent * tangent + 1.0).sqrt()
    sine = tangent * cosine
    for j in trace.range(n):
        for M in (A, V):
            a, b = M[p * n + j], M[q * n + j]
            M[p * n + j], M[q * n + j] = cosine * a - sine * b, sine * a + cosine * b
    for j in trace.range(n):
        A[j * n + p], A[j * n + q] = A[p * n + j], A[q * n + j]
    A[p * n + p], A[q * n + q] = pp - tangent * pq, qq + tangent * pq
    A[p * n + q] = A[q * n + p] = trace.zero


@cache
def _kernel() -> Callable[..., None]:
    def source(
        trace: Trace,
        start: Value,
        stop: Value,
        total: Value,
        n: Value,
        sweeps: Value,
        scratch: Value,
        matrices: Value,
        values: Value,
        vectors: Value,
        left: Value,
    ) -> None:
        A, size = trace.aligned(scratch), n * n
        V, diagonal = A + size, A + 2 * size
        for step in trace.range(stop - start):
            first = (start + step) * trace.lanes
            count = (total - first).at_most(trace.lanes)
            load_rows(trace, A, trace.scalars(matrices) + first * size, count, size)
            for i in trace.range(size):
                V[i] = trace.zero
            for i in trace.range(n):
                V[i * n + i] = trace.zero.like(1.0)
            for _ in trace.range(sweeps):
                for p in trace.range(n):
                    for after in trace.range(n - p - 1):
                        _rotate(trace, A, V, n, p, p + after + 1)
            diagonal[n] = trace.zero
            for q in trace.range(n):
                diagonal[q] = A[q * n + q]
                for p in trace.range(q):
                    diagonal[n] = diagonal[n] + trace.numbers(
                        trace.bits(A[p * n + q]) & (2**63 - 1)
                    )
            store_rows(trace, trace.scalars(values) + first * n, diagonal, count, n)
            store_rows(trace, trace.scalars(vectors) + first * size, V, count, size)
            store_rows(trace, trace.scalars(left) + first, diagonal + n, count, 1)

    return compiled(source, np.dtype(np.float64), _LANES)
