"""A map that is known, with its derivative, at scattered points."""

from functools import cached_property, partial

import numpy as np

from polyframe.backend.arrays import Array, by_rows, gather, members, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.neighbours import Search
from polyframe.data import Schema
from polyframe.operators.base import FUNCTION, Function
from polyframe.storage import (
    Field,
    Floats,
    Integers,
    Whole,
)

CHART: dict[str, Field] = FUNCTION | {
    "points": Floats("N n"),
    "values": Floats("N m"),
    "slopes": Floats("N n m"),
    "parts": Integers("N", below="N"),
    "count": Whole(1, "N"),
}
"""What a chart stores. The axis N is its points."""


class Chart(Function):
    """Blends ``values[j] + (x - points[j]) @ slopes[j]`` over the points nearest to x.

    The weights, (R / d - 1)^2, are infinite at a point, and vanish at the distance R of the last
    of `count`. Only points in the same `parts` as the nearest take part.
    """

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
        self._schema = Schema.numeric(slopes.shape[1])
        self._outputs = slopes.shape[2]
        self._flat = False

    @cached_property
    def _search(self) -> Search:
        return self._backend.search(self._points)

    @cached_property
    def block_width(self) -> int:
        return min(self._count * (self.inputs + 1) * (self._outputs + 1), 4096)

    def block_values(self, X: Array) -> Array:
        return self._blend(X, derivative=False)

    def block_jacobian(self, X: Array) -> Array:
        return self._blend(X, derivative=True)

    def _blend(self, X: Array, derivative: bool) -> Array:
        backend, xp = self._backend, self._backend.xp
        x = xp.astype(X, xp.float64)
        finite = xp.all(xp.abs(x) < 1e150, axis=-1, keepdims=True)
        x = xp.where(finite, x, self._points[0, :])
        flat = xp.reshape(backend.detach(x), (int(np.prod(x.shape[:-1])), self.inputs))
        rows = xp.reshape(self._search(flat, self._count), (*x.shape[:-1], self._count))
        # The search needs many rows at a time, and the slopes of so many may not fit in cache.
        size = self._count * self.inputs * self._outputs * members(x)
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
            return xp.reshape(result, (*x.shape[:-1], self._outputs * self.inputs))
        return (nearest + change)[..., 0, :]
