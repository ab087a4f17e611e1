"""Refusing cells that are missing, infinite or extreme, and saying where they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data.frames import Names
from polyframe.errors import InputError

_LARGEST = 1e60
_CELLS = 2**20
"""So many are checked at a time, which bounds the memory that a mapped file takes."""


def survey(
    array: HostArray,
    name: str,
    names: Names | None,
    kept: HostArray | None,
    allowed: Any,
    first: int,
) -> HostArray:
    """Which columns have a missing cell. Refuses it unless `allowed`, and any extreme cell."""
    gaps, largest = np.zeros(array.shape[1], bool), 0.0
    for cells, rows in _parts(array, kept) if array.dtype.kind == "f" else ():
        size = np.maximum(cells.max(), -cells.min())
        if not np.isfinite(size):
            missing = np.isnan(cells)
            if (bad := np.isinf(cells) | (missing & ~np.asarray(allowed))).any():
                raise bad_cell(cells, bad, name, names, first + np.asarray(rows))
            gaps |= missing.any(axis=0)
            size = np.abs(cells).max(initial=0, where=~missing)
        largest = max(largest, float(size))
    check_size(largest, name)
    return gaps


def _parts(array: HostArray, kept: HostArray | None) -> Iterator[tuple[HostArray, Any]]:
    """The rows that count, a part at a time, with their numbers."""
    step = max(_CELLS // array.shape[1], 1)
    for start in range(0, len(array if kept is None else kept), step):
        if kept is None:
            yield array[start : start + step], range(start, start + step)
        else:
            yield array[kept[start : start + step]], kept[start : start + step]


def check_size(largest: float, name: str) -> None:
    """Refuse a table whose powers would leave the range of float64."""
    if largest and not 1 / _LARGEST <= largest <= _LARGEST:
        raise InputError(
            f"the largest size in `{name}` is {largest:.1e}, and must be between "
            f"{1 / _LARGEST:.0e} and {_LARGEST:.0e}; drop cells that mark missing data, or change "
            "the units"
        )


def bad_cell(
    cells: HostArray,
    bad: HostArray,
    name: str,
    names: Names | None = None,
    rows: HostArray | None = None,
) -> InputError:
    """Name the first `bad` cell, and other columns that have one. Its `rows` may be numbered."""
    index = tuple(int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
    row = index[max(len(index) - 2, 0)]
    place = f"row {row if rows is None else rows[row]}"
    if len(index) > 1:
        labels = names or range(bad.shape[-1])
        place += f", column {labels[index[-1]]!r}"
        place += f" of stack member {index[:-2]}" if len(index) > 2 else ""
        columns = np.flatnonzero(bad.reshape(-1, bad.shape[-1]).any(axis=0)).tolist()
        if others := [labels[j] for j in columns if j != index[-1]]:
            place += f", and more in the columns {others[:20]}"
    return InputError(
        f"`{name}` has {cells[index]} in {place}; drop or fill cells that are missing or infinite"
    )
