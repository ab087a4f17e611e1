"""The cascade layer in generic array code. `polyframe.formulas.polytope` defines it."""

from typing import Protocol

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace, same_stack, squared_norms
from polyframe.backend.core import Core
from polyframe.formulas.arithmetic import ArrayArithmetic
from polyframe.formulas.polytope import LayerSteps, cardinal


class PullBack(Protocol):
    """Maps G to the gradients by X and by the values."""

    def __call__(
        self, G: Array, by_input: bool = True, by_values: bool = True
    ) -> tuple[Array, Array]:
        """A gradient that is not asked for may be anything."""


def centres(inputs: int) -> HostArray:
    """The ``(2n + 1, n)`` centres, in the order of H's columns."""
    return np.concatenate([np.zeros((1, inputs)), np.eye(inputs), -np.eye(inputs)])


def layer(backend: Core, X: Array, values: Array) -> tuple[Array, PullBack]:
    """See `Backend.polytope_layer`."""
    H = backend.polytope_basis(X)

    def pull_back(G: Array, by_input: bool = True, by_values: bool = True) -> tuple[Array, Array]:
        first = None
        if by_input:
            by_basis = backend.matmul(G, values.mT)
            first = backend.polytope_gradient(*same_stack(backend.xp, X, by_basis))
        return first, backend.matmul(H.mT, G) if by_values else None

    return backend.matmul(H, values), pull_back


def basis(xp: Namespace, X: Array) -> Array:
    """See `Backend.polytope_basis`."""
    steps = LayerSteps(ArrayArithmetic(xp), cardinal(int(X.shape[-1])))
    q = squared_norms(xp, X)
    plus, minus = map(steps.phi, steps.squares(q, X))
    total = xp.sum(plus + minus, axis=-1, keepdims=True)
    origin, vertex = steps.common(q, steps.phi(q), total)
    return xp.concat([origin, *steps.vertices(vertex, plus, minus, X)], axis=-1)


def gradient(xp: Namespace, X: Array, G: Array) -> Array:
    """See `Backend.polytope_gradient`."""
    n = X.shape[-1]
    steps = LayerSteps(ArrayArithmetic(xp), cardinal(n))
    q = squared_norms(xp, X)
    by_origin = G[..., :1]
    by_vertex = xp.sum(G[..., 1:], axis=-1, keepdims=True)
    by_total = steps.by_total(by_origin, by_vertex)
    plus, minus = map(steps.slope, steps.squares(q, X))
    pulls, step = steps.pulls(plus, minus, by_total, G[..., 1 : n + 1], G[..., n + 1 :])
    total = xp.sum(pulls, axis=-1, keepdims=True)
    return X * steps.along(steps.slope(q), by_origin, by_vertex, total) + step
