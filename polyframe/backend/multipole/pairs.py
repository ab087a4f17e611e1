"""Kernel sums and their derivatives, pair by pair: over near centres, or over all."""

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.multipole.steps import Summing
from polyframe.backend.multipole.tree import MAX_INPUTS, Neighbours
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion

_ROWS = 256
"""Of the direct sum, in each job that a thread may take."""


def near_sum(
    backend: Summing,
    radial: Radial,
    centres: Array,
    weights: Array,
    X: Array,
    neighbours: Neighbours,
    derivative: int,
) -> Array:
    """The ``(r, m, n**derivative)`` partial derivatives of the sum over each row's neighbours."""
    near, arrays = backend.multipole_steps().near, (centres, weights, X, neighbours)
    if derivative < 2:
        return near(radial.slope if derivative else radial, derivative, *arrays)
    identity = backend.asarray(np.eye(X.shape[1]).ravel())
    return near(radial.slope.slope, 2, *arrays) + near(radial.slope, 0, *arrays) * identity


def direct_sum(
    backend: Summing, radial: Radial, centres: Array, weights: Array, X: Array, derivative: int
) -> Array:
    """Like `near_sum`, over all centres, in any number of inputs."""
    xp, (r, n), (k, m) = backend.xp, X.shape, weights.shape
    if not r:
        return xp.zeros((0, m, n**derivative), dtype=xp.float64, device=backend.device)
    if not derivative and (n > MAX_INPUTS or r > _ROWS):
        no_tail = xp.zeros((n + 2, m), dtype=xp.float64, device=backend.device)
        return backend.kernel_sum(Expansion(radial, centres, weights, no_tail))(X)[..., None]
    starts = np.arange(0, r, min(_ROWS, -(-r // backend.workers)))
    spans = np.stack([starts, np.append(starts[1:], r)], axis=1)
    everyone = Neighbours(spans, np.tile([0, k], (len(spans), 1, 1)))
    return near_sum(backend, radial, centres, weights, X, everyone, derivative)


def shaped(backend: Summing, sums: Array, n: int, derivative: int, dtype: object) -> Array:
    """Give ``(r, m, n**derivative)`` sums an axis for each derivative, and the caller's dtype."""
    xp = backend.xp
    return xp.astype(xp.reshape(sums, (*sums.shape[:2], *(n,) * derivative)), dtype, copy=False)
