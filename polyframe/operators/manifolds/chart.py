"""A map that is known, with its derivative, at scattered points."""

from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from polyframe.backend.arrays import Array, by_rows, gather, members, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.neighbours import Search
from polyframe.operators.base import Function


class Chart(Function):
    """Blends ``values[j] + (x - points[j]) @ slopes[j]`` over the points nearest to x.

    The weights, (R / d - 1)^2, are infinite at a point, and vanish at the distance R of the last
    of `count`. Only points in the same `parts` as the nearest take part.
    """

    _PARTS: ClassVar[tuple[str, ...]] = (
        *Function._PARTS,
        "_points",
        "_values",
        "_slopes",
        "_parts",
        "_count",
    )

    def __init__(
        self,
        backend: Backend,
        *,
        points: Array,
        values: Array,
        slopes: Array,
        parts: Array,
        count: int,
        single: bool,
    ) -> None:
        self._backend, self._count, self._single = backend, count, single
        self._points, self._values, self._slopes, self._parts = points, values, slopes, parts
        _, self._inputs, self._outputs = slopes.shape
        self._flat, self._stack = False, ()

    @cached_property
    def _search(self) -> Search:
        return self._backend.search(self._points)

    @cached_property
    def _width(self) -> int:
        return min(self._count * (self._inputs + 1) * (self._outputs + 1), 4096)

    def _forward(self, X: Array) -> Array:
        return self._blend(X, derivative=False)

    def _jacobian(self, X: Array) -> Array:
        return self._blend(X, derivative=True)

    def _blend(self, X: Array, derivative: bool) -> Array:
        backend, xp = self._backend, self._backend.xp
        x = xp.astype(X, xp.float64)
        finite = xp.all(xp.abs(x) < 1e150, axis=-1, keepdims=True)
        x = xp.where(finite, x, self._points[0, :])
        flat = xp.reshape(backend.detach(x), (int(np.prod(x.shape[:-1])), self._inputs))
        rows = xp.reshape(self._search(flat, self._count), (*x.shape[:-1], self._count))
        # The search needs many rows at a time, and the slopes of so many may not fit in cache.
        size = self._count * self._inputs * self._outputs * members(x)
        blend = partial(self._among, derivative=derivative)
        result = by_rows(xp, blend, [x, rows], 4 * backend.chunk // size)
        return xp.astype(xp.where(finite, result, xp.full_like(result, np.nan)), X.dtype)

    def _among(self, x: Array, rows: Array, derivative: bool) -> Array:
        xp = self._backend.xp
        offsets = x[..., None, :] - gather(xp, self._points, rows)
        slopes = gather(xp, self._slopes, rows)
        guesses = gather(xp, self._values, rows) + (offsets[..., None, :] @ slopes)[..., 0, :]
        squares = squared_norms(xp, offsets)
        reach = squares[..., -1:, :] * (1 + 1e-9) + 1e-260  # so that ties keep some weight
        squares = squares + 1e-40 * reach
        parts = gather(xp, self._parts, rows)[..., None]
        ratio = xp.sqrt(reach / squares)
        excess = (ratio - 1) * xp.astype(parts == parts[..., :1, :], x.dtype)
        total = xp.sum(excess**2, axis=-2, keepdims=True)
        # Differences from the nearest guess stay accurate where its weight is huge.
        weights, nearest = excess**2 / total, guesses[..., :1, :]
        change = weights.mT @ (guesses - nearest)
        if derivative:
            by_weight = (2 * excess * ratio / total) * (
                offsets[..., -1:, :] / reach - offsets / squares
            )
            result = xp.sum(weights[..., None] * slopes, axis=-3).mT
            result = result + (guesses - nearest - change).mT @ by_weight
            return xp.reshape(result, (*x.shape[:-1], self._outputs * self._inputs))
        return (nearest + change)[..., 0, :]
