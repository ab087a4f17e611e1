"""Taking tables apart into named columns, whichever library holds them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from array_api_compat import is_dask_array

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host, owner
from polyframe.backend.memory import require_memory
from polyframe.data import labelled
from polyframe.data.cells import Cells, read_cells
from polyframe.errors import InputError

Names: TypeAlias = tuple[Hashable, ...]

FEW_ROWS = 16
"""So many are read faster cell by cell than column by column."""


class Table(NamedTuple):
    """Flat `columns` of equal length, each in its own library. They had this `shape` together."""

    names: Names | None
    columns: Sequence[Any]
    shape: tuple[int, ...]

    def cells(self, name: str) -> list[Cells]:
        """Read each column of the argument with this `name`."""
        return [read_cells(c, title(name, self.names, j)) for j, c in enumerate(self.columns)]


def title(name: str, names: Names | None, position: int) -> str:
    """What an error calls a column."""
    return f"column {position if names is None else names[position]!r} of `{name}`"


def on_host(data: Any) -> Any:
    """An array of any library as NumPy's, outside autograd. Anything else is taken as it is."""
    source = owner(data)
    if source is host():
        return data
    data, xp = source.detach(data), source.xp
    if xp.isdtype(data.dtype, "real floating") and xp.finfo(data.dtype).bits < 32:
        data = xp.astype(data, xp.float32)  # NumPy has no bfloat16
    return source.to_numpy(data)


def is_frame(data: Any) -> bool:
    """Whether it is a DataFrame of any library, or an Arrow table."""
    return hasattr(type(data), "columns") and not isinstance(data, Table)


def is_pandas(data: Any) -> bool:
    """Whether it is a DataFrame or a Series that has an index in memory."""
    return hasattr(type(data), "iloc") and hasattr(data.index, "equals")


def is_lazy(data: Any) -> bool:
    """Whether it is an array, a DataFrame or a Series of Dask."""
    return hasattr(type(data), "to_delayed") and hasattr(type(data), "npartitions")


def is_dictionary(data: Any) -> bool:
    """Whether it maps names to columns. One format of sparse matrix is a mapping too."""
    return isinstance(data, Mapping) and not _is_sparse(data)


def _is_sparse(data: Any) -> bool:
    return hasattr(type(data), "toarray")


def column_names(data: Any) -> Names | None:
    """The names of a table's columns, or None if it has none."""
    if isinstance(data, np.ndarray | np.void):
        return data.dtype.names
    if is_pandas(data) and data.ndim == 2:
        return tuple(data.columns.tolist())
    if labelled.is_labelled(data):
        return labelled.column_names(data)
    if is_frame(data):
        return tuple(data.columns if is_lazy(data) else _names(_narwhals(data)))
    if isinstance(data, list | tuple) and not isinstance(data, Table):
        return tuple(data[0]) if data and isinstance(data[0], Mapping) else None
    return tuple(data) if is_dictionary(data) else None


def positions(given: Names, names: Names, name: str) -> Sequence[int]:
    """Where each of the `names` is among the `given` ones."""
    if given == names:
        return range(len(names))
    places = {label: place for place, label in enumerate(given)}
    if len(places) < len(given) and (twice := [n for n in names if given.count(n) > 1]):
        raise InputError(f"`{name}` has more than one column for each of {twice}")
    if not all(map(places.__contains__, names)):  # a file keeps a name such as a date as text
        for label, place in list(places.items()):
            places.setdefault(str(label), place)
    if missing := [label for label in names if label not in places]:
        raise InputError(f"`{name}` lacks the columns {missing}")
    return [places[label] for label in names]


def is_record(data: Any, names: Names | None) -> bool:
    """Whether it is a dictionary, or a row of a DataFrame with these columns.

    A Series with other labels than text, or for a single input, is a column and no record.
    """
    if is_dictionary(data):
        return not labelled.is_labelled(data)
    if names is None or len(names) == 1 or not is_pandas(data) or data.ndim != 1:
        return False
    return any(isinstance(label, str) for label in data.index.tolist())


def record_cells(record: Any, names: Names, name: str) -> list[Any]:
    """The named entries of a dictionary, or of a row of a DataFrame."""
    if isinstance(record, Mapping):
        given, cells = tuple(record), list(record.values())
    else:
        given, cells = tuple(record.index.tolist()), record.tolist()
    return [cells[j] for j in positions(given, names, name)]


