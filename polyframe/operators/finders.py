"""Finding the neighbourhoods of queries in a sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeAlias

from polyframe.operators.neighbourhoods import Neighbourhoods
from polyframe.operators.weight import look_up
from polyframe.seam.arrays import Array, by_rows, gather
from polyframe.seam.backend import Backend

Measure: TypeAlias = Callable[[Neighbourhoods], Array]
"""Gives a matrix with a row for each query."""

_PAST_THE_LAST = 1.05
"""The squared radius over the last neighbour's squared distance, so that ties keep some weight."""


class Finder(ABC):
    """Finds neighbourhoods in a float64 ``(N, n)`` sample."""

    def __init__(self, backend: Backend, sample: Array) -> None:
        self._backend, self._sample, self._search = backend, sample, backend.search(sample)

    def measure(self, X: Array, measure: Measure, missing: float) -> Array:
        """Map ``(r, n)`` to ``(r, b)``. A query that is not finite gives `missing`."""
        xp = self._backend.xp

        def block(X: Array) -> Array:
            X = xp.astype(X, xp.float64)
            finite = xp.all(xp.abs(X) < 1e150, axis=1, keepdims=True)  # so that squares are too
            result = self._finite(xp.where(finite, X, self._sample[:1, :]), measure)
            return xp.where(finite, result, xp.full_like(result, missing))

        return by_rows(xp, block, [X], 16 * self._backend.chunk // X.shape[1])

    @abstractmethod
    def _finite(self, X: Array, measure: Measure) -> Array: ...

    def _in_blocks(self, function: Callable[[Array], Array], X: Array, count: int) -> Array:
        backend, size = self._backend, count * (self._sample.shape[1] + 1)
        # A search by matrix products needs many rows to run at full speed.
        step = max(backend.chunk // size, min(256, 32 * backend.chunk // size))
        return by_rows(backend.xp, function, [X], step, backend.map)

    def _offsets(self, X: Array, rows: Array) -> tuple[Array, Array]:
        """The ``(r, c, n)`` offsets to sample rows, and their squared lengths."""
        xp = self._backend.xp
        offsets = gather(xp, self._sample, rows) - X[:, None, :]
        ones = xp.ones(X.shape[1], dtype=X.dtype, device=X.device)
        return offsets, (offsets * offsets) @ ones


class Nearest(Finder):
    """The `count` nearest rows, with weights that fall almost to zero at the last."""

    def __init__(self, backend: Backend, sample: Array, count: int) -> None:
        super().__init__(backend, sample)
        self.count = count

    def of_sample(
        self, measure: Measure, track: Callable[[int], Iterable[int]], own: bool = False
    ) -> Array:
        """Measure the neighbourhood of each sample row, which leaves out its `own` unless asked."""
        rows, step = self._sample.shape[0], 2**12 + 2**19 // self._sample.shape[1]
        starts = [i * step for i in range(-(-rows // step))]
        parts = (
            self._sample[starts[i] : min(starts[i] + step, rows), :] for i in track(len(starts))
        )
        return self._backend.xp.concat([self._finite(X, measure, int(not own)) for X in parts])

    def without(self, pairs: Array, measure: Measure) -> Array:
        """As `of_sample`, for the first of ``(r, 2)`` rows if the sample lacked the second."""
        xp = self._backend.xp

        def block(pairs: Array) -> Array:
            X = xp.take(self._sample, pairs[:, 0], axis=0)
            found = self._search(X, min(self.count + 2, self._sample.shape[0]))[:, 1:]
            spare = found[:, -1:]
            found = xp.where(found == pairs[:, 1:], spare, found)[:, : self.count]
            return measure(self._weighed(X, found))

        return self._in_blocks(block, pairs, self.count)

    def _finite(self, X: Array, measure: Measure, skip: int = 0) -> Array:
        def block(X: Array) -> Array:
            return measure(self._weighed(X, self._search(X, self.count + skip)[:, skip:]))

        return self._in_blocks(block, X, self.count)

    def _weighed(self, X: Array, rows: Array) -> Neighbourhoods:
        xp, (offsets, squares) = self._backend.xp, self._offsets(X, rows)
        reach = _PAST_THE_LAST * xp.max(squares, axis=1, keepdims=True)
        offsets, weights = offsets / xp.sqrt(reach)[..., None], reach - squares
        weights = (weights / xp.sum(weights, axis=1, keepdims=True))[..., None]
        mean = (weights.mT @ offsets)[:, 0, :]
        return Neighbourhoods(self._backend, X, rows, xp.sqrt(reach), offsets, weights, mean)


class Balls(Finder):
    """The rows within ``(N, 1)`` or ``(1, 1)`` radii. At least `least` rows are looked at."""

    def __init__(
        self, backend: Backend, sample: Array, radii: Array, weights: Array, least: int
    ) -> None:
        super().__init__(backend, sample)
        xp, rows = backend.xp, sample.shape[0]
        self._radii, self._weights = xp.broadcast_to(radii, (rows, 1)), weights
        # Ask at first for as many neighbours as most sample rows have; a crowded query asks again.
        probes, count = sample[:: -(-rows // 64), :], min(rows, 1024, 32 + 2**16 // sample.shape[1])
        sizes = xp.sort(xp.sum(xp.astype(self._gather(probes, count)[1] <= 1, xp.int64), axis=1))
        self._usual = max(int(sizes[sizes.shape[0] * 9 // 10]) + 2, least)

    def _finite(self, X: Array, measure: Measure) -> Array:
        return self._measure(X, measure, self._usual)

    def _measure(self, X: Array, measure: Measure, count: int) -> Array:
        xp, rows = self._backend.xp, self._sample.shape[0]
        count = min(count, rows)

        def block(X: Array) -> Array:
            near, distances = self._gather(X, count)
            result, crowded = measure(near), distances[:, -1] <= 1
            if count == rows or not xp.any(crowded):
                return result
            again = self._measure(X[crowded], measure, 2 * count)
            position = xp.clip(xp.cumulative_sum(xp.astype(crowded, xp.int64)) - 1, min=0)
            return xp.where(crowded[:, None], xp.take(again, position, axis=0), result)

        return self._in_blocks(block, X, count)

    def _gather(self, X: Array, count: int) -> tuple[Neighbourhoods, Array]:
        """The nearest rows, and their distances over the radius."""
        xp, rows = self._backend.xp, self._search(X, count)
        radius, (offsets, squares) = (
            xp.take(self._radii, rows[:, 0], axis=0),
            self._offsets(X, rows),
        )
        offsets, distances = offsets / radius[..., None], xp.sqrt(squares) / radius
        weights = look_up(xp, self._weights, distances)
        total = xp.sum(weights, axis=1, keepdims=True)
        weights = (weights / xp.where(total > 0, total, xp.ones_like(total)))[..., None]
        mean = xp.where(total > 0, (weights.mT @ offsets)[:, 0, :], offsets[:, 0, :])
        return Neighbourhoods(self._backend, X, rows, radius, offsets, weights, mean), distances
