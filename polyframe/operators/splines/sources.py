"""The points of a fast sum, for a package with values at some and gradients at others."""

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.sparse import Sparse


class Sources:
    """Merges each of the ``(g, n)`` places with any of the ``(k, n)`` centres that it equals.

    Attributes
    ----------
    points
        ``(s, n)``
    of_centres, of_places
        The row of `points` of each, if there are places.
    """

    def __init__(self, backend: Backend, centres: Array, places: Array | None) -> None:
        self._backend = backend
        self.points = centres
        if places is None:
            return
        given = backend.to_numpy(backend.xp.concat([centres, places]))
        distinct, rows = np.unique(given, axis=0, return_inverse=True)
        self.points = backend.asarray(distinct)
        self.of_centres, self.of_places = map(backend.asarray, np.split(rows, [centres.shape[0]]))
        self._picks = [
            picking(backend, own, len(distinct)) for own in (self.of_centres, self.of_places)
        ]

    def gathered(self, weights: Array, dipoles: Array) -> tuple[Array, Array]:
        """Add up ``(k, m)`` weights and ``(g, m, n)`` dipoles at `points`."""
        xp, (g, m, n) = self._backend.xp, dipoles.shape
        flat = self._picks[1].transposed_times(xp.reshape(dipoles, (g, m * n)))
        return self._picks[0].transposed_times(weights), xp.reshape(flat, (-1, m, n))


def picking(backend: Backend, rows: Array, among: int) -> Sparse:
    """The matrix that takes those `rows` from `among` many. Its transpose adds them back."""
    xp, count = backend.xp, rows.shape[0]
    ones = xp.ones(count, dtype=xp.float64, device=backend.device)
    return backend.sparse(xp.arange(count + 1, device=backend.device), rows, ones, among)