def few_rows(frame: Any, names: Names, name: str, mixed: bool) -> list[Any] | HostArray | None:
    """The named cells of a small DataFrame: as lists, or as an array of numbers if not `mixed`."""
    if not hasattr(type(frame), "__len__") or is_lazy(frame) or len(frame) > FEW_ROWS:
        return None
    if not is_pandas(frame):
        if not mixed:
            return None
        frame = _narwhals(frame)
        chosen, rows = positions(tuple(frame.columns), names, name), frame.rows()
        return [[row[j] for j in chosen] for row in rows]
    chosen = positions(tuple(frame.columns.tolist()), names, name)
    if mixed and len(frame) == 1 and (row := frame.iloc[0]).dtype == object:  # 4 times as fast
        cells = row.to_numpy()[None]
    else:
        cells = frame.to_numpy(object if mixed else None)
    cells = cells if isinstance(chosen, range) else cells[:, chosen]
    return (
        cells.tolist() if cells.dtype == object else cells if cells.dtype.kind in "biuf" else None
    )


def take_apart(data: Any, name: str, names: Names | None = None) -> Table | HostArray:
    """A container on the host as a NumPy array of real numbers if it is one, and else as columns.

    Given `names`, only those columns of a container that names its own, in that order.
    """
    if is_lazy(data):
        data = data.compute()
    if isinstance(data, Table):
        return data
    if labelled.is_labelled(data):
        names, arrays = labelled.columns(data, name, names)
        return from_arrays(names, labelled.broadcast(data, arrays, name), name)
    if is_frame(data):
        return _from_frame(data, name, names)
    if is_record(data, names):
        names = names or tuple(data)
        return from_arrays(names, record_cells(data, names, name), name)
    if isinstance(data, list | tuple) and data and is_record(data[0], names):
        return _from_records(data, name, names or tuple(data[0]))
    if _is_series(data):
        return Table(None, [data], (len(data),))
    array = _as_array(data, name)
    if fields := array.dtype.names:
        chosen = [array[fields[j]] for j in positions(fields, names or fields, name)]
        return from_arrays(names or fields, chosen, name)
    if array.dtype.kind in "biuf":
        array = np.ma.filled(array * 1.0, np.nan) if np.ma.is_masked(array) else np.asarray(array)
        return array if array.flags.aligned else array.copy()  # as a record array's field may be
    if array.dtype.kind == "c":
        raise InputError(f"`{name}` is complex; pass its real and imaginary parts as columns")
    return split(array)


def split(array: HostArray) -> Table:
    """The columns along an array's last axis. With fewer than two axes, it is one column."""
    if array.ndim < 2:
        return Table(None, [array.reshape(-1)], array.shape)
    rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    return Table(None, list(rows.T), array.shape[:-1])


def stacked(columns: Sequence[HostArray], shape: tuple[int, ...]) -> HostArray:
    """Join flat numeric columns as ``(*shape, n)``, in float32 if all of them are."""
    single = all(column.dtype.kind == "f" and column.itemsize <= 4 for column in columns)
    joined = np.array(columns, np.float32 if single else np.float64)
    return joined.T.reshape(*shape, len(columns))


def is_column(data: Any, table: Table) -> bool:
    """Whether the data had no axis of columns, so that their table has just the one."""
    return table.names is None and len(table.columns) == 1 and _axes(data) < 2


def _axes(data: Any) -> int:
    if _is_series(data):
        return 1
    if isinstance(data, Table) or labelled.is_labelled(data):
        return int(getattr(data, "ndim", 2))
    return int(np.array(data, object).ndim if isinstance(data, list | tuple) else np.ndim(data))


def _is_series(data: Any) -> bool:
    """Whether it is one column whose type NumPy may not have."""
    if isinstance(data, np.ndarray | np.generic | list | tuple) or is_dask_array(data):
        return False
    typed = hasattr(type(data), "null_count") or hasattr(type(data), "isna")
    return typed and not isinstance(getattr(data, "dtype", None), np.dtype)


def _narwhals(frame: Any) -> Any:
    import narwhals as nw

    wrapped = nw.from_native(frame, pass_through=True)
    if isinstance(wrapped, nw.DataFrame | nw.LazyFrame):
        return wrapped
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"a {type(frame).__name__} cannot be read; convert it to a DataFrame")
    return nw.from_arrow(frame, backend="pyarrow")


