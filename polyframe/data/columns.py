"""What a fit learns about one column, and how that reads the column's cells from then on."""

import math
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data.cells import KINDS, Cells, as_level, is_missing, read_cell
from polyframe.data.text import PARSERS, parsed
from polyframe.errors import InputError
from polyframe.storage import Flag, Many, Maybe, Name, Number, Text, require, stored

_DAY = 86_400.0
_NUMERIC = ("number", "boolean")
_PLURALS = {
    "number": "numbers",
    "boolean": "booleans",
    "category": "text",
    "datetime": "dates",
    "time": "times of day",
    "duration": "durations",
}


@stored(
    "column",
    kind=Text(KINDS),
    levels=Many(Name()),
    missing=Flag(),
    period=Maybe(Number(above=0)),
    zone=Maybe(Text()),
)
@dataclass(frozen=True)
class Column:
    """One of the caller's columns.

    Attributes
    ----------
    kind
        "number"; "boolean", read as 0 or 1; "category", read as a place in `levels`, or as
        ``len(levels)`` if it has none; "datetime", as seconds since 1970; "time", as seconds since
        midnight; or "duration", as seconds.
    levels
        A category's labels in the training rows, sorted.
    missing
        Whether a training cell was missing.
    period
        After this much, the column repeats. Times of day repeat daily.
    zone
        The time zone of datetimes that had one. Their seconds count from 1970 in UTC.
    """

    kind: str = "number"
    levels: tuple[Hashable, ...] = ()
    missing: bool = False
    period: float | None = None
    zone: str | None = None

    def __check__(self) -> None:
        require((self.kind == "category") == bool(self.levels), "only a category has levels")
        require(len(set(self.levels)) == len(self.levels), "a level is repeated")
        require(not (self.levels and self.period), "a category has no period")

    @classmethod
    def of(cls, cells: Cells, title: str) -> "Column":
        """The kind and levels of training cells."""
        kind, zone = cells.kind, cells.zone
        present = [label for label in cells.labels or () if not is_missing(label)]
        if cells.labels is not None and not present:
            return cls()
        if kind == "object":
            kind, zone = _common_kind(present, len(cells.values), title)
        if kind == "category":
            return cls(kind, in_order(set(map(as_level, present))))
        return cls(kind, period=_DAY if kind == "time" else None, zone=zone)

    def numbers(self, cells: Cells, title: str) -> HostArray:
        """Read a column. They are NaN where a cell is missing."""
        values, labels = cells.values, cells.labels
        if labels is None:
            if self._takes(cells.kind, cells.zone):
                return values
            if self.kind != "category" or cells.kind not in _NUMERIC:
                if np.isnan(values).all():  # a column of nothing has no type of its own
                    return values
                raise self._mismatch(title, cells.kind, cells.zone)
            distinct, values = np.unique(values, return_inverse=True)
            labels = distinct.tolist()
        return np.array([self.number(label, title) for label in labels], float)[values]

    def number(self, cell: Any, title: str) -> float:
        """Read one Python object."""
        if type(cell) in (float, int) and self.kind == "number" and -1e300 < cell < 1e300:
            return cell  # type: ignore[no-any-return]
        if type(cell) is str and cell in self._codes:
            return self._codes[cell]
        if is_missing(cell):
            return math.nan
        if self.kind == "category":
            return self._code(as_level(cell), title)
        if isinstance(cell, str) and self.kind in PARSERS:
            with suppress(ValueError):
                cell = PARSERS[self.kind](cell.strip())
        kind, number, zone = read_cell(cell, title)
        if not self._takes(kind, zone):
            raise self._mismatch(title, kind, zone, cell)
        return number

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _codes_by_value(self) -> dict[float | None, int]:
        """A trip through a CSV file turns the zip code "02139" into 2139, or the id 7 into "7"."""
        values = list(map(_value, self.levels))
        counts = Counter(values)
        return {v: code for code, v in enumerate(values) if v is not None and counts[v] == 1}

    def _code(self, level: Hashable, title: str) -> int:
        if level in self._codes:
            return self._codes[level]
        unknown = len(self.levels)
        code = self._codes_by_value.get(_value(level), unknown)
        if code < unknown and isinstance(level, str) != isinstance(self.levels[code], str):
            return code
        if not isinstance(level, str) and not self._codes_by_value:
            raise InputError(
                f"{title} holds {level!r}, and was fitted on labels such as {self.levels[0]!r}; "
                "pass the labels, not codes for them"
            )
        return unknown

    def _takes(self, kind: str, zone: str | None) -> bool:
        if kind in _NUMERIC:
            return self.kind in _NUMERIC
        return kind == self.kind and (zone is None) == (self.zone is None)

    def _mismatch(self, title: str, kind: str, zone: str | None, cell: Any = None) -> InputError:
        if kind != self.kind:
            example = "" if cell is None else f" such as {cell!r}"
            needed = _PLURALS[self.kind]
            return InputError(f"{title} holds {_PLURALS[kind]}{example}; it must hold {needed}")
        if zone is None:
            return InputError(
                f"{title} has no time zone, and was fitted in {self.zone}; give it its zone"
            )
        return InputError(
            f"{title} is in the time zone {zone}, and was fitted without one; convert it to the "
            "clock of the training rows, and drop its zone"
        )


NUMBER = Column()


def in_order(levels: set[Any]) -> tuple[Hashable, ...]:
    """Sort levels, numbers first, so that neither the rows' order nor their library matters."""
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def _value(level: Any) -> float | None:
    if isinstance(level, str):
        level = {"true": 1, "false": 0}.get(level.lower(), level)
    try:
        return float(level)
    except (OverflowError, TypeError, ValueError):
        return None


def _common_kind(labels: list[Any], rows: int, title: str) -> tuple[str, str | None]:
    """The kind and time zone of Python objects, which must agree."""
    if all(isinstance(label, str) for label in labels):
        labels = parsed(labels, rows, title) or []
        if not labels:
            return "category", None
    examples: dict[tuple[str, bool], Any] = {}
    zones = set()
    for label in labels:
        kind, _, zone = read_cell(label, title)
        if kind == "category" and not isinstance(label, str | bytes | Enum | UUID):
            raise InputError(
                f"{title} holds objects of the type {type(label).__name__}; turn them into columns "
                "of numbers or text, or give it a categorical type"
            )
        examples.setdefault((kind, zone is None), label)
        zones.add(zone)
    if ("number", True) in examples:
        examples.pop(("boolean", True), None)
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise InputError(
            f"{title} mixes cells such as {first!r} and {second!r}; convert them to one type, "
            "with None for a missing cell"
        )
    return next(iter(examples))[0], zones.pop() if len(zones) == 1 else "UTC"
