"""The cosine on vectors. NumPy takes that of float64 one number at a time."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Value

_LANES = VECTOR_BYTES // 8
_ROUNDER = 1.5 * 2**52
"""Adding this to a float64 rounds it to a whole number."""
_SINE = [(-1) ** j * math.tau ** (2 * j + 1) / math.factorial(2 * j + 1) for j in range(11)]
"""The odd Taylor coefficients of sin(2 pi t), enough for a quarter of a turn."""


def cosine(turns: HostArray) -> HostArray:
    """See `Backend.cosine`."""
    turns = np.require(turns, np.float64, ["C", "W"])
    flat = turns.reshape(-1)
    vectors = flat.size // _LANES
    _kernel()(vectors, id(flat))
    rest = flat[vectors * _LANES :]
    rest[:] = np.cos(math.tau * rest)
    return turns


@cache
def _kernel() -> Callable[..., None]:
    def source(trace: Trace, count: Value, array: Value) -> None:
        vectors = trace.as_vectors(trace.scalars(array))
        for i in trace.range(count):
            turns = vectors[i]
            whole = (turns + _ROUNDER) - _ROUNDER
            angle = 0.25 - abs(turns - whole)  # whose sine is the cosine
            square = angle * angle
            series = square.like(_SINE[-1])
            for coefficient in reversed(_SINE[:-1]):
                series = series * square + coefficient
            vectors[i] = series * angle

    return compiled(source, np.dtype(np.float64), _LANES)