def _names(wrapped: Any) -> list[str]:
    lazy = hasattr(wrapped, "collect")
    return list(wrapped.collect_schema() if lazy else wrapped.columns)


def _from_frame(frame: Any, name: str, names: Names | None) -> Table | HostArray:
    if is_pandas(frame):  # whose names, unlike narwhals', may repeat and need not be strings
        given = tuple(frame.columns.tolist())
        chosen = positions(given, names or given, name)
        frame = frame if isinstance(chosen, range) else frame.iloc[:, chosen]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
            return np.asarray(frame.to_numpy())
        return Table(names or given, [column for _, column in frame.items()], (len(frame),))
    frame = _narwhals(frame)
    given = tuple(_names(frame))
    if not isinstance(positions(given, names or given, name), range):
        frame = frame.select(list(names or given))
    frame = frame.collect() if hasattr(frame, "collect") else frame
    if given and all(dtype.is_float() for dtype in frame.schema.values()):
        return np.asarray(frame.to_numpy())
    columns = [frame.get_column(label).to_native() for label in names or given]
    return Table(names or given, columns, (len(frame),))


def _from_records(records: Sequence[Any], name: str, names: Names) -> Table:
    if not all(is_record(record, names) for record in records):
        raise InputError(f"`{name}` mixes records with other rows")
    rows = [record_cells(record, names, name) for record in records]
    return Table(names, [list(column) for column in zip(*rows, strict=True)], (len(rows),))


def from_arrays(names: Names | None, arrays: Sequence[Any], name: str) -> Table:
    """Columns of any shapes that broadcast, such as the axes of a grid."""
    same_order(**{f"{name}[{(names or range(len(arrays)))[j]!r}]": a for j, a in enumerate(arrays)})
    arrays = [array.compute() if is_lazy(array) else array for array in arrays]
    arrays = [array if _is_series(array) else _as_array(array, name) for array in arrays]
    shapes = [(len(array),) if _is_series(array) else array.shape for array in arrays]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"the columns of `{name}` have unlike shapes: {shapes}") from None
    needed = 16 * math.prod(shape) * len(arrays)
    require_memory(host(), needed, f"`{name}` as a table", "pass fewer rows at a time")
    columns = []
    for array, own in zip(arrays, shapes, strict=True):
        if own != shape:
            array = _as_array(array, name)
            mask = np.broadcast_to(np.ma.getmask(array), shape)
            array = np.broadcast_to(array, shape)
            array = np.ma.array(array, mask=mask) if mask.any() else array
        columns.append(array if _is_series(array) else array.reshape(-1))
    return Table(names, columns, shape)


def _as_array(data: Any, name: str) -> HostArray:
    if _is_sparse(data):
        needed = math.prod(data.shape) * 8
        work = f"the sparse matrix `{name}`, made dense,"
        require_memory(host(), needed, work, "reduce its columns first, as with TruncatedSVD")
        return np.asarray(data.toarray())
    try:
        array = np.asanyarray(on_host(data))
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` is not a rectangular array: {error}") from None
    if array.dtype.kind in "US" and isinstance(data, list | tuple):
        return np.array(data, object)  # NumPy would turn the numbers beside text into text
    return array if isinstance(array, np.ma.MaskedArray) else np.asarray(array)


def by_name(X: Any, names: Names | None) -> Any:
    """The named columns of a table that names its own. Anything else is unchanged."""
    return X if names is None or owner(X) is not host() else take_apart(X, "X", names)


def same_order(**tables: Any) -> None:
    """Refuse tables with the same row labels in different orders, which could pair either way."""
    indexed = [(name, index) for name, t in tables.items() if (index := _index(t)) is not None]
    for name, index in indexed[1:]:
        first, order = indexed[0]
        if len(index) == len(order) and not index.equals(order) and index.isin(order).all():
            raise InputError(
                f"`{first}` and `{name}` have the same row labels in different orders; sort both "
                f"to pair them by label, or pass {name}.to_numpy() to pair them by position"
            )


def _index(table: Any) -> Any:
    if is_pandas(table):
        return table.index
    return labelled.row_index(table) if labelled.is_xarray(table) else None
