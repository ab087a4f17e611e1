"""Mapping an operator's methods over the blocks of a Dask array or DataFrame."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_dask_array

from polyframe.backend.arrays import Array
from polyframe.data import Schema
from polyframe.data.inputs import as_query
from polyframe.errors import InputError


def lazily(
    answer: Callable[..., Array], schema: Schema, X: Any, G: Any, cotangent: tuple[int, ...] | None
) -> Array:
    """Apply ``answer(X, G)`` to blocks of whole rows. G's rows have the `cotangent` shape."""
    import dask.array as da
    from dask.delayed import delayed

    counted = cotangent is not None  # G's rows can only be paired with those of X by counting
    cuts = [_cut_array(X, schema, counted) if is_dask_array(X) else _cut_frame(X, counted)]
    rows = cuts[0].rows
    if cotangent is not None:
        G = da.asarray(G)
        G = G.copy().compute_chunk_sizes() if np.isnan(G.size) else G
        axis = G.ndim - 1 - len(cotangent)
        if axis < 0 or G.shape[axis] != sum(rows):
            needed = (sum(rows), *cotangent)
            raise InputError(f"`G` has shape {G.shape}; like the output, it must end in {needed}")
        cuts.append(_cut(G.rechunk({axis: rows}), axis))
    empty = answer(*(cut.empty for cut in cuts))
    axis = empty.shape.index(0)

    # As one task, the operator is sent to each worker once, not with each block.
    shared = delayed(answer, traverse=False)
    blocks = zip(*(cut.blocks for cut in cuts), strict=True)
    shapes = [(*empty.shape[:axis], size, *empty.shape[axis + 1 :]) for size in rows]
    parts = [
        da.from_delayed(shared(*block), shape, meta=empty)
        for block, shape in zip(blocks, shapes, strict=True)
    ]
    return da.concatenate(parts, axis=axis)


class _Cut(NamedTuple):
    """Delayed `blocks`, how many `rows` each has (NaN if unknown), and a block with none."""

    blocks: Sequence[Any]
    rows: tuple[Any, ...]
    empty: Any


def _cut_frame(frame: Any, counted: bool) -> _Cut:
    from dask.dataframe.dispatch import make_meta

    rows = frame.map_partitions(len).compute() if counted else [np.nan] * frame.npartitions
    return _Cut(frame.to_delayed(), tuple(rows), make_meta(frame))


def _cut_array(X: Any, schema: Schema, counted: bool) -> _Cut:
    import dask.array as da

    if np.isnan(X.size) and (counted or np.isnan(X.shape[:-2] + X.shape[1:][-1:]).any()):
        X = X.copy().compute_chunk_sizes()
    X = X[:, None] if X.ndim == 1 and schema.inputs == 1 else as_query(X, schema.inputs, da)
    return _cut(X, X.ndim - 2)


def _cut(array: Any, axis: int) -> _Cut:
    """Blocks that are whole but for this axis."""
    from dask.array.utils import meta_from_array

    whole = array.rechunk({other: -1 for other in range(array.ndim) if other != axis})
    shape = (*array.shape[:axis], 0, *array.shape[axis + 1 :])
    empty = np.zeros_like(meta_from_array(array), shape=shape)
    return _Cut(whole.to_delayed().ravel(), array.chunks[axis], empty)
