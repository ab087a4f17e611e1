"""Kernel ridge regression with a constant tail, by conjugate gradients.

A blend needs only two or three digits, so products are in float32. The preconditioner is a
Nyström approximation (Frangella, Tropp and Udell, 2023), and all smoothings share each product.
"""

import math
from collections.abc import Callable
from functools import partial

from polyframe.backend.arrays import Array, Namespace, by_columns, lift, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion

_DIRECT, _DENSE = 250, 6000
"""Up to so many rows, the kernel matrix is factorised; and up to so many, it is kept."""
_MOST_LANDMARKS, _MOST_STEPS = 700, 40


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
    backend: Backend,
    radial: Radial,
    centres: Array,
    Y: Array,
    weights: Array,
    smoothing: Array,
    tolerance: float,
) -> tuple[Array, Array]:
    """The ``(r, c)`` coefficients and ``(1, c)`` constants that fit Y, with a smoothing a column.

    The float32 `centres` are in a random order. The others are float64. Iterations stop when the
    residual is under the share `tolerance` of Y.
    """
    xp = backend.xp
    roots = xp.sqrt(weights)
    unit = roots / xp.sqrt(xp.sum(weights))
    if centres.shape[0] <= _DIRECT:
        return _directly(backend, radial, centres, Y, weights, smoothing)
    multiply = _product(backend, radial, centres)

    def centred(A: Array) -> Array:
        """Remove what the constant can fit."""
        return A - unit * (unit.mT @ A)

    precondition = _nystrom(backend, radial, centres, lambda C: centred(roots * C), smoothing)
    residual = centred(roots * Y)
    goal = tolerance**2 * xp.sum(residual**2, axis=0)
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
    xp, dual = backend.xp, _dual(backend.xp, centres)
    return lambda X: backend.radial(radial, backend.matmul(lift(xp, X), dual))


def _directly(
    backend: Backend, radial: Radial, centres: Array, Y: Array, weights: Array, smoothing: Array
) -> tuple[Array, Array]:
    """`solve`, by one eigendecomposition for all smoothings."""
    xp = backend.xp
    centres = xp.astype(centres, xp.float64)
    matrix = pairwise(backend, radial, centres)(centres)
    shares, roots = weights / xp.sum(weights), xp.sqrt(weights)
    means = matrix @ shares
    centred = matrix - means - means.mT + shares.mT @ means
    sizes, axes = xp.linalg.eigh(roots * centred * roots.mT)
    along = axes.mT @ (roots * (Y - shares.mT @ Y))
    coefficients = roots * (axes @ (along / (sizes[:, None] + smoothing)))
    return coefficients, shares.mT @ Y - means.mT @ coefficients


def _product(backend: Backend, radial: Radial, centres: Array) -> Callable[[Array], Array]:
    """The map from float64 coefficients to their kernel sums at the centres.

    The matrix is symmetric, so each tile that is computed serves twice.
    """
    xp, rows = backend.xp, centres.shape[0]
    if rows <= _DENSE:
        matrix = pairwise(backend, radial, centres)(centres)
        return lambda A: xp.astype(backend.matmul(matrix, xp.astype(A, xp.float32)), xp.float64)
    side = math.isqrt(backend.chunk)
    spans = [slice(start, min(start + side, rows)) for start in range(0, rows, side)]
    lifted = lift(xp, centres)
    duals = [_dual(xp, centres[span, :]) for span in spans]

    def strip(A: Array, i: int) -> Array:
        """What one row of tiles, up to the diagonal, and its mirror image add to the sums."""
        own, parts = 0.0, []
        for j in range(i + 1):
            tile = backend.radial(radial, lifted[spans[i], :] @ duals[j])
            own = own + tile @ A[spans[j], :]
            parts.append(tile.mT @ A[spans[i], :] if j < i else own)
        return xp.concat([*parts, *(xp.zeros_like(A[span, :]) for span in spans[i + 1 :])])

    def multiply(A: Array) -> Array:
        strips = backend.map(partial(strip, xp.astype(A, xp.float32)), range(len(spans))[::-1])
        return sum((xp.astype(part, xp.float64) for part in strips), xp.zeros_like(A))

    return multiply


def _dual(xp: Namespace, centres: Array) -> Array:
    """The matrix that maps lifted rows to their squared distances from the centres."""
    norms = squared_norms(xp, centres)
    return by_columns(xp, xp.concat([norms, -2 * centres, xp.ones_like(norms)], axis=-1))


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
