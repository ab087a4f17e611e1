"""A map that is known, with its derivative, at scattered points."""

from functools import cached_property, partial

import numpy as np

from polyframe.backend.arrays import Array, Namespace, by_rows, gather, members, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.neighbours import Search
from polyframe.data import Schema
from polyframe.operators.base import FUNCTION, Function
from polyframe.storage import Floats, Integers, Maybe, Number, Whole, stored

_VOTES = 4
"""The power of a point's agreement with the others, by which its weight is multiplied."""


@stored(
    "chart",
    **FUNCTION,
    points=Floats("N n"),
    values=Floats("N m"),
    slopes=Maybe(Floats("N n m")),
    parts=Integers("N", below="N"),
    count=Whole(1, "N"),
    agreement=Maybe(Number(above=0)),
)
class Chart(Function):
    """Shepard's method: blends ``values[j] + (x - points[j]) @ slopes[j]`` over the nearest points.

    The weights, w = (R / d - 1)^2, are infinite at a point, and vanish at the distance R of the
    last of `count`. Only points in the same `parts` as the nearest take part.

    Where the map has tears, a mean of both sides would fall into the gap. Given a length a as
    `agreement`, w[j] is multiplied by ``(sum of w[k] / (1 + |values[j] - values[k]|^2 / a^2))^4``,
    so that the heavier side prevails.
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
        agreement: float | None = None,
    ) -> None:
        self._backend = backend
        self._points, self._values, self._slopes, self._parts = points, values, slopes, parts
        self._count = count
        self._agreement = agreement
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
        guesses = values = gather(xp, self._values, rows)
        if self._slopes is not None:
            slopes = gather(xp, self._slopes, rows)
            guesses = values + (offsets[..., None, :] @ slopes)[..., 0, :]
        squares = squared_norms(xp, offsets)
        reach = squares[..., -1:, :] * (1 + 1e-9) + 1e-260  # so that ties keep some weight
        squares = squares + 1e-40 * reach
        parts = gather(xp, self._parts, rows)[..., None]
        ratio = xp.sqrt(reach / squares)
        excess = (ratio - 1) * xp.astype(parts == parts[..., :1, :], x.dtype)
        total = xp.sum(excess**2, axis=-2, keepdims=True)
        weights, by_weight = excess**2 / total, None
        if derivative:
            directions = offsets[..., -1:, :] / reach - offsets / squares
            by_weight = (2 * excess * ratio / total) * directions
        if self._agreement is not None:
            weights, by_weight = _voted(xp, values / self._agreement, weights, by_weight)
        # Differences from the nearest guess stay accurate where its weight is huge.
        nearest = guesses[..., :1, :]
        change = weights.mT @ (guesses - nearest)
        if not derivative:
            return (nearest + change)[..., 0, :]
        result = (guesses - nearest - change).mT @ by_weight
        if self._slopes is not None:
            result = result + xp.sum(weights[..., None] * slopes, axis=-3).mT
        return xp.reshape(result, (*x.shape[:-1], self._outputs * self.inputs))


def _voted(
    xp: Namespace, values: Array, weights: Array, by_weight: Array | None
) -> tuple[Array, Array | None]:
    """Reweigh by agreement. `by_weight` is the gradients of the weights, with their sum fixed."""
    norms = squared_norms(xp, centred := values - values[..., :1, :])
    likeness = 1 / (1 + norms + norms.mT - 2 * centred @ centred.mT)
    support = likeness @ weights
    factors = support**_VOTES / (weights.mT @ support**_VOTES)
    if by_weight is not None:
        by_weight = factors * (by_weight + _VOTES * weights / support * (likeness @ by_weight))
    return factors * weights, by_weight
