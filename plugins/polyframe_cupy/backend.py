"""The CuPy backend's placement and overrides."""

import os
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import array_api_compat.cupy as xp
import cupy
import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.launch import GpuBackend, Launcher, Variant
from polyframe.backend.replay import Replay, Step
from polyframe.backend.solvers import Factor, Solver
from polyframe_cupy import graphs, solvers, sources

_TF32 = os.environ.get("CUPY_TF32", "0") != "0"


class CupyBackend(GpuBackend):
    """CuPy on one GPU, "cuda:1" or "1" or else the current one, and its current stream."""

    def __init__(self, place: str | None) -> None:
        index = (place or "").removeprefix("cuda").removeprefix(":")
        device = cupy.cuda.Device(int(index) if index else None)
        _ = device.compute_capability  # fails if there is no such device
        super().__init__("cupy", xp, device, f"cuda:{device.id}")

    def places(self) -> tuple[str | None, ...]:
        return tuple(f"cuda:{i}" for i in range(cupy.cuda.runtime.getDeviceCount()))

    def asarray(self, array: Array) -> Array:
        with self.scope():
            if isinstance(array, cupy.ndarray) and array.device != self.device:
                return array.copy()
            return cupy.asarray(array)

    def to_numpy(self, array: Array) -> Array:
        return cupy.asnumpy(array)

    def contiguous(self, array: Array) -> Array:
        return cupy.ascontiguousarray(array)

    def scope(self) -> AbstractContextManager[object]:
        return cupy.cuda.Device(self.device.id)  # type: ignore[no-any-return]

    def free_memory(self) -> int:
        with self.scope():
            return int(self.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def matmul(self, a: Array, b: Array) -> Array:
        if cupy.cuda.get_current_stream().is_capturing():
            return graphs.matmul(a, b)
        if a.dtype == np.float32 and _TF32:
            return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)
        return a @ b

    def cholesky(self, matrix: Array) -> Factor:
        return solvers.cholesky(matrix)

    def pivoted(self, matrix: Array) -> Solver:
        return solvers.pivoted(matrix)

    def compile_step(self, step: Step) -> Step:
        return Replay(xp, step, graphs.capture)

    def kernel(self, variant: Variant) -> Launcher:
        return _sums(variant, int(self.device.compute_capability))

    def layer(self, X: Array, G: Array | None, result: Array) -> None:
        n, r = X.shape[-1], X.size // X.shape[-1]
        kernel = _layer(n, X.dtype == np.float32, G is not None)
        kernel((-(-r // 4),), (32, 4), (X, X if G is None else G, result, np.int64(r)))


@cache
def _sums(variant: Variant, capability: int) -> Launcher:
    source = sources.sums(variant, capability)
    kernel = cupy.RawKernel(source.text, "kernel")

    def launch(grid: tuple[int, ...], *arguments: Any) -> None:
        typed = tuple(np.int32(a) if isinstance(a, int) else a for a in arguments)
        kernel(grid, (sources.THREADS,), typed)

    return Launcher(source.rows, source.columns, launch)


@cache
def _layer(inputs: int, single: bool, backward: bool) -> Any:
    return cupy.RawKernel(sources.layer(inputs, single, backward), "kernel")
