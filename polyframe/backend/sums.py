"""Kernel sums and their gradients in generic array code."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from polyframe.backend.arrays import Array, by_columns, by_rows, lift, members, squared_norms
from polyframe.backend.core import Core
from polyframe.backend.radial import Radial


@dataclass(frozen=True, eq=False)
class Expansion:
    """The m functions ``phi(|x - centres|^2) @ weights + [1, x, |x|^2] @ tail``.

    The arrays share a dtype, and their leading axes broadcast.

    Attributes
    ----------
    radial
        phi.
    centres
        ``(..., k, n)``
    weights
        ``(..., k, m)``
    tail
        ``(..., n + 2, m)``
    """

    radial: Radial
    centres: Array
    weights: Array
    tail: Array

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """The centres, weights and tail."""
        return self.centres, self.weights, self.tail


def kernel_sum(backend: Core, expansion: Expansion) -> Callable[[Array], Array]:
    """See `Backend.kernel_sum`."""
    xp, (centres, weights, tail) = backend.xp, expansion.arrays
    phi = Pairwise(backend, expansion.radial, centres)

    def block(X: Array) -> Array:
        return backend.matmul(phi(X), weights) + backend.matmul(lift(xp, X), tail)  # P1 (19)

    return lambda X: by_rows(xp, block, [X], _step(backend, X, *expansion.arrays), backend)


def kernel_gradient(backend: Core, expansion: Expansion) -> Callable[[Array, Array], Array]:
    """See `Backend.kernel_gradient`."""
    xp, (centres, weights, tail) = backend.xp, expansion.arrays
    theta = Pairwise(backend, expansion.radial.slope, centres)

    def block(X: Array, G: Array) -> Array:
        psi = theta(X) * backend.matmul(G, weights.mT)  # P1 (50)
        total = xp.sum(psi, axis=-1, keepdims=True)
        return gradient_from_sums(backend, X, G, tail, total, backend.matmul(psi, centres))

    return lambda X, G: by_rows(xp, block, [X, G], _step(backend, X, *expansion.arrays, G), backend)


def kernel_curvature(backend: Core, expansion: Expansion, X: Array) -> Array:
    """See `Backend.kernel_curvature`."""
    xp, (centres, weights, _) = backend.xp, expansion.arrays
    n, m = centres.shape[-1], weights.shape[-1]
    radial = expansion.radial
    columns, outputs = (by_columns(xp, array)[..., None, :, :] for array in (centres, weights))

    def block(X: Array) -> Array:
        offsets = X[..., None] - columns  # (..., r, n, k)
        squared = xp.sum(offsets * offsets, axis=-2)
        undefined = (radial.shifted(xp, squared) == 0) & (radial.order <= 2)
        bend = backend.radial(radial.slope.slope, squared)
        pulls = xp.where(undefined, xp.full_like(bend, math.nan), bend)[..., None, :] * outputs
        H = (offsets[..., None, :, :] * pulls[..., None, :]) @ offsets.mT[..., None, :, :]
        return xp.reshape(H, (*H.shape[:-3], m * n * n))

    step = backend.chunk // (members(X, centres, weights) * centres.shape[-2] * m * n)
    return by_rows(xp, block, [X], step, backend)


def gradient_from_sums(
    backend: Core, X: Array, G: Array, tail: Array, total: Array, moment: Array
) -> Array:
    """P1 (52) and the tail's share, given the row sums of Psi and ``Psi @ centres``."""
    lifted = backend.matmul(G, tail.mT)
    return X * (total + 2 * lifted[..., -1:]) - moment + lifted[..., 1:-1]


def kernel_matrix(
    backend: Core, radial: Radial, centres: Array, diagonal: Array, left: Array, right: Array
) -> Array:
    """See `Backend.kernel_matrix`."""
    xp, phi = backend.xp, Pairwise(backend, radial, centres)
    index = xp.arange(centres.shape[-2], device=backend.device)

    def block(X: Array, diagonal: Array, left: Array, row: Array) -> Array:
        matrix = phi(X) + left @ right.mT
        return xp.where(row == index, matrix + diagonal, matrix)

    arrays = [centres, diagonal, left, index[:, None]]
    return by_rows(xp, block, arrays, _step(backend, centres, centres, left))


def _step(backend: Core, X: Array, centres: Array, *others: Array) -> int:
    """With many columns, a product needs hundreds of rows to run at full speed."""
    size = members(X, centres, *others) * centres.shape[-2]
    columns = max(a.shape[-1] for a in (X, *others))
    return int(max(backend.chunk // size, min(columns, 256, 16 * backend.chunk // size)))


class Pairwise:
    """Maps ``(..., r, n)`` points to the ``(..., r, k)`` phi between them and the centres."""

    def __init__(self, backend: Core, radial: Radial, centres: Array) -> None:
        self._backend, self._radial, self._centres, self._dual = backend, radial, centres, None
        if centres.shape[-1] > 4 and not radial.needs_differences:
            xp, norms = backend.xp, squared_norms(backend.xp, centres)
            self._dual = xp.concat([norms, -2 * centres, xp.ones_like(norms)], axis=-1).mT

    def __call__(self, X: Array) -> Array:
        backend, centres = self._backend, self._centres
        if self._dual is None:
            squared = (X[..., :1] - centres[..., :1].mT) ** 2
            for j in range(1, X.shape[-1]):
                squared = squared + (X[..., j : j + 1] - centres[..., j : j + 1].mT) ** 2
        else:
            squared = backend.matmul(lift(backend.xp, X), self._dual)  # P1 (16)
        return backend.radial(self._radial, squared)
