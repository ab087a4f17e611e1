"""Each point's nearest earlier points, in generic array code."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from polyframe.backend.arrays import Array
from polyframe.backend.core import Core
from polyframe.backend.neighbours import Search

EarlierSearch: TypeAlias = Callable[[int, int, int], Array]
"""Maps the start and stop of a range of rows, and a count, to ``(stop - start, count)`` rows.

They are those of the nearest earlier points, nearest first. A row with too few repeats itself.
"""


def earlier_search(backend: Core, points: Array) -> EarlierSearch:
    """See `Backend.earlier_search`. It searches prefixes, in which most rows are earlier."""
    xp, k = backend.xp, points.shape[0]

    @lru_cache(2)
    def among(prefix: int) -> Search:
        return backend.search(points[:prefix, :])

    def within(start: int, stop: int, count: int, prefix: int) -> Array:
        own = xp.arange(start, stop, device=backend.device)[:, None]
        wanted = 2 * count
        while True:
            found = among(prefix)(points[start:stop, :], min(wanted, prefix))
            earlier = xp.sum(xp.astype(found < own, xp.int64), axis=1)
            if wanted >= prefix or xp.all(earlier >= count):
                break
            wanted *= 2
        found = xp.concat([found, xp.broadcast_to(own, (stop - start, count))], axis=1)
        ranks = xp.argsort(xp.astype(found >= own, xp.int8), axis=1, stable=True)[:, :count]
        return xp.minimum(xp.take_along_axis(found, ranks, axis=1), own)

    def nearest(start: int, stop: int, count: int) -> Array:
        parts, prefix = [], 2 * count
        while start < stop:
            if start < prefix:
                parts.append(within(start, min(prefix, stop), count, min(prefix, k)))
                start = prefix
            prefix += prefix // 2
        return xp.concat(parts)

    return nearest
