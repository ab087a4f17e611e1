"""One table gives one dataset, and one schema reads it again, whichever library holds it."""

import datetime as dt
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr
from numpy.testing import assert_array_equal

import polyframe as pf
from polyframe.data import Column, Schema, read_dataset
from polyframe.data.blocks import read_blocks
from polyframe.storage import Nested

NAN = np.nan
CELLS = {
    "size": [1.5, None, -2.0, 4.0],
    "count": [3, 1, None, 2],
    "open": [True, False, None, True],
    "town": ["Oslo", "Bern", None, "Oslo"],
    "when": [dt.datetime(1970, 1, 2, 0, 0, 0, 250_000), None, *[dt.datetime(1969, 12, 31)] * 2],
    "day": [dt.date(1970, 1, 3), None, dt.date(1970, 1, 1), dt.date(1971, 1, 1)],
    "clock": [dt.time(1), dt.time(0, 0, 30), None, dt.time(12)],
    "wait": [dt.timedelta(minutes=1), None, dt.timedelta(seconds=-0.5), dt.timedelta(1)],
}
CELLS = {name: cells * 3 for name, cells in CELLS.items()}
NUMBERS = np.tile(
    [
        [1.5, 3, 1, 1, 86_400.25, 172_800, 3600, 60],
        [NAN, 1, 0, 0, NAN, NAN, 30, NAN],
        [-2, NAN, NAN, NAN, -86_400, 0, NAN, -0.5],
        [4, 2, 1, 1, -86_400, 31_536_000, 43_200, 86_400],
    ],
    (3, 1),
)
HOLDERS = {
    "dictionary": dict,
    "records": lambda cells: pl.DataFrame(cells).to_dicts(),
    "pandas": pd.DataFrame,
    "pandas objects": lambda cells: pd.DataFrame(cells, dtype=object),
    "pandas nullable": lambda cells: pd.DataFrame(cells).convert_dtypes(),
    "pandas category": lambda cells: pd.DataFrame(cells).astype({"town": "category"}),
    "pandas on arrow": lambda cells: pa.table(cells).to_pandas(types_mapper=pd.ArrowDtype),
    "series": lambda cells: dict(pd.DataFrame(cells).items()),
    "record array": lambda cells: pd.DataFrame(cells).to_records(index=False),
    "polars": pl.DataFrame,
    "polars enum": lambda cells: pl.DataFrame(cells).cast({"town": pl.Enum(["X", "Oslo", "Bern"])}),
    "polars lazy": pl.LazyFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow dictionary": lambda c: pa.table(c | {"town": pa.array(c["town"]).dictionary_encode()}),
    "xarray": lambda cells: xr.Dataset.from_dataframe(pd.DataFrame(cells)),
    "dask": lambda cells: dd.from_pandas(HOLDERS["pandas on arrow"](cells), 2),
}
every_holder = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)


@pytest.fixture(scope="module")
def schema():
    return read_dataset(CELLS, missing_inputs=True).schema


@every_holder
def test_every_library_gives_one_dataset(hold, schema):
    data = read_dataset(hold(CELLS), missing_inputs=True)
    assert_array_equal(data.X, NUMBERS)
    assert data.schema == schema
    kinds = "number number boolean category datetime datetime time duration"
    assert [column.kind for column in schema.columns] == kinds.split()
    assert schema.columns[3] == Column("category", ("Bern", "Oslo"), missing=True)


@every_holder
@pytest.mark.parametrize("rows", [slice(None), slice(0, 1), slice(1, 2), slice(2, 3)])
def test_a_query_is_read_by_name(hold, rows, schema):
    cells = {name: CELLS[name][rows] for name in reversed(CELLS)} | {"other": CELLS["town"][rows]}
    if rows.stop == 3 and hold is HOLDERS["arrow dictionary"]:
        cells["town"] = pa.array(cells["town"], pa.string())
    assert_array_equal(schema.read(hold(cells))[0], NUMBERS[rows])


