"""The sample rows near each query, and the shape that they form."""

from collections.abc import Callable

from polyframe.backend.arrays import Array, Namespace, gather
from polyframe.backend.base import Backend

_NO_SPREAD = 1e-14
"""An eigenvalue below this, in units of the squared radius, is rounding error."""


class Neighbourhoods:
    """The ``(r, c)`` `rows` of a sample that are nearest to ``(r, n)`` `queries`.

    ``weigh(rows, squares)`` gives the radii, and the weights up to a factor. With fewer neighbours
    than coordinates, the work is done on their inner products.

    Attributes
    ----------
    squares
        ``(r, c)``, the squared distances.
    radius
        ``(r, 1)``. It is the unit of every variance and offset that the methods give.
    weights
        ``(r, c)``. They sum to 1, or to 0 if no row is in reach.
    """

    def __init__(
        self,
        backend: Backend,
        sample: Array,
        queries: Array,
        rows: Array,
        weigh: Callable[[Array, Array], tuple[Array, Array]],
    ) -> None:
        self.backend, self.queries, self.rows, self._sample = backend, queries, rows, sample
        xp, self._few = backend.xp, rows.shape[1] < sample.shape[1]
        # The ``(r, c, n)`` offsets from the query, or their ``(r, c, c)`` products.
        if self._few:
            self._shape = self._in_cache(lambda offsets: offsets @ offsets.mT)
            self.squares = xp.linalg.diagonal(self._shape)
        else:
            self._shape = self._offsets(queries, rows)
            self.squares = _totals(xp, self._shape * self._shape)[..., 0]
        self.radius, weights = weigh(rows, self.squares)
        total = _totals(xp, weights)
        empty = xp.astype(total == 0, total.dtype)
        self.weights = weights / (total + empty)
        # The shares of the rows in their mean. With none in reach, the nearest stands for it.
        shares = xp.concat([self.weights[:, :1] + empty, self.weights[:, 1:]], axis=1)
        self._shares = shares[:, None, :]
        self._mean = self._shares @ self._shape
        self._roots = (xp.sqrt(self.weights) / self.radius)[..., None]

    def spectrum(self) -> Array:
        """The ``(r, n)`` descending eigenvalues of the second moment about the query. P2 (4)."""
        xp, (rows, n) = self.backend.xp, self.queries.shape
        values = self.backend.eigvalsh(self._moment(self._shape))
        zeros = xp.zeros((rows, n - values.shape[1]), dtype=values.dtype, device=values.device)
        return xp.concat([xp.clip(xp.flip(values, axis=1), min=0.0), zeros], axis=1)

    def plane(self, dim: int) -> tuple[Array, Array]:
        """The `dim` largest variances about the mean, and their ``(r, n, dim)`` directions.

        A direction without variance is zero.
        """
        spread, axes = self._axes(dim)
        return spread, self._mix(axes.mT).mT if self._few else axes

    def split(self, dim: int) -> tuple[Array, Array, Array]:
        """Those variances, the mean's ``(r, dim)`` offset along them, and its square across."""
        xp, (spread, axes), radius = self.backend.xp, self._axes(dim), self.radius
        along = (self._mean @ axes)[:, 0, :] / radius
        if self._few:
            rest = _totals(xp, (self._mean * self._shares)[:, 0, :]) / radius**2
            return spread, along, xp.abs(rest - _totals(xp, along * along))
        rest = self._mean[:, 0, :] / radius - (along[:, None, :] @ axes.mT)[:, 0, :]
        return spread, along, _totals(xp, rest * rest)

    def foot(self, dim: int) -> Array:
        """The ``(r, n)`` nearest points of the patch that the neighbours lie on.

        The patch is quadratic if there are enough of them, and ends a little past the outermost.
        """
        xp, (spread, axes) = self.backend.xp, self._axes(dim)
        radius, weights = self.radius[..., None], self.weights[..., None]
        shares, places = self._shares, self._shape @ axes / radius
        middle, margin = shares @ places, xp.sqrt(spread[:, None, :]) / 2
        places = places - middle
        used = places * xp.astype(weights > 0, places.dtype)
        low, high = xp.min(used, axis=1, keepdims=True), xp.max(used, axis=1, keepdims=True)
        place = xp.minimum(xp.maximum(-middle, low - margin), high + margin)
        terms = (dim + 1) * (dim + 2) // 2
        if dim < self.queries.shape[1] and 2 * terms <= places.shape[1]:
            size = xp.sqrt(spread[:, None, :1] + _NO_SPREAD)
            known, asked = (_monomials(xp, t / size) for t in (places, place))
            weighted = (known * weights).mT
            normal = weighted @ known + 1e-3 * xp.eye(terms, dtype=size.dtype, device=size.device)
            bend = xp.linalg.solve(normal, asked.mT).mT @ weighted
            shares, place = bend + (1 - _totals(xp, bend)) * shares, place - bend @ places
        along = radius * place @ axes.mT
        offset = self._mix(shares + along) if self._few else shares @ self._shape + along
        return self.queries + offset[:, 0, :]

    def _offsets(self, queries: Array, rows: Array) -> Array:
        offsets = gather(self.backend.xp, self._sample, rows)
        offsets -= queries[:, None, :]
        return offsets

    def _in_cache(self, function: Callable[..., Array], *stacks: Array) -> Array:
        """Apply ``function(offsets, *stacks)`` to few enough queries at a time to stay in cache."""
        xp, (r, c), n = self.backend.xp, self.rows.shape, self.queries.shape[1]
        step, arrays = max(self.backend.chunk // (2 * c * n), 1), (self.queries, self.rows, *stacks)
        blocks = ([a[i : min(i + step, r), ...] for a in arrays] for i in range(0, max(r, 1), step))
        return xp.concat([function(self._offsets(X, rows), *rest) for X, rows, *rest in blocks])

    def _mix(self, weights: Array) -> Array:
        """The ``(r, a, n)`` sums of the offsets with ``(r, a, c)`` weights."""
        return self._in_cache(lambda offsets, weights: weights @ offsets, weights)

    def _moment(self, offsets: Array) -> Array:
        """A matrix with the eigenvalues of the second moment, from offsets or their products."""
        if self._few:
            return offsets * self._roots * self._roots.mT
        return (offsets * self._roots**2).mT @ offsets

    def _axes(self, dim: int) -> tuple[Array, Array]:
        """As `plane`; but with few neighbours, a direction is ``(c,)`` weights of the offsets."""
        xp, shares = self.backend.xp, self._shares.mT
        centred = self._shape - self._mean
        if self._few:
            centred = centred - centred @ shares
        values, vectors = self.backend.eigh(self._moment(centred))
        spread, axes = xp.flip(values[:, -dim:], axis=1), xp.flip(vectors[..., -dim:], axis=2)
        real = xp.astype(spread > _NO_SPREAD, spread.dtype)
        if self._few:
            axes = axes * self._roots / xp.sqrt(spread * real + (1 - real))[:, None, :]
            axes = axes - shares * _totals(xp, axes.mT).mT
        return spread * real, axes * real[:, None, :]


def _totals(xp: Namespace, array: Array) -> Array:
    """Sum over the last axis, and keep it. If it is short, a product is far faster."""
    return array @ xp.ones((array.shape[-1], 1), dtype=array.dtype, device=array.device)


def _monomials(xp: Namespace, T: Array) -> Array:
    squares = [T[..., j : j + 1] * T[..., j:] for j in range(T.shape[-1])]
    return xp.concat([xp.ones_like(T[..., :1]), T, *squares], axis=-1)
