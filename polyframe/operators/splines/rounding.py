"""When float32 is accurate enough to evaluate a spline."""

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial

_ALLOWED = 1e-4 / float(np.finfo(np.float32).eps)
"""The error allowed, as a share of the values' range, in units of float32's rounding."""


def value_range(backend: Backend, values: Array) -> Array:
    """The ``(..., 1, m)`` range of each output, or its size where it is constant."""
    xp = backend.xp
    high, low = xp.max(values, axis=-2, keepdims=True), xp.min(values, axis=-2, keepdims=True)
    return xp.where(high > low, high - low, xp.abs(high)) + float(np.finfo(float).tiny)


def single_reach(
    backend: Backend, radial: Radial, degree: int, values: Array, weights: Array, beta: Array
) -> float:
    """How far from the frame's origin float32 stays accurate; 0 if it is not, even on the data.

    The terms of a rough spline are far larger than their sum, and each brings its rounding error.
    Under order 1, phi is so steep near a centre that rounding the coordinates alone may spoil it.
    """
    if radial.cutoff is not None or radial.order < 1:
        return 0.0
    xp = backend.xp
    scale = value_range(backend, backend.detach(values))
    rough, tail = (
        backend.largest(xp.sum(xp.abs(backend.detach(a)), axis=-2, keepdims=True) / scale)
        for a in (weights, beta)
    )
    shares = xp.linspace(0, 1, 17, dtype=xp.float64, device=backend.device)[None, :]

    def accurate(reach: float) -> bool:
        peak = backend.largest(xp.abs(radial(xp, (shares * (reach + 0.5)) ** 2)))
        return bool(rough * peak + tail * max(reach, 1) ** degree <= _ALLOWED)

    return next((reach for reach in (8, 4, 2, 1.4, 1, 0.75, 0.6) if accurate(reach)), 0.0)