def test_single_rows_in_any_form(schema):
    frame = pd.DataFrame(CELLS)
    for i in range(4):
        row = frame.iloc[i]
        for query in (
            row,
            row.to_dict(),
            row.tolist(),
            row.to_numpy(),
            [row],
            frame.to_records()[i],
        ):
            assert_array_equal(schema.read(query)[0], NUMBERS[i : i + 1])
    text = frame.iloc[0].to_dict() | {"size": "1.5", "day": "1970-01-03", "clock": "01:00"}
    assert_array_equal(schema.read(text | {"count": Decimal(3), "open": "true"})[0], NUMBERS[:1])
    assert schema.read(text | {"town": "Rome"})[0][0, 3] == 2


def test_a_schema_is_stored(schema):
    field = Nested(Schema)
    assert field.read(field.write(schema), {}) == schema


def test_times_agree_in_every_unit_and_zone():
    times = pd.Series(pd.date_range("2021-03-27 22:00:00.125", periods=12, freq="h", tz="UTC"))
    data = read_dataset(pl.from_pandas(times.to_frame("t")))
    for unit in ("ms", "us", "ns"):
        local = times.dt.tz_convert("Europe/Oslo").dt.as_unit(unit).to_frame("t")
        for query in (local, pl.from_pandas(local), pa.table(local), local.to_dict("records")):
            assert_array_equal(data.schema.read(query)[0], data.X)
        assert_array_equal(data.schema.read(local[:2])[0], data.X[:2])
    with pytest.raises(pf.InputError, match="'t' of `X` has no time zone, and was fitted in UTC"):
        data.schema.read({"t": times.dt.tz_localize(None)})


def test_ids_are_labels_in_any_type():
    frame = pd.DataFrame({"id": pd.Categorical([70, 5, 70]), "zip": ["02139", "10001", "10001"]})
    schema = read_dataset(frame.assign(x=0.5)).schema
    labels, codes = [[5, 2139, 0.5], [70, 10001, 1], [6, 1, 2]], [[0, 0, 0.5], [1, 1, 1], [2, 2, 2]]
    for hold in (list, np.array, torch.tensor, lambda a: pd.DataFrame(a, columns=schema.names)):
        assert_array_equal(schema.read(hold(labels))[0], codes)
    assert_array_equal(schema.read({"id": "70", "zip": "2139", "x": 0})[0], [[1, 2, 0]])


def test_numbers_and_dates_left_as_text_are_read_or_refused():
    days = [dt.date(2024, 1, 1) + dt.timedelta(i) for i in range(30)]
    clean = {"x": np.arange(30) / 4, "day": days}
    text = {name: list(map(str, cells)) for name, cells in clean.items()}
    assert_array_equal(read_dataset(text).X, read_dataset(clean).X)
    for odd, cells in [
        ("0,0", [cell.replace(".", ",") for cell in text["x"]]),
        ("n/a", [*map(str, range(29)), "n/a"]),
        ("01/01/2024", [f"{day:%d/%m/%Y}" for day in days]),
    ]:
        with pytest.raises(pf.InputError, match=f"'x' of `X` holds .* as text, and '{odd}'"):
            read_dataset({"x": cells})
        assert len(read_dataset({"x": pd.Categorical(cells)}).schema.columns[0].levels) == 30
    zips = [*map(str, range(10_000, 10_029)), "unknown"]
    years = ["<1", *map(str, range(1, 21)), ">20"] * 20
    for cells in (zips, years):
        assert read_dataset({"x": cells}).schema.columns[0].kind == "category"


def test_text_that_looks_the_same_is_one_level():
    data = read_dataset({"town": ["K\u00f6ln", "Ko\u0308ln", " K\u00f6ln ", "Bern"]})
    assert data.X[:, 0].tolist() == [1, 1, 1, 0]
    assert data.schema.read({"town": "Ko\u0308ln".encode()})[0] == 1


