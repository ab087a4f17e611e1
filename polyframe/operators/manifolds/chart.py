"""Maps that are known at scattered points, and blended between them."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, by_rows, gather, members, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.neighbours import Search
from polyframe.data import Schema
from polyframe.operators.base import FUNCTION, Function
from polyframe.storage import Field, Floats, Integers, Maybe, Number, Whole, stored

_CHART: dict[str, Field] = FUNCTION | {
    "points": Floats("N n"),
    "values": Floats("N m"),
    "slopes": Maybe(Floats("N n m")),
    "parts": Integers("N", below="N"),
    "count": Whole(1, "N"),
}
_ROUNDS, _POWER = 3, 4


@stored("chart", **_CHART)
class Chart(Function):
    """Shepard's method: blends ``values[j] + (x - points[j]) @ slopes[j]`` over the nearest points.

    The weights, w = (R / d - 1)^2, are infinite at a point, and vanish at the distance R of the
    last of `count`. Only points in the same `parts` as the nearest take part.
    """

    def __init__(
        self,
        backend: Backend,
        *,
        points: Array,
        values: Array,
        slopes: Array | None,
        parts: Array,
        count: int,
    ) -> None:
        self._backend = backend
        self._points, self._values, self._slopes, self._parts = points, values, slopes, parts
        self._count = count
        self._schema = Schema.numeric(points.shape[1])
        self._outputs = values.shape[1]
        self._flat = self._single = False

    @cached_property
    def inverse(self) -> "Chart":
        """The chart from the values to the points, with the pseudo-inverses of the slopes."""
        backend, xp, slopes = self._backend, self._backend.xp, self._slopes
        if slopes is not None:
            squares, axes = backend.eigh(slopes.mT @ slopes)
            # The values have the points' units, so a far smaller slope marks a fold.
            slopes = (axes / xp.clip(squares, min=1e-2)[:, None, :]) @ axes.mT @ slopes.mT
        arrays = {"points": self._values, "values": self._points, "parts": self._parts}
        return Chart(backend, slopes=slopes, count=self._count, **arrays)

    @cached_property
    def _search(self) -> Search:
        return self._backend.search(self._points)

    @cached_property
    def block_width(self) -> int:
        return min(self._count * (self.inputs + 1) * (self._outputs + 1), 4096)

    def block_nearest(self, X: Array) -> Array:
        """The ``(..., r, 1)`` number of the nearest point; of the first, if X is not finite."""
        return self._located(X, 1)[2]

    def block_values(self, X: Array) -> Array:
        return self._blend(X, derivative=False)

    def block_jacobian(self, X: Array) -> Array:
        return self._blend(X, derivative=True)

    def _located(self, X: Array, count: int) -> tuple[Array, Array, Array]:
        """Float64 X with a stand-in for each row that is not finite, which are, and neighbours."""
        backend, xp = self._backend, self._backend.xp
        x = xp.astype(X, xp.float64)
        finite = xp.all(xp.abs(x) < 1e150, axis=-1, keepdims=True)
        x = xp.where(finite, x, self._points[0, :])
        flat = xp.reshape(backend.detach(x), (int(np.prod(x.shape[:-1])), self.inputs))
        return x, finite, xp.reshape(self._search(flat, count), (*x.shape[:-1], count))

    def _blend(self, X: Array, derivative: bool) -> Array:
        backend, xp = self._backend, self._backend.xp
        x, finite, rows = self._located(X, self._count)
        # The search needs many rows at a time, and the slopes of so many may not fit in cache.
        size = self._count * self.inputs * self._outputs * members(x)
        blend = partial(self._among, derivative=derivative)
        result = by_rows(xp, blend, [x, rows], 4 * backend.chunk // size)
        return xp.astype(xp.where(finite, result, xp.full_like(result, np.nan)), X.dtype)

    def _among(self, x: Array, rows: Array, derivative: bool) -> Array:
        xp = self._backend.xp
        offsets = x[..., None, :] - gather(xp, self._points, rows)
        guesses = gather(xp, self._values, rows)
        if self._slopes is not None:
            slopes = gather(xp, self._slopes, rows)
            guesses = guesses + (offsets[..., None, :] @ slopes)[..., 0, :]
        weights, by_weight = self._weigh(offsets, rows, derivative)
        # Differences from the nearest guess stay accurate where its weight is huge.
        nearest = guesses[..., :1, :]
        change = weights.mT @ (guesses - nearest)
        if not derivative:
            return (nearest + change)[..., 0, :]
        result = (guesses - nearest - change).mT @ by_weight
        if self._slopes is not None:
            result = result + xp.sum(weights[..., None] * slopes, axis=-3).mT
        return xp.reshape(result, (*x.shape[:-1], self._outputs * self.inputs))

    def _weigh(self, offsets: Array, rows: Array, derivative: bool) -> tuple[Array, Array | None]:
        """``(..., c, 1)`` weights and their ``(..., c, n)`` gradients, over the weights' sum."""
        xp = self._backend.xp
        squares = squared_norms(xp, offsets)
        reach = _just_past(squares[..., -1:, :])
        squares = squares + 1e-40 * reach
        parts = gather(xp, self._parts, rows)[..., None]
        ratio = xp.sqrt(reach / squares)
        excess = (ratio - 1) * xp.astype(parts == parts[..., :1, :], offsets.dtype)
        total = xp.sum(excess**2, axis=-2, keepdims=True)
        if not derivative:
            return excess**2 / total, None
        directions = offsets[..., -1:, :] / reach - offsets / squares
        return excess**2 / total, (2 * excess * ratio / total) * directions


