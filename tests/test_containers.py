"""Labels that say one order and positions that say another give the labels' answer, or an error."""

from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import polyframe as pf

EAST, NORTH = np.linspace(0, 1, 4), np.linspace(0, 1, 3)
CELLS = np.stack(np.meshgrid(EAST, NORTH), axis=-1)


@pytest.fixture
def frame(field):
    return pd.DataFrame(field[0], columns=["east", "north"])


@pytest.fixture
def package(frame, field):
    return pf.Package(frame, field[1])


@pytest.fixture
def grid():
    coordinates = {"north": ("north", NORTH, {"units": "km"}), "east": EAST}
    return xr.Dataset({"land": (("north", "east"), np.ones((3, 4)))}, coordinates)


def test_a_dictionary_of_meshgrids_keeps_its_shape(package):
    for sparse in (False, True):
        east, north = np.meshgrid(EAST, NORTH, sparse=sparse)
        assert_array_equal(package({"north": north, "east": east}), package(CELLS))
    assert_array_equal(package({"north": 0.5, "east": EAST}), package(CELLS[1]))


def test_a_dictionary_of_tensors_keeps_its_graph(package):
    east = torch.tensor(EAST, requires_grad=True)
    package({"north": torch.tensor(0.5).double(), "east": east}).sum().backward()
    assert_allclose(east.grad, package.jacobian(CELLS[1])[:, 0])


def test_a_data_array_is_read_by_its_labels(field, frame, package):
    X, y, _ = field
    points = xr.DataArray(X[:, ::-1], {"site": range(40), "axis": ["north", "east"]})
    for query in (points, points.T):
        xr.testing.assert_allclose(package(query), xr.DataArray(y, {"site": range(40)}))
    assert_allclose(pf.Package(points, y)(frame), y)
    with pytest.raises(pf.InputError, match=r"lacks the columns \['north'\]"):
        package(points.assign_coords(axis=["up", "east"]))


def test_a_dataset_whose_inputs_are_its_coordinates(package, grid):
    for query in (grid, grid.land, grid.coords, (grid.north, grid.east), dict(grid.coords)):
        found = package(query)
        xr.testing.assert_identical(found.coords.to_dataset(), grid.coords.to_dataset())
        assert found.dims == ("north", "east")
        assert_allclose(found, package(CELLS))
    assert package(grid.transpose()).dims == ("east", "north")
    assert_allclose(package({"east": grid.east, "north": 0.5}), package(CELLS[1]))


def test_every_answer_is_labelled(frame, grid, random):
    package, G = pf.Package(frame, random.random((40, 2))), random.random((3, 4, 2))
    for lazy in (False, True):
        query = grid.chunk(east=3) if lazy else grid
        found = package.hessian(query)
        assert found.dims == ("north", "east", "output", "input", "input_2")
        assert found.input.values.tolist() == ["east", "north"]
        assert isinstance(found.data, da.Array) == lazy
        assert_allclose(found, package.hessian(CELLS))
        assert_allclose(package.vjp(query, G), package.vjp(CELLS, G))
        assert_allclose(package.vjp(query, package(query).T), package.vjp(CELLS, package(CELLS)))
    stack = pf.Package(frame, random.random((5, 40, 1)))
    assert_allclose(stack(grid), stack(CELLS.reshape(12, 2)).reshape(5, 3, 4, 1))
    inside = pf.Domain(frame, dim=2, radius=0.3).contains
    assert_array_equal(inside(grid.chunk(north=1)), inside(CELLS))


def test_a_chunked_dataset_is_not_computed(package):
    axis = np.linspace(0, 1, 10**6)
    land = da.ones((10**6, 10**6), chunks=(10**5, 10**5))
    huge = xr.Dataset({"land": (("north", "east"), land)}, {"north": axis, "east": axis})
    assert package.std(huge).data.chunks == land.chunks


def test_columns_without_names_are_not_guessed(field, grid):
    package = pf.Package(*field[:2])
    assert_allclose(package((grid.east, grid.north)).T, package(CELLS))
    for query in (grid, {"north": 0.5, "east": 0.1}):
        with pytest.raises(pf.InputError, match="the training data had none"):
            package(query)


def test_dask_blocks_of_unknown_size(field, frame, package):
    X, lazy = field[0], da.from_array(field[0], 9)
    chosen, rows = X[X[:, 0] > 0.3] + 0.01, dd.from_pandas(frame, 4)[["north", "east"]]
    for query in (lazy[lazy[:, 0] > 0.3] + 0.01, rows[rows.east > 0.3] + 0.01):
        for method in (package, package.std, package.jacobian, package.hessian):
            assert_allclose(method(query).compute(scheduler="sync"), method(chosen), atol=1e-9)
        G = chosen[:, 0]
        assert_allclose(package.vjp(query, G).compute(), package.vjp(chosen, G))


FITS = {
    "fit_spline": pf.fit_spline,
    "fit_cascade": lambda X, y, **more: pf.fit_cascade(X, y, epochs=2, members=2, **more),
    "fit_domain": lambda X, _: pf.fit_domain(X).score,
    "fit_embedding": lambda X, _: pf.fit_embedding(X),
}
every_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
fits_of_values = pytest.mark.parametrize("fit", list(FITS.values())[:2], ids=list(FITS)[:2])
quiet = pytest.mark.filterwarnings("ignore::UserWarning")


