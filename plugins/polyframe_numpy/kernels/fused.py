"""Running the fused kernels on NumPy arrays."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from polyframe.backend.arrays import HostArray, check_layout, stack_members
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion
from polyframe_numpy.jit.radial import phi_numbers
from polyframe_numpy.jit.tracing import VECTOR_BYTES
from polyframe_numpy.kernels.sums import KINDS, UNROLLED, elementwise, kernel, scratch_bytes
from polyframe_numpy.threads import share


class Fused:
    """A kernel of one of the `KINDS`, bound to one expansion."""

    def __init__(self, kind: str, expansion: Expansion) -> None:
        self._dtype = expansion.centres.dtype
        (k, n), m = expansion.centres.shape[-2:], expansion.weights.shape[-1]
        self._inputs, self._outputs = n, m
        self._reads_G = kind in ("gradient", "matrix")
        check_layout("weights", expansion.weights, self._dtype, k, m)
        check_layout("tail", expansion.tail, self._dtype, n + 2, m)

        radial = expansion.radial
        for _ in range(KINDS[kind]):
            radial = radial.slope
        cusp = kind == "curvature" and radial.order <= 2
        fixed = (size if size <= UNROLLED else None for size in (n, m))
        self._compile = partial(kernel, kind, radial.form, cusp, self._dtype, *fixed)
        self._kernels: dict[int, Callable[..., None]] = {}
        self._arrays = [np.ascontiguousarray(array) for array in expansion.arrays]
        self._arrays.append(phi_numbers(radial, self._dtype))
        self._header = [k, n, m, *map(id, self._arrays)]
        self._unstacked = self._plan((), ())

        self._width = {"sum": m, "gradient": n, "curvature": m * n * n, "matrix": k}[kind]
        self._lanes = VECTOR_BYTES // self._dtype.itemsize
        outputs = self._width if kind == "curvature" else m
        self._scratch = scratch_bytes(n, outputs)
        self._nanoseconds = k * (6 + n + outputs) * VECTOR_BYTES / 128

    def __call__(self, X: HostArray, G: HostArray | None = None) -> HostArray:
        rows = X.shape[-2]
        check_layout("X", X, self._dtype, rows, self._inputs)
        X = np.ascontiguousarray(X)
        if self._reads_G:
            G = np.ascontiguousarray(G)
            check_layout("G", G, self._dtype, rows, self._outputs)
        else:
            G = X
        plain = X.ndim == G.ndim == 2
        stack, plan = self._unstacked if plain else self._plan(X.shape[:-2], G.shape[:-2])
        result = np.empty((*stack, rows, self._width), self._dtype)
        lanes = self._lanes if 4 * rows > self._lanes else self._lanes // 4  # one register
        items = math.prod(stack) * -(-rows // lanes)
        if items == 1:
            self._work(0, 1, lanes, plan, X, G, result)
        else:
            share(self._work, items, items * self._nanoseconds, lanes, plan, X, G, result)
        return result

    def _work(
        self,
        start: int,
        stop: int,
        lanes: int,
        plan: HostArray,
        X: HostArray,
        G: HostArray,
        result: HostArray,
    ) -> None:
        scratch = np.empty(self._scratch, np.uint8)
        if lanes not in self._kernels:
            self._kernels[lanes] = self._compile(lanes)
        self._kernels[lanes](
            id(plan), start, stop, X.shape[-2], id(scratch), id(X), id(G), id(result)
        )

    def _plan(self, *queries: tuple[int, ...]) -> tuple[tuple[int, ...], HostArray]:
        """The broadcast stack, and the plan that `kernel` describes."""
        stack, uses = stack_members(*queries, *(array.shape[:-2] for array in self._arrays))
        return stack, np.concatenate([self._header, uses.ravel()], dtype=np.int64)


def apply(radial: Radial, squared: HostArray) -> HostArray:
    """See `Backend.radial`."""
    if np.size(radial.shift) > 1 or np.ndim(radial.shift) > squared.ndim:
        squared = radial.shifted(np, squared)
        radial = replace(radial, shift=0.0)
    squared = np.require(squared, None, ["C", "W"])
    function = elementwise(radial.form, squared.dtype)
    numbers = phi_numbers(radial, squared.dtype)

    def work(start: int, stop: int, array: HostArray) -> None:
        scratch = np.empty(scratch_bytes(0, 0), np.uint8)
        function(start, stop, id(scratch), id(numbers), id(array))

    flat = squared.reshape(-1)
    lanes = VECTOR_BYTES // squared.itemsize
    vectors = squared.size // lanes
    share(work, vectors, squared.size, flat)

    rest = flat[vectors * lanes :]
    last = np.ones(lanes, squared.dtype)
    last[: len(rest)] = rest
    work(0, 1, last)
    rest[:] = last[: len(rest)]
    return squared
