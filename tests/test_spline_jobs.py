"""Bounds, grids, draws, other values and more rows."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import polyframe as pf


def truth(X):
    return np.sin(6 * X[..., 0]) * np.cos(4 * X[..., 1])


@pytest.fixture
def noisy(random):
    X = random.random((220, 2))
    return X, truth(X) + random.normal(0, 0.05, len(X)), random.random((30, 2))


def settings(model):
    report = model.report
    return {"kernel": report.kernel, "scale": report.metric, "smoothing": report.smoothing}


# Bounds


@pytest.fixture
def rain(random):
    X = random.random((60, 2))
    return X, np.maximum(30 * truth(X) - 15, 0), random.random((500, 2))


def test_nothing_passes_the_bounds(rain, backend):
    X, y, Q = rain
    free, model = pf.fit_spline(X, y), pf.fit_spline(X, y, bounds=(0, None))
    assert free(Q).min() < -0.1
    assert min(a.min() for a in (model(Q), *model.interval(Q), model.sample(Q[:20], 9))) == 0
    wet = np.maximum(30 * truth(Q) - 15, 0)
    assert np.all(np.abs(model(Q) - wet) <= np.abs(free(Q) - wet))


def test_derivatives_match_the_bounded_values(rain):
    X, y, Q = rain
    model, step = pf.fit_spline(X, y, bounds=(0, y.max())), np.array([1e-6, 0])
    Q = Q[(model(Q + step) > 0) == (model(Q - step) > 0)]
    J = model.jacobian(Q)
    assert 0.2 < np.mean(J == 0) < 0.9
    assert_allclose(J[:, 0], (model(Q + step) - model(Q - step)) / 2e-6, atol=1e-3)
    assert_allclose(model.vjp(Q, np.ones(len(Q))), J, atol=1e-9)
    bend = (model.jacobian(Q + step) - model.jacobian(Q - step)) / 2e-6
    assert_allclose(model.hessian(Q)[:, 0], bend, rtol=1e-3, atol=1e-2)


def test_each_output_has_its_own_bounds(rain):
    X, y, Q = rain
    model = pf.fit_spline(X, pd.DataFrame({"a": y, "b": y}), bounds={"b": (0, None)})
    assert model(Q)[:, 0].min() < 0 == model(Q)[:, 1].min()
    with pytest.raises(pf.InputError, match=r"is -1 in row 0, outside the bounds \(0, inf\)"):
        model.update(Q[:1], [[1, -1]])


@pytest.mark.parametrize(
    ("bounds", "message"),
    [((1, None), "outside the bounds"), ((2, 1), "below the upper"), (0, r"pass \(low, high\)")],
)
def test_bad_bounds_are_refused(rain, bounds, message):
    with pytest.raises(pf.InputError, match=message):
        pf.fit_spline(*rain[:2], bounds=bounds)


# Grids


def test_a_grid_goes_through_netcdf(noisy, tmp_path):
    X, y, _ = noisy
    model = pf.fit_spline(pd.DataFrame(X, columns=["east", "north"]), pd.Series(y, name="depth"))
    model.grid(0.1, (0, 2, 0.25, 0.85)).to_netcdf(tmp_path / "map.nc")
    grid = xr.load_dataset(tmp_path / "map.nc")
    assert dict(grid["depth"].sizes) == {"north": 7, "east": 21}
    cell, place = grid.isel(north=2, east=3), [[0.3, 0.45]]
    assert_allclose([cell["depth"], cell["std"]], [model(place)[0], model.std(place)[0]])
    blanked = grid["depth"].where(grid["std"] < 0.2)
    assert blanked.sel(east=slice(0, 0.9)).notnull().all()
    assert blanked.sel(east=2).isnull().all()


def test_a_grid_covers_the_data_and_can_be_lazy(noisy):
    X, y, _ = noisy
    model = pf.fit_spline(X, np.c_[y, -y])
    grid, lazy = model.grid([0.25, 0.5]), model.grid([0.25, 0.5], chunks={"x": 2})
    assert grid["x"].to_numpy().tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert grid["value"].dims == grid["std"].dims == ("y", "x", "output")
    assert lazy["std"].chunksizes["x"] == (2, 2, 1)
    xr.testing.assert_allclose(lazy.compute(), grid)


def test_a_stray_position_does_not_stretch_the_grid(noisy):
    X, y, _ = noisy
    X[0, 0] = -9999
    with pytest.warns(UserWarning, match="left out 1 of"):
        assert dict(pf.fit_spline(X, y).grid(0.5).sizes) == {"y": 3, "x": 3}


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_grid_of_dates_and_categories(zone, random):
    hours, is_high = random.uniform(0, 48, 80), random.random(80) < 0.5
    times = pd.Timestamp("2020-03-01", tz="UTC") + pd.to_timedelta(hours, unit="h")
    X = pd.DataFrame({"time": times.tz_convert(zone), "site": np.where(is_high, "high", "low")})
    grid = pf.fit_spline(X, np.sin(hours / 8) + is_high).grid(dt.timedelta(hours=12))
    cell = grid["value"].sel(time="2020-03-02T00:00")
    assert_allclose(cell.sel(site=["high", "low"]), np.sin(3) + np.array([1, 0]), atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "positive number"),
        ((1e-7,), "a grid of .* cells needs"),
        (({"x": 1},), "lacks the column 'y'"),
        ((1, {"z": (0, 1)}), "names 'z'"),
        ((1, (1, 0, 0, 1)), "the lower first"),
    ],
)
def test_a_bad_grid_is_refused(field, arguments, message):
    with pytest.raises(pf.InputError, match=message):
        pf.fit_spline(*field[:2], smoothing=0).grid(*arguments)


# Draws


@pytest.mark.parametrize("bounds", [None, (-1.2, 1.2)])
def test_draws_have_the_spread_of_std(noisy, bounds):
    X, y, Q = noisy
    model, Q = pf.fit_spline(X, y, bounds=bounds), 2 * Q - 0.5
    draws, std = model.sample(Q, 600), model.std(Q)
    assert np.abs(np.median(draws, axis=0) - model(Q)).max() < 0.25 * std.max()
    assert_allclose(draws.std(axis=0), std, rtol=0.15, atol=0.01)


def test_a_seed_draws_the_same_functions_anywhere(noisy, backend):
    X, y, Q = noisy
    model = pf.fit_spline(X[:60], np.c_[y, 2 * y][:60])
    draws = model.sample(Q.reshape(5, 6, 2), 3, seed=4)
    assert draws.shape == (3, 5, 6, 2)
    assert_allclose(model.sample(Q[:6], 2, seed=4), draws[:2, 0], atol=1e-7)
    assert np.abs(model.sample(Q[:6], 2, seed=5) - draws[:2, 0]).mean() > 1e-3


def test_draws_on_a_grid_are_labelled(noisy):
    model = pf.fit_spline(pd.DataFrame(noisy[0], columns=["a", "b"]), noisy[1])
    assert model.sample(model.grid(0.5), 4).dims == ("draw", "b", "a")


def test_the_mean_of_an_area_has_an_honest_interval(random):
    """The truths are draws of a Matern process, made by its Cholesky factor."""
    area = np.stack(np.meshgrid(*[np.linspace(0.3, 0.7, 8)] * 2), axis=-1).reshape(-1, 2)
    X = random.random((120, 2))
    scaled = np.linalg.norm(np.r_[X, area][:, None] - np.r_[X, area], axis=2) / 0.15
    truths = np.linalg.cholesky((1 + scaled) * np.exp(-scaled)) @ random.normal(size=(184, 150))
    model = pf.fit_spline(X, truths[:120] + random.normal(0, 0.1, (120, 150)))
    low, high = np.quantile(
        model.sample(area, 60).mean(axis=1), [0.05, 0.95], axis=0, method="weibull"
    )
    means = truths[120:].mean(axis=0)
    assert 0.83 < np.mean((low < means) & (means < high)) < 0.97


# Other values, and more rows


def refuse_to_factorise(monkeypatch, backend, size):
    cholesky = backend.cholesky

    def small_only(matrix):
        assert matrix.shape[-1] < size
        return cholesky(matrix)

    monkeypatch.setattr(backend, "cholesky", small_only)


@pytest.mark.parametrize("steps", [[201, 202], [220]])
def test_an_update_is_a_fresh_fit_that_factorises_nothing(noisy, steps, backend, monkeypatch):
    X, y, Q = noisy
    model = first = pf.fit_spline(X[:200], y[:200])
    before = first(Q)
    fresh = pf.fit_spline(X[: steps[-1]], y[: steps[-1]], **settings(model))
    refuse_to_factorise(monkeypatch, backend, 100)
    for start, stop in zip([200, *steps], steps, strict=False):
        model = model.update(X[start:stop], y[start:stop])
    assert_allclose(model(Q), fresh(Q), atol=1e-8)
    assert_allclose(model.std(Q), fresh.std(Q), rtol=0.2)
    assert model.report.residuals.shape == (steps[-1],)
    assert_allclose(first(Q), before, atol=0)


def test_an_update_averages_a_repeated_row(field):
    X, y, _ = field
    model = pf.fit_spline(X, y, smoothing=0).update(X[0], y[0] + 1)
    assert model(X[:1]) == pytest.approx(y[0] + 0.5)


def test_an_update_keeps_a_surprise_and_leaves_old_outliers_out(noisy):
    X, y, Q = noisy
    with pytest.warns(UserWarning, match="left out 1 of"):
        model = pf.fit_spline(X, np.r_[-999, y[1:]])
    for count in (1, 20):
        more = model.update(Q[:count], truth(Q[:count]) + np.eye(count)[0] * 3)
        assert more.report.outliers.tolist() == [0]
        assert (more(Q[:1]) - model(Q[:1]))[0] > 0.1
        assert abs(more(X[:1]) - truth(X[0]))[0] < 1


def test_an_update_refuses_a_new_level():
    model = pf.fit_spline({"x": np.arange(8), "kind": [*"abababab"]}, np.arange(8) % 3)
    with pytest.raises(pf.InputError, match="'kind' of `X` has a level"):
        model.update({"x": [1], "kind": ["c"]}, [0])


def test_other_values_factorise_nothing(noisy, backend, monkeypatch, random):
    X, y, Q = noisy
    weights = random.integers(0, 3, len(X))
    other = np.c_[truth(X[:, ::-1]), y] + random.normal(0, 0.05, X.shape)
    model = pf.fit_spline(X, y, weights=weights)
    fresh = pf.fit_spline(X, other, weights=weights, **settings(model))
    refuse_to_factorise(monkeypatch, backend, 100)
    model = model.with_values(other)
    assert_allclose(model(Q), fresh(Q), atol=1e-8)
    assert_allclose(model.std(Q), fresh.std(Q), rtol=1e-4)


def test_other_values_are_matched_by_name(field):
    X, y, Q = field
    model = pf.fit_spline(X, {"a": y, "b": y**2}, smoothing=0)
    assert_allclose(model.with_values({"b": y**2, "a": y})(Q), model(Q), atol=1e-9)
    assert model.with_values({"c": y, "d": y}).schema.output_names == ("c", "d")


def test_a_loaded_model_can_do_it_all(noisy, tmp_path):
    X, y, Q = noisy
    model = pf.fit_spline(X[:200], y[:200], bounds=(-2, 1.2)).update(X[200], y[200])
    model.save(tmp_path / "model")
    loaded = pf.load(tmp_path / "model")
    ours, theirs = (m.update(X[201:], y[201:]).sample(3 * Q, 2) for m in (loaded, model))
    assert_allclose(ours, theirs, atol=1e-6)
    assert ours.max() == 1.2


def test_a_region_starts_with_west_and_east_though_latitude_comes_first(random):
    frame = {"lat": random.uniform(0, 40, 50), "lon": random.uniform(0, 80, 50)}
    grid = pf.fit_spline(frame, frame["lat"], lonlat=("lon", "lat")).grid(10, (10, 70, 0, 30))
    assert grid["lon"].values[[0, -1]].tolist() == [10, 70]
    assert grid["lat"].values[[0, -1]].tolist() == [0, 30]
