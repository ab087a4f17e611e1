"""Running the fused kernels on NumPy arrays."""

import math
from functools import partial

import numpy as np

from polyframe.backend.arrays import Array, stack_members
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion
from polyframe_numpy.jit.tracing import VECTOR_BYTES
from polyframe_numpy.kernels.sums import KINDS, UNROLLED, elementwise, kernel, scratch_bytes
from polyframe_numpy.threads import share


class Fused:
    """A kernel of one of the `KINDS`, bound to one expansion."""

    def __init__(self, kind: str, expansion: Expansion) -> None:
        self._arrays = [np.ascontiguousarray(array) for array in expansion.arrays]
        (k, n), m = expansion.centres.shape[-2:], expansion.weights.shape[-1]
        tail = expansion.tail.shape[-2:] if kind != "matrix" else (n + 2, m)
        if (expansion.weights.shape[-2], *tail) != (k, n + 2, m):  # the kernels check no bounds
            raise ValueError(f"the shapes {[a.shape for a in self._arrays]} are no expansion")
        radial = Radial(expansion.radial.order, expansion.radial.derivative + KINDS[kind])
        self._dtype = expansion.centres.dtype
        fixed = (size if size <= UNROLLED else None for size in (n, m))
        self._kernel = partial(kernel, kind, radial.terms, self._dtype, *fixed)
        self._header = [k, n, m, *map(id, self._arrays)]
        self._width = {"sum": m, "gradient": n, "curvature": m * n * n, "matrix": k}[kind]
        self._lanes = VECTOR_BYTES // self._dtype.itemsize
        outputs = self._width if kind == "curvature" else m
        self._scratch = scratch_bytes(n, outputs)
        self._nanoseconds = k * (6 + n + outputs) * VECTOR_BYTES / 128
        self._unstacked = self._plan((), ())

    def __call__(self, X: Array, G: Array = None) -> Array:
        X = np.ascontiguousarray(X)
        G = X if G is None else np.ascontiguousarray(G)
        plain = X.ndim == G.ndim == 2
        stack, plan = self._unstacked if plain else self._plan(X.shape[:-2], G.shape[:-2])
        rows = X.shape[-2]
        result = np.empty((*stack, rows, self._width), self._dtype)
        lanes = self._lanes if 4 * rows > self._lanes else self._lanes // 4  # one register
        items = math.prod(stack) * -(-rows // lanes)
        share(self._work, items, items * self._nanoseconds, lanes, plan, X, G, result)
        return result

    def _work(
        self, start: int, stop: int, lanes: int, plan: Array, X: Array, G: Array, result: Array
    ) -> None:
        scratch = np.empty(self._scratch, np.uint8)
        self._kernel(lanes)(
            id(plan), start, stop, X.shape[-2], id(scratch), id(X), id(G), id(result)
        )

    def _plan(self, *queries: tuple[int, ...]) -> tuple[tuple[int, ...], Array]:
        """The broadcast stack, and the plan that `kernel` describes."""
        stack, uses = stack_members(*queries, *(array.shape[:-2] for array in self._arrays))
        return stack, np.concatenate([self._header, uses.ravel()], dtype=np.int64)


def apply(radial: Radial, squared: Array) -> Array:
    """See `Backend.radial`."""
    squared, lanes = np.require(squared, None, ["C", "W"]), VECTOR_BYTES // squared.itemsize
    flat, vectors = squared.reshape(-1), squared.size // lanes
    function, last = elementwise(radial.terms, squared.dtype), np.ones(lanes, squared.dtype)

    def work(start: int, stop: int, array: Array) -> None:
        scratch = np.empty(scratch_bytes(0, 0), np.uint8)
        function(start, stop, id(scratch), id(array))

    share(work, vectors, squared.size, flat)
    rest = flat[vectors * lanes :]
    last[: len(rest)] = rest
    work(0, 1, last)
    rest[:] = last[: len(rest)]
    return squared
