"""The polynomial part of a spline."""

import math
from collections import Counter
from functools import cache
from itertools import combinations_with_replacement, permutations

import numpy as np

from polyframe.backend.arrays import Array, join, lift
from polyframe.backend.base import Backend


def tail_terms(inputs: int, degree: int | None) -> int:
    """The number of columns of P. For no tail it has one, of zeros."""
    return inputs + 2 if degree is None else math.comb(inputs + max(degree, 0), inputs)


class Tail:
    """The columns P(x): the monomials up to `degree`, or ``[1, x, |x|^2]`` if it is None.

    Kernel sums take care of ``[1, x, |x|^2]``. The monomials of degree two and up are the
    *curved* terms, each weighted so that the norm of their coefficients is the same in any
    rotated frame.
    """

    def __init__(self, backend: Backend, inputs: int, degree: int | None) -> None:
        self._backend, self._inputs, self._degree = backend, inputs, degree
        self.is_curved = degree is not None and degree > 1

    def basis(self, X: Array) -> Array:
        """Map ``(..., r, n)`` to P, ``(..., r, q)``."""
        xp = self._backend.xp
        if self._degree == -1:
            return xp.zeros_like(X[..., :1])
        if self.is_curved:
            return xp.concat([lift(xp, X)[..., :-1], self._curved(X)], axis=-1)
        return lift(xp, X)[..., : tail_terms(self._inputs, self._degree)]

    def basis_along(self, X: Array, directions: Array) -> Array:
        """The derivatives of a classical `basis` along ``(..., r, n)`` directions."""
        xp = self._backend.xp
        parts = [xp.zeros_like(X[..., :1])]
        if tail_terms(self._inputs, self._degree) > 1:
            parts.append(directions)
        if self.is_curved:
            factors, slots, weights = self._factors(X)
            rates = (weights * (directions @ slot.mT) for slot in slots)
            others = (factors[:i] + factors[i + 1 :] for i in range(len(slots)))
            parts.append(sum(math.prod(f, start=r) for f, r in zip(others, rates, strict=True)))
        return xp.concat(parts, axis=-1)

    def lifted(self, beta: Array) -> Array:
        """The ``(..., n + 2, m)`` coefficients of ``[1, x, |x|^2]`` among ``(..., q, m)``."""
        if self._degree is None:
            return beta
        xp, flat = self._backend.xp, beta[..., : min(self._inputs + 1, beta.shape[-2]), :]
        shape = (self._inputs + 2 - flat.shape[-2], beta.shape[-1])
        return join(xp, [flat, xp.zeros(shape, dtype=beta.dtype, device=beta.device)], axis=-2)

    def curved_values(self, X: Array, beta: Array) -> Array:
        """The ``(..., r, m)`` sum of the curved terms."""
        return self._backend.matmul(self._curved(X), beta[..., self._inputs + 1 :, :])

    def curved_gradient(self, X: Array, beta: Array, G: Array) -> Array:
        """The ``(..., r, n)`` gradient of ``sum(G * curved_values)``, by the product rule."""
        backend = self._backend
        factors, slots, weights = self._factors(X)
        by_term = backend.matmul(G, beta[..., self._inputs + 1 :, :].mT) * weights
        return sum(
            backend.matmul(math.prod(factors[:i] + factors[i + 1 :], start=by_term), slot)
            for i, slot in enumerate(slots)
        )

    def curved_jacobian(self, X: Array, beta: Array) -> Array:
        """The ``(..., r, m, n)`` derivatives of `curved_values`."""
        backend, (factors, slots, weights) = self._backend, self._factors(X)
        factors = [factor[..., None, :] for factor in factors]
        by_input = sum(
            math.prod(factors[:i] + factors[i + 1 :], start=weights * slot.mT)
            for i, slot in enumerate(slots)
        )
        return backend.matmul(by_input, beta[..., None, self._inputs + 1 :, :]).mT

    def curved_hessian(self, X: Array, beta: Array) -> Array:
        """The ``(..., r, m, n, n)`` second derivatives of `curved_values`."""
        factors, slots, weights = self._factors(X)
        by_term = beta.mT[..., None, :, self._inputs + 1 :] * weights
        total = 0
        for i, j in permutations(range(len(slots)), 2):
            rest = (factor[..., None, :] for k, factor in enumerate(factors) if k not in (i, j))
            total = total + (math.prod(rest, start=by_term)[..., None, :] * slots[i].mT) @ slots[j]
        return total

    def _curved(self, X: Array) -> Array:
        factors, _, weights = self._factors(X)
        return math.prod(factors, start=weights)

    def _factors(self, X: Array) -> tuple[list[Array], list[Array], Array]:
        """For each place in the products: its factors, and their ``(terms, n)`` derivatives."""
        backend, xp = self._backend, self._backend.xp
        columns, weights = _monomials(self._inputs, self._degree)
        slots, lifted = [backend.asarray(slot) for slot in columns], lift(xp, X)
        factors = [xp.take(lifted, slot, axis=X.ndim - 1) for slot in slots]
        coordinates = xp.arange(1, self._inputs + 1, device=backend.device)
        slots = [xp.astype(slot[:, None] == coordinates, X.dtype) for slot in slots]
        return factors, slots, xp.astype(backend.asarray(weights), X.dtype)


@cache
def _monomials(inputs: int, degree: int) -> tuple[Array, Array]:
    terms = list(combinations_with_replacement(range(inputs + 1), degree))[inputs + 1 :]
    repeats = [math.prod(map(math.factorial, Counter(filter(None, t)).values())) for t in terms]
    return np.array(terms).T.copy(), np.array(repeats, float) ** -0.5
