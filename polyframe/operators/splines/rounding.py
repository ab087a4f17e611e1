"""When float32 is accurate enough to evaluate a spline."""

import math

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend

_ALLOWED = 1e-4 / float(np.finfo(np.float32).eps)
"""The error allowed, as a share of the values' range, in units of float32's rounding."""


def value_range(backend: Backend, values: Array) -> Array:
    """The ``(..., 1, m)`` range of each output, or its size where it is constant."""
    xp = backend.xp
    high, low = xp.max(values, axis=-2, keepdims=True), xp.min(values, axis=-2, keepdims=True)
    return xp.where(high > low, high - low, xp.abs(high)) + float(np.finfo(float).tiny)


def single_reach(
    backend: Backend, order: int, degree: int, values: Array, weights: Array, beta: Array
) -> float:
    """How far from the frame's origin float32 stays accurate; 0 if it is not, even on the data.

    The terms of a rough spline are far larger than their sum, and each brings its rounding error.
    """
    xp, scale = backend.xp, value_range(backend, backend.detach(values))
    rough, tail = (
        backend.largest(xp.sum(xp.abs(backend.detach(a)), axis=-2, keepdims=True) / scale)
        for a in (weights, beta)
    )

    def accurate(reach: float) -> bool:
        distance = reach + 0.5
        peak = distance**order
        if order % 2 == 0:  # below 1, |r^order ln r| peaks at 1 / (e order)
            peak = max(peak * math.log(distance), 1 / (math.e * order))
        return rough * peak + tail * max(reach, 1) ** degree <= _ALLOWED

    return next((reach for reach in (8, 4, 2, 1.4, 1, 0.75, 0.6) if accurate(reach)), 0.0)
