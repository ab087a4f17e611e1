"""Learning a schema from training rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import frames
from polyframe.data.cells import read_cell
from polyframe.data.columns import NUMBER, Column, in_order
from polyframe.data.frames import Names, Table
from polyframe.data.schema import Schema
from polyframe.errors import InputError


def learn_columns(
    table: Table, name: str, kept: HostArray | None
) -> tuple[HostArray, dict[int, Column]]:
    """The numbers of all rows, and the columns that the `kept` ones show."""
    numbers, columns = [], {}
    for j, cells in enumerate(table.cells(name)):
        title = frames.title(name, table.names, j)
        cells = cells if kept is None else cells.take(kept)
        columns[j] = Column.of(cells, title)
        numbers.append(columns[j].numbers(cells, title))
    counted = frames.stacked(numbers, (len(numbers[0]),))
    if kept is None:
        return counted, columns
    whole = np.zeros((math.prod(table.shape), len(numbers)), counted.dtype)
    whole[kept] = counted
    return whole, columns


def declared(
    names: Names | None, inputs: int, columns: dict[int, Column], lonlat: Any, periods: Any
) -> Schema:
    """The schema of these columns, with what the caller declared about them."""
    if periods is not None and not isinstance(periods, Mapping):
        raise InputError(f"`periods` is {periods!r}; pass a dictionary, such as {{'hour': 24}}")
    for key, period in (periods or {}).items():
        j = _position(key, names, inputs, "periods")
        column = columns.get(j, NUMBER)
        columns[j] = replace(column, period=_period(period, column, frames.title("X", names, j)))
    if lonlat is not None:
        if isinstance(lonlat, str) or not hasattr(lonlat, "__len__") or len(lonlat) != 2:
            raise InputError(f"`lonlat` is {lonlat!r}; pass two columns, such as ('lon', 'lat')")
        lonlat = tuple(_position(key, names, inputs, "lonlat") for key in lonlat)
        if lonlat[0] == lonlat[1] or any(columns.get(j, NUMBER) != NUMBER for j in lonlat):
            raise InputError("`lonlat` must name two different columns of numbers, with no period")
    special = tuple((j, columns[j]) for j in sorted(columns) if columns[j] != NUMBER)
    return Schema(inputs, names, special, lonlat)


def _position(key: Any, names: Names | None, inputs: int, argument: str) -> int:
    """A column by its name, or else by its position."""
    if names and isinstance(key, str | Real | tuple) and key in names:
        return names.index(key)
    if hasattr(type(key), "__index__") and np.ndim(key) == 0 and -inputs <= key < inputs:
        return int(key) % inputs
    choices = f"one of {list(names[:20])}, or " if names else ""
    raise InputError(f"`{argument}` names {key!r}; pass {choices}a position below {inputs}")


def _period(period: Any, column: Column, title: str) -> float:
    if column.kind in ("category", "boolean"):
        raise InputError(f"{title} is a {column.kind}, so it can have no period")
    kind, length, _ = read_cell(period, "`periods`")
    kinds = ("number",) if column.kind == "number" else ("duration", "number")
    if kind not in kinds or not 0 < length < math.inf:
        needed = "number" if column.kind == "number" else "timedelta, or number of seconds"
        raise InputError(f"the period of {title} is {period!r}; it must be a positive {needed}")
    return length


def with_gaps(schema: Schema, gaps: HostArray) -> Schema:
    """Mark the columns that had a missing cell."""
    special = dict(schema.special)
    for j in np.flatnonzero(gaps).tolist():
        special[j] = replace(special.get(j, NUMBER), missing=True)
    return replace(schema, special=tuple(sorted(special.items())))


def merged(schemas: Sequence[Schema]) -> Schema:
    """The schema of all the blocks that have these schemas."""
    first, special = schemas[0], []
    for j in sorted({j for schema in schemas for j, _ in schema.special}):
        columns = [schema.columns[j] for schema in schemas]
        if len(kinds := {column.kind for column in columns}) > 1:
            raise InputError(
                f"{frames.title('X', first.names, j)} is of the kinds {sorted(kinds)} in different "
                "blocks; convert it to one type"
            )
        levels = in_order({level for column in columns for level in column.levels})
        special.append((j, replace(columns[0], levels=levels)))
    return replace(first, special=tuple(special))
