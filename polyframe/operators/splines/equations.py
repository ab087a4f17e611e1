"""The linear system of a package, apart from any way of solving it.

With A = Phi + diag(smoothing), and the kernel's polynomial part written as P S P',

    [ A      P      ] [ Lambda ]   [ Y ]
    [ P'  -inv(S)   ] [ beta   ] = [ h ]

is P1 (10) for h = 0, and a classical spline where the corner is zero.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from polyframe.backend.arrays import Array, join
from polyframe.backend.base import Backend
from polyframe.operators.splines.frame import Frame
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.spline import Spline
from polyframe.operators.splines.tail import Tail, tail_terms


class SplineSolver(Protocol):
    """One way of solving `Equations`. Variances are those at unit amplitude."""

    @property
    def free(self) -> Array:
        """The ``(..., 1, 1)`` count of polynomial terms that nothing penalises."""

    def solve(self, values: Array) -> tuple[Array, Array]:
        """Lambda and beta in the frame, for ``(..., k, m)`` values. They are differentiable.

        Raises `FactorisationError` unless they reproduce the values.
        """

    def variance(self, X: Array) -> Array:
        """The function's ``(..., r, 1)`` variance given its values, in the caller's units."""

    def precisions(self) -> Array:
        """The ``(..., k, 1)`` reciprocal variance of each value given all others, likewise."""


class Equations:
    """The system for float64 ``(..., k, n)`` centres and smoothing of ``(..., k or 1, 1)``.

    Arguments are in the caller's units, and attributes in those of `frame`. `single` says that
    the caller's coordinates were float32.

    Attributes
    ----------
    unit
        What one unit of phi in the frame is in the caller's units.
    given
        The centres and the smoothing, which autograd may be following.
    centres, diagonal
        The same two, detached.
    """

    def __init__(
        self,
        backend: Backend,
        kernel: Kernel | None,
        centres: Array,
        smoothing: Array,
        single: bool = False,
        frame: Frame | None = None,
    ) -> None:
        self.backend = backend
        self.kernel = kernel
        self.single = single
        self.degree = None if kernel is None else kernel.degree
        self.frame = frame or Frame.around(backend, centres, kernel)
        self.radial = self.frame.radial(kernel)
        self.tail = Tail(backend, centres.shape[-1], self.degree)
        self.terms = tail_terms(centres.shape[-1], self.degree)
        self.unit = self.frame.diameter**self.radial.order
        self.given = self.frame(centres), smoothing / self.unit
        self.centres, self.diagonal = map(backend.detach, self.given)

    def spline(self, centres: Array, weights: Array, beta: Array) -> Spline:
        """The spline with this system's kernel."""
        tracked = self.backend.tracked(centres, weights, beta)
        return Spline(self.backend, self.radial, self.tail, centres, weights, beta, tracked)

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
        eye = xp.eye(inputs + 2, dtype=xp.float64, device=backend.device)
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
        k = self.centres.shape[-2]

        def forward(_centres: Array, _diagonal: Array, rhs: Array) -> Array:
            return solve(rhs)

        def backward(
            by: int, G: Array, z: Array, centres: Array, diagonal: Array, _: Array
        ) -> Array:
            adjoint = self.backend.differentiable(forward, backward, centres, diagonal, G)
            if by == 2:
                return adjoint
            weights, beta = z[..., :k, :], z[..., k:, :]
            mu, nu = adjoint[..., :k, :], adjoint[..., k:, :]
            if by == 1:
                axes = (-2, -1) if diagonal.shape[-2] == 1 else -1
                return -self.backend.xp.sum(weights * mu, axis=axes, keepdims=True)
            by_rows = self.spline(centres, weights, beta).vjp(centres, mu)
            return -by_rows - self.spline(centres, mu, nu).vjp(centres, weights)

        return self.backend.differentiable(forward, backward, *self.given, rhs)
