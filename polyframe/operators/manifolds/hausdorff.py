"""The Hausdorff distance between two sets of points."""

import math
from typing import Any

from polyframe.backend.arrays import Array, by_rows, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.choice import choose
from polyframe.data.frames import by_name, column_names
from polyframe.data.inputs import table
from polyframe.errors import InputError


def hausdorff(A: Any, B: Any, *, backend: str | Backend | None = None) -> float:
    """The farthest that a row of either ``(rows, n)`` set lies from the other set. P2 (6).

    Examples
    --------
    >>> import polyframe as pf
    >>> pf.hausdorff([[0, 0], [1, 0]], [[0, 0], [4, 4]])
    5.0
    """
    backend = choose(backend, A, B)
    xp, names = backend.xp, column_names(A)
    if names and set(names) == set(column_names(B) or ()):
        B = by_name(B, names)
    with backend.scope():
        A, B = (xp.astype(table(S, name, backend), xp.float64) for S, name in ((A, "A"), (B, "B")))
        if A.shape[1] != B.shape[1]:
            raise InputError(f"`A` has {A.shape[1]} columns and `B` {B.shape[1]}; they must agree")
        return math.sqrt(max(_farthest(backend, A, B), _farthest(backend, B, A)))


def _farthest(backend: Backend, A: Array, B: Array) -> float:
    xp, search = backend.xp, backend.search(B)

    def block(A: Array) -> Array:
        return squared_norms(xp, A - xp.take(B, search(A, 1)[:, 0], axis=0))

    return backend.largest(by_rows(xp, block, [A], backend.chunk // A.shape[1]))
