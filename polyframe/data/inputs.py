"""Reading the numeric arguments and the settings of operators and fits."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray, has_float64
from polyframe.backend.base import Backend
from polyframe.backend.choice import host, move, owner
from polyframe.data import frames
from polyframe.data.checks import bad_cell, check_size
from polyframe.data.columns import NUMBER, Column
from polyframe.errors import InputError

_READY = (np.dtype(np.float64), np.dtype(np.float32))


def read(data: Any, name: str) -> tuple[Array, Backend]:
    """Give `data` as float32 or float64 in its own library, and that library's backend.

    Half types become float32, and integers float64 where there is one. Missing cells become NaN.
    """
    if type(data) is np.ndarray and data.dtype in _READY and data.flags.aligned:
        return data, host()
    source = owner(data)
    if source is host():
        data = _as_numpy(data, name)
    xp = source.xp
    if data.dtype in (xp.float64, xp.float32):
        return data, source
    if xp.isdtype(data.dtype, "complex floating"):
        raise InputError(f"`{name}` is complex; pass its real and imaginary parts as columns")
    single = xp.isdtype(data.dtype, "real floating") and xp.finfo(data.dtype).bits <= 32
    with source.scope():
        single = single or not has_float64(xp, data.device)
        return xp.astype(data, xp.float32 if single else xp.float64, copy=False), source


def training(data: Any, name: str, backend: Backend, squared: bool = False) -> Array:
    """Copy finite `data`, of one or more axes, to the backend. Say if it will be `squared`."""
    array, source = read(data, name)
    if array.ndim == 0 or 0 in array.shape:
        raise InputError(f"`{name}` has shape {tuple(array.shape)}; it needs at least one row")
    xp = backend.xp
    array = move(array, source, backend)
    array = xp.astype(array, array.dtype, copy=True)
    if not np.isfinite(largest := backend.largest(xp.abs(array))):
        cells = backend.to_numpy(backend.detach(array))
        raise bad_cell(cells, ~np.isfinite(cells), name)
    if squared:
        check_size(largest, name)
    return array


def table(data: Any, name: str, backend: Backend) -> Array:
    """Like `training`, for one ``(rows, columns)`` table outside autograd. 1-D is one column."""
    array, source = read(data, name)
    if array.ndim > 2:
        raise InputError(f"`{name}` has shape {tuple(array.shape)}; it must be (rows, columns)")
    return as_matrix(training(source.detach(array), name, backend, squared=True))


def read_scale(scale: Any, inputs: int, rules: Collection[str]) -> str | Array:
    """Read the name of a rule, or ``(inputs,)`` positive divisors on the host."""
    if isinstance(scale, str | None):
        if (scale or "none") not in rules:
            raise InputError(
                f"`scale` is {scale!r}; pass {inputs} numbers or one of {', '.join(rules)}"
            )
        return scale or "none"
    scales = per_row(scale, "scale", inputs, host())[:, 0] * np.ones(inputs)
    if scales.min() <= 0:
        raise InputError("`scale` must be positive")
    return scales


def per_row(data: Any, name: str, rows: int, backend: Backend) -> Array:
    """Read one number, or one for each row, as a float64 column."""
    array, _ = read(data, name)
    if tuple(array.shape) not in ((), (rows,)):
        raise InputError(f"`{name}` has shape {tuple(array.shape)}; pass one number, or {rows}")
    array = training(array if array.ndim else array[None], name, backend)
    return backend.xp.astype(array, backend.xp.float64)[:, None]


def as_matrix(array: Array) -> Array:
    """Make a 1-D array one column."""
    return array[:, None] if array.ndim == 1 else array


def as_query(X: Array, inputs: int, xp: Any) -> Array:
    """Shape a query as ``(..., r, inputs)``. 1-D is many points of one input, else one point."""
    if X.ndim < 2 and (inputs == 1 or X.shape == (inputs,)):
        return xp.reshape(X, (X.shape[0] if X.ndim and inputs == 1 else 1, inputs))
    if X.ndim < 2 or X.shape[-1] != inputs:
        raise InputError(
            f"`X` has shape {tuple(X.shape)}; it needs one row a point, and {inputs} columns"
        )
    return X


def is_single(backend: Backend, *arrays: Array) -> bool:
    """Whether all the arrays are float32."""
    return all(array.dtype == backend.xp.float32 for array in arrays)


def common_stack(**stacks: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast the named stack shapes."""
    try:
        return np.broadcast_shapes(*stacks.values())
    except ValueError:
        given = ", ".join(f"{name} {tuple(stack)}" for name, stack in stacks.items())
        raise InputError(f"the leading (stack) axes do not broadcast: {given}") from None


def whole(value: Any, name: str, least: int, most: int | None = None) -> int:
    """Check an integer setting."""
    if hasattr(value, "__index__") and least <= value and (most is None or value <= most):
        return operator.index(value)
    allowed = f"at least {least}" if most is None else f"from {least} to {most}"
    raise InputError(f"`{name}` is {value!r}; it must be an integer, {allowed}")


def one_of(value: Any, name: str, allowed: Collection[str]) -> str:
    """Check a setting that is a name."""
    if isinstance(value, str) and value in allowed:
        return value
    raise InputError(f"`{name}` is {value!r}; it must be one of {', '.join(map(repr, allowed))}")


def _as_numpy(data: Any, name: str) -> HostArray:
    """Operators take numbers alone, where a fit would take any column."""
    table = frames.take_apart(data, name)
    if not isinstance(table, frames.Table):
        return table
    flat = frames.is_column(data, table)
    numbers, others = [], []
    for j, cells in enumerate(table.cells(name)):
        title = f"`{name}`" if table.names is None else frames.title(name, table.names, j)
        if Column.of(cells, title).kind in ("number", "boolean"):
            numbers.append(NUMBER.numbers(cells, title))
        else:
            others.append(table.names[j] if table.names else j)
    if others and flat:
        raise InputError(f"`{name}` holds text, categories or times; it must hold numbers")
    if others:
        raise InputError(
            f"the columns {others} of `{name}` do not have a numeric type; use a fit_* function, "
            "or encode them: categories as one-hot columns, and times as seconds"
        )
    array = frames.stacked(numbers, table.shape)
    return array[..., 0] if flat else array
