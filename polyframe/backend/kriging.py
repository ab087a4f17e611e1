"""Many small kriging problems, in generic array code."""

import numpy as np

from polyframe.backend.arrays import Array, by_rows
from polyframe.backend.core import Core
from polyframe.backend.radial import Radial

JITTER = 2e-14
"""Added to each variance, as a share of the terms whose rounding it carries."""
LEAST, MOST = 1e-100, 1e100
"""The range of a neighbour's noise. These stand for none, and for a neighbour that is absent."""

_WIDE = 100.0
"""The variance of a polynomial term across the data, over that of the radial part."""


def trend_variances(radial: Radial, degree: int, diameter: float) -> tuple[float, ...]:
    """Wide prior variances for the polynomial terms of degree 1 to `degree`.

    Unlike free terms, they leave kriging well posed when the neighbours lie in a line.
    """
    if degree < 1:
        return ()
    phi = radial(np, np.linspace(0, diameter, 9) ** 2)
    return tuple(_WIDE * float(np.ptp(phi)) / diameter ** (2 * d) for d in range(1, degree + 1))


def kriging(
    backend: Core, radial: Radial, trend: tuple[float, ...], offsets: Array, noise: Array
) -> tuple[Array, Array]:
    """See `Backend.kriging`.

    G is the covariance of the neighbours' differences from the target. The weights minimise
    w' G w and sum to one, so they are proportional to the solution of G w = 1.
    """
    xp, (rows, count, n) = backend.xp, offsets.shape
    eye = xp.eye(count, dtype=xp.float64, device=backend.device)
    at_zero = radial(xp, xp.zeros_like(eye[:1, :1]))

    def block(flat: Array, noise: Array) -> Array:
        u = xp.reshape(flat, (flat.shape[0], count, n))
        products = u @ u.mT
        norms = xp.sum(products * eye, axis=-1, keepdims=True)
        squared = xp.abs(norms + norms.mT - 2 * products)
        to_target = radial(xp, norms)
        G = backend.radial(radial, squared) - to_target - to_target.mT + at_zero
        for power, variance in enumerate(trend, 1):
            G = G + variance * products**power
        rounding = JITTER * (xp.abs(G) + xp.abs(to_target) + xp.abs(at_zero))
        G = G + eye * (rounding + xp.clip(noise, LEAST, MOST)[..., None])
        # A unit diagonal keeps an absent neighbour, or one at the target, from swamping the rest.
        scale = xp.abs(xp.sum(G * eye, axis=-1, keepdims=True)) ** -0.5
        return (scale * xp.linalg.solve(scale * G * scale.mT, scale))[..., 0]

    arrays = [xp.reshape(offsets, (rows, count * n)), noise]
    solution = by_rows(xp, block, arrays, backend.chunk // count**2, backend)
    precision = xp.sum(solution, axis=-1, keepdims=True)
    return solution / precision, 1 / xp.abs(precision[:, 0])
