"""From an embedding's coordinates back to the caller's columns."""

import datetime as dt
import math
from functools import cached_property
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray, gather
from polyframe.data import Column
from polyframe.operators.base import OPERATOR, Operator
from polyframe.operators.edge import Question, answer
from polyframe.operators.manifolds.chart import Chart
from polyframe.storage import Floats, Integers, Nested, stored


@stored(
    "embedding-inverse",
    **OPERATOR,
    chart=Nested(Chart, "n m N"),
    scale=Floats("m"),
    labels=Floats("N c", empty=True),
    columns=Integers("b"),
)
class Inverse(Operator):
    """Picks `columns` from the `chart`'s values times `scale`, and the nearest point's `labels`.

    No file holds one. It has a schema so that it can move to the backend of a query.
    """

    def __init__(
        self, chart: Chart, scale: Array, labels: Array, columns: Array, single: bool
    ) -> None:
        self._backend = chart.backend
        self._schema = chart.schema
        self._single = single
        self._chart = chart
        self._scale = scale
        self._labels = labels
        self._columns = columns

    def __call__(self, Z: Any) -> Array:
        """The ``(..., r, n)`` numbers that `Schema.read` would give for those rows."""
        return answer(self, Question(Inverse.block_values, self._columns.shape), Z)

    @cached_property
    def block_width(self) -> int:
        return self._chart.block_width

    def block_values(self, Z: Array) -> Array:
        """``(..., r, n)``"""
        xp = self._backend.xp
        found = self._chart.block_values(xp.astype(Z, xp.float64)) * self._scale
        if self._labels.shape[1]:
            labels = gather(xp, self._labels, self._chart.block_nearest(Z)[..., 0])
            labels = xp.where(xp.isnan(found[..., :1]), math.nan, labels)
            found = xp.take(xp.concat([found, labels], axis=-1), self._columns, axis=-1)
        return xp.astype(found, Z.dtype)


def as_cells(column: Column, numbers: HostArray) -> Any:
    """Undo `Column.numbers`. NaN becomes the missing cell of the column's kind."""
    if column.kind in ("number", "boolean"):
        return numbers
    if column.kind == "category":
        codes = np.nan_to_num(numbers, nan=len(column.levels)).astype(int)
        return np.array([*column.levels, None], object)[codes]
    lengths = np.round(1e6 * numbers.astype(float)).astype("timedelta64[us]")
    if column.kind == "duration":
        return lengths
    moments = np.datetime64(0, "us") + lengths
    if column.kind == "datetime" and column.zone is None:
        return moments

    def cell(moment: dt.datetime | None) -> object:
        if moment is None:
            return None
        return moment.time() if column.kind == "time" else moment.replace(tzinfo=dt.UTC)

    return np.vectorize(cell, [object])(moments.astype(object))
