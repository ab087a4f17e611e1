"""Neighbour search in generic array code."""

from collections.abc import Callable
from typing import TypeAlias

from polyframe.backend.arrays import Array, by_rows, squared_norms
from polyframe.backend.core import Core

Search: TypeAlias = Callable[[Array, int], Array]
"""Maps finite ``(r, n)`` queries and a count to ``(r, count)`` sample rows, nearest first."""

_LAYERS = 128


def search(backend: Core, sample: Array) -> Search:
    """See `Backend.search`."""
    xp, (rows, n) = backend.xp, sample.shape
    origin = xp.mean(sample, axis=0)
    centred = sample - origin
    # Padding, which is never near, lets the columns fold into any number of layers up to _LAYERS.
    padding = xp.zeros((-rows % _LAYERS, n + 1), dtype=sample.dtype, device=backend.device)
    dual = xp.concat([-2 * centred, squared_norms(xp, centred)], axis=1)
    dual = xp.concat([dual, xp.concat([padding[:, 1:], padding[:, :1] + 1e308], axis=1)]).mT

    def nearest(X: Array, count: int) -> Array:
        def block(X: Array) -> Array:
            # The squared distance less |x|^2, which is the same along a row.
            lifted = xp.concat([X - origin, xp.ones_like(X[:, :1])], axis=1)
            return _select(backend, lifted @ dual, count)

        # A product needs tens of rows to run at full speed.
        return by_rows(xp, block, [X], max(4 * backend.chunk // rows, 64))

    return nearest


def _select(backend: Core, matrix: Array, count: int) -> Array:
    """`Backend.smallest`, after one cheap pass has ruled out most columns.

    Fold each row into layers. Its smallest entries lie in the piles with the smallest minima.
    """
    xp, (rows, columns) = backend.xp, matrix.shape
    layers = min(2 ** ((columns // count).bit_length() // 2), _LAYERS)
    piles = columns // layers
    minima = xp.min(xp.reshape(matrix, (rows, layers, piles)), axis=1)
    offsets = piles * xp.arange(layers, device=backend.device)[:, None]
    candidates = backend.smallest(minima, count)[:, None, :] + offsets
    candidates = xp.reshape(candidates, (rows, layers * count))
    chosen = backend.smallest(xp.take_along_axis(matrix, candidates, axis=1), count)
    return xp.take_along_axis(candidates, chosen, axis=1)
