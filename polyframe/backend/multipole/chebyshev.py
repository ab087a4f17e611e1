"""Products of Chebyshev polynomials on ``[-1, 1]^n``, of total degree under some `size`.

Terms are listed by rising degree, so a shorter expansion is the start of a longer one.
"""

import math
import operator
from functools import cache, reduce

import numpy as np
from array_api_compat import device
from numpy.polynomial import chebyshev

from polyframe.backend.arrays import Array, HostArray, Namespace


def term_count(n: int, size: int) -> int:
    """How many terms have a degree under `size`."""
    return math.comb(size + n - 1, n)


def lattice(n: int, count: int) -> HostArray:
    """The ``(count**n, n)`` integer points of a cube, the last coordinate changing fastest."""
    return np.indices((count,) * n).reshape(n, -1).T


@cache
def degrees(n: int, size: int) -> HostArray:
    """The ``(terms, n)`` degree of each term along each axis."""
    every = lattice(n, size)
    return every[np.argsort(every.sum(axis=1), kind="stable")[: term_count(n, size)]]


@cache
def term_numbers(n: int, size: int) -> HostArray:
    """The inverse of `degrees`, as a ``(size,) * n`` table."""
    numbers = np.zeros((size,) * n, np.int64)
    numbers[tuple(degrees(n, size).T)] = np.arange(term_count(n, size))
    return numbers


def mirror_signs(term_degrees: HostArray, mirrored: HostArray) -> HostArray:
    """The ``(s, terms)`` signs that terms take when the ``(s, n)`` marked axes are reversed."""
    return np.asarray(1.0 - 2 * (mirrored.astype(int) @ term_degrees.T % 2))


def partials(n: int, derivative: int) -> list[tuple[int, ...]]:
    """For each of the ``n**derivative`` partial derivatives, its order along each axis."""
    return [tuple(map(axes.count, range(n))) for axes in np.ndindex((n,) * derivative)]


def recurrence(u: Array, one: Array, size: int, derivative: int) -> list[list[Array]]:
    """Entry ``[d][j]`` is the d-th derivative of the j-th polynomial at u."""
    table = [[one, u], [0 * one, one], [0 * one, 0 * one]][: derivative + 1]
    for j in range(1, size - 1):
        for d, row in enumerate(table):
            following = 2 * u * row[j] - row[j - 1]
            row.append(following + 2 * d * table[d - 1][j] if d else following)
    return table


def basis(xp: Namespace, U: Array, size: int, orders: tuple[int, ...] = (0, 0, 0)) -> Array:
    """Map ``(..., n)`` points to the ``(..., terms)`` terms, or to one of their `partials`."""
    factors = []
    for axis, column in enumerate(degrees(U.shape[-1], size).T):
        u = U[..., axis]
        table = xp.stack(recurrence(u, xp.ones_like(u), size, orders[axis])[-1], axis=-1)
        factors.append(xp.take(table, xp.asarray(column.copy(), device=device(U)), axis=-1))
    return math.prod(factors[1:], start=factors[0])


def nodes(size: int) -> HostArray:
    """The Chebyshev points of one axis."""
    return chebyshev.chebpts1(size)


def coefficients(values: HostArray) -> HostArray:
    """Interpolate ``(f, size, ..., size)`` values on the grid of `nodes`; gives ``(f, terms)``."""
    n, size = values.ndim - 1, values.shape[-1]
    transform = _from_values(size)
    values = values.reshape(-1, size) @ transform.T
    for axis in range(1, n):
        values = transform @ values.reshape(-1, size, size**axis)
    places = degrees(n, size) @ size ** np.arange(n)[::-1]
    return np.asarray(np.take(values.reshape(-1, size**n), places, axis=1))


def halving(n: int, size: int) -> HostArray:
    """The matrix whose column j expands term j on the upper half of the box, along every axis."""
    # The recurrence is exact in binary, so the matrix of a smaller size is a corner of this one.
    halves = [np.array([1.0]), np.array([0.5, 0.5])]
    while len(halves) < size:
        halves.append(chebyshev.chebsub(chebyshev.chebmul([1, 1], halves[-1]), halves[-2]))
    one_axis = np.column_stack([np.pad(half, (0, size - len(half))) for half in halves])
    factors = (np.take(one_axis[own], own, axis=1) for own in degrees(n, size).T)
    return np.asarray(reduce(operator.imul, factors))


@cache
def _from_values(size: int) -> HostArray:
    """The discrete cosine transform, from values at the `nodes` to coefficients."""
    angles = np.outer(np.arange(size), 2 * np.arange(size)[::-1] + 1) % (4 * size)
    transform: HostArray = np.cos(angles * (np.pi / (2 * size))) * (2 / size)
    transform[0] /= 2
    return transform
