"""Kernel sums and their derivatives, pair by pair: over near centres, or over all.

Here and in the other modules, weights are ``(k, m)``, or ``(k, m, 1 + n)`` if each is followed by
a dipole mu, which adds ``mu . grad_c phi(x, c)`` to the sum.
"""

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.multipole.boxes import Neighbours
from polyframe.backend.multipole.steps import Summing
from polyframe.backend.multipole.tree import MAX_INPUTS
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
    xp, (r, n), (k, m) = backend.xp, X.shape, weights.shape[:2]
    near = backend.multipole_steps().near

    def derivatives(radial: Radial, weights: Array, count: int) -> Array:
        """With the weights held fixed, even if they are products with ``x - c``."""
        arrays = centres, weights, X, neighbours
        if count < 2:
            return near(radial.slope if count else radial, count, *arrays)
        identity = backend.asarray(np.eye(n).ravel())
        return near(radial.slope.slope, 2, *arrays) + near(radial.slope, 0, *arrays) * identity

    if weights.ndim == 2:
        return derivatives(radial, weights, derivative)
    # A dipole adds -theta(x, c) mu . (x - c), whose derivatives follow by the product rule.
    dipoles = weights[..., 1:]
    total = derivatives(radial, weights[..., 0], derivative)
    total = total - derivatives(radial.slope, dipoles, derivative)
    if not derivative:
        return total
    rest = derivatives(radial.slope, xp.reshape(dipoles, (k, m * n)), derivative - 1)
    rest = xp.reshape(rest, (r, m, n, n ** (derivative - 1)))
    return total - xp.reshape(rest if derivative == 1 else rest + rest.mT, total.shape)


def direct_sum(
    backend: Summing, radial: Radial, centres: Array, weights: Array, X: Array, derivative: int
) -> Array:
    """Like `near_sum`, over all centres, in any number of inputs."""
    xp, (r, n), (k, m) = backend.xp, X.shape, weights.shape[:2]
    if not r:
        return xp.zeros((0, m, n**derivative), dtype=xp.float64, device=backend.device)
    if not derivative and weights.ndim == 2 and (n > MAX_INPUTS or r > _ROWS):
        no_tail = xp.zeros((n + 2, m), dtype=xp.float64, device=backend.device)
        return backend.kernel_sum(Expansion(radial, centres, weights, no_tail))(X)[..., None]
    starts = np.arange(0, r, min(_ROWS, -(-r // backend.workers)))
    spans = np.stack([starts, np.append(starts[1:], r)], axis=1)
    everyone = Neighbours(spans, np.tile([0, k], (len(spans), 1, 1)))
    return near_sum(backend, radial, centres, weights, X, everyone, derivative)


def with_dipoles(backend: Summing, weights: Array, dipoles: Array | None) -> Array:
    """Join ``(k, m)`` weights and any ``(k, m, n)`` dipoles, in float64."""
    xp = backend.xp
    weights = xp.astype(weights, xp.float64, copy=False)
    if dipoles is None:
        return weights
    return xp.concat([weights[..., None], xp.astype(dipoles, xp.float64)], axis=-1)


def shaped(backend: Summing, sums: Array, n: int, derivative: int, dtype: object) -> Array:
    """Give ``(r, m, n**derivative)`` sums an axis for each derivative, and the caller's dtype."""
    xp = backend.xp
    return xp.astype(xp.reshape(sums, (*sums.shape[:2], *(n,) * derivative)), dtype, copy=False)
