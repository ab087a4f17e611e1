"""Neighbour search in generic array code."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from polyframe.seam.arrays import Array, by_rows, squared_norms

if TYPE_CHECKING:
    from polyframe.seam.backend import Backend

Search: TypeAlias = Callable[[Array, int], Array]
"""Maps finite ``(r, n)`` queries and a count to ``(r, count)`` sample rows, nearest first."""


def search(backend: "Backend", sample: Array) -> Search:
    """See `Backend.search`."""
    xp = backend.xp
    origin = xp.mean(sample, axis=0)
    centred = sample - origin
    dual = xp.concat([-2 * centred, squared_norms(xp, centred)], axis=1).mT

    def nearest(X: Array, count: int) -> Array:
        def block(X: Array) -> Array:
            # The squared distance less |x|^2, which is the same along a row.
            lifted = xp.concat([X - origin, xp.ones_like(X[:, :1])], axis=1)
            return backend.smallest(lifted @ dual, count)

        # A product needs tens of rows to run at full speed.
        return by_rows(xp, block, [X], max(backend.chunk // sample.shape[0], 64))

    return nearest
