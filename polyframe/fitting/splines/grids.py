"""A model's values and their uncertainty on a regular grid, as an xarray Dataset."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.backend.memory import require_memory
from polyframe.data import Column, Schema
from polyframe.data.cells import read_cell
from polyframe.errors import InputError
from polyframe.fitting.model import Model

_LONGEST_AXIS = 10**8
_SLACK = 1e-9
"""The share of a step by which rounding may have moved an end of the region."""


class _Axis(NamedTuple):
    """One dimension: the `cells` that the model reads, and the `labels` that a file can hold."""

    name: Hashable
    cells: Any
    labels: HostArray
    attributes: dict[str, str]


def gridded(model: Model, extent: HostArray, spacing: Any, region: Any, chunks: Any) -> Any:
    """See `SplineModel.grid`. `extent` is the ``(n, 2)`` least and greatest training inputs."""
    import xarray as xr

    axes = _axes(model.schema, extent, spacing, region)
    if chunks is None:
        cells = math.prod(len(axis.labels) for axis in axes)
        needed = 8 * cells * (len(axes) + 3 * model.outputs)
        advice = "pass a wider `spacing`, a smaller `region`, or `chunks`"
        require_memory(host(), needed, f"a grid of {cells:,} cells", advice)

    # Maps are stored with the first input running fastest: (y, x), or (lat, lon).
    order = list(reversed(range(len(axes))))
    if lonlat := model.schema.lonlat:
        order = [*(j for j in order if j not in lonlat), *reversed(lonlat)]
    dims = [axes[j].name for j in order]
    columns = [xr.DataArray(axis.cells, dims=[axis.name]) for axis in axes]
    if chunks is not None:
        columns = [_chunked(column, chunks) for column in columns]
    values, std = (call(tuple(columns)).transpose(*dims, ...) for call in (model, model.std))

    variables = _outputs(values, model.schema, len(dims))
    name, count = Counter([*dims, *variables, "std"]).most_common(1)[0]
    if count > 1:
        raise InputError(f"a grid would have two variables called {name!r}; rename the column")
    coordinates = {axis.name: (axis.name, axis.labels, axis.attributes) for axis in axes}
    return xr.Dataset(variables | {"std": std}).assign_coords(coordinates)


def _chunked(column: Any, chunks: Any) -> Any:
    (dim,) = column.dims
    return column.chunk(chunks.get(dim, -1) if isinstance(chunks, Mapping) else chunks)


def _outputs(values: Any, schema: Schema, dims: int) -> dict[Hashable, Any]:
    """A variable for each named output, or one for all."""
    names = [str(name) for name in schema.output_names or ()]
    if not names or len(set(names)) < len(names):
        return {"value": values}
    if values.ndim == dims:
        return {names[0]: values}
    return {name: values.isel({values.dims[-1]: j}, drop=True) for j, name in enumerate(names)}


def _axes(schema: Schema, extent: HostArray, spacing: Any, region: Any) -> list[_Axis]:
    names = _dimension_names(schema)
    continuous = [j for j, c in enumerate(schema.columns) if c.kind not in ("category", "boolean")]
    if not isinstance(spacing, Mapping) and not np.ndim(spacing):
        spacing = [spacing] * len(continuous)
    if not isinstance(region, Mapping | None) and np.shape(region) == (2 * len(continuous),):
        region = list(zip(region[::2], region[1::2], strict=True))
        if schema.lonlat and len(continuous) == 2:  # west and east come first, whatever the columns
            region = region if schema.lonlat[0] < schema.lonlat[1] else region[::-1]
    steps = _by_column(spacing, "spacing", schema, continuous)
    ends = _by_column({} if region is None else region, "region", schema, continuous)

    axes = []
    for j, (name, column) in enumerate(zip(names, schema.columns, strict=True)):
        if j not in continuous:
            levels = np.array(column.levels or (False, True), object)
            axes.append(_Axis(name, levels, np.array(levels.tolist()), {}))
            continue
        if j not in steps:
            raise InputError(f"`spacing` lacks the column {name!r}")
        step = _step(steps[j], column, name)
        is_latitude = bool(schema.lonlat and j == schema.lonlat[1])
        if j in ends:
            numbers = _between(*_ends(ends[j], column, name), step, name)
        else:
            low, high = math.floor(extent[j, 0] / step + _SLACK), extent[j, 1] / step - _SLACK
            numbers = _between(low * step, math.ceil(high) * step, step, name)
            numbers = numbers[np.abs(numbers) <= 90 + _SLACK] if is_latitude else numbers
        units = {}
        if schema.lonlat and j in schema.lonlat:
            units = {"units": "degrees_north" if is_latitude else "degrees_east"}
        axes.append(_Axis(name, *_typed(numbers, column), units))
    return axes


def _dimension_names(schema: Schema) -> list[str]:
    if schema.names is not None:
        return [str(name) for name in schema.names]
    names = list("xyz"[: schema.inputs])
    if schema.inputs > len(names):
        names = [f"x{j}" for j in range(schema.inputs)]
    for j, name in zip(schema.lonlat or (), ("lon", "lat"), strict=False):
        names[j] = name
    return names


def _by_column(given: Any, argument: str, schema: Schema, columns: list[int]) -> dict[int, Any]:
    """Read one item for each of these columns, or a dictionary of some by name or position."""
    if not isinstance(given, Mapping):
        if not hasattr(given, "__len__") or len(given) != len(columns):
            raise InputError(
                f"`{argument}` is {given!r}; pass an item for each of the {len(columns)} "
                "continuous inputs, or a dictionary by their names"
            )
        return dict(zip(columns, given, strict=True))
    known: dict[Hashable, int] = {j: j for j in columns}
    for names in (_dimension_names(schema), schema.names or ()):
        known |= {name: j for j, name in enumerate(names) if j in columns}
    if unknown := [key for key in given if key not in known]:
        raise InputError(f"`{argument}` names {unknown[0]!r}, which is no continuous input")
    return {known[key]: item for key, item in given.items()}


def _step(given: Any, column: Column, name: str) -> float:
    kind, step, _ = read_cell(given, "`spacing`")
    is_number = column.kind == "number"
    if kind != ("number" if is_number else "duration") or not 0 < step < math.inf:
        needed = "number" if is_number else "timedelta"
        raise InputError(f"the spacing of {name!r} is {given!r}; it must be a positive {needed}")
    return step


def _ends(given: Any, column: Column, name: str) -> tuple[float, float]:
    title = f"the region of {name!r}"
    if np.shape(given) != (2,):
        raise InputError(f"{title} is {given!r}; pass its lower and its upper end")
    low, high = (column.number(end, title) for end in given)
    if not -math.inf < low <= high < math.inf:
        raise InputError(f"{title} is {given!r}; its ends must be finite, the lower first")
    return low, high


def _between(low: float, high: float, step: float, name: str) -> HostArray:
    """From `low` in whole steps, as far as `high`."""
    steps = (high - low) / step
    if steps > _LONGEST_AXIS:
        raise InputError(f"the grid has {steps:.3g} steps along {name!r}; pass a wider `spacing`")
    whole = math.floor(steps + _SLACK)
    numbers = low + step * np.arange(whole + 1)
    return numbers.round(10 - math.floor(math.log10(step)))  # so that 0.3 can be looked up


def _typed(numbers: HostArray, column: Column) -> tuple[Any, HostArray]:
    """The cells and labels of a column's numbers. Dates with a time zone are labelled in UTC."""
    if column.kind == "number":
        return numbers, numbers
    lengths = np.round(numbers * 1e6).astype("m8[us]")
    if column.kind == "duration":
        return lengths, lengths
    dates = np.datetime64(0, "us") + lengths
    if column.kind == "time":
        return np.array([date.time() for date in dates.tolist()]), lengths
    if column.zone is None:
        return dates, dates
    return np.array([date.replace(tzinfo=dt.UTC) for date in dates.tolist()]), dates
