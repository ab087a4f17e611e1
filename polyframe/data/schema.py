"""The columns that an operator's queries must have, and reading a query by them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.base import Backend
from polyframe.backend.choice import host, owner
from polyframe.data import frames
from polyframe.data.cells import read_cells
from polyframe.data.columns import NUMBER, Column
from polyframe.data.frames import Names, Table
from polyframe.data.inputs import as_query, read
from polyframe.errors import InputError
from polyframe.storage import Many, Maybe, Name, Nested, Row, Whole, require, stored

_NORTH_POLE = 90.00001
"""With room for rounding in float32."""


@stored(
    "schema",
    inputs=Whole(1, axis="n"),
    names=Maybe(Many(Name(), axis="n")),
    special=Many(Row((Whole(), Nested(Column))), default=()),
    lonlat=Maybe(Row((Whole(), Whole())), default=None),
    output_names=Maybe(Many(Name(as_text=True), least=1), default=None),
)
@dataclass(frozen=True)
class Schema:
    """What a fit learned about the caller's columns.

    Attributes
    ----------
    inputs
        How many there are.
    names
        Their names, if they had any.
    special
        The position and `Column` of each that is not plain numbers. `columns` lists them all.
    lonlat
        The positions of the longitude and the latitude, in degrees, if there are any.
    output_names
        The names of the columns of Y, if they had any.
    """

    inputs: int
    names: Names | None = None
    special: tuple[tuple[int, Column], ...] = ()
    lonlat: tuple[int, int] | None = None
    output_names: Names | None = None

    def __check__(self) -> None:
        special = dict(self.special)
        places = (*special, *(self.lonlat or ()))
        require(all(j < self.inputs for j in places), "a column is past the last")
        require(len(special) == len(self.special), "a column is described twice")
        if self.lonlat:
            pair = [special.get(j, NUMBER) for j in set(self.lonlat)]
            valid = len(pair) == 2 and all(c.kind == "number" and not c.period for c in pair)
            require(valid, "`lonlat` needs two columns of plain numbers")

    @classmethod
    def numeric(cls, inputs: int, names: Names | None = None) -> "Schema":
        """The schema of columns that are all numbers."""
        return cls(inputs, names)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """Each of the caller's columns, in order."""
        special = dict(self.special)
        return tuple(special.get(j, NUMBER) for j in range(self.inputs))

    @cached_property
    def categories(self) -> tuple[int, ...]:
        """The positions of the columns that are categories."""
        return tuple(j for j, column in self.special if column.kind == "category")

    def read(self, X: Any, name: str = "X") -> tuple[Array, Backend]:
        """A query as one numeric column for each of the caller's, and the backend that holds it.

        `Column` says what the numbers mean. An array of numbers is read by position: its times
        are seconds, and its categories are labels, not codes.
        """
        if type(X) is np.ndarray and X.dtype.kind == "f" and not self.special:
            array, source = read(X, name)
        elif owner(X) is not host():
            array, source = self._from_array(X, name)
        elif (rows := self._few_rows(X, name)) is not None:
            array, source = rows, host()
        else:
            array, source = self._from_container(X, name)
        if self.lonlat:
            self.check_latitudes(as_query(array, self.inputs, source.xp), source, name)
        return array, source

    def check_latitudes(self, X: Array, source: Backend, name: str) -> None:
        """Refuse a latitude past a pole, in ``(..., r, n)`` numbers."""
        if self.lonlat is None:
            return
        xp = source.xp
        latitudes = xp.reshape(source.detach(X)[..., self.lonlat[1]], (-1,))
        past = xp.abs(latitudes) > _NORTH_POLE
        if xp.any(past):
            raise InputError(
                f"{frames.title(name, self.names, self.lonlat[1])} holds the latitude "
                f"{float(latitudes[past][0]):g}, and must be from -90 to 90; `lonlat` names the "
                "longitude first, and both are in degrees"
            )

    def _from_array(self, X: Any, name: str) -> tuple[Array, Backend]:
        array, source = read(X, name)
        if not self.categories:
            return array, source
        xp = source.xp
        array = as_query(array, self.inputs, xp)
        labels = np.reshape(frames.on_host(X), array.shape)
        codes = self._from_table(frames.split(labels), name, self.categories)
        coded = np.zeros(array.shape)
        coded[..., self.categories] = codes
        chosen = source.asarray(np.isin(np.arange(self.inputs), self.categories))
        return xp.where(chosen, xp.astype(source.asarray(coded), array.dtype), array), source

    def _few_rows(self, X: Any, name: str) -> HostArray | None:
        """Read a few records of single values, or a small DataFrame, cell by cell."""
        names = self.names
        if names is None:
            if frames.is_dictionary(X):
                raise InputError(
                    f"`{name}` has named columns, and the training data had none; pass the "
                    "columns in their order, as an array or a tuple of DataArrays"
                )
            return None
        if frames.is_frame(X):
            rows = frames.few_rows(X, names, name, mixed=bool(self.special))
            if not isinstance(rows, list):
                return None if rows is None else read(rows, name)[0]
        else:
            records = X if type(X) is list and 0 < len(X) <= frames.FEW_ROWS else [X]
            if not all(frames.is_record(record, names) for record in records):
                return None
            rows = [frames.record_cells(record, names, name) for record in records]
            if any(map(_holds_many, {type(cell) for row in rows for cell in row})):
                return None
        titles = self._titles if name == "X" else [name] * self.inputs
        numbers = [list(map(Column.number, self.columns, row, titles)) for row in rows]
        return np.array(numbers, float).reshape(len(rows), self.inputs)

    @cached_property
    def _titles(self) -> list[str]:
        return [frames.title("X", self.names, j) for j in range(self.inputs)]

    def _from_container(self, X: Any, name: str) -> tuple[Array, Backend]:
        if isinstance(X, dict) and self.names:
            arrays = frames.record_cells(X, self.names, name) if frames.is_record(X, None) else []
            sources = set(map(owner, arrays))
            if len(sources) == 1 and (source := sources.pop()) is not host():
                xp = source.xp
                columns = xp.broadcast_arrays(*(read(array, name)[0] for array in arrays))
                return self._from_array(xp.stack(columns, axis=-1), name)
        table = frames.take_apart(X, name, self.names)
        if not isinstance(table, Table):
            if not frames.is_frame(X):
                return self._from_array(table, name)
            if all(column.kind in ("number", "boolean") for _, column in self.special):
                return read(table, name)
            table = frames.split(table)
        if len(table.columns) == 1 < self.inputs and frames.is_column(X, table):  # it is one row
            table = frames.split(np.array([list(table.columns[0])], object))
        if len(table.columns) != self.inputs:
            raise InputError(
                f"`{name}` has shape {(*table.shape, len(table.columns))}; it needs one row a "
                f"point, and {self.inputs} columns"
            )
        return self._from_table(table, name, tuple(range(self.inputs))), host()

    def _from_table(self, table: Table, name: str, chosen: tuple[int, ...]) -> HostArray:
        numbers = []
        for j in chosen:
            title = frames.title(name, self.names, j)
            numbers.append(self.columns[j].numbers(read_cells(table.columns[j], title), title))
        return frames.stacked(numbers, table.shape or (1,))


def _holds_many(kind: type) -> bool:
    return hasattr(kind, "__len__") and not issubclass(kind, str | bytes)
