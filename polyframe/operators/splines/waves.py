"""Draws of a kernel's random function, before any data, by the spectral method.

A draw is a sum of plane waves with random directions, phases and heights. Their wavenumbers are
spread evenly on a logarithmic scale, so that every length scale has as many. Each carries the
variance that the kernel's spectrum gives its band.
"""

import math
from dataclasses import replace

import numpy as np

from polyframe.backend.arrays import Array, HostArray, by_rows
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial

WAVES = 4096
_LONGEST = 100.0
"""The longest wave, in diameters of the data."""
_SHORTEST = 0.01
"""The shortest wave of a kernel with no shift, in spacings of the data."""


class Waves:
    """`count` draws, up to a polynomial of the tail, for ``(k, n)`` centres.

    Their generalised covariance is `radial`, which is in the units of the centres. More draws from
    the same generator extend the list, and leave the first ones as they were.
    """

    def __init__(
        self,
        backend: Backend,
        radial: Radial,
        centres: Array,
        count: int,
        random: np.random.Generator,
    ) -> None:
        xp = backend.xp
        k, n = centres.shape
        self._backend = backend
        self._origin = xp.mean(centres, axis=0)
        diameter = 2 * math.sqrt(backend.largest(xp.sum((centres - self._origin) ** 2, axis=1)))
        wavenumbers, variances = _bands(radial, n, diameter or 1.0, k, random)

        directions = random.normal(size=(n, WAVES))
        directions /= np.linalg.norm(directions, axis=0)
        phases = random.random((1, WAVES))
        heights = np.sqrt(2 * variances) * random.normal(size=(count, WAVES))
        self._turns = backend.asarray(np.r_[directions * wavenumbers / math.tau, phases])
        self._heights = backend.asarray(heights.T.copy())

    def values(self, X: Array) -> Array:
        """Map float64 ``(r, n)`` to ``(r, count)``."""
        return self._sum(X, self._turns, self._heights)

    def gradients(self, X: Array) -> Array:
        """Map float64 ``(r, n)`` to ``(r, count, n)``."""
        xp = self._backend.xp
        rates, phases = self._turns[:-1, :], self._turns[-1:, :]
        quarter_on = xp.concat([rates, phases + 0.25])  # which is the cosine's derivative
        heights = math.tau * self._heights[:, :, None] * rates.T[:, None, :]
        sums = self._sum(X, quarter_on, xp.reshape(heights, (WAVES, -1)))
        return xp.reshape(sums, (X.shape[0], *heights.shape[1:]))

    def _sum(self, X: Array, turns: Array, heights: Array) -> Array:
        backend, xp = self._backend, self._backend.xp

        def block(X: Array) -> Array:
            affine = xp.concat([X - self._origin, xp.ones_like(X[:, :1])], axis=1)
            return backend.cosine(affine @ turns) @ heights

        return by_rows(xp, block, [X], backend.chunk // WAVES, backend)


def _bands(
    radial: Radial, inputs: int, diameter: float, centres: int, random: np.random.Generator
) -> tuple[HostArray, HostArray]:
    """One wavenumber from each of `WAVES` bands, and the variance in that band."""
    shift = float(radial.shift)
    shortest = _SHORTEST * diameter / (centres ** (1 / inputs) * math.sqrt(inputs))
    is_rough = radial.order > 0 and shift < shortest / 1000
    low = math.tau / (_LONGEST * max(diameter, shift))
    # A shift makes the spectrum fall exponentially, and here it is far below rounding.
    high = math.tau / shortest if is_rough else (60 + 16 * math.sqrt(inputs)) / shift

    width = math.log(high / low) / WAVES
    logs = math.log(low) + width * (np.arange(WAVES) + random.random(WAVES))
    knots = np.linspace(math.log(low), math.log(high), WAVES // 8)
    variances = width * np.exp(np.interp(logs, knots, _log_spectrum(radial, inputs, knots)))

    # Past both ends, what the tail leaves of each octave falls geometrically. The octave at each
    # end takes that whole sum.
    octave = round(math.log(2) / width)
    decay = 2 * (radial.degree + 1) + min(-radial.order, inputs)
    variances[:octave] /= 1 - 2.0**-decay
    if is_rough:
        variances[-octave:] /= 1 - 2.0**-radial.order
    return np.exp(logs), variances


def _log_spectrum(radial: Radial, inputs: int, logs: HostArray) -> HostArray:
    """The logarithm of the variance for each unit of ln(wavenumber), at those logarithms.

    Up to a polynomial, phi is the mixture of Gaussians ``A t^(-h-1) exp(-t m) dt``, h being half
    the order. The squared wavenumber of each, over 4 t, has a gamma distribution; z is that ratio.
    """
    from scipy.special import logsumexp

    h = radial.order / 2
    third_slope = replace(radial, shift=0.0).slope.slope.slope
    mixture = -float(third_slope(np, np.ones(1))[0]) / (8 * math.gamma(3 - h))

    step = 0.2 / math.sqrt(inputs + 10)
    log_z = np.arange(-60, math.log(inputs + 200), step)[:, None]
    damping = (float(radial.shift) * np.exp(logs) / 2) ** 2
    integrand = (h + inputs / 2) * log_z - np.exp(log_z) - damping * np.exp(-log_z)
    constant = math.log(2 * mixture * step) - math.lgamma(inputs / 2)
    return np.asarray(constant - radial.order * (logs - math.log(2)) + logsumexp(integrand, axis=0))
