"""Finding the neighbourhoods of queries in a sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from polyframe.backend.arrays import Array, Namespace, by_rows
from polyframe.backend.base import Backend
from polyframe.backend.neighbours import Search
from polyframe.operators.manifolds.neighbourhoods import Neighbourhoods
from polyframe.operators.manifolds.weight import look_up

Measure: TypeAlias = Callable[[Neighbourhoods], Array]
"""Gives a matrix with a row for each query."""

_PAST_THE_LAST = 1.05
"""The squared radius over the last neighbour's squared distance, so that ties keep some weight."""


def where_finite(
    xp: Namespace, function: Callable[[Array], Array], X: Array, sample: Array, missing: float
) -> Array:
    """Apply a function of finite ``(r, n)`` rows. Any other row gives `missing`."""
    usable = xp.abs(X) < 1e140  # so that squares are finite too
    if xp.all(usable):
        return function(X)
    finite = xp.all(usable, axis=1, keepdims=True)
    result = function(xp.where(finite, X, sample[:1, :]))
    return xp.where(finite, result, xp.full_like(result, missing))


class Finder(ABC):
    """Finds neighbourhoods in a float64 ``(N, n)`` sample."""

    def __init__(self, backend: Backend, sample: Array, search: Search | None = None) -> None:
        self.backend = backend
        self.sample = sample
        self.search = search or backend.search(sample)

    def measure(self, X: Array, measure: Measure, missing: float) -> Array:
        """Map ``(r, n)`` to ``(r, b)``. A query that is not finite gives `missing`."""
        xp = self.backend.xp

        def block(X: Array) -> Array:
            X = xp.astype(X, xp.float64, copy=False)
            return where_finite(xp, lambda X: self._finite(X, measure), X, self.sample, missing)

        return by_rows(xp, block, [X], 16 * self.backend.chunk // X.shape[1])

    @abstractmethod
    def _finite(self, X: Array, measure: Measure) -> Array: ...

    @abstractmethod
    def _weigh(self, rows: Array, squares: Array) -> tuple[Array, Array]: ...

    def _near(self, X: Array, rows: Array) -> Neighbourhoods:
        return Neighbourhoods(self.backend, self.sample, X, rows, self._weigh)

    def _in_blocks(self, function: Callable[..., Array], arrays: list[Array], count: int) -> Array:
        backend, size = self.backend, count * (self.sample.shape[1] + 1)
        # A search by matrix products needs many rows to run at full speed.
        step = max(backend.chunk // (2 * size), min(256, 32 * backend.chunk // size))
        return by_rows(backend.xp, function, arrays, step, backend)


class Nearest(Finder):
    """The `count` nearest rows, with weights that fall almost to zero at the last."""

    def __init__(
        self, backend: Backend, sample: Array, count: int, search: Search | None = None
    ) -> None:
        super().__init__(backend, sample, search)
        self.count = count

    def among(self, own: Array, rows: Array, measure: Measure) -> Array:
        """Measure ``(r, 1)`` sample rows against ``(r, c)`` others that are given."""

        def block(own: Array, rows: Array) -> Array:
            return measure(self._near(self.backend.xp.take(self.sample, own[:, 0], axis=0), rows))

        return self._in_blocks(block, [own, rows], rows.shape[1])

    def _finite(self, X: Array, measure: Measure) -> Array:
        def block(X: Array) -> Array:
            return measure(self._near(X, self.search(X, self.count)))

        return self._in_blocks(block, [X], self.count)

    def _weigh(self, rows: Array, squares: Array) -> tuple[Array, Array]:
        reach = _PAST_THE_LAST * self.backend.xp.max(squares, axis=1, keepdims=True)
        return self.backend.xp.sqrt(reach), reach - squares


class Balls(Finder):
    """The rows within ``(N, 1)`` or ``(1, 1)`` radii. At least `least` rows are looked at."""

    def __init__(
        self, backend: Backend, sample: Array, radii: Array, weights: Array, least: int
    ) -> None:
        super().__init__(backend, sample)
        xp, (rows, n) = backend.xp, sample.shape
        self._radii, self._weights = radii, weights
        # Ask at first for as many neighbours as most sample rows have; a crowded query asks again.
        probes = sample[:: -(-rows // 64), :]
        near = self._near(probes, self.search(probes, min(rows, n + 256, 32 + 2**16 // n)))
        sizes = xp.sort(xp.sum(xp.astype(near.squares <= near.radius**2, xp.int64), axis=1))
        self._usual = max(int(sizes[sizes.shape[0] * 9 // 10]) + 2, least)

    def _finite(self, X: Array, measure: Measure) -> Array:
        return self._measure(X, measure, self._usual)

    def _measure(self, X: Array, measure: Measure, count: int) -> Array:
        xp, rows = self.backend.xp, self.sample.shape[0]
        count = min(count, rows)

        def block(X: Array) -> Array:
            near = self._near(X, self.search(X, count))
            result, crowded = measure(near), xp.sqrt(near.squares[:, -1]) <= near.radius[:, 0]
            if count == rows or not xp.any(crowded):
                return result
            again = self._measure(X[crowded], measure, 2 * count)
            position = xp.clip(xp.cumulative_sum(xp.astype(crowded, xp.int64)) - 1, min=0)
            return xp.where(crowded[:, None], xp.take(again, position, axis=0), result)

        return self._in_blocks(block, [X], count)

    def _weigh(self, rows: Array, squares: Array) -> tuple[Array, Array]:
        xp, radii = self.backend.xp, self._radii
        radius = xp.take(radii, rows[:, 0] % radii.shape[0], axis=0)
        return radius, look_up(xp, self._weights, xp.sqrt(squares) / radius)
