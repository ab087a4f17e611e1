"""The dense solver of a package's `Equations`: one Cholesky factor, in `Split` form."""

from functools import partial

import numpy as np

from polyframe.backend.arrays import Array, by_rows, join, members
from polyframe.backend.memory import require_memory
from polyframe.backend.solvers import Solver
from polyframe.backend.sums import Pairwise
from polyframe.errors import FactorisationError
from polyframe.operators.splines.equations import MISS, Equations
from polyframe.operators.splines.observations import Covariance, Observations, covariance_matrix
from polyframe.operators.splines.split import Split
from polyframe.operators.splines.tail import tail_terms

_ROWS, _MIXTURES = 64, 8


class System:
    """The `SplineSolver` that factorises."""

    def __init__(self, equations: Equations) -> None:
        refuse_if_too_large(equations, "use fewer centres, or method='auto' without a stack")
        self._backend = equations.backend
        self.equations = equations
        xp = self._backend.xp
        split = Split(equations)
        self.free = split.free
        self._U = U = split.U
        self._V = V = split.V

        no_beta = xp.zeros((equations.terms, U.shape[-1]), dtype=xp.float64, device=U.device)
        AV = equations.image(V, no_beta)
        VAV = V.mT @ AV
        self._coupling = AV - U @ VAV
        # (I - U V') A (I - V U') + level U U' is A less a product of low rank.
        W = AV - U @ (VAV + split.level * equations.eye(U.shape[-1])) / 2
        self._large, self._half = self._factorise(join(xp, [U, W], -1), -join(xp, [W, U], -1))
        self.is_definite = self._half is not None
        self._response = self._large(self._coupling)
        self._solve_small = split.small_solver(VAV - self._coupling.mT @ self._response)

    def solve(self, values: Array) -> tuple[Array, Array]:
        """See `SplineSolver.solve`."""
        backend, equations = self._backend, self.equations
        k = values.shape[-2]
        solution = equations.differentiably(self.solve_bordered, equations.with_zeros(values))
        found = solution[..., :k, :], solution[..., k:, :]
        values, solution = backend.detach(values), backend.detach(solution)
        scale = equations.scale(values)
        if self._is_clearly_right(scale, values, solution):
            return found
        misses = backend.xp.abs(self.image(solution) - values)
        error = backend.largest(misses / (scale + 1e-6 * backend.xp.abs(values)))
        if not error <= MISS:
            raise equations.missed(error)
        return found

    def image(self, solution: Array) -> Array:
        """The Y that ``[Lambda; beta]`` solves for."""
        k = self.equations.rows
        return self.equations.image(solution[..., :k, :], solution[..., k:, :])

    def variance(self, X: Array) -> Array:
        """See `SplineSolver.variance`."""
        backend, centres = self._backend, self.equations.centres
        size = members(X, centres) * self.equations.rows
        # Each block reads the whole factor, so it needs many rows.
        step = max(backend.chunk // size, min(512, 32 * backend.chunk // size))
        return by_rows(backend.xp, self._variance, [X], step, backend)

    def precisions(self, rows: Array) -> Array:
        """See `SplineSolver.precisions`."""
        backend = self._backend
        columns = [rows[:, None]]
        return by_rows(backend.xp, lambda some: self.diagonal(some[:, 0]), columns, 512, backend)

    def coefficients(self, values: Array) -> Array:
        """Lambda in the caller's units, unchecked."""
        solution = self.solve_bordered(self.equations.with_zeros(values))
        return solution[..., : values.shape[-2], :] / self.equations.unit

    def inverse(self) -> Array:
        """The ``(..., k, k)`` matrix of `coefficients`."""
        return self.coefficients(self.equations.eye(self.equations.rows))

    def diagonal(self, columns: Array) -> Array:
        """The ``(..., c, 1)`` entries of `inverse` on its diagonal, in those columns."""
        xp, device = self._backend.xp, self._backend.device
        rows = xp.arange(self.equations.rows, device=device)
        units = xp.astype(columns[:, None] == rows, xp.float64)
        no_h = xp.zeros((columns.shape[0], self.equations.terms), dtype=xp.float64, device=device)
        return self.energy(units, no_h) / self.equations.unit

    def cardinal(self, X: Array) -> Array:
        """The ``(..., r, k)`` weights of the values in the spline, at ``(..., r, n)`` points."""
        rows = join(self._backend.xp, self._rows(X), -1)
        return self.solve_bordered(rows.mT).mT[..., : self.equations.rows]

    def _variance(self, X: Array) -> Array:
        xp, equations = self._backend.xp, self.equations
        parts = self._rows(X)
        if self._backend.tracked(*parts, *equations.given):
            rows = join(xp, parts, -1)
            solution = equations.differentiably(self.solve_bordered, rows.mT).mT
            explained = xp.sum(rows * solution, axis=-1, keepdims=True)
        else:
            explained = self.energy(*parts)
        prior = equations.radial(xp, 0 * self.equations.eye(1))
        return xp.abs(prior - explained) * equations.unit

    def _rows(self, X: Array) -> tuple[Array, Array]:
        equations, x = self.equations, self.equations.frame(X)
        basis = equations.tail.basis(x)
        if equations.places is None:
            return Pairwise(self._backend, equations.radial, equations.given[0])(x), basis
        covariance = Covariance(self._backend, equations.radial, equations.observations)
        return covariance(Observations(x)), basis

    def energy(self, Y: Array, h: Array) -> Array:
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

    def _is_clearly_right(self, scale: Array, values: Array, solution: Array) -> bool:
        """A cheap check with a wide margin: rounding spoils all rows and any mix of outputs."""
        backend, equations = self._backend, self.equations
        k, m = values.shape[-2:]
        small = k < 2 * _ROWS and m < 4 * _MIXTURES
        if small or not self.is_definite or equations.places is not None:
            return False
        mixer = backend.asarray(np.random.default_rng(0).normal(size=(m, min(m, _MIXTURES))) + 2)
        mixer = mixer / (scale.mT + 1e-150)
        values, solution = values @ mixer, solution @ mixer
        weights, beta = solution[..., :k, :], solution[..., k:, :]
        some = (..., slice(None, None, max(k // _ROWS, 1)), slice(None))
        found = equations.spline(equations.centres, weights, beta).values(equations.centres[some])
        misses = found + (equations.diagonal * weights - values)[some]
        return backend.largest(backend.xp.abs(misses)) < MISS / 1000

    def solve_bordered(self, rhs: Array) -> Array:
        """Map ``[Y; h]`` to ``[Lambda; beta]``, unchecked, all in the frame."""
        U, V = self._U, self._V
        k = U.shape[-2]
        Y, h = rhs[..., :k, :], rhs[..., k:, :]
        along = V.mT @ Y
        across = self._large(Y - U @ along)
        a, beta = self._solve_small(along - self._coupling.mT @ across, h)
        across = across - self._response @ a
        return join(self._backend.xp, [across + V @ (a - U.mT @ across), beta], -2)

    def _factorise(self, left: Array, right: Array) -> tuple[Solver, Solver | None]:
        """The solver of ``A + left @ right.mT``, and that of its Cholesky factor if it has one."""
        backend, equations = self._backend, self.equations
        diagonal = backend.xp.broadcast_to(equations.diagonal, (*left.shape[:-1], 1))
        parts = backend, equations.radial, equations.observations, diagonal, left, right
        try:
            factor = backend.cholesky(covariance_matrix(*parts))
            return factor, partial(factor, half=True)
        except FactorisationError:
            pass  # leave the handler first: its traceback holds the spoiled matrix
        return backend.pivoted(covariance_matrix(*parts)), None


def dense_bytes(equations: Equations) -> int:
    """The memory that a `System` takes."""
    return int(8 * members(equations.centres) * (equations.rows + 4 * _terms(equations)) ** 2)


def refuse_if_too_large(equations: Equations, advice: str) -> None:
    """Raise before a system is built that would not fit in memory."""
    k, terms = equations.rows, _terms(equations)
    work = f"a Package on {k:,} centres with {terms:,} polynomial terms"
    advice = advice if k >= terms - 2 else "use fewer inputs, or a kernel of lower degree"
    require_memory(equations.backend, dense_bytes(equations), work, advice)


def _terms(equations: Equations) -> int:
    return tail_terms(equations.rows, equations.degree) if equations.is_wide else equations.terms
