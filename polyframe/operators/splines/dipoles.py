"""The terms that observed gradients add to a spline, summed directly and differentiably.

A dipole of moment mu at p is the derivative of phi(x, p) by p, along mu. With theta for phi's
slope, that is theta (p . mu - x . mu). So dipoles add up to s_0 - x . s, where [s_0, s] is an
ordinary kernel sum of theta with the weights [p . mu, mu].
"""

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.operators.splines.spline import Spline
from polyframe.operators.splines.tail import Tail


class WithDipoles:
    """A `Spline`, plus dipoles of ``(g, n, m)`` moments at ``(g, n)`` places."""

    def __init__(
        self,
        backend: Backend,
        radial: Radial,
        spline: Spline,
        places: Array,
        moments: Array,
        tracked: bool,
    ) -> None:
        xp, (g, n) = backend.xp, places.shape
        self._backend = backend
        self._spline = spline
        along = xp.sum(places[..., None] * moments, axis=1, keepdims=True)
        weights = xp.reshape(xp.concat([along, moments], axis=1), (g, -1))
        no_tail, no_beta = Tail(backend, n, -1), xp.zeros_like(weights[:1, :])
        self._sums = Spline(backend, radial.slope, no_tail, places, weights, no_beta, tracked)

    def values(self, X: Array) -> Array:
        """See `Spline.values`."""
        return self._spline.values(X) + self._dipoles(X, 0)

    def vjp(self, X: Array, G: Array) -> Array:
        """See `Spline.vjp`."""
        return self._backend.xp.sum(G[..., None] * self.jacobian(X), axis=-2)

    def jacobian(self, X: Array) -> Array:
        """See `Spline.jacobian`."""
        return self._spline.jacobian(X) + self._dipoles(X, 1)

    def hessian(self, X: Array) -> Array:
        """See `Spline.hessian`."""
        return self._spline.hessian(X) + self._dipoles(X, 2)

    def _dipoles(self, X: Array, derivative: int) -> Array:
        methods = self._sums.values, self._sums.jacobian, self._sums.hessian
        needed = (derivative - 1, derivative)
        sums = [method(X) if d in needed else None for d, method in enumerate(methods)]
        return _leibniz(self._backend, X, sums, derivative)


def _leibniz(backend: Backend, X: Array, sums: list[Array], derivative: int) -> Array:
    """A derivative of the dipoles' sum, by Leibniz's rule.

    `sums` are those of theta at ``(..., r, n)`` X, and their derivatives up to that one.
    """
    xp, n, rows = backend.xp, X.shape[-1], X.shape[:-1]

    def by_factor(d: int) -> list[Array]:
        m = sums[d].shape[X.ndim - 1] // (n + 1)
        return list(xp.unstack(xp.reshape(sums[d], (*rows, n + 1, m, *[n] * d)), axis=X.ndim - 1))

    total, *parts = by_factor(derivative)
    for j, part in enumerate(parts):
        total = total - xp.reshape(X[..., j], (*rows, *[1] * (derivative + 1))) * part
    if derivative:
        lower = xp.stack(by_factor(derivative - 1)[1:], axis=-1)
        total = total - (lower if derivative == 1 else lower + lower.mT)
    return total
