"""The linear system of a package, in split form.

With A = Phi + diag(smoothing), and the kernel's polynomial part written as P S P',

    [ A      P      ] [ Lambda ]   [ Y ]
    [ P'  -inv(S)   ] [ beta   ] = [ h ]

is P1 (10) for h = 0, and a classical spline where the corner is zero. The huge entries of S never
meet those of Phi: an orthonormal basis U of P's columns splits Lambda into U a and a remainder, on
which A is positive definite. That leaves one Cholesky factor and a system of P's size.
"""

from functools import partial

import numpy as np

from polyframe.backend.arrays import Array, join, members
from polyframe.backend.base import Backend
from polyframe.backend.memory import require_memory
from polyframe.backend.solvers import Solver
from polyframe.backend.sums import Pairwise
from polyframe.errors import FactorisationError
from polyframe.operators.splines.frame import Frame
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.rounding import value_range
from polyframe.operators.splines.span import Span
from polyframe.operators.splines.spline import Spline
from polyframe.operators.splines.tail import Tail, tail_terms

_MISS = 1e-5
"""The share of the values' range by which a solution may miss them."""
_ROWS, _MIXTURES = 64, 8


class System:
    """The factorised system for ``(..., k, n)`` centres and ``(..., k, 1)`` smoothing.

    Arguments are float64, in the caller's units. Lambda and beta are in those of `frame`.
    `single` says that the caller's coordinates were float32. `free` counts the polynomial terms
    that nothing penalises, as ``(..., 1, 1)``.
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
        refuse_if_too_large(backend, kernel, centres, "use fit_spline, which needs far less")
        xp, n = backend.xp, centres.shape[-1]
        degree = None if kernel is None else kernel.degree
        self.frame = frame = frame or Frame.around(backend, centres, kernel)
        self._backend, self._radial = backend, frame.radial(kernel)
        self._tail, self._unit = Tail(backend, n, degree), frame.diameter**self._radial.order
        self._given = frame(centres), smoothing / self._unit
        self._centres, self._diagonal = centres, diagonal = [*map(backend.detach, self._given)]

        basis, self._terms = self._tail.basis(centres), tail_terms(n, degree)
        self._span = Span(xp, centres) if _is_wide(centres, degree) else None
        if self._span:
            basis, n = self._span.reduced(basis), self._span.size
        U, sigma, Vt = xp.linalg.svd(basis, full_matrices=False)
        sigma, identity = sigma[..., None], self._eye(Vt.shape[-1])
        if degree is None:
            kept = xp.ones_like(sigma)
            b, c = frame.constants(backend, kernel)
            (self._balance, corner), self._across = self._covariance(b, c, n), 2 * b
        else:
            # The tail has no term along a direction in which the centres spread by rounding alone.
            noise = frame.resolution(backend, single) + 64 * float(np.finfo(float).eps)
            kept = xp.astype(sigma > xp.clip(noise, max=1e-4) * sigma[..., :1, :], xp.float64)
            self._balance, corner = identity, identity - Vt.mT @ (kept * Vt)
            self._across = 1.0
        U, R = U * kept.mT, kept * sigma * Vt

        no_beta = xp.zeros((self._terms, U.shape[-1]), dtype=xp.float64, device=backend.device)
        AU = self.spline(centres, U, no_beta).values(centres) + diagonal * U
        UAU = U.mT @ AU
        self.free = xp.sum(kept, axis=-2, keepdims=True) * float(degree is not None)
        self._U, self._coupling = U, AU - U @ UAU
        # (I - U U') A (I - U U') + shift U U' is A less a product of low rank.
        shift = (1 + xp.mean(diagonal, axis=-2, keepdims=True)) * self._eye(U.shape[-1])
        W = AU - U @ (UAU + shift) / 2
        self._large, self._half = self._factorise(
            centres, diagonal, join(xp, [U, W], -1), -join(xp, [W, U], -1)
        )
        self._response = self._large(self._coupling)
        schur = UAU - self._coupling.mT @ self._response + (1 - kept) * self._eye(U.shape[-1])
        rows = [join(xp, [schur, R], -1), join(xp, [self._balance @ R.mT, -corner], -1)]
        small = join(xp, rows, -2)
        # A tiny system, or a stack, is solved anew faster than its factors are kept.
        kept_factors = small.ndim == 2 and small.shape[0] > 64
        self._small = backend.pivoted(small) if kept_factors else Backend.pivoted(backend, small)

    def spline(self, centres: Array, weights: Array, beta: Array) -> Spline:
        """The spline with this system's kernel."""
        tracked = self._backend.tracked(centres, weights, beta)
        return Spline(self._backend, self._radial, self._tail, centres, weights, beta, tracked)

    def solve(self, values: Array) -> tuple[Array, Array]:
        """Lambda and beta for ``(..., k, m)`` values. Raises unless they reproduce the values."""
        backend, xp, k = self._backend, self._backend.xp, values.shape[-2]
        solution = self._tracked_solve(*self._given, self._with_zeros(values))
        found = solution[..., :k, :], solution[..., k:, :]
        plain = [backend.detach(array) for array in (values, *found)]
        spread = value_range(backend, plain[0])
        if self._is_clearly_right(spread, *plain):
            return found
        error = backend.largest(self._misses(1, *plain) / (spread + 1e-6 * xp.abs(plain[0])))
        if not error <= _MISS:
            raise FactorisationError(
                f"the solved spline misses its values by {error:.1g} of their range: centres lie "
                f"too close together for a kernel of order {self._radial.order}; pass "
                "smoothing > 0, use fit_spline, which merges them, or use a lower order"
            )
        return found

    def coefficients(self, values: Array) -> Array:
        """Lambda in the caller's units, unchecked."""
        return self._solve(self._with_zeros(values))[..., : values.shape[-2], :] / self._unit

    def inverse(self) -> Array:
        """The ``(..., k, k)`` matrix of `coefficients`."""
        return self.coefficients(self._eye(self._centres.shape[-2]))

    def diagonal(self, columns: Array) -> Array:
        """The ``(..., c, 1)`` entries of `inverse` on its diagonal, in those columns."""
        xp, k = self._backend.xp, self._centres.shape[-2]
        units = xp.astype(columns[:, None] == xp.arange(k, device=columns.device), xp.float64)
        shape = (columns.shape[0], self._terms)
        return (
            self._energy(units, xp.zeros(shape, dtype=xp.float64, device=units.device)) / self._unit
        )

    def cardinal(self, X: Array) -> Array:
        """The ``(..., r, k)`` weights of the values in the spline, at ``(..., r, n)`` points."""
        rows = join(self._backend.xp, self._rows(X), -1)
        return self._solve(rows.mT).mT[..., : self._centres.shape[-2]]

    def variance(self, X: Array) -> Array:
        """The random function's ``(..., r, 1)`` variance given its values, at unit amplitude."""
        xp, parts = self._backend.xp, self._rows(X)
        if self._backend.tracked(*parts, *self._given):
            rows = join(xp, parts, -1)
            solution = self._tracked_solve(*self._given, rows.mT).mT
            return xp.abs(xp.sum(rows * solution, axis=-1, keepdims=True)) * self._unit
        return xp.abs(self._energy(*parts)) * self._unit

    def _rows(self, X: Array) -> tuple[Array, Array]:
        x = self.frame(X)
        return Pairwise(self._backend, self._radial, self._given[0])(x), self._tail.basis(x)

    def _energy(self, Y: Array, h: Array) -> Array:
        """The product of each row of ``[Y, h]`` with its own solution, for half the work."""
        xp, along = self._backend.xp, Y @ self._U
        across = Y - along @ self._U.mT
        reduced = along - across @ self._response
        small = join(xp, self._solve_small(reduced.mT, h.mT), -2).mT
        if self._half is None:
            large = xp.vecdot(across, self._large(across.mT).mT)
        else:
            large = xp.vecdot(root := self._half(across.mT).mT, root)
        return (large + xp.vecdot(join(xp, [reduced, h], -1), small))[..., None]

    def _is_clearly_right(self, spread: Array, *solution: Array) -> bool:
        """A cheap check with a wide margin: rounding spoils all rows and any mix of outputs."""
        backend, (k, m) = self._backend, solution[0].shape[-2:]
        if self._half is None or (k < 2 * _ROWS and m < 4 * _MIXTURES):
            return False
        mixer = backend.asarray(np.random.default_rng(0).normal(size=(m, min(m, _MIXTURES))) + 2)
        mixer = mixer / (spread.mT + 1e-150)
        misses = self._misses(max(k // _ROWS, 1), *(array @ mixer for array in solution))
        return backend.largest(misses) < _MISS / 1000

    def _misses(self, every: int, values: Array, weights: Array, beta: Array) -> Array:
        X, own = (a[..., ::every, :] for a in (self._centres, self._diagonal * weights - values))
        return self._backend.xp.abs(self.spline(self._centres, weights, beta).values(X) + own)

    def _with_zeros(self, values: Array) -> Array:
        xp, shape = self._backend.xp, (self._terms, values.shape[-1])
        return join(xp, [values, xp.zeros(shape, dtype=xp.float64, device=values.device)], -2)

    def _tracked_solve(self, centres: Array, diagonal: Array, rhs: Array) -> Array:
        """Solve, with the gradients that the implicit function theorem gives."""
        k = centres.shape[-2]

        def backward(
            by: int, G: Array, z: Array, centres: Array, diagonal: Array, _: Array
        ) -> Array:
            adjoint = self._tracked_solve(centres, diagonal, G)
            if by == 2:
                return adjoint
            (weights, beta), (mu, nu) = ((a[..., :k, :], a[..., k:, :]) for a in (z, adjoint))
            if by == 1:
                return -self._backend.xp.sum(weights * mu, axis=-1, keepdims=True)
            by_rows = self.spline(centres, weights, beta).vjp(centres, mu)
            return -by_rows - self.spline(centres, mu, nu).vjp(centres, weights)

        def forward(_centres: Array, _diagonal: Array, rhs: Array) -> Array:
            return self._solve(rhs)

        return self._backend.differentiable(forward, backward, centres, diagonal, rhs)

    def _solve(self, rhs: Array) -> Array:
        xp, U, k = self._backend.xp, self._U, self._U.shape[-2]
        Y, h = rhs[..., :k, :], rhs[..., k:, :]
        along = U.mT @ Y
        across = self._large(Y - U @ along)
        a, beta = self._solve_small(along - self._coupling.mT @ across, h)
        across = across - self._response @ a
        return join(xp, [across + U @ (a - U.mT @ across), beta], -2)

    def _solve_small(self, along: Array, h: Array) -> tuple[Array, Array]:
        """a and beta. Across the centres' span, beta is -S h and S is a multiple of I."""
        span, size = self._span, along.shape[-2]
        sides = [along, self._balance @ (span.reduced(h.mT).mT if span else h)]
        found = self._small(join(self._backend.xp, sides, -2))
        a, beta = found[..., :size, :], found[..., size:, :]
        if span:
            beta = (span.restored(beta.mT) - self._across * span.across(h.mT)).mT
        return a, beta

    def _factorise(self, *parts: Array) -> tuple[Solver, Solver | None]:
        """The solver, and that of its Cholesky factor alone if it has one."""
        backend = self._backend
        try:
            factor = backend.cholesky(backend.kernel_matrix(self._radial, *parts))
            return factor, partial(factor, half=True)
        except FactorisationError:
            pass  # leave the handler first: its traceback holds the spoiled matrix
        return backend.pivoted(backend.kernel_matrix(self._radial, *parts)), None

    def _covariance(self, b: Array, c: Array, n: int) -> tuple[Array, Array]:
        """D S and D, for the rows ``D (S P' Lambda - beta) = D S h``; D scales c down to 1."""
        xp, eye = self._backend.xp, self._eye(n + 2)
        one, last = eye[:, :1], eye[:, -1:]
        middle = eye - one * one.mT - last * last.mT
        S = c * one * one.mT + b * (2 * middle - one * last.mT - last * one.mT)
        D = one / xp.clip(xp.abs(c), min=1.0) + (1 - one)
        return D * S, D * eye

    def _eye(self, size: int) -> Array:
        xp = self._backend.xp
        return xp.eye(size, dtype=xp.float64, device=self._backend.device)


def _is_wide(centres: Array, degree: int | None) -> bool:
    return bool(degree in (None, 1) and centres.shape[-1] > 2 * centres.shape[-2])


def refuse_if_too_large(
    backend: Backend, kernel: Kernel | None, centres: Array, advice: str
) -> None:
    """Raise before a system is built that would not fit in memory."""
    k, n = centres.shape[-2:]
    degree = None if kernel is None else kernel.degree
    terms = tail_terms(k if _is_wide(centres, degree) else n, degree)
    work = f"a Package on {k:,} centres with {terms:,} polynomial terms"
    advice = advice if k >= terms - 2 else "use fewer inputs, or a kernel of lower degree"
    require_memory(backend, 8 * members(centres) * (k + 4 * terms) ** 2, work, advice)
