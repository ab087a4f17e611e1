"""Preconditioned conjugate gradients, for several columns side by side."""

from collections.abc import Callable, Iterator

from polyframe.backend.arrays import Array, Namespace


def conjugate_gradients(
    xp: Namespace,
    product: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    deflate: Callable[[Array], Array],
    residual: Array,
) -> Iterator[tuple[Array, Array, Array]]:
    """Give each step of the solution, its product, and the residual that then remains.

    `deflate` removes from a residual what the preconditioner annuls. The Polak-Ribiere form of
    the recurrence tolerates products that are inexact.
    """

    def dot(a: Array, b: Array) -> Array:
        return xp.vecdot(a.mT, b.mT)

    def ratio(a: Array, b: Array) -> Array:
        return a / xp.where(b == 0, 1.0, b)

    direction = precondition(residual)
    energy = dot(residual, direction)
    while True:
        image = product(direction)
        length = ratio(energy, dot(direction, image))
        change = length * image
        residual = deflate(residual - change)
        yield length * direction, change, residual
        search = precondition(residual)
        direction = search - ratio(dot(search, change), energy) * direction
        energy = dot(residual, search)
