"""Evaluating a solved spline at many points, by the fast multipole method."""

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.multipole import MAX_INPUTS, FastExpansion
from polyframe.backend.radial import Radial
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.spline import Spline

_FEW_PAIRS, _FEW_CENTRES = 10**7, 300


def may_pay(equations: Equations, rows: int) -> bool:
    """Whether a `FastSpline` applies, and could be planned before the direct sum is done."""
    many = equations.rows > _FEW_CENTRES and rows * equations.rows > _FEW_PAIRS
    return bool(many and equations.centres.shape[-1] <= MAX_INPUTS)


class FastSpline:
    """Like `Spline`, in float64 and with no stack, to within ``(m,)`` errors in the values."""

    def __init__(self, equations: Equations, weights: Array, beta: Array, error: HostArray) -> None:
        self._backend = backend = equations.backend
        poles, dipoles = equations.poles(weights)
        self._sums = FastExpansion(
            backend, equations.radial, equations.sources.points, poles, error, dipoles
        )
        weightless = equations.centres[:1, :], 0 * weights[:1, :]
        self._tail = Spline(backend, Radial(5), equations.tail, *weightless, beta)

    def pays(self, rows: int) -> bool:
        """Whether it answers so many rows sooner than the direct sum."""
        return self._sums.pays(rows)

    def values(self, X: Array) -> Array:
        """See `Spline.values`."""
        return self._added(self._tail.values(X), X, 0)

    def vjp(self, X: Array, G: Array) -> Array:
        """See `Spline.vjp`."""
        return self._backend.xp.sum(G[..., None] * self.jacobian(X), axis=-2)

    def jacobian(self, X: Array) -> Array:
        """See `Spline.jacobian`."""
        return self._added(self._tail.jacobian(X), X, 1)

    def hessian(self, X: Array) -> Array:
        """See `Spline.hessian`."""
        return self._added(self._tail.hessian(X), X, 2)

    def _added(self, polynomial: Array, X: Array, derivative: int) -> Array:
        xp = self._backend.xp
        sums = self._sums(xp.reshape(X, (-1, X.shape[-1])), derivative)
        return polynomial + xp.reshape(sums, polynomial.shape)