@quiet
@every_fit
def test_every_fit_takes_every_container(fit, field, frame, grid):
    X, y, _ = field
    expected = fit(frame, y)(CELLS)
    for table in (
        pa.table(frame),
        pl.from_pandas(frame),
        frame.to_records(index=False),
        frame.to_xarray(),
        xr.DataArray(X, {"site": range(40), "axis": ["east", "north"]}),
        dd.from_pandas(frame, 3),
    ):
        assert_allclose(fit(table, y)(grid), expected, atol=1e-9)


@quiet
@every_fit
def test_a_raw_table_ships_as_one_file(fit, frame, field, random, tmp_path):
    raw = frame.assign(
        town=random.choice(["Bern", "Oslo"], 40),
        day=pd.Timestamp("2020", tz="UTC") + pd.to_timedelta(frame.east, "D"),
        open=frame.north > 0.5,
    )
    answer = fit(pa.table(raw), field[1])
    getattr(answer, "__self__", answer).save(tmp_path / "model")
    opened = pf.load(tmp_path / "model")
    again = getattr(opened, "score", opened)
    assert opened.schema.names == tuple(raw.columns)
    assert_allclose(again(raw.iloc[:, ::-1]), answer(pa.table(raw)), atol=1e-9)
    assert_allclose(again(raw.iloc[3].to_dict()), answer(raw)[3:4], atol=1e-6)
    assert not np.isnan(again(raw.assign(town="Lima"))).any()
    assert np.isnan(again(raw.assign(town=None))).all()


@fits_of_values
def test_values_sorted_differently_from_x_are_refused(fit, field, frame):
    values = xr.DataArray(field[1], {"index": range(40)})
    for X in (frame, frame.to_xarray(), frame.to_xarray().to_dataarray().T):
        with pytest.raises(pf.InputError, match=r"`X` and `Y`.*labels in different orders"):
            fit(X, values.sortby(values))


@fits_of_values
def test_times_fitted_in_one_unit_and_queried_in_another(fit):
    times = pl.DataFrame({"t": np.datetime64("2024-01-01", "us") + np.arange(200) * 60_000_000})
    model = fit(times, np.sin(np.arange(200) / 20))
    assert_array_equal(model(times.cast(pl.Datetime("ns"))), model(times))


@pytest.mark.parametrize("fit", [pf.fit_spline, partial(pf.fit_cascade, members=3)])
def test_integer_ids_and_zip_codes_are_categories(fit, random):
    ids, effects = random.integers(0, 6, 300), np.array([3.0, -2, 5, 0, -4, 1])
    for labels in (pd.Categorical(10 * ids), [f"0{2100 + 10 * i}" for i in ids]):
        model = fit(table := pd.DataFrame({"id": labels}), effects[ids])
        assert model.schema.columns[0].kind == "category"
        assert_allclose(model(table), effects[ids], atol=0.2)
    with pytest.raises(pf.InputError, match=r"\['id'\] of `centres` do not have a numeric type"):
        pf.Package(table, effects[ids])


@fits_of_values
def test_the_mask_of_a_dask_array_is_kept(fit, field):
    X, y = da.from_array(field[0], 9), np.where(np.arange(40) == 23, -9999, field[1])
    with pytest.raises(pf.InputError, match="`Y` has nan in row 23"):
        fit(X, da.ma.masked_equal(da.from_array(y, 7), -9999))


@fits_of_values
def test_a_models_errors_on_dask_blocks_of_unknown_size(fit, field, random):
    model, lazy = fit(field[0], random.normal(field[1], 0.1)), da.from_array(field[2], 9)
    chosen = field[2][field[2][:, 0] > 0.3]
    for method in (model.std, model.jacobian, lambda X: model.interval(X)[1]):
        assert_allclose(method(lazy[lazy[:, 0] > 0.3]).compute(), method(chosen), atol=1e-6)


@fits_of_values
def test_the_field_of_a_record_array_on_torch(fit, field):
    records = np.zeros(40, [("flag", "u1"), ("place", "f8", 2), ("value", "f8")])
    records["place"], records["value"] = field[:2]
    found = fit(records["place"], records["value"], backend="torch:cpu")(records["place"])
    assert_allclose(found, fit(*field[:2], backend="torch:cpu")(field[0]), atol=1e-6)


@fits_of_values
def test_nan_in_a_row_of_weight_0_is_left_out(fit, field):
    X, y, queries = field
    model = fit(np.r_[X, [[np.nan, 0]]], [*y, np.nan], weights=[1] * 40 + [0])
    assert_allclose(model(queries), fit(X, y)(queries), atol=1e-6)


def test_nan_among_string_labels_is_no_class():
    with pytest.raises(pf.InputError, match="no label in row 2"):
        pf.fit_cascade(range(4), ["a", "b", np.nan, "a"], loss="cross-entropy")


@fits_of_values
def test_outputs_keep_their_names(fit, frame, grid):
    model = fit(frame, pd.DataFrame({"rain": frame.east, "wind": frame.north}))
    assert_allclose(model(grid).sel(output="wind"), model(CELLS)[..., 1], atol=1e-6)
    assert fit(frame, frame.east.rename("rain"))(grid).name == "rain"
