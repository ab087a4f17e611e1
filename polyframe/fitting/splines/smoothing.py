"""Leave-one-out errors in closed form, and the smoothing that makes them least.

If G maps values to coefficients, leaving point i out gives the error (G y)_i / G_ii, whose
variance under the random function is amplitude / G_ii.
"""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.fitting.splines.points import Points
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.system import System

_INTERPOLATE = 1.02
"""Smoothing is used only if the error without it is this many times larger."""


@dataclass(frozen=True, eq=False)
class Validation:
    """What leaving points out shows.

    Attributes
    ----------
    squared_error
        ``(m,)``, the weighted mean out of sample.
    amplitude
        ``(m,)``, the factor on the kernel that makes the predicted variances match those errors.
    noise
        ``(m,)``, the variance of a row of weight 1.
    freedom
        The spline's degrees of freedom for each point, from 0 to 1.
    variance
        The kernel's variance, without the noise, that nine in ten left-out points stay under.
    """

    squared_error: Array
    amplitude: Array
    noise: Array
    freedom: float
    variance: float


@dataclass(frozen=True, eq=False)
class Trial:
    """A set of points, or a stack of sets, on which to try a kernel.

    `judged` is a ``(..., k, 1)`` mask of the points whose errors count.
    """

    backend: Backend
    kernel: Kernel
    points: Points
    judged: Array = True

    def system(self, smoothing: Array) -> System:
        """The system with this smoothing for a weight of 1."""
        centres, diagonal = map(
            self.backend.asarray, (self.points.X, smoothing / self.points.weights)
        )
        return System(Equations(self.backend, self.kernel, centres, diagonal))

    @property
    def unit(self) -> Array:
        """The ``(..., 1, 1)`` smoothing that is as large as the kernel across the points."""
        X, weight = self.points.X, self.points.weights.mean(axis=-2, keepdims=True)
        extent = np.linalg.norm(np.ptp(X, axis=-2, keepdims=True), axis=-1, keepdims=True)
        return weight * np.where(extent > 0, extent, 1) ** self.kernel.order

    def best_smoothing(self) -> tuple[float, float]:
        """The smoothing with the least error, and that error's share of the values' spread.

        One eigendecomposition serves every smoothing s: the eigenvalues of G, scaled by the
        weights, are g / (1 + (s - s0) g) if they are g at s0.
        """
        backend, xp, k = self.backend, self.backend.xp, self.points.Y.shape[-2]
        reference = 1e-7 * self.unit
        root, scores = map(backend.asarray, (np.sqrt(self.points.weights), self.scores))
        G = self.system(reference).inverse() / (root * root.mT)
        g, V = backend.eigh(xp.reshape((G + G.mT) / 2, (-1, k, k)))
        # Eigenvalues at the level of rounding belong to the polynomial, which is never smoothed.
        g = xp.where(g > 1e-13 / backend.asarray(reference.reshape(-1, 1)), g, 0.0)[..., None]
        projected, squares = V.mT @ (root * scores), V * V
        low, high = np.log10(np.quantile(self.unit, [0.1, 0.9]))
        low, high = low - 2 - 3.5 * self.kernel.order, high + 2
        grid = np.r_[0, np.logspace(low, high, int(6 * (high - low)))]
        shrink = 1 - backend.asarray(reference) * g  # it is below 1e-12 only by rounding
        gains = g / (xp.clip(shrink, min=1e-12) + backend.asarray(grid) * g)
        diagonal = squares @ gains
        counts = backend.asarray(
            self.judged * (backend.to_numpy(diagonal[..., -1:]) > 1e-9 / grid[-1]) * 1.0
        )
        factor = counts / xp.clip(diagonal, min=1e-150) ** 2
        squared = sum(
            (V @ (gains * projected[..., t : t + 1])) ** 2 for t in range(scores.shape[-1])
        )
        weights = self.judged * self.points.weights
        if self.points.X.ndim == 2:
            errors = np.sqrt(
                backend.to_numpy(xp.sum(squared * factor, axis=(0, 1))) / weights.sum()
            )
        else:
            totals = backend.to_numpy(xp.sum(root * xp.sqrt(squared * factor), axis=1))
            errors = _pooled(totals, weights.sum(axis=(1, 2)))
        best = 0 if errors[0] <= _INTERPOLATE * errors.min() + 1e-9 else int(errors.argmin())
        return float(grid[best]), float(errors[best])

    @property
    def scores(self) -> Array:
        """The outputs at equal spread, with a total variance of 1; if many, 16 mixtures."""
        Y, m = self.points.Y, self.points.Y.shape[-1]
        spread = Y.reshape(-1, m).std(axis=0)
        scores = Y / np.where(spread > 0, spread * m**0.5, 1)
        return scores if m <= 16 else scores @ np.random.default_rng(0).normal(size=(m, 16)) / 4

    def validate(
        self, smoothing: float, columns: Array | None = None, system: System | None = None
    ) -> Validation:
        """Leave out each judged point, or each of those in `columns`, in turn.

        Pass the `system` with this smoothing, if there is one already.
        """
        backend, Y = self.backend, self.points.Y
        columns = np.arange(Y.shape[-2]) if columns is None else columns
        system = system or self.system(smoothing)
        diagonal = backend.to_numpy(system.diagonal(backend.asarray(columns)))
        coefficients = backend.to_numpy(system.coefficients(backend.asarray(Y)))[..., columns, :]
        weights = (self.judged * self.points.weights)[..., columns, :]
        # A point that alone fixes a term of the polynomial cannot be predicted without it.
        counted = ((weights > 0) & (diagonal * (self.unit + smoothing) > 1e-9 * weights))[..., 0]
        if not counted.any():
            unknown = np.full(Y.shape[-1], np.nan)
            return Validation(unknown, unknown, unknown, 1.0, np.nan)
        squares = (coefficients[counted] / diagonal[counted]) ** 2
        weights, diagonal = weights[counted], diagonal[counted]
        # The residual is this share of the error, and so is the freedom that the noise keeps.
        share = smoothing * diagonal / weights
        return Validation(
            np.average(squares, axis=0, weights=weights[:, 0]),
            np.mean(squares * diagonal, axis=0),
            np.sum(weights * share**2 * squares, axis=0) / (share.sum() or 1),
            1 - float(share.mean()),
            float(np.quantile((1 - share) / diagonal, 0.9)),
        )


def _pooled(totals: Array, sizes: Array) -> Array:
    """The mean absolute error at each smoothing, from ``(patches, smoothings)`` weighted sums.

    Squared errors would let a few outliers in the sample decide. Nor may a few rough patches
    decide for the rest: a smoothing that spoils the typical patch gets an infinite error.
    """
    typical = np.average(np.log(totals / sizes[:, None] + 1e-12), axis=0, weights=sizes)
    return np.where(
        typical < typical.min() + np.log(1.25), totals.sum(axis=0) / sizes.sum(), np.inf
    )