def test_names_need_not_be_strings():
    frame = pd.DataFrame([[1.0, "a", 3], [2.0, "b", 4]] * 6, columns=[7, ("x", 1), 0])
    data = read_dataset(frame, pd.DataFrame({5: range(12), "v": 1}), periods={0: 24})
    assert (data.schema.names, data.output_names) == ((7, ("x", 1), 0), (5, "v"))
    assert [column.period for column in data.schema.columns] == [None, None, 24]
    for rows in (2, 12):
        assert_array_equal(data.schema.read(frame.iloc[:rows, ::-1])[0], data.X[:rows])


def test_outputs_named_by_dates_are_stored_and_matched():
    Y = pd.DataFrame(np.eye(3), columns=pd.date_range("2024", periods=3))
    field = Nested(Schema)
    schema = field.read(field.write(read_dataset(range(3), Y).schema), {})
    assert_array_equal(read_dataset(range(3), Y.iloc[:, ::-1], schema=schema).Y, Y)


def test_half_precision_tensors():
    data = read_dataset(torch.ones((3, 2), dtype=torch.bfloat16), torch.ones(3).half())
    assert (data.single, data.X.sum(), data.backend.name) == (True, 6, "torch")


def test_rows_of_weight_0_teach_nothing():
    X = {"x": [1, NAN, 3, 4], "town": ["b", "a", "c", "b"]}
    data = read_dataset(
        X, ["u", NAN, "v", "u"], weights=[1, 0, 2, 1], labels=True, groups=[*"zyxz"]
    )
    assert data.schema.columns == (Column(), Column("category", ("b", "c")))
    found = [data.kept, data.classes, data.Y[:, 0], data.groups, data.weights[:, 0]]
    assert [a.tolist() for a in found] == [[0, 2, 3], [*"uv"], [0, 1, 0], [1, 0, 1], [1, 2, 1]]


def test_a_cell_of_weight_0_is_a_missing_output():
    Y, weights = [[1, NAN], [7, NAN], [3, 4]], [[2, 1], [0, 0], [0, 5]]
    data = read_dataset([1, 2, 3], Y, weights=weights, missing_outputs=True)
    assert_array_equal(data.Y, [[1, NAN], [NAN, 4]])
    assert_array_equal(data.weights, [[2, 1], [0, 5]])
    assert data.kept.tolist() == [0, 2]


def test_a_mapped_file_is_left_in_place(tmp_path):
    X = np.memmap(tmp_path / "X", np.uint8, "w+", shape=(5, 2))
    data = read_dataset(X, range(5), weights=[1, 0, 1, 1, 1], in_place=True)
    assert np.shares_memory(data.X, X)
    assert (len(data.Y), data.kept.tolist()) == (5, [0, 2, 3, 4])


def test_grids_train_as_rows():
    x, y = np.meshgrid([1, 2, 3], [10, 20])
    grid = xr.DataArray(x + y, {"y": [10, 20], "x": [1, 2, 3]}, name="z")
    for X, Y in [
        ({"y": y, "x": x}, x + y),
        ({"y": y[:, :1], "x": x[0]}, (x + y).ravel()),
        (grid.coords, grid.T),
        ((grid.y, grid.x), grid),
        (grid.to_dataset()[["y", "x"]], grid.to_dataset()),
    ]:
        data = read_dataset(X, Y)
        assert data.schema.names == ("y", "x")
        assert_array_equal(np.c_[data.X, data.Y], np.stack([y, x, x + y], -1).reshape(6, 3))
    assert data.output_names == ("z",)


