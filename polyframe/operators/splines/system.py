"""The dense solver of a package's `Equations`, in split form.

The huge entries of S never meet those of Phi. With U a basis of P's columns and V' U = I, Lambda
splits into V a and a remainder that U' annuls, on which A is positive definite. That leaves one
Cholesky factor and a system of P's size.
"""

from functools import partial

import numpy as np

from polyframe.backend.arrays import Array, by_rows, join, members
from polyframe.backend.base import Backend
from polyframe.backend.memory import require_memory
from polyframe.backend.solvers import Solver
from polyframe.backend.sums import Pairwise
from polyframe.errors import FactorisationError
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.frame import Frame
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.rounding import value_range
from polyframe.operators.splines.span import Span
from polyframe.operators.splines.tail import tail_terms

_MISS = 1e-5
"""The share of the values' range by which a solution may miss them."""
_ROWS, _MIXTURES = 64, 8
_UNEVEN = 100.0
"""Past this ratio between the entries of A's diagonal, the split weighs its rows."""


class System:
    """The `SplineSolver` that factorises. It takes the arguments of `Equations`."""

    def __init__(
        self,
        backend: Backend,
        kernel: Kernel | None,
        centres: Array,
        smoothing: Array,
        single: bool = False,
        frame: Frame | None = None,
    ) -> None:
        refuse_if_too_large(backend, kernel, centres, "use fit_spline")
        xp = backend.xp
        self._backend = backend
        self._equations = equations = Equations(backend, kernel, centres, smoothing, single, frame)
        self.frame = equations.frame
        centres, diagonal = equations.centres, equations.diagonal

        basis = equations.tail.basis(centres)
        self._span = Span(xp, centres) if _is_wide(centres, equations.degree) else None
        if self._span:
            basis = self._span.reduced(basis)
        k, q = basis.shape[-2:]
        U, sigma, Vt = xp.linalg.svd(basis, full_matrices=k < q)
        kept = equations.spanned(sigma[..., None])
        self.free = xp.sum(kept, axis=-2, keepdims=True) * float(equations.degree is not None)
        U = U * kept.mT
        eye = self._eye(U.shape[-1])
        dropped = (1 - kept) * eye
        R, corner = self._couple(kept, kept * sigma[..., None], Vt)

        # V must avoid heavily smoothed rows, whose rounding it would spread over all the others.
        V, levels = U, self.frame.magnitude(kernel) + diagonal
        shift = xp.min(levels, axis=-2, keepdims=True)
        if levels.shape[-2] > 1 and backend.largest(levels / shift) > _UNEVEN:
            U, R = _reweighted(backend, U, R, xp.sqrt(shift / levels), dropped)
            V = U * (shift / levels)

        no_beta = xp.zeros((equations.terms, U.shape[-1]), dtype=xp.float64, device=backend.device)
        AV = equations.spline(centres, V, no_beta).values(centres) + diagonal * V
        VAV = V.mT @ AV
        self._U, self._V = U, V
        self._coupling = AV - U @ VAV
        # (I - U V') A (I - V U') + shift U U' is A less a product of low rank.
        W = AV - U @ (VAV + shift * eye) / 2
        self._large, self._half = self._factorise(join(xp, [U, W], -1), -join(xp, [W, U], -1))
        self._response = self._large(self._coupling)

        schur = VAV - self._coupling.mT @ self._response + shift * dropped
        lower = R.mT if self._turn is not None else self._balance @ R.mT
        small = join(xp, [join(xp, [schur, R], -1), join(xp, [lower, -corner], -1)], -2)
        # A tiny system, or a stack, is solved anew faster than its factors are kept.
        kept_factors = small.ndim == 2 and small.shape[0] > 64
        self._small = backend.pivoted(small) if kept_factors else Backend.pivoted(backend, small)

    def _couple(self, kept: Array, sigma: Array, Vt: Array) -> tuple[Array, Array]:
        """R, for P = U R, and the corner of the small system. Also set how h and beta enter it.

        A classical beta is solved for along P's singular vectors, where the corner is exactly
        diagonal. Any rounding in it would outweigh R inv(A) R' under heavy smoothing.
        """
        equations = self._equations
        rank, q = sigma.shape[-2], Vt.shape[-1]
        if equations.degree is None:
            self._balance, corner = equations.covariance(q - 2)
            self._across = 2 * self.frame.constants(self._backend, equations.kernel)[0]
            self._turn = None
            return sigma * Vt[..., :rank, :], corner
        self._balance = Vt
        self._across = 1.0
        self._turn = Vt.mT
        eye = self._eye(q)
        leading = eye[:rank, :]
        return sigma * leading, eye - leading.mT @ (kept * leading)

    def solve(self, values: Array) -> tuple[Array, Array]:
        """See `SplineSolver.solve`."""
        backend, equations = self._backend, self._equations
        k = values.shape[-2]
        solution = equations.differentiably(self._solve, equations.with_zeros(values))
        found = solution[..., :k, :], solution[..., k:, :]
        plain = [backend.detach(array) for array in (values, *found)]
        spread = value_range(backend, plain[0])
        if self._is_clearly_right(spread, *plain):
            return found
        scale = spread + 1e-6 * backend.xp.abs(plain[0])
        error = backend.largest(self._misses(1, *plain) / scale)
        if not error <= _MISS:
            raise FactorisationError(
                f"the solved spline misses its values by {error:.1g} of their range: centres lie "
                f"too close together for so smooth a kernel (order {equations.radial.order}); "
                "pass smoothing > 0, use fit_spline, which merges them, or lower the order or shift"
            )
        return found

    def variance(self, X: Array) -> Array:
        """See `SplineSolver.variance`."""
        backend, centres = self._backend, self._equations.centres
        size = members(X, centres) * centres.shape[-2]
        # Each block reads the whole factor, so it needs many rows.
        step = max(backend.chunk // size, min(512, 32 * backend.chunk // size))
        return by_rows(backend.xp, self._variance, [X], step, backend)

    def precisions(self) -> Array:
        """See `SplineSolver.precisions`."""
        backend = self._backend
        columns = backend.xp.arange(self._U.shape[-2], device=backend.device)[:, None]
        return by_rows(backend.xp, lambda some: self.diagonal(some[:, 0]), [columns], 512, backend)

    def coefficients(self, values: Array) -> Array:
        """Lambda in the caller's units, unchecked."""
        solution = self._solve(self._equations.with_zeros(values))
        return solution[..., : values.shape[-2], :] / self._equations.unit

    def inverse(self) -> Array:
        """The ``(..., k, k)`` matrix of `coefficients`."""
        return self.coefficients(self._eye(self._U.shape[-2]))

    def diagonal(self, columns: Array) -> Array:
        """The ``(..., c, 1)`` entries of `inverse` on its diagonal, in those columns."""
        xp, device = self._backend.xp, self._backend.device
        rows = xp.arange(self._U.shape[-2], device=device)
        units = xp.astype(columns[:, None] == rows, xp.float64)
        no_h = xp.zeros((columns.shape[0], self._equations.terms), dtype=xp.float64, device=device)
        return self._energy(units, no_h) / self._equations.unit

    def cardinal(self, X: Array) -> Array:
        """The ``(..., r, k)`` weights of the values in the spline, at ``(..., r, n)`` points."""
        rows = join(self._backend.xp, self._rows(X), -1)
        return self._solve(rows.mT).mT[..., : self._U.shape[-2]]

    def _variance(self, X: Array) -> Array:
        xp, equations = self._backend.xp, self._equations
        parts = self._rows(X)
        if self._backend.tracked(*parts, *equations.given):
            rows = join(xp, parts, -1)
            solution = equations.differentiably(self._solve, rows.mT).mT
            explained = xp.sum(rows * solution, axis=-1, keepdims=True)
        else:
            explained = self._energy(*parts)
        prior = equations.radial(xp, 0 * self._eye(1))
        return xp.abs(prior - explained) * equations.unit

    def _rows(self, X: Array) -> tuple[Array, Array]:
        equations, x = self._equations, self.frame(X)
        phi = Pairwise(self._backend, equations.radial, equations.given[0])
        return phi(x), equations.tail.basis(x)

    def _energy(self, Y: Array, h: Array) -> Array:
        """The product of each row of ``[Y, h]`` with its own solution, for half the work."""
        xp = self._backend.xp
        along = Y @ self._V
        across = Y - along @ self._U.mT
        reduced = along - across @ self._response
        small = join(xp, self._solve_small(reduced.mT, h.mT), -2).mT
        if self._half is None:
            large = xp.vecdot(across, self._large(across.mT).mT)
        else:
            root = self._half(across.mT).mT
            large = xp.vecdot(root, root)
        return (large + xp.vecdot(join(xp, [reduced, h], -1), small))[..., None]

    def _is_clearly_right(self, spread: Array, *solution: Array) -> bool:
        """A cheap check with a wide margin: rounding spoils all rows and any mix of outputs."""
        backend = self._backend
        k, m = solution[0].shape[-2:]
        if self._half is None or (k < 2 * _ROWS and m < 4 * _MIXTURES):
            return False
        mixer = backend.asarray(np.random.default_rng(0).normal(size=(m, min(m, _MIXTURES))) + 2)
        mixer = mixer / (spread.mT + 1e-150)
        misses = self._misses(max(k // _ROWS, 1), *(array @ mixer for array in solution))
        return backend.largest(misses) < _MISS / 1000

    def _misses(self, every: int, values: Array, weights: Array, beta: Array) -> Array:
        equations = self._equations
        spline = equations.spline(equations.centres, weights, beta)
        own = (equations.diagonal * weights - values)[..., ::every, :]
        return self._backend.xp.abs(spline.values(equations.centres[..., ::every, :]) + own)

    def _solve(self, rhs: Array) -> Array:
        U, V = self._U, self._V
        k = U.shape[-2]
        Y, h = rhs[..., :k, :], rhs[..., k:, :]
        along = V.mT @ Y
        across = self._large(Y - U @ along)
        a, beta = self._solve_small(along - self._coupling.mT @ across, h)
        across = across - self._response @ a
        return join(self._backend.xp, [across + V @ (a - U.mT @ across), beta], -2)

    def _solve_small(self, along: Array, h: Array) -> tuple[Array, Array]:
        """a and beta. Across the centres' span, beta is -S h and S is a multiple of I."""
        span, size = self._span, along.shape[-2]
        sides = [along, self._balance @ (span.reduced(h.mT).mT if span else h)]
        found = self._small(join(self._backend.xp, sides, -2))
        a, beta = found[..., :size, :], found[..., size:, :]
        if self._turn is not None:
            beta = self._turn @ beta
        if span:
            beta = (span.restored(beta.mT) - self._across * span.across(h.mT)).mT
        return a, beta

    def _factorise(self, left: Array, right: Array) -> tuple[Solver, Solver | None]:
        """The solver of ``A + left @ right.mT``, and that of its Cholesky factor if it has one."""
        backend, equations = self._backend, self._equations
        diagonal = backend.xp.broadcast_to(equations.diagonal, (*left.shape[:-1], 1))
        parts = equations.radial, equations.centres, diagonal, left, right
        try:
            factor = backend.cholesky(backend.kernel_matrix(*parts))
            return factor, partial(factor, half=True)
        except FactorisationError:
            pass  # leave the handler first: its traceback holds the spoiled matrix
        return backend.pivoted(backend.kernel_matrix(*parts)), None

    def _eye(self, size: int) -> Array:
        xp = self._backend.xp
        return xp.eye(size, dtype=xp.float64, device=self._backend.device)


def _reweighted(
    backend: Backend, U: Array, R: Array, weights: Array, dropped: Array
) -> tuple[Array, Array]:
    """Other factors of U R, such that ``weights * U`` is orthonormal but for its dropped columns.

    The second pass mends what the first loses to rounding.
    """
    xp = backend.xp
    for _ in range(2):
        triangle = xp.linalg.qr(join(xp, [weights * U, dropped], -2))[1]
        U = U @ xp.linalg.inv(triangle)
        R = triangle @ R
    return U, R


def _is_wide(centres: Array, degree: int | None) -> bool:
    return bool(degree in (None, 1) and centres.shape[-1] > 2 * centres.shape[-2])


def dense_bytes(kernel: Kernel | None, centres: Array) -> int:
    """The memory that a `System` on these centres takes."""
    k = centres.shape[-2]
    return int(8 * members(centres) * (k + 4 * _system_terms(kernel, centres)) ** 2)


def _system_terms(kernel: Kernel | None, centres: Array) -> int:
    k, n = centres.shape[-2:]
    degree = None if kernel is None else kernel.degree
    return tail_terms(k if _is_wide(centres, degree) else n, degree)


def refuse_if_too_large(
    backend: Backend, kernel: Kernel | None, centres: Array, advice: str
) -> None:
    """Raise before a system is built that would not fit in memory."""
    k, terms = centres.shape[-2], _system_terms(kernel, centres)
    work = f"a Package on {k:,} centres with {terms:,} polynomial terms"
    advice = advice if k >= terms - 2 else "use fewer inputs, or a kernel of lower degree"
    require_memory(backend, dense_bytes(kernel, centres), work, advice)
