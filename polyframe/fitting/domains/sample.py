"""The sample that a domain or an embedding is fitted to, and the size of its neighbourhoods."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import host
from polyframe.data.frames import column_names
from polyframe.data.inputs import table, whole
from polyframe.errors import InputError
from polyframe.fitting.domains.dimension import estimate
from polyframe.fitting.domains.units import spreads

_RESOLUTION = 1e-8


@dataclass(frozen=True, eq=False)
class Sample:
    """The distinct float64 `rows` of a table on the host, and the place among them of each row."""

    rows: Array
    places: Array
    single: bool
    names: tuple[Hashable, ...] | None

    @classmethod
    def read(cls, X: Any) -> "Sample":
        """Rows come in an order that keeps neighbours close, whatever order they were given in."""
        given = table(X, "X", host())
        rows = np.ascontiguousarray(given, float)
        # Rows that differ by rounding alone are repeats. Adding zero merges its two signs.
        keys = np.round(rows / (_RESOLUTION * spreads(rows))) + 0.0
        keys = keys.view(np.dtype((np.void, 8 * rows.shape[1])))[:, 0]
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        if len(first) < 3:
            raise InputError(
                f"`X` has {len(first)} distinct rows (n_samples={len(rows)}); it needs at least 3"
            )
        order = np.argsort(rows[first, np.ptp(rows, axis=0).argmax()], kind="stable")
        ranks = np.argsort(order)
        return cls(rows[first[order]], ranks[places], given.dtype == np.float32, column_names(X))


def sizes(
    backend: Backend, rows: Array, dim: Any, neighbours: Any, random: np.random.Generator
) -> tuple[int, int]:
    """Check or choose the dimension, and the number of neighbours."""
    most = len(rows) - 1
    if dim is not None:
        dim = whole(dim, "dim", 1, min(rows.shape[1], most - 1))
    if neighbours is not None:
        most = whole(neighbours, "neighbours", 1 + (dim or 1), most)
    found, needed = estimate(backend, rows, random) if None in (dim, neighbours) else (dim, 0)
    dim = dim or min(found, most - 1)
    usual = max(8 + 2 * dim, min(needed // 2, 128))
    return dim, most if neighbours else min(usual, max(len(rows) // 4, dim + 2), most)
