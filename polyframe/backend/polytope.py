"""The cascade layer: a package centred on the origin and the 2n points +-e_j.

By symmetry its cardinal functions H = K U, which weigh the values at the centres, take O(n) a
row. With q = |x|^2 and phi(m) = m ln(m) / 2, write

    phi_0 = phi(q),   phi_j+- = phi(q + 1 -+ 2 x_j),   mean = the average of the 2n phi_j+-.

Each column of H is a fixed combination of these, of q and of x_j.
"""

import math
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from polyframe.backend.arrays import Array, Namespace, same_stack, squared_norms
from polyframe.backend.core import Core
from polyframe.backend.radial import Radial


class PullBack(Protocol):
    """Maps G to the gradients by X and by the values."""

    def __call__(
        self, G: Array, by_input: bool = True, by_values: bool = True
    ) -> tuple[Array, Array]:
        """A gradient that is not asked for may be anything."""


B, C = 5.0, 400.0
"""The constants of the layer's kernel, P1 (3)."""

_PHI = Radial(2)


class Cardinal(NamedTuple):
    """H_0 = origin . (phi_0, mean, q, 1), and

    H_j+- = vertex . (phi_0, mean, q, 1) + own phi_j+- + opposite phi_j-+ +- linear x_j.
    """

    origin: tuple[float, ...]
    vertex: tuple[float, ...]
    own: float
    opposite: float
    linear: float

    @property
    def flat(self) -> tuple[float, ...]:
        """The eleven numbers in order."""
        return (*self.origin, *self.vertex, self.own, self.opposite, self.linear)


def centres(inputs: int) -> Array:
    """The ``(2n + 1, n)`` centres, in the order of H's columns."""
    return np.concatenate([np.zeros((1, inputs)), np.eye(inputs), -np.eye(inputs)])


@cache
def cardinal(inputs: int) -> Cardinal:
    """Invert the kernel matrix on each of its invariant subspaces, in float64."""
    k0, k1, k2, k4 = C, *(m * (math.log(m) / 2 - B) + C for m in (1, 2, 4))
    odd, even = k0 - k4, k0 + k4 - 2 * k2
    symmetric = [[k0, 2 * inputs * k1], [k1, k0 + k4 + (2 * inputs - 2) * k2]]
    origin, vertex = np.linalg.solve(symmetric, [[1, 0, -B, C], [0, 1, -B, C - B]])
    vertex[1] -= 1 / even
    return Cardinal(
        tuple(origin.tolist()),
        tuple(vertex.tolist()),
        own=(1 / even + 1 / odd) / 2,
        opposite=(1 / even - 1 / odd) / 2,
        linear=2 * B / odd,
    )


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
    h, q = cardinal(X.shape[-1]), squared_norms(xp, X)
    phi, plus, minus = (_PHI(xp, m) for m in (q, q + 1 - 2 * X, q + 1 + 2 * X))
    mean = xp.mean(plus + minus, axis=-1, keepdims=True) / 2
    origin, vertex = (a * phi + b * mean + c * q + d for a, b, c, d in (h.origin, h.vertex))
    return xp.concat(
        [
            origin,
            vertex + h.own * plus + h.opposite * minus + h.linear * X,
            vertex + h.own * minus + h.opposite * plus - h.linear * X,
        ],
        axis=-1,
    )


def gradient(xp: Namespace, X: Array, G: Array) -> Array:
    """See `Backend.polytope_gradient`."""
    n = X.shape[-1]
    h, q = cardinal(n), squared_norms(xp, X)
    by_plus, by_minus = G[..., 1 : n + 1], G[..., n + 1 :]
    by_vertex = xp.sum(G[..., 1:], axis=-1, keepdims=True)
    by_phi, by_mean, by_q = (h.origin[i] * G[..., :1] + h.vertex[i] * by_vertex for i in range(3))
    shared = by_mean / (2 * n)
    plus = _PHI.slope(xp, q + 1 - 2 * X) * (shared + h.own * by_plus + h.opposite * by_minus)
    minus = _PHI.slope(xp, q + 1 + 2 * X) * (shared + h.own * by_minus + h.opposite * by_plus)
    along = _PHI.slope(xp, q) * by_phi + 2 * by_q + xp.sum(plus + minus, axis=-1, keepdims=True)
    return X * along - plus + minus + h.linear * (by_plus - by_minus)  # P1 (52)
