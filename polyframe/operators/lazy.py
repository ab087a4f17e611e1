"""Mapping an operator's methods over the blocks of a Dask array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import is_dask_array

from polyframe.backend.arrays import Array
from polyframe.data import Schema
from polyframe.data.inputs import as_query


def is_lazy(query: Any) -> bool:
    """Whether a query is answered only when its blocks are asked for."""
    return type(query) is not np.ndarray and is_dask_array(query)


def lazily(
    answer: Callable[..., Array], schema: Schema, X: Any, G: Any, cotangent: tuple[int, ...] | None
) -> Array:
    """Apply ``answer(X, G)`` to blocks of whole rows. G's rows have the `cotangent` shape."""
    import dask.array as da
    from dask.array.utils import meta_from_array
    from dask.delayed import delayed

    X = X[:, None] if X.ndim == 1 and schema.inputs == 1 else as_query(X, schema.inputs, da)
    if cotangent is not None and np.isnan(X.shape[-2]):  # G's rows can only be paired by counting
        X = X.copy().compute_chunk_sizes()
    rows = X.chunks[-2]
    arrays = [X.rechunk({axis: -1 for axis in range(X.ndim) if axis != X.ndim - 2})]
    samples = [np.zeros_like(meta_from_array(X), shape=(*X.shape[:-2], 0, X.shape[-1]))]
    if cotangent is not None:
        G = da.asarray(G)
        G = G.copy().compute_chunk_sizes() if np.isnan(G.size) else G
        axis = G.ndim - 1 - len(cotangent)
        arrays.append(G.rechunk(dict.fromkeys(range(G.ndim), -1) | {axis: rows}))
        samples.append(
            np.zeros_like(meta_from_array(G), shape=(*G.shape[:axis], 0, *G.shape[axis + 1 :]))
        )
    empty = answer(*samples)
    axis = empty.shape.index(0)

    # As one task, the operator is sent to each worker once, not with each block.
    shared = delayed(answer, traverse=False)
    blocks = zip(*(array.to_delayed().ravel() for array in arrays), strict=True)
    shapes = [(*empty.shape[:axis], size, *empty.shape[axis + 1 :]) for size in rows]
    parts = [
        da.from_delayed(shared(*block), shape, meta=empty)
        for block, shape in zip(blocks, shapes, strict=True)
    ]
    return da.concatenate(parts, axis=axis)
