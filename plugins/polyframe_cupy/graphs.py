"""CUDA graphs, and the matrix product that they can hold."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

import cupy
import numpy as np

from polyframe.backend.arrays import Array, check_layout, stack_shape
from polyframe_cupy import sources


def capture(work: Callable[[], None]) -> Callable[[], object]:
    """A `Capture` on the current device. Its replay goes to the stream that is current then."""
    # The graph keeps the addresses of its temporaries, so nothing else may be given that memory.
    pool = cupy.cuda.MemoryPool()
    stream = cupy.cuda.Stream(non_blocking=True)
    for single in (True, False):
        _product(single).compile()
    graphs = []
    with stream, cupy.cuda.using_allocator(pool.malloc), ExitStack() as finish:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)  # lets the pool grow
        finish.callback(lambda: graphs.append(stream.end_capture()))
        work()
    return _Graph(graphs[0], pool, stream)


class _Graph:
    def __init__(self, graph: Any, *resources: object) -> None:
        self._graph = graph
        self._resources = resources

    def __call__(self) -> None:
        self._graph.launch()


def matmul(a: Array, b: Array) -> Array:
    """``a @ b`` for stacks of matrices, without cuBLAS."""
    r, k = a.shape[-2:]
    m = b.shape[-1]
    dtype = np.result_type(a.dtype, b.dtype, np.float32)
    stack = stack_shape(a, b)
    count = math.prod(stack)
    a, b = (
        cupy.broadcast_to(x.astype(dtype, copy=False), stack + x.shape[-2:]).reshape(
            count, *x.shape[-2:]
        )
        for x in (a, b)
    )
    check_layout("b", b, dtype, k, m)
    result = cupy.empty((*stack, r, m), dtype)
    if result.size:
        strides = [stride // dtype.itemsize for stride in a.strides + b.strides]
        grid = count * math.ceil(r / sources.TILE), math.ceil(m / sources.TILE)
        arguments = a, b, result, *map(np.int64, (*strides, r, k, m))
        _product(dtype == np.float32)(grid, (sources.SIDE, sources.SIDE), arguments)
    return result


@cache
def _product(single: bool) -> Any:
    return cupy.RawKernel(sources.product(single), "kernel")
