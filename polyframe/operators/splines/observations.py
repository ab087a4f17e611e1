"""Covariances between observations that are values or derivatives."""

from typing import NamedTuple

from polyframe.backend.arrays import Array, by_columns, by_rows, gather, members
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.operators.splines.tail import Tail


class Observations(NamedTuple):
    """What is observed: each row is a value, or the derivative along one axis.

    Attributes
    ----------
    places
        ``(..., k, n)``
    directions
        ``(..., k, n)``: a unit vector for a derivative, and zeros for a value. None if all rows
        are values.
    """

    places: Array
    directions: Array | None = None

    def take(self, backend: Backend, rows: Array) -> "Observations":
        """Those in integer `rows` of any shape, from a list that is not stacked."""
        return Observations(*(a if a is None else gather(backend.xp, a, rows) for a in self))

    def is_value(self, backend: Backend) -> Array:
        """``(..., k, 1)``: what each row observes of the constant 1."""
        if self.directions is None:
            return backend.xp.ones_like(self.places[..., :1])
        return 1 - backend.xp.sum(self.directions, axis=-1, keepdims=True)

    def basis(self, backend: Backend, tail: Tail) -> Array:
        """P: what each row observes of each term of the tail."""
        values = tail.basis(self.places)
        if self.directions is None:
            return values
        return values * self.is_value(backend) + tail.basis_along(self.places, self.directions)


class Covariance:
    """Maps `Observations` to phi between them and the `columns`, differentiated along both.

    With d = x - c, theta for phi's slope and theta' for the next, a row that observes a times the
    value plus the derivative along u has this covariance with a column that has b and v:

        a b phi + theta (b u . d - a v . d - u . v) - theta' (u . d) (v . d)

    Each factor of phi or of a slope has low rank, and so is one matrix product.
    """

    def __init__(self, backend: Backend, radial: Radial, columns: Observations) -> None:
        xp, c, v = backend.xp, columns.places, columns.directions
        self._backend, self._radial = backend, radial
        self._is_sloped = v is not None
        self._coordinates = by_columns(xp, c)
        b = columns.is_value(backend)
        v = xp.zeros_like(c) if v is None else v
        vc = xp.sum(v * c, axis=-1, keepdims=True)
        self._b = b.mT
        self._of_theta = xp.concat([b, -b * c - v, -v, vc], axis=-1).mT
        self._along_u = xp.concat([xp.ones_like(b), -c], axis=-1).mT
        self._along_v = xp.concat([v, -vc], axis=-1).mT

    def __call__(self, rows: Observations) -> Array:
        backend, xp, radial, x = self._backend, self._backend.xp, self._radial, rows.places
        a = rows.is_value(backend)
        u = xp.zeros_like(x) if rows.directions is None else rows.directions
        ux = xp.sum(u * x, axis=-1, keepdims=True)
        squared = (x[..., :1] - self._coordinates[..., :1, :]) ** 2
        for j in range(1, x.shape[-1]):
            squared += (x[..., j : j + 1] - self._coordinates[..., j : j + 1, :]) ** 2

        total = xp.concat([ux, u, a * x, a], axis=-1) @ self._of_theta
        total *= backend.radial(radial.slope, squared + 0.0)
        if rows.directions is not None and self._is_sloped:
            both = xp.concat([ux, u], axis=-1) @ self._along_u
            both *= xp.concat([x, xp.ones_like(a)], axis=-1) @ self._along_v
            both *= backend.radial(radial.slope.slope, squared + 0.0)
            total -= both
        total += backend.radial(radial, squared) * (a @ self._b)
        return total


def covariance_matrix(
    backend: Backend, radial: Radial, rows: Observations, diagonal: Array, left: Array, right: Array
) -> Array:
    """`Backend.kernel_matrix`, for observations of any kind."""
    if rows.directions is None:
        return backend.kernel_matrix(radial, rows.places, diagonal, left, right)
    xp, k = backend.xp, rows.places.shape[-2]
    index = xp.arange(k, device=backend.device)
    covariance = Covariance(backend, radial, rows)

    def block(places: Array, directions: Array, diagonal: Array, left: Array, row: Array) -> Array:
        matrix = covariance(Observations(places, directions))
        matrix += left @ right.mT
        matrix += xp.where(row == index, diagonal, 0.0)
        return matrix

    step = backend.chunk // (4 * k * members(rows.places))
    return by_rows(xp, block, [*rows, diagonal, left, index[:, None]], step, backend)
