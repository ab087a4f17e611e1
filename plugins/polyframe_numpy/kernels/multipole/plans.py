"""How the kernels are called.

Each takes a range of work items, scratch memory, and a plan: an array of the integers that its
docstring lists, in which an array stands as its ``id``. All arrays are contiguous.
"""

from collections.abc import Callable, Iterator

import numpy as np

from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Memory, Value

DOUBLE = np.dtype(np.float64)
LANES = VECTOR_BYTES // 8
Kernel = Callable[..., None]


def compile_step(body: Callable[[Trace, Value, Value, Value, Memory], None], lanes: int) -> Kernel:
    """Compile ``body(trace, start, stop, scratch, plan)``."""

    def source(trace: Trace, start: Value, stop: Value, scratch: Value, plan: Value) -> None:
        body(trace, start, stop, scratch, trace.indices(plan))

    return compiled(source, DOUBLE, lanes)


def between(trace: Trace, start: Value, stop: Value) -> Iterator[Value]:
    """A loop over a range."""
    return (start + step for step in trace.range(stop - start))


def lane_sum(vector: Value) -> Value:
    """The sum of all lanes."""
    return vector.fold(Value.__add__)