@stored("torn-chart", **_CHART, handicaps=Floats("N 1", least=0), width=Number(above=0))
class TornChart(Chart):
    """A chart with tears, such as the gaps between clusters, into which a plain mean would fall.

    Points are ranked by ``D = d^2 + handicaps^2``, and weigh ``w = (D of the last - D) / d^2``.
    Then they vote, so that the heavier side of a tear prevails: three times over, each w[j] is
    multiplied by ``(sum of w[k] / (1 + |values[j] - values[k]|^2 / width^2))^4``.
    """

    def __init__(self, backend: Backend, *, handicaps: Array, width: float, **chart: Any) -> None:
        super().__init__(backend, slopes=None, **chart)
        self._handicaps = handicaps
        self._width = width

    @cached_property
    def _search(self) -> Search:
        xp = self._backend.xp
        search = self._backend.search(xp.concat([self._points, self._handicaps], axis=1))
        return lambda X, count: search(xp.concat([X, xp.zeros_like(X[:, :1])], axis=1), count)

    def _weigh(self, offsets: Array, rows: Array, derivative: bool) -> tuple[Array, Array | None]:
        xp = self._backend.xp
        squares = squared_norms(xp, offsets)
        ranked = squares + gather(xp, self._handicaps, rows) ** 2
        reach = _just_past(ranked[..., -1:, :])
        squares = squares + 1e-40 * reach
        weights = (reach - ranked) / squares
        gradients = None
        if derivative:
            gradients = 2 * (offsets[..., -1:, :] - (1 + weights) * offsets) / squares

        values = gather(xp, self._values, rows) / self._width
        values = values - values[..., :1, :]
        norms = squared_norms(xp, values)
        likeness = 1 / (1 + norms + norms.mT - 2 * values @ values.mT)
        for _ in range(_ROUNDS):
            support = likeness @ weights
            votes = (support / xp.max(support, axis=-2, keepdims=True)) ** _POWER
            factors = votes / (weights.mT @ votes)
            if gradients is not None:
                gradients = factors * (
                    gradients + _POWER * weights / support * (likeness @ gradients)
                )
            weights = factors * weights
        return weights, gradients


def _just_past(squares: Array) -> Array:
    """A reach within which ties with the last point keep some weight."""
    return squares * (1 + 1e-9) + 1e-260
