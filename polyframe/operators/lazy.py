"""Mapping an operator's methods over the blocks of a Dask array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.data.inputs import as_query


def lazily(answer: Callable[..., Array], inputs: int, X: Array, *G: Any) -> Array:
    """Apply ``answer(X, *G)`` to blocks of whole rows, once they are asked for."""
    import dask.array as da
    from dask.delayed import delayed

    X = da.asarray(X)
    X = X[:, None] if X.ndim == 1 and inputs == 1 else as_query(X, inputs, da)
    X = X.rechunk({axis: -1 for axis in range(X.ndim) if axis != X.ndim - 2})
    rows = X.chunks[-2]
    G = tuple(
        da.asarray(g).rechunk(dict.fromkeys(range(g.ndim), -1) | {g.ndim - 2: rows}) for g in G
    )
    empty = answer(
        *(np.zeros_like(a._meta, shape=(*a.shape[:-2], 0, a.shape[-1])) for a in (X, *G))
    )
    axis = empty.shape.index(0)
    # As one task, the operator is sent to each worker once, not with each block.
    shared = delayed(answer, traverse=False)
    blocks = zip(*(array.to_delayed().ravel() for array in (X, *G)), strict=True)
    shapes = [(*empty.shape[:axis], size, *empty.shape[axis + 1 :]) for size in rows]
    parts = [
        da.from_delayed(shared(*block), shape, meta=empty)
        for block, shape in zip(blocks, shapes, strict=True)
    ]
    return da.concatenate(parts, axis=axis)
