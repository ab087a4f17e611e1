"""One column of any library and type, as numbers."""

import datetime as dt
import math
import unicodedata
from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.errors import InputError

KINDS = ("number", "boolean", "category", "datetime", "time", "duration")

_EPOCH = dt.datetime(1970, 1, 1)
_SECOND = np.timedelta64(1, "s")
_PER_SECOND = {"ps": 1e12, "fs": 1e15, "as": 1e18}
_NUMBERS = {float, int, np.float64, np.float32, np.int64}


class Cells(NamedTuple):
    """A column, apart from the library that held it.

    Attributes
    ----------
    kind
        One of `KINDS`, or "object" if only the `labels` can tell.
    values
        ``(r,)`` real numbers, or seconds; NaN where missing. With `labels`, indices into those.
    labels
        The distinct Python objects of a category or an "object" column, missing ones included.
    zone
        The time zone of datetimes that have one.
    """

    kind: str
    values: HostArray
    labels: list[Any] | None = None
    zone: str | None = None

    def take(self, rows: HostArray) -> "Cells":
        """These rows, with only the labels that occur in them."""
        if self.labels is None:
            return self._replace(values=self.values[rows])
        used, values = np.unique(self.values[rows], return_inverse=True)
        return self._replace(values=values, labels=[self.labels[i] for i in used])


def read_cells(column: Any, title: str) -> Cells:
    """Read a 1-D NumPy array, a list, or a series of any library that narwhals knows."""
    if isinstance(column, list):
        return _from_objects(column, title)
    if isinstance(column, np.ndarray):
        return _from_numpy(column, title)
    if isinstance(getattr(column, "dtype", None), np.dtype):
        return _from_numpy(np.asarray(column), title)
    import narwhals as nw

    series = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):  # such as an index, or an extension array of pandas
        if getattr(column.dtype, "name", None) == "category":
            return _factorised(column.tolist(), title)._replace(kind="category")
        return _from_objects(column.tolist(), title)
    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        return _factorised(series.to_list(), title)._replace(kind="category")
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        universal = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _from_numpy(universal.to_numpy(), title)._replace(zone=dtype.time_zone)
    if dtype.is_integer() or dtype.is_float() or dtype in (nw.Datetime, nw.Duration):
        return _from_numpy(series.to_numpy(), title)
    return _from_objects(series.to_list(), title)


def _from_numpy(array: HostArray, title: str) -> Cells:
    code = array.dtype.kind
    if array.ndim != 1 or code == "V":
        raise InputError(f"{title} holds several values in each cell; give each its own column")
    if code == "c":
        raise InputError(f"{title} is complex; pass its real and imaginary parts as columns")
    if code not in "biufMm":
        return _from_objects(array.tolist(), title)  # a masked cell becomes None
    values = np.asarray(array)
    if code in "Mm":
        values = _seconds(values, title)
    if np.ma.is_masked(array):
        values = np.where(np.ma.getmaskarray(array), np.nan, values)
    return Cells({"b": "boolean", "M": "datetime", "m": "duration"}.get(code, "number"), values)


def _seconds(times: Any, title: str) -> Any:
    """Whole seconds are split off first, so that every unit gives the same number."""
    unit = np.datetime_data(times.dtype)[0]
    if unit in ("ps", "fs", "as"):  # NumPy cannot convert all of these to seconds in one step
        return times.astype(np.int64) / np.where(np.isnat(times), np.nan, _PER_SECOND[unit])
    if unit in ("Y", "M"):
        if times.dtype.kind == "m":
            raise InputError(f"{title} is in months or years, whose lengths vary; pass days")
        times = times.astype("M8[D]")
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    whole = times.astype("m8[s]")
    return whole / _SECOND + (times - whole) / _SECOND


def _from_objects(cells: list[Any], title: str) -> Cells:
    if set(map(type, cells)) <= _NUMBERS:
        numbers = np.array(cells)
        if numbers.dtype != object:
            return Cells("number", numbers)
    return _factorised(cells, title)


def _factorised(cells: list[Any], title: str) -> Cells:
    try:
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{title} holds several values in a cell, or one that has no plain value ({error}); "
            "give each value its own column"
        ) from None
    codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return Cells("object", codes, list(places))


def is_missing(cell: Any) -> bool:
    """None, NaN, NaT, or the NA of pandas."""
    return cell is None or type(cell).__name__ in ("NAType", "MaskedConstant") or bool(cell != cell)


def read_cell(cell: Any, title: str) -> tuple[str, float, str | None]:
    """The kind of one Python object that is not missing, its number, and its time zone."""
    if isinstance(cell, bool | np.bool_):
        return "boolean", float(cell), None
    if isinstance(cell, np.datetime64):
        return "datetime", float(_seconds(cell, title)), None
    if isinstance(cell, np.timedelta64):
        return "duration", float(_seconds(cell, title)), None
    if isinstance(cell, Real | Decimal):
        return "number", _real(cell), None
    if isinstance(cell, complex | np.complexfloating):
        raise InputError(f"{title} is complex; pass its real and imaginary parts as columns")
    if hasattr(cell, "to_timestamp"):  # a Period of pandas
        cell = cell.to_timestamp()
    if isinstance(cell, dt.datetime):
        if cell.tzinfo is None:
            return "datetime", _length(cell - _EPOCH), None
        return "datetime", _length(cell - _EPOCH.replace(tzinfo=dt.UTC)), str(cell.tzinfo)
    if isinstance(cell, dt.date):
        return "datetime", _length(cell - _EPOCH.date()), None
    if isinstance(cell, dt.time):
        return "time", _length(dt.datetime.combine(_EPOCH, cell, None) - _EPOCH), None
    if isinstance(cell, dt.timedelta):
        return "duration", _length(cell), None
    return "category", math.nan, None


def _real(number: Real | Decimal) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf


def _length(span: dt.timedelta) -> float:
    nanoseconds = 1000 * span.microseconds + getattr(span, "nanoseconds", 0)
    return 86_400.0 * span.days + span.seconds + nanoseconds / 1e9


def as_level(cell: Any) -> Hashable:
    """A category's label in a form that a file can hold: text, a truth value or a number.

    Text that looks the same is one level, whatever its Unicode form or the spaces around it.
    """
    if isinstance(cell, int):
        return cell if isinstance(cell, bool) else int(cell)
    if isinstance(cell, np.bool_ | np.integer) and not isinstance(cell, np.timedelta64):
        return cell.item()
    if isinstance(cell, float | np.floating):
        return int(cell) if float(cell).is_integer() else float(cell)
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text).strip()
