"""The split form of a package's `Equations`, which both solvers use.

The huge entries of S never meet those of Phi. With U a basis of P's columns and V' U = I, Lambda
splits into V a and a remainder that U' annuls, on which A is positive definite. That leaves one
large definite system, and a small one of P's size.
"""

from collections.abc import Callable

from polyframe.backend.arrays import Array, join
from polyframe.backend.base import Backend
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.span import Span

_UNEVEN = 100.0
"""Past this ratio between the entries of A's diagonal, the split weighs its rows."""


class Split:
    """U and V, for some `Equations`.

    Attributes
    ----------
    U, V
        ``(..., k, r)``. A term that the centres leave open has a column of zeros.
    level
        ``(..., 1, 1)``, the size of A's entries.
    free
        See `SplineSolver.free`.
    """

    def __init__(self, equations: Equations) -> None:
        self._equations = equations
        self._backend = backend = equations.backend
        xp = backend.xp
        basis = equations.observations.basis(backend, equations.tail)
        self._span = Span(xp, equations.centres) if equations.is_wide else None
        if self._span:
            basis = self._span.reduced(basis)
        k, q = basis.shape[-2:]
        U, sigma, Vt = xp.linalg.svd(basis, full_matrices=k < q)
        kept = equations.spanned(sigma[..., None])
        self.free = xp.sum(kept, axis=-2, keepdims=True) * float(equations.degree is not None)
        self.U = self.V = U * kept.mT
        self._dropped = (1 - kept) * equations.eye(U.shape[-1])
        self._R, self._corner = self._couple(kept, kept * sigma[..., None], Vt)

        # V must avoid heavily smoothed rows, whose rounding it would spread over all the others.
        levels = equations.frame.magnitude(equations.kernel) + equations.diagonal
        self.level = xp.min(levels, axis=-2, keepdims=True)
        if levels.shape[-2] > 1 and backend.largest(levels / self.level) > _UNEVEN:
            self._reweigh(self.level / levels)

    def small_solver(self, schur: Array) -> Callable[[Array, Array], tuple[Array, Array]]:
        """Given what A comes to on V once the remainder is solved for, solve the small system.

        The result maps the like part of Y, and h, to a and beta.
        """
        backend, xp, R, span = self._backend, self._backend.xp, self._R, self._span
        lower = R.mT if self._turn is not None else self._balance @ R.mT
        top = join(xp, [schur + self.level * self._dropped, R], -1)
        small = join(xp, [top, join(xp, [lower, -self._corner], -1)], -2)
        # A tiny system, or a stack, is solved anew faster than its factors are kept.
        keep = small.ndim == 2 and small.shape[0] > 64
        solver = backend.pivoted(small) if keep else Backend.pivoted(backend, small)

        def solve(along: Array, h: Array) -> tuple[Array, Array]:
            size = along.shape[-2]
            sides = [along, self._balance @ (span.reduced(h.mT).mT if span else h)]
            found = solver(join(xp, sides, -2))
            a, beta = found[..., :size, :], found[..., size:, :]
            if self._turn is not None:
                beta = self._turn @ beta
            if span:  # across it, beta is -S h and S is a multiple of I
                beta = (span.restored(beta.mT) - self._across * span.across(h.mT)).mT
            return a, beta

        return solve

    def _couple(self, kept: Array, sigma: Array, Vt: Array) -> tuple[Array, Array]:
        """R, for P = U R, and the corner of the small system. Also set how h and beta enter it.

        A classical beta is solved for along P's singular vectors, where the corner is exactly
        diagonal. Any rounding in it would outweigh R inv(A) R' under heavy smoothing.
        """
        equations = self._equations
        rank, q = sigma.shape[-2], Vt.shape[-1]
        if equations.degree is None:
            self._balance, corner = equations.covariance(q - 2)
            self._across = 2 * equations.frame.constants(self._backend, equations.kernel)[0]
            self._turn = None
            return sigma * Vt[..., :rank, :], corner
        self._balance = Vt
        self._across = 1.0
        self._turn = Vt.mT
        eye = equations.eye(q)
        leading = eye[:rank, :]
        return sigma * leading, eye - leading.mT @ (kept * leading)

    def _reweigh(self, weights: Array) -> None:
        """Make U orthonormal under the weights. The second pass mends the first's rounding."""
        xp = self._backend.xp
        for _ in range(2):
            triangle = xp.linalg.qr(join(xp, [xp.sqrt(weights) * self.U, self._dropped], -2))[1]
            self.U = self.U @ xp.linalg.inv(triangle)
            self._R = triangle @ self._R
        self.V = self.U * weights
