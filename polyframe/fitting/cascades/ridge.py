"""Kernel ridge regression with a constant tail, by conjugate gradients.

A blend needs only two or three digits, so products are in float32. The preconditioner is a
Nyström approximation (Frangella, Tropp and Udell, 2023), and all smoothings share each product.
"""

import math
from collections.abc import Callable

from polyframe.backend.arrays import Array, by_columns, lift, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion

_DENSE = 6000
"""Up to so many rows, the kernel matrix is kept."""
_MOST_LANDMARKS, _MOST_STEPS, _TOLERANCE = 700, 40, 0.005


def expansion(
    backend: Backend, radial: Radial, centres: Array, weights: Array, constant: Array
) -> Expansion:
    """The functions with these weights on the centres, plus a ``(1, c)`` constant."""
    xp = backend.xp
    shape = (centres.shape[1] + 1, weights.shape[1])
    tail = xp.concat([constant, xp.zeros(shape, dtype=constant.dtype, device=backend.device)])
    arrays = (xp.astype(array, centres.dtype, copy=False) for array in (weights, tail))
    return Expansion(radial, centres, *arrays)


def solve(
    backend: Backend, radial: Radial, centres: Array, Y: Array, weights: Array, smoothing: Array
) -> tuple[Array, Array]:
    """The ``(r, c)`` coefficients and ``(1, c)`` constants that fit Y, with a smoothing a column.

    The float32 `centres` are in a random order. The others are float64.
    """
    xp = backend.xp
    roots = xp.sqrt(weights)
    unit = roots / xp.sqrt(xp.sum(weights))
    multiply = _product(backend, radial, centres)

    def centred(A: Array) -> Array:
        """Remove what the constant can fit."""
        return A - unit * (unit.mT @ A)

    precondition = _nystrom(backend, radial, centres, lambda C: centred(roots * C), smoothing)
    residual = centred(roots * Y)
    goal = _TOLERANCE**2 * xp.sum(residual**2, axis=0)
    solution, fitted = xp.zeros_like(Y), xp.zeros_like(Y)
    direction, last = xp.zeros_like(Y), 1.0
    for _ in range(_MOST_STEPS):
        step = centred(precondition(residual))
        size = xp.sum(residual * step, axis=0) + 1e-300
        direction = step + direction * (size / last)
        last = size
        product = multiply(roots * direction)
        image = centred(roots * product) + smoothing * direction
        length = size / (xp.abs(xp.sum(direction * image, axis=0)) + 1e-300)
        solution = solution + length * direction
        fitted = fitted + length * product
        residual = residual - length * image
        if xp.all(xp.sum(residual**2, axis=0) <= goal):
            break
    return roots * solution, weights.mT @ (Y - fitted) / xp.sum(weights)


def pairwise(backend: Backend, radial: Radial, centres: Array) -> Callable[[Array], Array]:
    """The map from rows to their phi at the centres. The shift hides inner products' rounding."""
    xp, norms = backend.xp, squared_norms(backend.xp, centres)
    dual = by_columns(xp, xp.concat([norms, -2 * centres, xp.ones_like(norms)], axis=1))
    return lambda X: backend.radial(radial, backend.matmul(lift(xp, X), dual))


def _product(backend: Backend, radial: Radial, centres: Array) -> Callable[[Array], Array]:
    """The map from float64 coefficients to their kernel sums at the centres."""
    xp = backend.xp
    matrix = pairwise(backend, radial, centres)(centres) if centres.shape[0] <= _DENSE else None

    def multiply(A: Array) -> Array:
        A = xp.astype(A, xp.float32)
        if matrix is not None:
            return xp.astype(backend.matmul(matrix, A), xp.float64)
        sums = backend.kernel_sum(expansion(backend, radial, centres, A, xp.zeros_like(A[:1, :])))
        return xp.astype(sums(centres), xp.float64)

    return multiply


def _nystrom(
    backend: Backend,
    radial: Radial,
    centres: Array,
    weigh: Callable[[Array], Array],
    smoothing: Array,
) -> Callable[[Array], Array]:
    """A map that shrinks the system's leading eigenvalues, as estimated from some landmarks."""
    xp, rows = backend.xp, centres.shape[0]
    count = min(int(5 * math.sqrt(rows)), _MOST_LANDMARKS, rows)
    centres = xp.astype(centres, xp.float64)
    columns = pairwise(backend, radial, centres[:count, :])(centres)
    columns = columns - xp.mean(columns, axis=1, keepdims=True)
    among = columns[:count, :] - xp.mean(columns[:count, :], axis=0)
    sizes, axes = _leading(backend, among)
    whitening, columns = axes / xp.sqrt(sizes), weigh(columns)
    sizes, axes = _leading(backend, whitening.mT @ (columns.mT @ columns) @ whitening)
    turn = whitening @ (axes / xp.sqrt(sizes))
    shrinkage = (sizes[0] + smoothing) / (sizes[:, None] + smoothing) - 1
    return lambda A: A + columns @ (turn @ (shrinkage * (turn.mT @ (columns.mT @ A))))


def _leading(backend: Backend, matrix: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues that stand well above rounding, and their vectors."""
    xp = backend.xp
    sizes, axes = backend.eigh(matrix[None, ...])
    sizes = xp.clip(sizes[0, :], min=1e-12)
    first = int(xp.sum(xp.astype(sizes < 1e-6 * sizes[-1], xp.int64)))
    return sizes[first:], axes[0, :, first:]
