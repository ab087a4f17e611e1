"""Evaluating and differentiating a solved spline, in its own frame."""

from collections.abc import Callable
from functools import cached_property, partial

from polyframe.backend.arrays import Array, by_columns, by_rows, lift, members
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion, Pairwise
from polyframe.operators.splines.tail import Tail


class Spline:
    """``phi(x, centres) @ weights + P(x) @ beta``, in the one dtype of those arrays.

    `tracked` says that automatic differentiation may follow them or the queries.
    """

    def __init__(
        self,
        backend: Backend,
        radial: Radial,
        tail: Tail,
        centres: Array,
        weights: Array,
        beta: Array,
        tracked: bool = False,
    ) -> None:
        self._backend = backend
        self._tail = tail
        self._beta = beta
        self._tracked = tracked
        self._expansion = Expansion(radial, centres, weights, tail.lifted(beta))

    @cached_property
    def values(self) -> Callable[[Array], Array]:
        """Maps ``(..., r, n)`` to ``(..., r, m)``."""
        main = self._sum(self._expansion)
        if self._tail.is_curved:
            tail, beta = self._tail, self._beta
            return lambda X: main(X) + tail.curved_values(X, beta)
        return main

    @cached_property
    def vjp(self) -> Callable[[Array, Array], Array]:
        """Maps X and G to the ``(..., r, n)`` gradient of ``sum(G * values(X))``."""
        main = self._backend.kernel_gradient(self._expansion)
        if self._tail.is_curved:
            tail, beta = self._tail, self._beta
            return lambda X, G: main(X, G) + tail.curved_gradient(X, beta, G)
        return main

    def jacobian(self, X: Array) -> Array:
        """Map ``(..., r, n)`` to ``(..., r, m, n)``."""
        xp, tail = self._backend.xp, self._expansion.tail
        if self._beta.shape[-1] == 1:
            return self.vjp(X, xp.ones_like(X[..., :1]))[..., None, :]
        sums = self._moments(X)  # P1 (45) is x * sum(theta * weights) - sum(theta * weights * c)
        along = sums[..., :1] + 2 * tail[..., None, -1, :, None]
        J = X[..., None, :] * along - sums[..., 1:] + tail[..., None, 1:-1, :].mT
        return J + self._tail.curved_jacobian(X, self._beta) if self._tail.is_curved else J

    def hessian(self, X: Array) -> Array:
        """Map ``(..., r, n)`` to ``(..., r, m, n, n)``."""
        xp, n, m = self._backend.xp, X.shape[-1], self._beta.shape[-1]
        curvature, isotropic = self._second
        level = isotropic(X) + 2 * self._expansion.tail[..., -1:, :]
        H = xp.reshape(curvature(X), (*level.shape[:-1], m, n, n))
        H = H + level[..., None, None] * xp.eye(n, dtype=X.dtype, device=self._backend.device)
        return H + self._tail.curved_hessian(X, self._beta) if self._tail.is_curved else H

    def _sum(self, expansion: Expansion) -> Callable[[Array], Array]:
        if self._tracked:
            return partial(_tracked_sum, self._backend, expansion)
        return self._backend.kernel_sum(expansion)

    @cached_property
    def _second(self) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        """The Hessian's two sums: of outer products, and of the multiples of the identity."""
        backend, expansion = self._backend, self._expansion
        isotropic = _without_tail(backend, expansion.radial.slope, *expansion.arrays[:2])
        return backend.kernel_curvature(expansion), self._sum(isotropic)

    def _moments(self, X: Array) -> Array:
        """The ``(..., r, m, n + 1)`` sums over the centres of ``theta * weights * [1, c]``.

        The two smallest of the three factors are multiplied first.
        """
        backend, xp, (centres, weights, _) = self._backend, self._backend.xp, self._expansion.arrays
        slope, lifted = self._expansion.radial.slope, lift(xp, centres)[..., :-1]
        (k, n), m, r = lifted.shape[-2:], weights.shape[-1], X.shape[-2]
        if r > 2 * max(m, n) and members(centres, weights) * k * m * n < 16 * backend.chunk:
            products = weights[..., None] * lifted[..., None, :]
            flat = xp.reshape(products, (*products.shape[:-2], m * n))
            sums = self._sum(_without_tail(backend, slope, centres, flat))(X)
            return xp.reshape(sums, (*sums.shape[:-1], m, n))
        narrow, wide = (weights, lifted) if m < n else (lifted, weights)
        theta = Pairwise(backend, slope, centres)
        columns, width = by_columns(xp, narrow)[..., None, :, :], min(m, n)

        def block(X: Array) -> Array:
            terms = theta(X)[..., None, :] * columns
            sums = backend.matmul(
                xp.reshape(terms, (*terms.shape[:-3], X.shape[-2] * width, k)), wide
            )
            return xp.reshape(sums, (*sums.shape[:-2], X.shape[-2], m * n))

        step = 2 * backend.chunk // (members(X, centres, weights) * k * width)
        sums = by_rows(xp, block, [X], step, backend)
        sums = xp.reshape(sums, (*sums.shape[:-1], width, max(m, n)))
        return sums if m < n else sums.mT


def _without_tail(backend: Backend, radial: Radial, centres: Array, weights: Array) -> Expansion:
    shape = (centres.shape[-1] + 2, weights.shape[-1])
    zeros = backend.xp.zeros(shape, dtype=weights.dtype, device=backend.device)
    return Expansion(radial, centres, weights, zeros)


def _tracked_sum(backend: Backend, expansion: Expansion, X: Array) -> Array:
    """A kernel sum with its backward pass, which recomputes phi and so stores no matrix."""
    radial = expansion.radial

    def forward(X: Array, *arrays: Array) -> Array:
        return backend.kernel_sum(Expansion(radial, *arrays))(X)

    def backward(by: int, G: Array, _: Array, X: Array, *arrays: Array) -> Array:
        centres, weights, _tail = arrays
        if by == 0:
            return backend.kernel_gradient(Expansion(radial, *arrays))(X, G)
        if by == 3:
            return backend.matmul(lift(backend.xp, X).mT, G)
        # phi is symmetric, so the centres and weights see the queries as centres weighted by G.
        mirrored = _without_tail(backend, radial, X, G)
        if by == 1:
            return backend.kernel_gradient(mirrored)(centres, weights)
        return _tracked_sum(backend, mirrored, centres)

    return backend.differentiable(forward, backward, X, *expansion.arrays)
