"""Kernel sums of points among themselves, to about a percent, by the particle-mesh method.

The points are spread on a grid with cubic B-splines, the grid is convolved with the kernel by FFT,
and the same splines read the result back. The cost does not depend on how the points crowd.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Protocol, TypeAlias

import numpy as np

from polyframe.backend.arrays import Array, Namespace, gather
from polyframe.backend.core import Core
from polyframe.backend.radial import Radial

SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""``[1, t, t^2, t^3] @ SPLINE`` weighs four nodes, for a point t past the second."""
SLOPE = SPLINE[1:] * np.arange(1, 4)[:, None]

Spread: TypeAlias = tuple[Array, Callable[[Array], Array]]

_LEAST_CELLS = 24


class Spreading(Core, Protocol):
    """A backend, as `ParticleMesh` needs it."""

    def spread(self, places: Array, shape: tuple[int, ...]) -> Spread: ...


def strides(shape: tuple[int, ...]) -> list[int]:
    """The step along each axis of a flattened grid."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def spread(backend: Core, places: Array, shape: tuple[int, ...]) -> Spread:
    """See `Backend.spread`."""
    xp, (count, n) = backend.xp, places.shape
    corners = xp.floor(places)
    t = (places - corners)[..., None]
    steps = backend.asarray(np.array(strides(shape)))
    offsets = backend.asarray(np.array(list(product(range(4), repeat=n))) @ strides(shape))
    nodes = xp.sum(xp.astype(corners, xp.int64) * steps, axis=1, keepdims=True) + offsets
    powers = xp.concat([xp.ones_like(t), t, t * t, t * t * t], axis=2)
    weights = backend.matmul(powers, xp.astype(backend.asarray(SPLINE), t.dtype))
    slopes = backend.matmul(powers[..., :3], xp.astype(backend.asarray(SLOPE), t.dtype))

    def stencil(along: int | None) -> Array:
        """The weights of each point's nodes, or their derivatives `along` an axis."""
        total = xp.ones_like(places[:, :1])
        for axis in range(n):
            factor = (slopes if axis == along else weights)[:, axis : axis + 1, :]
            total = xp.reshape(total[..., None] * factor, (count, -1))
        return total

    def gradient(field: Array) -> Array:
        values = gather(xp, xp.reshape(field, (-1,)), nodes)
        return xp.stack([xp.sum(values * stencil(axis), axis=1) for axis in range(n)], axis=1)

    # The standard has no scatter: sort by node, and take differences of a running total.
    flat = xp.reshape(nodes, (-1,))
    order = xp.argsort(flat)
    shares = xp.take(xp.reshape(stencil(None), (-1,)), order)
    running = xp.cumulative_sum(shares, dtype=xp.float64, include_initial=True)
    every = xp.arange(math.prod(shape) + 1, device=backend.device)
    totals = xp.take(running, xp.searchsorted(xp.take(flat, order), every))
    return xp.reshape(xp.astype(totals[1:] - totals[:-1], places.dtype), shape), gradient


class ParticleMesh:
    """Sums a `radial` function over all pairs of points, again and again as they move.

    The function must be smooth on the scale of the grid's `spacing`, as it is if its shift is
    larger than that.
    """

    def __init__(self, backend: Spreading, radial: Radial, spacing: float) -> None:
        self._backend = backend
        self._radial = radial
        self._spacing = spacing
        self._last: tuple[object, Array] = (None, None)

    def cells(self, extents: list[float]) -> int:
        """The size of the transforms for points that span these lengths."""
        return math.prod(2 * side for side in self._grid(extents)[1])

    def __call__(self, points: Array, low: Array, extents: list[float]) -> tuple[Array, Array]:
        """With ``f(x) = sum of phi(x, points)``: the total of f at the points, and its gradients.

        The ``(N, n)`` points lie in a box, from the corner `low`, whose sides are the `extents`.
        """
        xp = self._backend.xp
        spacing, shape = self._grid(extents)
        density, gradient = self._backend.spread((points - low) * (1 / spacing), shape)
        if self._last[0] != (spacing, shape):
            self._last = (spacing, shape), self._spectrum(spacing, shape, points.dtype)
        field = _convolved(xp, density, self._last[1])
        return xp.sum(density * field), gradient(field) * (1 / spacing)

    def _grid(self, extents: list[float]) -> tuple[float, tuple[int, ...]]:
        """Both change in steps, so that one spectrum serves many calls."""
        wanted = _LEAST_CELLS * self._spacing / max(*extents, 1e-3 * self._spacing)
        spacing = self._spacing / 2 ** max(math.ceil(math.log2(wanted)), 0)
        return spacing, tuple(_fast_length(int(extent / spacing) + 5) for extent in extents)

    def _spectrum(self, spacing: float, shape: tuple[int, ...], dtype: object) -> Array:
        """The kernel's transform on a grid of twice the size, over that of the two splines."""
        backend, xp = self._backend, self._backend.xp
        squares, blur = 0.0, 1.0
        for axis, side in enumerate(shape):
            lags = np.r_[:side, -side:0].reshape(-1, *[1] * (len(shape) - axis - 1))
            squares = squares + backend.asarray((spacing * lags) ** 2)
            waves = lags[: side + 1] if axis == len(shape) - 1 else lags
            blur = blur * backend.asarray((2 + np.cos(np.pi * waves / side)) / 3)
        kernel = backend.radial(self._radial, squares)
        return xp.astype(xp.real(xp.fft.rfftn(kernel)) / blur**2, dtype)


def _convolved(xp: Namespace, grid: Array, spectrum: Array) -> Array:
    """An axis at a time, so that no line of padding alone is transformed."""
    *leading, last = grid.shape
    waves = xp.fft.rfft(grid, n=2 * last, norm="ortho")
    for axis, side in enumerate(leading):
        waves = xp.fft.fft(waves, n=2 * side, axis=axis, norm="ortho")
    waves = waves * spectrum
    for axis, side in enumerate(leading):
        waves = xp.fft.ifft(waves, axis=axis, norm="ortho")[
            (*[slice(None)] * axis, slice(side), ...)
        ]
    return xp.fft.irfft(waves, n=2 * last, norm="ortho")[..., :last]


@cache
def _fast_length(least: int) -> int:
    """The next multiple of 4 that has no prime factor above 5."""
    length = least + -least % 4
    while 30**32 % length:
        length += 4
    return length
