"""Preconditioned conjugate gradients, for several columns side by side."""

from collections.abc import Callable, Iterator

from polyframe.backend.arrays import Array, Namespace


def conjugate_gradients(
    xp: Namespace,
    product: Callable[[Array, Array], Array],
    precondition: Callable[[Array], Array],
    deflate: Callable[[Array], Array],
    residual: Array,
) -> Iterator[tuple[Array, Array, Array]]:
    """Give each step of the solution, its product, and the residual that then remains.

    `product` also gets the ``(m,)`` squared norms of the residual under the preconditioner, and
    may be inexact. So this is Notay's flexible form, which makes each direction conjugate to the
    last one explicitly. `deflate` removes from a residual what the preconditioner annuls.
    """

    def dot(a: Array, b: Array) -> Array:
        return xp.vecdot(a.mT, b.mT)

    last: tuple[Array, Array] | None = None
    while True:
        direction = precondition(residual)
        energy = xp.abs(dot(residual, direction))
        if last is not None:
            direction = direction - dot(direction, last[1]) * last[0]
        image = product(direction, energy)
        curvature = dot(direction, image)
        curvature = xp.where(curvature == 0, 1.0, curvature)
        last = direction / curvature, image
        length = dot(direction, residual) / curvature
        change = length * image
        residual = deflate(residual - change)
        yield length * direction, change, residual
