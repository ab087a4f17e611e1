"""fit_spline on small, awkward and large data."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RBFInterpolator

import polyframe as pf

FIVE = np.array([[0, 0], [2, 0], [0, 2], [2, 2], [1, 0.5]]), np.array([0.0, 1, 2, 0, 3])


def truth(X):
    return np.sin(3 * X[:, 0]) + np.cos(4 * X[:, -1])


def rmse(model, X):
    return np.sqrt(np.mean((model(X) - truth(X)) ** 2))


def test_no_smoothing_is_scipys_thin_plate_spline(backend, field):
    X, y, queries = field
    model = pf.fit_spline(X, y, smoothing=0, scale="none")
    assert model.report.smoothing == model.report.noise == 0
    assert_allclose(model(queries), RBFInterpolator(X, y)(queries), atol=1e-9)
    assert_allclose(pf.fit_spline(X, y)(X), y, atol=1e-4)


def test_the_chosen_smoothing_has_the_least_leave_one_out_error(random):
    X, weights = random.random((150, 2)), random.uniform(0.2, 5, 150)
    y = truth(X) + random.normal(0, 0.1, 150) / np.sqrt(weights)
    chosen = pf.fit_spline(X, y, weights=weights).report
    assert chosen.noise == pytest.approx(0.1, rel=0.15)
    same = {"weights": weights, "kernel": chosen.kernel, "scale": chosen.metric}
    for factor in (0.001, 100):
        other = pf.fit_spline(X, y, smoothing=chosen.smoothing * factor, **same).report
        assert other.loo_error > chosen.loo_error


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-6])
def test_repeats_are_averaged(backend, gap):
    model = pf.fit_spline([*FIVE[0], [1 + gap, 0.5]], [*FIVE[1], 5], smoothing=0)
    assert_allclose(model([1, 0.5]), [4], atol=1e-4)
    assert np.abs(model(np.mgrid[0:2:20j, 0:2:20j].T)).max() < 5


def test_a_weight_counts_as_repeated_rows(field):
    X, y, queries = field
    weights = np.arange(40) % 3
    weighted = pf.fit_spline(X, y, weights=weights, smoothing=0.01)
    repeated = pf.fit_spline(X.repeat(weights, axis=0), y.repeat(weights), smoothing=0.01)
    assert_allclose(weighted(queries), repeated(queries), atol=1e-9)


def test_offsets_units_and_row_order_do_not_matter(field, random):
    X, y, queries = field
    plain, shift, order = pf.fit_spline(X, y), [4.3e5, 6.1e6], random.permutation(40)
    assert_allclose(
        pf.fit_spline(50 * X + shift, y)(50 * queries + shift), plain(queries), atol=1e-6
    )
    assert_allclose(pf.fit_spline(X, y + 978_000)(queries) - 978_000, plain(queries), atol=1e-6)
    assert_allclose(pf.fit_spline(X[order], y[order])(queries), plain(queries), atol=1e-12)
    stretched = pf.fit_spline(X * [1, 1e4], y)
    assert rmse(lambda X: stretched(X * [1, 1e4]), queries) < 1.2 * rmse(plain, queries)


@pytest.mark.parametrize(
    ("X", "y", "query", "expected"),
    [
        ([[1, 2]], [7], [3, 4], 7),
        ([[1, 2]] * 30, [6, 8] * 15, [3, 4], 7),
        ([0, 1], [1, 3], [0.5], 2),
        ([[0, 0], [1, 0], [0, 1]], [0, 1, 2], [1, 1], 3),
        ([[t, 9] for t in range(6)], [2 * t + 1 for t in range(6)], [2.5, 9], 6),
        (FIVE[0], [4] * 5, [0.3, 0.1], 4),
        (np.c_[np.tile(np.eye(3), (4, 1)), np.arange(12)], np.arange(12) * 2, [0, 1, 0, 2.5], 5),
        (np.eye(20)[:5], np.arange(5), np.eye(20)[3], 3),
    ],
)
def test_degenerate_data_is_ordinary(backend, X, y, query, expected):
    assert_allclose(pf.fit_spline(X, y)(query), [expected], atol=1e-8)


@pytest.mark.parametrize("rows", [400, 1500])
def test_rough_float32_data_gets_its_values_back(random, rows):
    X = np.mgrid[:20, :20].reshape(2, -1).T if rows == 400 else random.random((rows, 2))
    X, y = X.astype("f4"), random.random(rows).astype("f4")
    found = pf.fit_spline(X, y, smoothing=0)(X)
    assert found.dtype == np.float32
    assert_allclose(found, y, atol=1e-4)


@pytest.mark.parametrize(
    "kernel",
    [pf.Kernel(), pf.Kernel.from_cutoff(0.1, exact=True), *map(pf.Kernel.classical, (1, 3, 5))],
    ids=repr,
)
@pytest.mark.parametrize(("rows", "noise"), [(200, 0), (600, 0.05)])
def test_any_kernel_fits(random, kernel, rows, noise):
    X, queries = random.random((2, rows, 2))
    model = pf.fit_spline(X, 1e5 + truth(X) + random.normal(0, noise, rows), kernel=kernel)
    assert rmse(lambda X: model(X) - 1e5, queries) < 0.015 + noise / 2


@pytest.mark.parametrize(("rows", "inputs"), [(200, 1), (600, 2), (300, 5)])
def test_every_method_is_in_the_callers_units(backend, random, rows, inputs):
    units = 10.0 ** np.arange(inputs)
    X, queries = random.random((rows, inputs)), random.uniform(0.1, 0.9, (20, inputs))
    model = pf.fit_spline(X * units, np.c_[truth(X), -truth(X)])
    at, steps = queries * units, 1e-6 * np.diag(units)
    assert_allclose(model(at)[:, 0], truth(queries), atol=0.02)
    for function, derivative in [(model, model.jacobian), (model.jacobian, model.hessian)]:
        changes = np.stack([(function(at + h) - function(at - h)) / 2e-6 for h in steps], axis=-1)
        assert_allclose(derivative(at) * units, changes, atol=1e-3 * np.abs(changes).max())
    assert_allclose(
        model.vjp(at, np.ones((20, 2)) * [3, 1]), 2 * model.jacobian(at)[:, 0], atol=1e-7
    )
    assert (model.std(at) < model.std(at + 2 * units)).all()
    at[3, 0] = np.nan
    for method in (model, model.jacobian, model.hessian, model.std):
        assert_array_equal(np.isnan(method(at)).reshape(20, -1).all(axis=1), np.arange(20) == 3)
        assert len(method(at[:0])) == 0
    assert_allclose(pickle.loads(pickle.dumps(model.to("numpy")))(at), model(at), atol=1e-7)


@pytest.mark.parametrize(("rows", "inputs"), [(400, 2), (20_000, 1), (20_000, 2), (1200, 5)])
def test_intervals_cover_noisy_data(random, rows, inputs):
    X, queries = random.random((rows, inputs)), random.random((4000, inputs))
    model = pf.fit_spline(X, truth(X) + random.normal(0, 0.1, rows))
    errors = model(queries) - truth(queries) - random.normal(0, 0.1, 4000)
    assert (
        0.93
        < np.mean(np.abs(errors) < 1.96 * np.hypot(model.std(queries), model.report.noise))
        < 0.97
    )
    assert model.report.loo_error == pytest.approx(errors.std(), rel=0.1)
    assert rmse(model, queries) < 0.7 * rows**-0.4 * inputs


def test_a_model_is_differentiable_by_autograd(random):
    X = random.random((600, 2))
    model, queries = pf.fit_spline(X, truth(X)), torch.tensor(X[:50] + 0.01, requires_grad=True)
    model(queries).sum().backward()
    assert_allclose(queries.grad, model.jacobian(queries.detach()), atol=1e-9)


def test_no_smoothing_interpolates_in_many_dimensions(random):
    X = random.random((700, 6))
    assert_allclose(pf.fit_spline(X, truth(X), smoothing=0)(X), truth(X), atol=1e-8)


def test_dataframes_and_tensors(field):
    X, y, queries = field
    frame, expected = pd.DataFrame(X, columns=["e", "n"]), pf.fit_spline(X, y)(queries)
    assert_allclose(
        pf.fit_spline(frame, pd.Series(y))(pd.DataFrame(queries[:, ::-1], columns=["n", "e"])),
        expected,
    )
    model = pf.fit_spline(torch.tensor(X, requires_grad=True), y)
    assert model.backend.name == "torch"
    assert_allclose(model(queries), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"smoothing": "gcv"}, "pass 'auto'"),
        ({"smoothing": -1}, "not negative"),
        ({"scale": "std"}, "one of auto"),
        ({"scale": [1, 0]}, "positive"),
        ({"scale": [1, 2, 3]}, "one number, or 2"),
        ({"weights": [1, 1, -1, 1, 1]}, "negative"),
        ({"kernel": "cubic"}, "pass a Kernel"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(pf.InputError, match=message):
        pf.fit_spline(*FIVE, **settings)


def test_scales_that_differ_by_orders_of_magnitude(random):
    X, queries = random.random((2, 400, 2))
    towns = pf.fit_spline(np.r_[X, X + 1e5], np.r_[truth(X), truth(X) + 5])
    with pytest.warns(UserWarning, match="left out 1 of the rows.*: 400"):
        stray = pf.fit_spline(np.r_[X, [[1e6, 1e6]]], np.r_[truth(X), 0])
    assert max(rmse(towns, queries), rmse(stray, queries)) < 1e-3
    skewed = random.lognormal(0, 3, (1200, 2))
    values = np.log1p(skewed).sum(axis=1)
    assert_allclose(pf.fit_spline(skewed, values)(skewed), values, atol=1e-3)


def test_a_stray_point_that_defeats_one_package_is_named(random):
    X = random.random((300, 2))
    with pytest.raises(pf.FactorisationError, match="stray coordinates"):
        pf.fit_spline(np.r_[X, [[1e7, 1e7]]], np.r_[truth(X), 0], smoothing=0)


def test_stations_with_many_jittered_readings(random):
    X = random.random((100, 2)).repeat(50, axis=0) + 1e-9 * random.normal(size=(5000, 2))
    model = pf.fit_spline(X, truth(X) + random.normal(0, 0.1, 5000), smoothing=0)
    assert len(model.operator.centres) == 100
    assert model.report.noise == pytest.approx(0.1, rel=0.05)


def test_a_constant_column_is_ignored(random):
    X = np.c_[random.random(900), np.full(900, 9.0), random.random(900)]
    assert_allclose(pf.fit_spline(X, truth(X))(X), truth(X), atol=1e-5)


@pytest.mark.parametrize("rows", [30, 900])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_does_not_tilt_the_surface_beside_a_line(rows, dtype):
    t = np.linspace(0, 50, rows)
    line = (np.c_[0.6 * t, 0.8 * t] + np.array([4300, 6100])).astype(dtype)
    beside = line[rows // 2] + np.array([[0.08, -0.06], [-0.08, 0.06]])
    found = pf.fit_spline(line, np.sin(t / 10))(beside)
    assert_allclose(found, np.sin(t[rows // 2] / 10), atol=0.02)


@pytest.mark.parametrize(("rows", "noise"), [(1000, 0), (20_000, 0.1)])
def test_intervals_cover_a_gap_without_being_far_too_wide(random, rows, noise):
    X = random.random((rows + 2000, 2))
    y, gap = np.sin(7 * X[:, 0]) * np.cos(5 * X[:, 1]), np.linalg.norm(X - 0.5, axis=1) < 0.25
    model = pf.fit_spline(X[~gap], y[~gap] + random.normal(0, noise, np.sum(~gap)))
    errors, std = model(X[gap]) - y[gap], model.std(X[gap])
    assert np.mean(np.abs(errors) < 1.96 * std) > 0.9
    assert np.linalg.norm(std) < 4 * np.linalg.norm(errors)


def test_intervals_in_a_gap_of_a_rough_field_are_not_far_too_wide(random):
    x, ratios = np.linspace(0, 1, 3000), []
    for start in np.linspace(0.1, 0.8, 8):
        y, gap = np.cumsum(random.normal(size=3000)), (x > start) & (x < start + 0.1)
        model = pf.fit_spline(x[~gap], y[~gap])
        ratios.append(np.linalg.norm(model.std(x[gap])) / np.linalg.norm(model(x[gap]) - y[gap]))
    assert 0.5 < np.median(ratios) < 3


def test_spectra_with_far_more_inputs_than_rows(random):
    mixtures, bands = random.random((70, 3)), random.random((3, 20_000))
    X = (mixtures @ bands).astype("f4")
    assert_allclose(pf.fit_spline(X[:50], mixtures[:50, 0])(X[50:]), mixtures[50:, 0], atol=1e-5)