def test_blocks_are_read_like_the_whole(random):
    frame = pd.DataFrame({"x": random.random(60), "town": np.repeat([*"cab"], 20), "y": range(60)})
    weights, groups = np.arange(60) % 3 * (np.arange(60) > 20), np.arange(60) // 7
    lazy = dd.from_pandas(frame, 4)
    whole = read_dataset(frame[["x", "town"]], frame.y, weights=weights, groups=groups)
    for Y in (lazy.y, lazy.y.repartition(npartitions=3), frame.y):
        blocks = read_blocks(
            lazy[["x", "town"]], Y, weights=da.from_array(weights, 7), groups=groups
        )
        found = blocks.sample(100, 0)
        assert blocks.schema == found.schema == whole.schema
        for name in ("X", "Y", "weights", "kept"):
            assert_array_equal(getattr(found, name), getattr(whole, name))
        assert_array_equal(found.groups, groups[whole.kept])
    X = da.from_array(np.where(np.arange(60) == 47, NAN, 1), 9)
    with pytest.raises(pf.InputError, match="nan in row 47"):
        read_blocks(X, frame.y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": {"a": [1, None], "b": [1, 2], "c": [None, 1]}}, r"row 0, column 'c'.*\['a'\]"),
        ({"X": {"a": [1, np.inf]}, "missing_inputs": True}, "inf in row 1, column 'a'"),
        ({"X": {"a": [1.5, "n/a"]}}, "'a' of `X` mixes cells such as 1.5 and 'n/a'"),
        ({"X": {"a": [object(), object()]}}, "objects of the type object"),
        ({"X": pl.DataFrame({"a": [[1], [2]]})}, "several values in a cell"),
        ({"X": {"a": [1, 2], "b": [1, 2, 3]}}, "unlike shapes"),
        ({"X": pd.DataFrame({"a": []})}, "at least one row"),
        ({"X": np.ones((2, 2, 2))}, r"must be \(rows, columns\)"),
        ({"Y": [1, 2, 3]}, "2 rows and `Y` 3"),
        ({"Y": ["a", "b"]}, "holds text.*loss='cross-entropy'"),
        ({"Y": [1, NAN], "missing_outputs": True}, "`Y` has nan in row 1"),
        ({"Y": {"u": [1, 2], "v": [NAN, NAN]}, "missing_outputs": True}, "'v' of `Y` has no obs"),
        ({"Y": [0.5, 1], "labels": True}, "strings or whole numbers"),
        ({"weights": [1, -1]}, "must not be negative"),
        ({"weights": [0, 0]}, "all zero"),
        ({"weights": [1, NAN]}, "`weights` has nan in row 1"),
        ({"groups": ["a", None]}, "no group in row 1"),
        ({"lonlat": ("lat", "lon")}, "'lon' of `X` holds the latitude 120"),
        ({"lonlat": ("lon", "y")}, "`lonlat` names 'y'"),
        ({"lonlat": ("lon", 0)}, "two different columns"),
        ({"lonlat": "lon"}, "pass two columns"),
        ({"periods": {"lon": 0}}, "must be a positive number"),
        ({"periods": [24]}, "pass a dictionary"),
    ],
)
def test_bad_training_data_is_refused(arguments, message):
    with pytest.raises(pf.InputError, match=message):
        read_dataset(**{"X": {"lon": [120, 0], "lat": [10, 20]}} | arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": "big"}, "'size' of `X` holds text such as 'big'; it must hold numbers"),
        ({"when": 1e18}, "'when' of `X` holds numbers.*it must hold dates"),
        ({"size": dt.date.today()}, "holds dates"),
        ({"town": 1}, "pass the labels, not codes"),
    ],
)
def test_a_query_of_other_types_is_refused(schema, change, message):
    frame = pd.DataFrame(CELLS).assign(**change)
    for query in (frame, frame[:1], frame.iloc[0].to_dict()):
        with pytest.raises(pf.InputError, match=message):
            schema.read(query)


def test_a_query_past_a_pole_is_refused():
    schema = read_dataset([[0, 90], [400, -90]], lonlat=(0, 1)).schema
    for query in ([10, 90.5], np.array([[0, NAN], [10, -91.0]]), torch.tensor([10, 95.0])):
        with pytest.raises(pf.InputError, match="from -90 to 90"):
            schema.read(query)
