"""Labels that say one order and positions that say another give the labels' answer, or an error."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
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
