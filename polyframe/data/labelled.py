"""Finding the columns in xarray's objects, whose axes have names and labels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from polyframe.errors import InputError


def is_xarray(data: Any) -> bool:
    """Whether it is a DataArray, a Dataset, or the coordinates of one."""
    return hasattr(type(data), "xindexes")


def is_labelled(data: Any) -> bool:
    """Whether it is one of those, or a dictionary or tuple with a DataArray for a column."""
    if is_xarray(data):
        return True
    if isinstance(data, dict):
        return any(map(is_xarray, data.values()))
    return type(data) in (list, tuple) and len(data) > 0 and is_xarray(data[0])


def column_names(data: Any) -> tuple[Hashable, ...] | None:
    """The names of the columns that a fit would take."""
    return columns(data, "X", None)[0]


def row_index(data: Any) -> Any:
    """The labels of the rows, if they lie along one labelled dimension."""
    dims = tuple(data.dims)
    most = 1 if isinstance(data, Mapping) else 2
    return data.indexes.get(dims[0]) if 0 < len(dims) <= most else None


def columns(
    data: Any, name: str, names: tuple[Hashable, ...] | None
) -> tuple[tuple[Hashable, ...] | None, list[Any]]:
    """The names and DataArrays of the columns: those with the `names`, if any are given."""
    if isinstance(data, list | tuple):
        given = tuple(getattr(array, "name", None) for array in data)
        distinct = None not in given and len(set(given)) == len(given)
        if not distinct or (names and not set(names) & set(given)):
            return None, list(data)
        data = dict(zip(given, data, strict=True))
    if not isinstance(data, Mapping):
        return _of_array(data, name, names)
    names = names or _variables(data)
    if missing := [label for label in names if label not in data]:
        raise InputError(f"`{name}` lacks the columns {missing}")
    return names, [data[label] for label in names]


def as_arrays(columns: Sequence[Any], name: str) -> list[Any]:
    """Check that columns are DataArrays with the same coordinates, or single values."""
    import xarray as xr

    if any(not is_xarray(column) and np.ndim(column) for column in columns):
        raise InputError(f"`{name}` mixes DataArrays with arrays whose axes have no names")
    arrays = [column if is_xarray(column) else xr.DataArray(column) for column in columns]
    try:
        return list(xr.align(*arrays, join="exact", copy=False))
    except ValueError as error:
        raise InputError(f"the columns of `{name}` have unlike coordinates: {error}") from None


def dimensions(data: Any, arrays: Sequence[Any]) -> list[Hashable]:
    """Those of the columns, in the order that the data, or else the largest column, has them."""
    models = [*getattr(data, "data_vars", {}).values(), *arrays]
    models = [data] if hasattr(type(data), "variable") else models
    used = dict.fromkeys(dim for array in arrays for dim in array.dims)
    whole = next((model.dims for model in models if set(used) <= set(model.dims)), None)
    given = [data] if is_xarray(data) else data.values() if isinstance(data, dict) else data
    order = whole or dict.fromkeys(dim for part in given for dim in getattr(part, "dims", ()))
    return [dim for dim in order if dim in used]


def broadcast(data: Any, columns: Sequence[Any], name: str) -> list[Any]:
    """The columns of the data, all on the same dimensions."""
    import xarray as xr

    arrays = as_arrays(columns, name)
    dims = dimensions(data, arrays)
    return [array.transpose(*dims) for array in xr.broadcast(*arrays)]


def paired(data: Any, name: str, rows: Any) -> Any:
    """Lay a DataArray or Dataset out like the `rows` of X, a DataArray, with one row for each."""
    import xarray as xr

    if isinstance(data, Mapping):
        return {label: paired(data[label], name, rows) for label in _variables(data)}
    try:
        xr.align(rows, data, join="exact", copy=False)
    except ValueError as error:
        raise InputError(
            f"`X` and `{name}` have different labels, or the same row labels in different orders; "
            f"pass {name}.reindex_like(X) to pair them by label ({error})"
        ) from None
    absent = {dim: size for dim, size in rows.sizes.items() if dim not in data.dims}
    data = data.expand_dims(absent).transpose(*rows.dims, ...)
    return data.to_numpy().reshape(rows.size, *data.shape[rows.ndim :])


def _variables(data: Any) -> tuple[Hashable, ...]:
    """The data variables; if there are none, the coordinates that place each cell.

    The index of a dimension only numbers its rows, when other coordinates lie along it.
    """
    if not is_xarray(data):
        return tuple(data)
    if variables := tuple(getattr(data, "data_vars", ())):
        return variables
    coordinates = getattr(data, "coords", data)
    others = {dim for key in coordinates if key not in data.dims for dim in coordinates[key].dims}
    return tuple(key for key in coordinates if coordinates[key].ndim and key not in others)


def _of_array(
    array: Any, name: str, names: tuple[Hashable, ...] | None
) -> tuple[tuple[Hashable, ...] | None, list[Any]]:
    """A DataArray has its columns along a dimension, or is a column beside its coordinates."""
    labels = {dim: tuple(index.tolist()) for dim, index in array.indexes.items()}
    if names is not None:
        for dim in reversed(array.dims):
            if set(names) <= set(labels.get(dim, ())):
                return names, [array.sel({dim: label}, drop=True) for label in names]
        if all(label == array.name or label in array.coords for label in names):
            return names, [array if label == array.name else array[label] for label in names]
    if array.ndim < 2:
        return None, [array]
    last = array.dims[-1]
    given = labels.get(last)
    if given and not all(isinstance(label, str) for label in given):
        given = None
    if names is not None and given:
        missing = [label for label in names if label not in given]
        raise InputError(f"`{name}` lacks the columns {missing}")
    return given, [array.isel({last: j}, drop=True) for j in range(array.shape[-1])]
