"""The one reader of training data, for every fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.base import Backend
from polyframe.backend.choice import choose, host
from polyframe.data import frames, labelled
from polyframe.data.checks import bad_cell, survey
from polyframe.data.frames import Names, Table
from polyframe.data.inputs import as_query
from polyframe.data.learning import declared, learn_columns, with_gaps
from polyframe.data.schema import Schema
from polyframe.data.spread import without_rounding
from polyframe.data.targets import (
    class_numbers,
    group_numbers,
    output_names,
    read_groups,
    read_labels,
    read_values,
)
from polyframe.errors import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    """Checked training rows on the host. The arrays may be the caller's, so never write to them.

    Attributes
    ----------
    X
        Float64 ``(N, n)``, as `Schema.read` gives it. A column that was constant but for rounding
        is exactly constant.
    Y
        Float64 ``(N, m)``, NaN where not observed; or int64 ``(N, 1)`` places in `classes`. It is
        ``(N, 0)`` if the fit has no Y.
    weights
        Float64 ``(N, 1)``; or ``(N, m)`` if cells have their own. Y is NaN where one is 0.
    groups
        ``(N,)`` integers from 0, or None.
    classes
        The sorted labels, or None.
    rows
        How many rows the caller gave.
    kept
        The caller's number of each row that counts, or None if all do. The others have weight 0.
    backend
        Where the fit should run.
    single
        Whether X and Y were both float32.
    rounding
        The relative precision of the type that X was given in.
    flat
        Whether Y was one column of values, given without that axis.
    """

    X: HostArray
    Y: HostArray
    weights: HostArray
    groups: HostArray | None
    classes: HostArray | None
    rows: int
    kept: HostArray | None
    schema: Schema
    backend: Backend
    single: bool
    rounding: float
    flat: bool

    @property
    def output_names(self) -> Names | None:
        """The names of Y's columns, which the schema keeps."""
        return self.schema.output_names


def read_dataset(
    X: Any,
    Y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    lonlat: Any = None,
    periods: Any = None,
    backend: str | Backend | None = None,
    missing_inputs: bool = False,
    missing_levels: bool = False,
    missing_outputs: bool = False,
    labels: bool = False,
    in_place: bool = False,
    schema: Schema | None = None,
    classes: HostArray | None = None,
    suffix: str = "",
    first_row: int = 0,
) -> Dataset:
    """Read and check a fit's data in any container, and learn the schema of its columns.

    Parameters
    ----------
    X, Y, weights, groups, lonlat, periods, backend
        As the caller of a fit gave them.
    missing_inputs
        Accept missing cells in X.
    missing_levels
        Accept them at least in its categories.
    missing_outputs
        Accept missing cells in a Y of several columns, and a weight for each cell.
    labels
        Y holds one label for each row.
    in_place
        Leave arrays of real numbers, such as mapped files, as they are: in their own dtypes, and
        with the rows that do not count. The fit must then take only the `Dataset.kept` ones.
    schema, classes
        Those of an earlier fit, by which to read more rows, such as those for validation.
    suffix, first_row
        For errors: what follows "X" and "Y", and the number of the first row.
    """
    backend = choose(backend, X, Y)
    x_name, y_name = f"X{suffix}", f"Y{suffix}"
    known_outputs = schema.output_names if schema else None
    outputs = None if labels or Y is None else output_names(Y)
    if labelled.is_labelled(X):
        outputs, (Y, weights, groups) = _paired(X, schema, Y, weights, groups, outputs)
    else:
        frames.same_order(X=X, Y=Y, weights=weights, groups=groups)
    table, shape = _read_inputs(X, x_name, schema)
    rows = math.prod(shape)

    if Y is None:
        values, flat = np.empty((rows, 0), np.float32), False
    elif labels:
        given, unlabelled = read_labels(Y, y_name)
        values, flat = _by_row(given, shape, y_name)[:, None], False
    else:
        values = _by_row(read_values(Y, y_name, known_outputs), shape, y_name)
        flat = values.ndim == 1
        values = values[:, None] if flat else values
    by_cell = missing_outputs and values.shape[1] > 1
    weights = _read_weights(weights, shape, values.shape[1] if by_cell else 1, outputs)
    if by_cell:
        values = _observed(values, weights, outputs, schema is None)
    kept = None if weights.all() else np.flatnonzero(weights.any(axis=1))
    kept = None if kept is None or len(kept) == rows else kept
    if kept is not None and not len(kept) and schema is None:
        raise InputError("`weights` must not be negative, nor all zero")
    counted = slice(None) if kept is None else kept

    learned = schema is None
    if isinstance(table, Table):
        numbers, columns = learn_columns(table, x_name, kept)
    else:
        numbers, columns = table, {}
    schema = schema or declared(frames.column_names(X), numbers.shape[1], columns, lonlat, periods)
    allowed: Any = missing_inputs
    if missing_levels and schema.categories:
        allowed = allowed | np.isin(np.arange(schema.inputs), schema.categories)
    if not learned and np.any(allowed):
        allowed = allowed & np.array([c.missing for c in schema.columns])
    gaps = survey(numbers, x_name, schema.names, kept, allowed, first_row)
    if learned:
        schema = with_gaps(schema, gaps)
    if outputs and not known_outputs:
        schema = replace(schema, output_names=outputs)
    if schema.lonlat:
        schema.check_latitudes(numbers[counted], host(), x_name)

    single = _is_single(numbers) and (labels or _is_single(values))
    rounding = float(np.finfo(np.float32 if _is_single(numbers) else np.float64).eps)
    if labels:
        values, classes = class_numbers(values[:, 0], unlabelled, kept, classes, y_name)
    elif Y is not None:
        survey(values, y_name, None if flat else outputs, kept, by_cell, first_row)
    if groups is not None:
        if len(shape) > 1 and getattr(groups, "shape", None) == shape:  # a label for each cell
            groups = np.ravel(frames.on_host(groups))
        groups = group_numbers(_by_row(read_groups(groups), shape, "groups"), counted)
    if not in_place:
        numbers = np.ascontiguousarray(numbers[counted], float)
        numbers = without_rounding(numbers) if learned else numbers
        values = np.ascontiguousarray(values[counted], np.int64 if labels else float)
        weights = np.ascontiguousarray(weights[counted])
        groups = None if groups is None else groups[counted]
    return Dataset(
        X=numbers,
        Y=values,
        weights=weights,
        groups=groups,
        classes=classes,
        rows=rows,
        kept=kept,
        schema=schema,
        backend=backend,
        single=single,
        rounding=rounding,
        flat=flat,
    )


