"""Covariances between observations that are values or derivatives."""

from typing import NamedTuple

from polyframe.backend.arrays import Array, by_rows, gather, join, members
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


def covariance(
    backend: Backend, radial: Radial, rows: Observations, columns: Observations
) -> Array:
    """phi between two sets, differentiated along the directions of both."""
    xp, x, c = backend.xp, rows.places, columns.places
    u, v = (
        xp.zeros_like(o.places) if o.directions is None else o.directions for o in (rows, columns)
    )
    a, b = rows.is_value(backend), columns.is_value(backend)
    squared = sum((x[..., j : j + 1] - c[..., j : j + 1].mT) ** 2 for j in range(x.shape[-1]))

    def outer(left: list[Array], right: list[Array]) -> Array:
        return join(xp, left, -1) @ join(xp, right, -1).mT

    ux, vc = xp.sum(u * x, axis=-1, keepdims=True), xp.sum(v * c, axis=-1, keepdims=True)
    # With d = x - c, the slope's factor is b (u . d) - a (v . d) - u . v.
    total = outer([ux, u, a * x, a], [b, -b * c - v, -v, vc])
    total = total * backend.radial(radial.slope, squared + 0.0)
    if rows.directions is not None and columns.directions is not None:
        both = outer([ux, u], [xp.ones_like(b), -c]) * outer([x, xp.ones_like(a)], [v, -vc])
        total = total - both * backend.radial(radial.slope.slope, squared + 0.0)
    return total + backend.radial(radial, squared) * (a * b.mT)


def covariance_matrix(
    backend: Backend, radial: Radial, rows: Observations, diagonal: Array, left: Array, right: Array
) -> Array:
    """`Backend.kernel_matrix`, for observations of any kind."""
    if rows.directions is None:
        return backend.kernel_matrix(radial, rows.places, diagonal, left, right)
    xp, k = backend.xp, rows.places.shape[-2]
    index = xp.arange(k, device=backend.device)

    def block(places: Array, directions: Array, diagonal: Array, left: Array, row: Array) -> Array:
        matrix = covariance(backend, radial, Observations(places, directions), rows)
        return matrix + left @ right.mT + xp.where(row == index, diagonal, 0.0)

    step = backend.chunk // (4 * k * members(rows.places))
    return by_rows(xp, block, [*rows, diagonal, left, index[:, None]], step, backend)
