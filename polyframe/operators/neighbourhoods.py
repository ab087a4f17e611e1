"""The sample rows within a radius of each query, and their second moments."""

from collections.abc import Callable
from dataclasses import dataclass

from polyframe.operators.weight import look_up
from polyframe.seam.arrays import Array, by_rows, gather, squared_norms
from polyframe.seam.backend import Backend

_NO_SPREAD = 1e-14
"""An eigenvalue below this, in units of the squared radius, is rounding error."""


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """The neighbours of r queries, in units of each query's radius.

    Attributes
    ----------
    offsets
        ``(r, c, n)``, from the query to its c nearest rows.
    weights
        ``(r, c, 1)``. They sum to 1, or to 0 if no row is in reach.
    mean
        ``(r, n)``, the weighted mean offset, or that of the nearest row if none is in reach.
    """

    backend: Backend
    offsets: Array
    weights: Array
    mean: Array

    def spectrum(self) -> Array:
        """The ``(r, n)`` descending eigenvalues of the second moment about the query. P2 (4)."""
        xp, (rows, count, n) = self.backend.xp, self.offsets.shape
        scaled = self.offsets * xp.sqrt(self.weights)
        values = self.backend.eigvalsh(scaled @ scaled.mT if count < n else scaled.mT @ scaled)
        zeros = xp.zeros((rows, max(n - count, 0)), dtype=values.dtype, device=values.device)
        return xp.concat([xp.clip(xp.flip(values, axis=1), min=0.0), zeros], axis=1)

    def plane(self, dim: int) -> tuple[Array, Array]:
        """The `dim` largest variances about the mean, and their ``(r, n, dim)`` directions.

        A direction without variance is zero.
        """
        xp, (_, count, n) = self.backend.xp, self.offsets.shape
        scaled = (self.offsets - self.mean[:, None, :]) * xp.sqrt(self.weights)
        values, vectors = self.backend.eigh(scaled @ scaled.mT if count < n else scaled.mT @ scaled)
        spread, basis = xp.flip(values[:, -dim:], axis=1), xp.flip(vectors[..., -dim:], axis=2)
        if count < n:
            basis = scaled.mT @ basis / xp.sqrt(xp.clip(spread, min=_NO_SPREAD))[:, None, :]
        real = xp.astype(spread > _NO_SPREAD, spread.dtype)
        return spread * real, basis * real[:, None, :]


class Balls:
    """Finds neighbourhoods in an ``(N, n)`` sample, with ``(N, 1)`` or ``(1, 1)`` radii."""

    def __init__(self, backend: Backend, sample: Array, radii: Array, weights: Array) -> None:
        xp, rows = backend.xp, sample.shape[0]
        self._backend, self._sample, self._weights = backend, sample, weights
        self._radii = xp.broadcast_to(radii, (rows, 1))
        self._search = backend.search(sample)
        # Ask at first for as many neighbours as most sample rows have; a crowded query asks again.
        probes, count = sample[:: -(-rows // 64), :], min(rows, 1024, 32 + 2**16 // sample.shape[1])
        sizes = xp.sort(xp.sum(xp.astype(self._gather(probes, count)[1] <= 1, xp.int64), axis=1))
        self._usual = int(sizes[sizes.shape[0] * 9 // 10]) + 2

    def measure(
        self, X: Array, measure: Callable[[Neighbourhoods], Array], least: int, missing: float
    ) -> Array:
        """Map ``(r, n)`` to ``(r, b)``, showing `measure` at least `least` rows for each query.

        A query that is not finite gives `missing`.
        """
        xp = self._backend.xp

        def block(X: Array) -> Array:
            X = xp.astype(X, xp.float64)
            finite = xp.all(xp.abs(X) < 1e150, axis=1, keepdims=True)  # so that squares are too
            X = xp.where(finite, X, self._sample[:1, :])
            result = self._measure(X, measure, max(self._usual, least))
            return xp.where(finite, result, xp.full_like(result, missing))

        return by_rows(xp, block, [X], self._backend.chunk // X.shape[1])

    def _measure(self, X: Array, measure: Callable[[Neighbourhoods], Array], count: int) -> Array:
        backend, xp, (rows, n) = self._backend, self._backend.xp, self._sample.shape
        count = min(count, rows)

        def block(X: Array) -> Array:
            offsets, distances = self._gather(X, count)
            result = measure(self._weigh(offsets, distances))
            crowded = distances[:, -1] <= 1
            if count == rows or not xp.any(crowded):
                return result
            again = self._measure(X[crowded], measure, 2 * count)
            position = xp.clip(xp.cumulative_sum(xp.astype(crowded, xp.int64)) - 1, min=0)
            return xp.where(crowded[:, None], xp.take(again, position, axis=0), result)

        return by_rows(xp, block, [X], 4 * backend.chunk // (count * (n + 4)), backend.map)

    def _gather(self, X: Array, count: int) -> tuple[Array, Array]:
        """``(r, count, n)`` offsets to the nearest rows, and their lengths, over the radius."""
        xp, index = self._backend.xp, self._search(X, count)
        radius = xp.take(self._radii, index[:, 0], axis=0)[..., None]
        offsets = (gather(xp, self._sample, index) - X[:, None, :]) / radius
        return offsets, xp.sqrt(squared_norms(xp, offsets)[..., 0])

    def _weigh(self, offsets: Array, distances: Array) -> Neighbourhoods:
        xp = self._backend.xp
        weights = look_up(xp, self._weights, distances)
        total = xp.sum(weights, axis=1, keepdims=True)
        weights = (weights / xp.where(total > 0, total, xp.ones_like(total)))[..., None]
        mean = xp.where(total > 0, (weights.mT @ offsets)[:, 0, :], offsets[:, 0, :])
        return Neighbourhoods(self._backend, offsets, weights, mean)