def refuse_new_gaps(schema: Schema, X: Any) -> None:
    """Raise for a query that would get NaN: a cell is infinite, or missing where none was."""
    numbers, _ = _read_inputs(X, "X", schema)
    assert not isinstance(numbers, Table)
    if not np.isfinite(numbers).all():
        allowed = [column.missing for column in schema.columns]
        survey(numbers, "X", schema.names, None, allowed, 0)


def _paired(
    X: Any, schema: Schema | None, Y: Any, weights: Any, groups: Any, outputs: Names | None
) -> tuple[Names | None, list[Any]]:
    """Pair xarray's objects by their dimensions and labels. Y's name is that of its one output."""
    _, columns = labelled.columns(X, "X", schema.names if schema else None)
    rows = labelled.broadcast(X, columns, "X")[0]
    if labelled.is_xarray(Y) and not isinstance(Y, Mapping):
        extra = [dim for dim in Y.dims if dim not in rows.dims]
        names = (Y.name,) if not extra and Y.name is not None else None
        if len(extra) == 1 and extra[0] in Y.indexes and Y[extra[0]].dtype.kind in "OU":
            names = tuple(Y.indexes[extra[0]].tolist())
        outputs = names
    others = {"Y": Y, "weights": weights, "groups": groups}
    for name, data in others.items():
        if labelled.is_xarray(data) and set(data.dims) & set(rows.dims):
            others[name] = labelled.paired(data, name, rows)
        elif rows.ndim == 1:
            frames.same_order(X=rows, **{name: data})
    return outputs, list(others.values())


def _read_inputs(
    X: Any, name: str, schema: Schema | None
) -> tuple[Table | HostArray, tuple[int, ...]]:
    """X as columns or ``(rows, n)`` numbers, and the shape that its rows had, such as a grid's."""
    if schema is not None:
        array = as_query(frames.on_host(schema.read(X, name)[0]), schema.inputs, np)
        return array.reshape(-1, schema.inputs), array.shape[:-1]
    table = frames.take_apart(X, name)
    if isinstance(table, Table):
        shape, columns = table.shape, len(table.columns)
        valid = len(shape) == 1 or table.names or labelled.is_labelled(X)
        given = (*shape, columns)
    else:
        given, valid = table.shape, table.ndim in (1, 2)
        shape = given[:1]
        table = table[:, None] if table.ndim == 1 else table
    if not valid or 0 in given:
        raise InputError(
            f"`{name}` has shape {given}; it must be (rows, columns), with at least one row"
        )
    return table, shape


def _by_row(array: HostArray, shape: tuple[int, ...], name: str) -> HostArray:
    """Flatten the axes of a grid, and check for one row for each of X's."""
    rows = math.prod(shape)
    if array.shape[: len(shape)] == shape:
        array = array.reshape(rows, *array.shape[len(shape) :])
    elif rows == 1 and array.ndim == 0:
        array = array[None]
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(f"`{name}` has shape {array.shape}; it must be (rows, columns)")
    if len(array) != rows:
        raise InputError(f"`X` has {rows} rows and `{name}` {len(array)}; they must agree")
    return array


def _read_weights(
    data: Any, shape: tuple[int, ...], outputs: int, names: Names | None
) -> HostArray:
    rows = math.prod(shape)
    by_name = outputs > 1 and names and frames.column_names(data)
    weights = read_values(1.0 if data is None else data, "weights", names if by_name else None)
    if weights.shape[: len(shape)] == shape:
        weights = weights.reshape(rows, *weights.shape[len(shape) :])
    if weights.shape not in ((), (rows,), (rows, 1), (rows, outputs)):
        each = f", or {(rows, outputs)} for each cell" if outputs > 1 else ""
        raise InputError(f"`weights` has shape {weights.shape}; pass one number, or {rows}{each}")
    weights = weights.astype(float).reshape(-1, math.prod(weights.shape[1:]))
    if not np.isfinite(weights).all():
        raise bad_cell(weights, ~np.isfinite(weights), "weights")
    if (weights < 0).any():
        raise InputError("`weights` must not be negative, nor all zero")
    return np.broadcast_to(weights, (rows, weights.shape[1]))


def _observed(values: HostArray, weights: HostArray, names: Names | None, whole: bool) -> HostArray:
    """The values, with NaN for each cell of weight 0."""
    values = values if weights.all() else np.where(weights > 0, values, np.nan)
    if whole and weights.any() and (unseen := np.isnan(values).all(axis=0)).any():
        column = frames.title("Y", names, int(unseen.argmax()))
        raise InputError(f"{column} has no observation with a weight above 0; drop that output")
    return values


def _is_single(array: HostArray) -> bool:
    return array.dtype.kind == "f" and array.itemsize <= 4
