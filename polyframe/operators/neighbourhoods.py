"""The sample rows near each query, and the shape that they form."""

from dataclasses import dataclass

from polyframe.seam.arrays import Array, Namespace
from polyframe.seam.backend import Backend

_NO_SPREAD = 1e-14
"""An eigenvalue below this, in units of the squared radius, is rounding error."""


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """The neighbours of r queries, in units of each query's radius.

    Attributes
    ----------
    queries, rows, radius
        ``(r, n)`` in the sample's units; the ``(r, c)`` nearest rows; ``(r, 1)``.
    offsets
        ``(r, c, n)``, from the query to those rows.
    weights
        ``(r, c, 1)``. They sum to 1, or to 0 if no row is in reach.
    mean
        ``(r, n)``, the weighted mean offset, or that of the nearest row if none is in reach.
    """

    backend: Backend
    queries: Array
    rows: Array
    radius: Array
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

    def across(self, basis: Array) -> tuple[Array, Array]:
        """Split `mean` into ``(r, dim)`` coordinates in the basis, and the ``(r, n)`` rest."""
        along = self.mean[:, None, :] @ basis
        return along[:, 0, :], self.mean - (along @ basis.mT)[:, 0, :]

    def foot(self, dim: int) -> Array:
        """The ``(r, n)`` nearest points of the patch that the neighbours lie on.

        The patch is quadratic if there are enough of them, and ends a little past the outermost.
        """
        xp, (spread, basis) = self.backend.xp, self.plane(dim)
        centred, used = (
            self.offsets - self.mean[:, None, :],
            xp.astype(self.weights > 0, spread.dtype),
        )
        places, margin = centred @ basis, xp.sqrt(spread) / 2
        low, high = xp.min(places * used, axis=1) - margin, xp.max(places * used, axis=1) + margin
        place = xp.minimum(xp.maximum(-self.across(basis)[0], low), high)[:, None, :]
        offset = self.mean[:, None, :] + place @ basis.mT
        terms = (dim + 1) * (dim + 2) // 2
        if dim < basis.shape[1] and 2 * terms <= places.shape[1]:
            size = xp.sqrt(spread[:, None, :1] + _NO_SPREAD)
            known, asked = (_monomials(xp, t / size) for t in (places, place))
            weighted = (known * self.weights).mT
            normal = weighted @ known + 1e-3 * xp.eye(terms, dtype=size.dtype, device=size.device)
            shares = xp.linalg.solve(normal, asked.mT).mT @ weighted
            offset = offset + shares @ (centred - places @ basis.mT)
        return self.queries + self.radius * offset[:, 0, :]


def _monomials(xp: Namespace, T: Array) -> Array:
    squares = [T[..., j : j + 1] * T[..., j:] for j in range(T.shape[-1])]
    return xp.concat([xp.ones_like(T[..., :1]), T, *squares], axis=-1)
