"""The iterative solver of a package's `Equations`, in `Split` form."""

import math
from collections.abc import Callable
from functools import cached_property
from threading import Lock

from polyframe.backend.arrays import Array, by_rows, join
from polyframe.backend.memory import require_memory
from polyframe.operators.splines.equations import MISS, Equations
from polyframe.operators.splines.iterative.bins import Bins, binned, unbinned
from polyframe.operators.splines.iterative.field import Field, Sites
from polyframe.operators.splines.iterative.krylov import conjugate_gradients
from polyframe.operators.splines.iterative.preconditioners import Preconditioners
from polyframe.operators.splines.iterative.product import Product
from polyframe.operators.splines.iterative.variance import Variance
from polyframe.operators.splines.split import Split
from polyframe.progress import gauge

_AIM = 2e-6
"""Iterations stop when no row misses by more than this share of `Equations.scale`."""
_NOISE = 3.0
"""A product's largest error, over that of white noise which weighs as much as the residual."""
_REFINEMENTS = 4
_COLUMNS = 2**25
"""Columns are solved together for as long as they have fewer entries."""


class Iterative:
    """The `SplineSolver` that iterates, for centres that are not stacked.

    Attributes
    ----------
    iterations
        How many it has taken so far.
    """

    def __init__(self, equations: Equations, progress: bool = False) -> None:
        self.equations = equations
        self.iterations = 0
        self._backend = equations.backend
        self._progress = progress
        self._field = Field(equations)
        self._solving = Lock()
        needed = 8 * equations.rows * (100 + 4 * equations.terms)
        work = f"a Package on {equations.rows:,} centres with {equations.terms:,} polynomial terms"
        require_memory(self._backend, needed, work, "use fewer centres, or fit_spline on Dask")

    @property
    def free(self) -> Array:
        """See `SplineSolver.free`."""
        return self._split.free

    def solve(self, values: Array) -> tuple[Array, Array]:
        """See `SplineSolver.solve`."""
        equations, k = self.equations, values.shape[-2]
        solution = equations.differentiably(self.solve_bordered, equations.with_zeros(values))
        return solution[..., :k, :], solution[..., k:, :]

    def solve_bordered(self, rhs: Array) -> Array:
        """Map ``[Y; h]`` to ``[Lambda; beta]``, all in the frame. Stacks become columns."""
        xp, (*stack, rows, m) = self._backend.xp, rhs.shape
        columns = xp.reshape(rhs.mT, (-1, rows))
        with self._solving, self._backend.serial():
            found = by_rows(xp, lambda some: self._refined(some.mT).mT, [columns], _COLUMNS // rows)
        return xp.reshape(found, (*stack, m, rows)).mT

    def variance(self, X: Array) -> Array:
        """See `SplineSolver.variance`."""
        xp, x = self._backend.xp, self.equations.frame(X)
        if 0 in x.shape:
            return x[..., :1]
        found = self._variance.at(xp.reshape(x, (-1, x.shape[-1])))
        return xp.reshape(found, (*x.shape[:-1], 1)) * self.equations.unit

    def precisions(self, rows: Array) -> Array:
        """See `SplineSolver.precisions`."""
        noise = self._backend.xp.take(self._noise, rows)[:, None]
        return 1 / ((self._variance.left_out(rows) + noise) * self.equations.unit)

    @cached_property
    def _noise(self) -> Array:
        xp = self._backend.xp
        return self.equations.diagonal[:, 0] * xp.ones_like(
            self.equations.observations.places[:, 0]
        )

    @cached_property
    def _sites(self) -> Sites:
        return Sites(
            *map(self._backend.to_numpy, (self.equations.observations.places, self._noise))
        )

    @cached_property
    def _bins(self) -> Bins:
        if self.equations.places is None:
            return binned(self._field, self._sites)
        return unbinned(self._sites)

    @cached_property
    def _split(self) -> Split:
        return Split(self.equations)

    @cached_property
    def _product(self) -> Product:
        return Product(self.equations)

    @cached_property
    def _variance(self) -> Variance:
        return Variance(self.equations, self._field, self._bins)

    @cached_property
    def _preconditioners(self) -> Preconditioners:
        return Preconditioners(self.equations, self._field, self._split, self._sites, self._bins)

    @cached_property
    def _coupling(self) -> tuple[Array, Callable[[Array, Array], tuple[Array, Array]]]:
        """V, plus the remainder that leaves its product in P's columns; and the small solver."""
        V = self._split.V
        AV = self._product(V, 1e-3 * _AIM * self._split.level)
        remainder, image = self._remainder(AV, self._scale(AV))
        return V - remainder, self._split.small_solver(V.mT @ (AV - image))

    def _deflated(self, Y: Array) -> Array:
        return Y - self._split.U @ (self._split.V.mT @ Y)

    def _scale(self, Y: Array) -> Array:
        """`Equations.scale` of what no polynomial explains, but above the rounding of Y."""
        xp = self._backend.xp
        unexplained = self._deflated(Y) if self.equations.places is None else Y
        return self.equations.scale(unexplained) + 1e-6 * xp.max(xp.abs(Y), axis=0)

    def _refined(self, rhs: Array) -> Array:
        """Solve, and then solve for what an accurate product shows to be missing."""
        backend, xp, equations = self._backend, self._backend.xp, self.equations
        Y, h = rhs[: equations.rows, :], rhs[equations.rows :, :]
        weights, beta = xp.zeros_like(Y), xp.zeros_like(h)
        adjoint = backend.largest(xp.abs(h)) > 0
        coupled = adjoint or equations.degree is None
        # In the adjoint system of autograd, the effects of Y and of h nearly cancel.
        scale = self._scale(Y) * (0.01 if adjoint else 1.0)
        residual, error = Y, math.inf
        for _ in range(_REFINEMENTS):
            step, image = self._remainder(residual, scale)
            along = self._split.V.mT @ (residual - image)
            if coupled:
                carriers, small = self._coupling
                a, terms = small(along, h)
                step = step + carriers @ a
            else:
                no_schur = 0 * equations.eye(along.shape[0])  # a is zero, so it does not enter
                terms = self._split.small_solver(no_schur)(along, h)[1]
            weights, beta, h = weights + step, beta + terms, 0 * h
            polynomial = equations.observations.basis(backend, equations.tail) @ beta
            if coupled:
                scale = xp.maximum(scale, 1e-3 * equations.scale(polynomial))
            residual = Y - polynomial - self._product(weights, _AIM * xp.min(scale, axis=0))
            previous, error = error, backend.largest(xp.abs(residual) / scale)
            if not 3 * _AIM < error < previous / 2:
                break
        if not error <= MISS:
            raise equations.missed(error)
        return join(xp, [weights, beta], -2)

    def _remainder(self, Y: Array, scale: Array) -> tuple[Array, Array]:
        """The weights that U' annuls and whose product is Y but for a polynomial; and that product.

        A preconditioner that makes too little headway gives way to a stronger one.
        """
        backend, xp, preconditioners = self._backend, self._backend.xp, self._preconditioners
        weights, image = xp.zeros_like(Y), xp.zeros_like(Y)
        residual = self._deflated(Y)
        error = backend.largest(xp.abs(residual) / scale)
        least = xp.min(scale, axis=0)

        def product(direction: Array, energy: Array) -> Array:
            """Its error stays in the solution, and also enters the next residual as noise."""
            unnoticed = _NOISE * xp.sqrt(energy / preconditioners.trace)
            return self._product(direction, xp.minimum(_AIM * least, unnoticed))

        with gauge("solving", self._progress) as show:
            while error > _AIM:
                first = best = error
                steps = conjugate_gradients(xp, product, preconditioners, self._deflated, residual)
                for count, (step, change, residual) in enumerate(steps, 1):
                    self.iterations += 1
                    weights, image = weights + step, image + change
                    error = backend.largest(xp.abs(residual) / scale)
                    best = min(best, error)
                    show(math.log(max(best, _AIM)) / math.log(_AIM))
                    if not error > _AIM or preconditioners.is_stalled(count, first / best):
                        break
                if error > _AIM and not preconditioners.strengthen():
                    if error > MISS:
                        raise self.equations.missed(best)
                    break
        return weights, image
