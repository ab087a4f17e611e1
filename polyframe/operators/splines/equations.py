"""The linear system of a package, apart from any way of solving it.

With A = Phi + diag(smoothing), and the kernel's polynomial part written as P S P',

    [ A      P      ] [ Lambda ]   [ Y ]
    [ P'  -inv(S)   ] [ beta   ] = [ h ]

is P1 (10) for h = 0, and a classical spline where the corner is zero. Observed derivatives are
further rows, after those of the values.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from polyframe.backend.arrays import Array, HostArray, join
from polyframe.backend.base import Backend
from polyframe.errors import FactorisationError
from polyframe.operators.splines.dipoles import WithDipoles
from polyframe.operators.splines.frame import Frame
from polyframe.operators.splines.gradients import Gradients
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.observations import Observations
from polyframe.operators.splines.rounding import value_range
from polyframe.operators.splines.sources import Sources
from polyframe.operators.splines.spline import Spline
from polyframe.operators.splines.tail import Tail, tail_terms

MISS = 1e-5
"""The share of `Equations.scale` by which a solution may miss its values."""


class SplineSolver(Protocol):
    """One way of solving `Equations`. Variances are those at unit amplitude."""

    equations: "Equations"

    @property
    def free(self) -> Array:
        """The ``(..., 1, 1)`` count of polynomial terms that nothing penalises."""

    def solve(self, values: Array) -> tuple[Array, Array]:
        """Lambda and beta in the frame, for ``(..., k, m)`` values. They are differentiable.

        Raises `FactorisationError` unless they reproduce the values.
        """

    def variance(self, X: Array) -> Array:
        """The function's ``(..., r, 1)`` variance given its values, in the caller's units."""

    def precisions(self, rows: Array) -> Array:
        """The ``(..., c, 1)`` reciprocal variances of c values, each given all others, likewise."""


class Equations:
    """The system for float64 ``(..., k, n)`` centres and smoothing of ``(..., k or 1, 1)``.

    Arguments are in the caller's units, and attributes in those of `frame`. `single` says that
    the caller's coordinates were float32.

    Attributes
    ----------
    unit
        What one unit of phi in the frame is in the caller's units.
    given
        The centres, and the smoothing of all rows, which autograd may be following.
    centres, diagonal
        The same two, detached.
    places, observed
        The ``(g, n)`` places of gradients, or None; and `Gradients.observed`.
    repeated_slopes
        How many of those derivatives only repeat others.
    """

    def __init__(
        self,
        backend: Backend,
        kernel: Kernel | None,
        centres: Array,
        smoothing: Array,
        single: bool = False,
        frame: Frame | None = None,
        gradients: Gradients | None = None,
    ) -> None:
        xp = backend.xp
        self.backend = backend
        self.kernel = kernel
        self.single = single
        self._unframed = centres, smoothing
        self.degree = None if kernel is None else kernel.degree
        self.frame = frame or Frame.around(backend, centres, kernel)
        self.radial = self.frame.radial(kernel)
        self.tail = Tail(backend, centres.shape[-1], self.degree)
        self.terms = tail_terms(centres.shape[-1], self.degree)
        self.unit = self.frame.diameter**self.radial.order
        self.places: Array | None = None
        self.observed: HostArray = np.empty(0, int)
        self.repeated_slopes: Array = 0.0
        if gradients is not None:
            self.places = self.frame(gradients.places)
            self.observed = gradients.observed(backend)
            repeats = gradients.repeats(backend)
            self.repeated_slopes = xp.sum(repeats)
            noise = gradients.smoothing * self.frame.diameter**2
            noise = noise + repeats * self.frame.magnitude(kernel) * self.unit
            noise = xp.take(xp.reshape(noise, (-1,)), backend.asarray(self.observed))
            of_values = smoothing * xp.ones_like(centres[:, :1])
            smoothing = xp.concat([of_values, noise[:, None]])
        self.given = self.frame(centres), smoothing / self.unit
        self.centres, self.diagonal = map(backend.detach, self.given)
        self.rows = centres.shape[-2] + len(self.observed)

    @cached_property
    def observations(self) -> Observations:
        """What each row observes."""
        if self.places is None:
            return Observations(self.centres)
        backend, xp, n = self.backend, self.backend.xp, self.centres.shape[-1]
        place, axis = map(backend.asarray, divmod(self.observed, n))
        places = xp.concat([self.centres, xp.take(self.places, place, axis=0)])
        directions = xp.concat([xp.zeros_like(self.centres), xp.take(self.eye(n), axis, axis=0)])
        return Observations(places, directions)

    @cached_property
    def on_host(self) -> tuple[HostArray, HostArray]:
        """The ``(k, n)`` centres and their ``(k, 1)`` smoothing, in the caller's units."""
        to_numpy, k = self.backend.to_numpy, self.centres.shape[-2]
        centres, smoothing = (to_numpy(self.backend.detach(array)) for array in self._unframed)
        return centres, np.broadcast_to(smoothing, (k, 1))

    @property
    def is_wide(self) -> bool:
        """Whether the tail is linear, and the centres span few of its directions."""
        k, n = self.centres.shape[-2:]
        return bool(self.degree in (None, 1) and n > 2 * k and self.places is None)

    def eye(self, size: int) -> Array:
        """An identity matrix on the backend."""
        xp = self.backend.xp
        return xp.eye(size, dtype=xp.float64, device=self.backend.device)

    @cached_property
    def sources(self) -> Sources:
        """The distinct points among the centres and the places of gradients."""
        return Sources(self.backend, self.centres, self.places)

    @property
    def spacing(self) -> float:
        """About the distance between rows, if they filled the frame."""
        return float(self.rows ** (-1 / self.centres.shape[-1]))

    def poles(self, weights: Array) -> tuple[Array, Array | None]:
        """Given the weights of the rows: those of `sources`, and any dipoles there."""
        if self.places is None:
            return weights, None
        k = self.centres.shape[0]
        return self.sources.gathered(weights[:k, :], self._moments(weights[k:, :]).mT)

    def spline(
        self, centres: Array, weights: Array, beta: Array, tracked: bool = False
    ) -> Spline | WithDipoles:
        """The spline with this system's kernel, and a weight for each row."""
        backend, k = self.backend, centres.shape[-2]
        tracked = tracked or backend.tracked(centres, weights, beta)
        if self.places is None:
            return Spline(backend, self.radial, self.tail, centres, weights, beta, tracked)
        spline = Spline(backend, self.radial, self.tail, centres, weights[:k, :], beta, tracked)
        moments = self._moments(weights[k:, :])
        return WithDipoles(backend, self.radial, spline, self.places, moments, tracked)

    def _moments(self, weights: Array) -> Array:
        """Spread the ``(c, m)`` weights of the observed derivatives out to ``(g, n, m)``."""
        assert self.places is not None
        backend, xp, (g, n) = self.backend, self.backend.xp, self.places.shape
        source = np.full(g * n, len(self.observed))
        source[self.observed] = np.arange(len(self.observed))
        padded = xp.concat([weights, xp.zeros_like(weights[:1, :])])
        return xp.reshape(xp.take(padded, backend.asarray(source), axis=0), (g, n, -1))

    def derivative_rows(self, jacobian: Array) -> Array:
        """The ``(c, m)`` observed entries of a ``(g, m, n)`` Jacobian at the places."""
        xp = self.backend.xp
        flat = xp.reshape(jacobian.mT, (-1, jacobian.shape[1]))
        return xp.take(flat, self.backend.asarray(self.observed), axis=0)

    def image(self, weights: Array, beta: Array) -> Array:
        """``A weights + P beta``, by the direct sum."""
        spline = self.spline(self.centres, weights, beta)
        found = spline.values(self.centres)
        if self.places is not None:
            slopes = self.derivative_rows(spline.jacobian(self.places))
            found = self.backend.xp.concat([found, slopes])
        return found + self.diagonal * weights

    def scale(self, values: Array) -> Array:
        """What each of the ``(..., k, m)`` values' misses is measured in: about their range."""
        backend, xp, k = self.backend, self.backend.xp, self.centres.shape[-2]
        if self.places is None:
            return value_range(backend, values)
        spread = xp.max(values[:k, :], axis=0) - xp.min(values[:k, :], axis=0)
        steepest = xp.max(xp.abs(values[k:, :]), axis=0)
        rise = self.spacing * steepest
        # Where the values are level, as on a scanned surface, the slopes give the range.
        of_values = xp.where(spread < rise / 1000, steepest, spread + rise) + 1e-300
        return xp.where(
            self.observations.is_value(backend) > 0, of_values, of_values / self.spacing
        )

    def missed(self, error: float) -> FactorisationError:
        """The error for a solution that misses by so much."""
        return FactorisationError(
            f"the solved spline misses its values by {error:.1g} of their range: centres lie "
            f"too close together for so smooth a kernel (order {self.radial.order}); "
            "pass smoothing > 0, use fit_spline, which merges them, or lower the order or shift"
        )

    def spanned(self, sigma: Array) -> Array:
        """1 for each of P's ``(..., q, 1)`` singular values whose term the tail has, and else 0.

        A classical tail has no term along a direction in which the centres spread by rounding.
        """
        xp = self.backend.xp
        if self.degree is None:
            return xp.ones_like(sigma)
        noise = self.frame.resolution(self.backend, self.single) + 64 * float(np.finfo(float).eps)
        return xp.astype(sigma > xp.clip(noise, max=1e-4) * sigma[..., :1, :], xp.float64)

    def covariance(self, inputs: int) -> tuple[Array, Array]:
        """D S and D, for the rows ``D (S P' Lambda - beta) = D S h``; D scales c down to 1."""
        backend, xp = self.backend, self.backend.xp
        b, c = self.frame.constants(backend, self.kernel)
        eye = self.eye(inputs + 2)
        one, last = eye[:, :1], eye[:, -1:]
        middle = eye - one * one.mT - last * last.mT
        S = c * one * one.mT + b * (2 * middle - one * last.mT - last * one.mT)
        D = one / xp.clip(xp.abs(c), min=1.0) + (1 - one)
        return D * S, D * eye

    def with_zeros(self, values: Array) -> Array:
        """The right-hand side ``[Y; 0]``."""
        xp = self.backend.xp
        zeros = xp.zeros((self.terms, values.shape[-1]), dtype=xp.float64, device=values.device)
        return join(xp, [values, zeros], -2)

    def differentiably(self, solve: Callable[[Array], Array], rhs: Array) -> Array:
        """``solve(rhs)``, with the gradients that the implicit function theorem gives."""

        def forward(_centres: Array, _diagonal: Array, rhs: Array) -> Array:
            return solve(rhs)

        return self._implicit(forward, *self.given, rhs)

    def _implicit(self, forward: Callable[..., Array], *arrays: Array) -> Array:
        """A method, for a closure that named itself would keep the factor alive in a cycle."""
        k = self.rows

        def backward(
            by: int, G: Array, z: Array, centres: Array, diagonal: Array, _: Array
        ) -> Array:
            adjoint = self._implicit(forward, centres, diagonal, G)
            if by == 2:
                return adjoint
            weights, beta = z[..., :k, :], z[..., k:, :]
            mu, nu = adjoint[..., :k, :], adjoint[..., k:, :]
            if by == 1:
                axes = (-2, -1) if diagonal.shape[-2] == 1 else -1
                return -self.backend.xp.sum(weights * mu, axis=axes, keepdims=True)
            by_rows = self.spline(centres, weights, beta).vjp(centres, mu)
            return -by_rows - self.spline(centres, mu, nu).vjp(centres, weights)

        return self.backend.differentiable(forward, backward, *arrays)
