"""Answering a query in xarray's objects with a DataArray, lazily if they are chunked."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import Schema, frames, labelled
from polyframe.errors import InputError


def with_labels(
    answer: Callable[..., HostArray],
    schema: Schema,
    query: Any,
    G: Any,
    *,
    stack: tuple[int, ...],
    shape: tuple[int, ...],
    axes: tuple[str, ...],
    cotangent: tuple[int, ...] | None,
) -> Any:
    """Apply ``answer(X, G)`` to each cell, giving the `shape`, whose last `axes` have these names.

    The result's dimensions are those of the operator's `stack`, the query's, and those axes.
    """
    import xarray as xr

    if schema.names is None and hasattr(query, "keys"):
        schema.read(query)  # which refuses it, and says why
    columns = labelled.as_arrays(labelled.columns(query, "X", schema.names)[1], "X")
    dims = labelled.dimensions(query, columns)
    chunks = query.unify_chunks().chunksizes if hasattr(type(query), "unify_chunks") else {}
    sizes = {dim: size for column in columns for dim, size in column.sizes.items()}
    chunks = {dim: chunks[dim] for dim in dims if dim in chunks}
    arrays = [_chunked(column, sizes, chunks) if chunks else column for column in columns]
    inner: list[list[Hashable]] = [[] for _ in arrays]
    if cotangent is not None:
        arrays.append(_cotangent(G, dims, cotangent))
        inner.append([dim for dim in arrays[-1].dims if dim not in dims])

    kinds = ("member",) * len(stack) + (("axis",) * len(shape) + axes)[len(axes) :]
    added = _unused(kinds, {*dims, *(key for array in arrays for key in array.coords)})
    sizes = dict(zip(added, (*stack, *shape), strict=True))
    each = partial(_on_cells, answer, len(stack), cotangent)
    lazy: dict[str, Any] = {}
    if any(array.chunks for array in arrays):
        tails = [
            [array.sizes[dim] for dim in own] for array, own in zip(arrays, inner, strict=True)
        ]
        empty = each(*(np.empty((0, *t), a.dtype) for a, t in zip(arrays, tails, strict=True)))
        settings = {"output_sizes": sizes, "allow_rechunk": True}
        lazy = {"dask": "parallelized", "output_dtypes": [empty.dtype]}
        lazy["dask_gufunc_kwargs"] = settings
    result = xr.apply_ufunc(
        each, *arrays, input_core_dims=inner, output_core_dims=[added], keep_attrs=False, **lazy
    )

    result = result.transpose(*added[: len(stack)], *dims, ...)
    result = result.assign_coords(
        {
            key: array.coords[key]
            for array in columns
            for key in result.coords
            if key in array.coords
        }
    )  # with their attributes, such as units
    labels = {"input": schema.names, "output": schema.output_names}
    for dim, kind in zip(added, kinds, strict=True):
        if (names := labels.get(kind)) and len(names) == sizes[dim]:
            result.coords[dim] = [str(n) if isinstance(n, tuple) else n for n in names]
    outputs = schema.output_names or ()
    result.name = outputs[0] if len(outputs) == 1 and not shape else None
    return result


def _unused(kinds: tuple[str, ...], taken: set[Hashable]) -> list[str]:
    """A name for each axis that no other has: "input", then "input_2"."""
    names: list[str] = []
    for kind in kinds:
        choices = (kind, *(f"{kind}_{i}" for i in range(2, len(taken) + len(kinds) + 2)))
        names.append(next(name for name in choices if name not in taken and name not in names))
    return names


def _chunked(column: Any, sizes: dict[Hashable, int], chunks: dict[Hashable, Any]) -> Any:
    """A coordinate is in memory even when the data on it are chunked, so it takes their chunks."""
    own = {dim: chunks[dim] for dim in column.dims if dim in chunks}
    spread = column.variable.to_base_variable().chunk(own).set_dims(sizes)
    return type(column)(spread.chunk(chunks), coords=column.coords)


def _cotangent(G: Any, dims: list[Hashable], shape: tuple[int, ...]) -> Any:
    import xarray as xr

    if not labelled.is_xarray(G):
        G = np.asarray(frames.on_host(G))
        if G.ndim == len(dims) + len(shape):
            return xr.DataArray(G, dims=[*dims, *(f"G_{i}" for i in range(len(shape)))])
    elif tuple(size for dim, size in G.sizes.items() if dim not in dims) == shape:
        return G
    raise InputError(f"`G` has shape {G.shape}; like the output, it needs {dims} and then {shape}")


def _on_cells(
    answer: Callable[..., HostArray], stacked: int, cotangent: tuple[int, ...] | None, *arrays: Any
) -> HostArray:
    """Answer for arrays that broadcast, the last of which may be G. Their axes come first."""
    table = frames.from_arrays(None, arrays if cotangent is None else arrays[:-1], "X")
    rows = math.prod(table.shape)
    G = None
    if cotangent is not None:
        G = np.broadcast_to(arrays[-1], (*table.shape, *cotangent)).reshape(rows, *cotangent)
    found = np.moveaxis(answer(table._replace(shape=(rows,)), G), stacked, 0)
    return found.reshape(*table.shape, *found.shape[1:])
