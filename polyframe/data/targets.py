"""Reading what comes with each row of a fit: values or labels, weights and groups."""

from numbers import Real
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import frames, labelled
from polyframe.data.cells import is_missing
from polyframe.data.columns import NUMBER, Column
from polyframe.data.frames import Names, Table
from polyframe.errors import InputError


def output_names(Y: Any) -> Names | None:
    """The names of a table's columns, or that of a single series."""
    name = getattr(Y, "name", None) if hasattr(type(Y), "name") else None
    single = name is not None and name != "" and len(Y.shape) == 1
    return (name,) if single else frames.column_names(Y)


def read_values(data: Any, name: str, names: Names | None = None) -> HostArray:
    """Real numbers in the shape that they were given in, NaN where missing. Arrays are shared."""
    if labelled.is_xarray(data) and not (frames.column_names(data) and names):
        data = data.to_numpy() if hasattr(type(data), "to_numpy") else data
    table = frames.take_apart(data, name, names)
    if not isinstance(table, Table):
        return table
    columns = []
    for j, cells in enumerate(table.cells(name)):
        title = frames.title(name, table.names, j) if table.names else f"`{name}`"
        try:
            columns.append(NUMBER.numbers(cells, title))
        except InputError as error:
            if name.startswith("Y") and any(isinstance(c, str) for c in cells.labels or ()):
                raise InputError(f"{error}, or be labels for loss='cross-entropy'") from None
            raise
    array = frames.stacked(columns, table.shape)
    return array[..., 0] if frames.is_column(data, table) else array


def read_labels(data: Any, name: str) -> tuple[HostArray, HostArray]:
    """One label for each row, and whether it is missing."""
    table = frames.take_apart(data, name)
    table = table if isinstance(table, Table) else frames.split(table)
    if len(table.columns) != 1 or len(table.shape) != 1:
        shape = (*table.shape, len(table.columns))
        raise InputError(f"`{name}` has shape {shape}; it must hold one label for each row")
    (cells,) = table.cells(name)
    labels = cells.values
    if cells.labels is not None:
        present = [label for label in cells.labels if not is_missing(label)] or [0]
        if not all(isinstance(label, str | bytes | Real | np.bool_) for label in present):
            raise _not_labels(name)
        if len({isinstance(label, str) for label in present}) > 1:
            raise InputError(f"`{name}` mixes strings with other labels; convert them to one type")
        gaps = np.array(list(map(is_missing, cells.labels)), bool)
        filled = [present[0] if gap else a for a, gap in zip(cells.labels, gaps, strict=True)]
        labels, missing = np.array(filled)[labels], gaps[labels]
    else:
        missing = ~np.isfinite(labels)
    code = labels.dtype.kind
    timed = cells.kind in ("datetime", "duration")
    if timed or code not in "biufUS" or (code == "f" and np.any(labels[~missing] % 1)):
        raise _not_labels(name)
    return labels, missing


def _not_labels(name: str) -> InputError:
    return InputError(
        f"labels must be strings or whole numbers, and `{name}` holds other items; for continuous "
        "targets, pass loss='squared'"
    )


def read_groups(data: Any) -> HostArray:
    """A number for each row, equal within a group, and NaN where the group is missing.

    With several columns, each combination of their cells is a group.
    """
    table = frames.take_apart(data, "groups")
    table = table if isinstance(table, Table) else frames.split(table)
    codes = np.zeros(int(np.prod(table.shape)))
    for cells in table.cells("groups"):
        cells = cells._replace(kind="category") if cells.labels is not None else cells
        values = Column.of(cells, "`groups`").numbers(cells, "`groups`")
        distinct, places = np.unique(values, return_inverse=True)
        codes = np.unique(codes, return_inverse=True)[1] * len(distinct) + places + 0 * codes
        codes[np.isnan(values)] = np.nan
    return codes.reshape(table.shape)


def class_numbers(
    labels: HostArray, missing: HostArray, kept: HostArray | None, classes: Any, name: str
) -> tuple[HostArray, HostArray]:
    """``(rows, 1)`` places among the `classes`, which by default are the sorted labels."""
    rows = np.arange(len(labels)) if kept is None else kept
    if missing[rows].any():
        row = rows[missing[rows].argmax()]
        raise InputError(f"`{name}` has no label in row {row}; drop that row")
    found, places = np.unique(labels[rows], return_inverse=True)
    if classes is not None:
        known = {label: place for place, label in enumerate(classes.tolist())}
        if unknown := [label for label in found.tolist() if label not in known]:
            raise InputError(f"`{name}` has labels that `Y` lacks: {unknown[:5]}")
        places = np.array([known[label] for label in found.tolist()], np.int64)[places]
    numbers = np.zeros((len(labels), 1), np.int64)
    numbers[rows, 0] = places
    return numbers, found if classes is None else classes


def group_numbers(codes: HostArray, counted: Any) -> HostArray:
    """Number from 0 the groups of the rows that are `counted`."""
    rows = np.arange(len(codes))[counted]
    if (missing := np.isnan(codes[rows])).any():
        raise InputError(f"`groups` has no group in row {rows[missing.argmax()]}; give it one")
    numbers = np.zeros(len(codes), np.int64)
    numbers[rows] = np.unique(codes[rows], return_inverse=True)[1]
    return numbers
