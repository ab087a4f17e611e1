"""Splines of gradients, and of outputs with missing or weighted cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polyframe as pf

FIXED = {"kernel": pf.Kernel.classical(1.5, shift=0.1), "scale": [1, 2], "smoothing": 1e-3}


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def series(random, outputs, noise=0.02):
    """Stations, their records, other places, and the truth there."""
    X, Q = random.random((70, 2)), random.random((40, 2))
    phases = random.uniform(0, 6, outputs)
    Y, truth = (np.sin(4 * P[:, :1] + phases) * np.cos(3 * P[:, 1:] - phases) for P in (X, Q))
    return X, Y + random.normal(0, noise, Y.shape), Q, truth


@pytest.mark.parametrize("outputs", [3, 20])
@pytest.mark.parametrize("smoothing", [0, 1e-3])
def test_each_output_is_the_spline_of_its_own_cells(outputs, smoothing, backend, random):
    X, Y, Q, _ = series(random, outputs)
    X[5] = X[4]
    Y[random.random(Y.shape) < 0.15] = np.nan
    Y[9] = Y[6:, 2] = np.nan
    weights = random.choice([0, 0.3, 1, 1, 1, 1, 4], Y.shape)
    fixed = FIXED | {"smoothing": smoothing}
    model = pf.fit_spline(X, Y, weights=weights, **fixed)
    for j in range(3):
        seen = ~np.isnan(Y[:, j])
        alone = pf.fit_spline(X[seen], Y[seen, j], weights=weights[seen, j], **fixed)
        assert_allclose(model(Q)[:, j], alone(Q), atol=1e-7)


def test_a_series_with_gaps_is_as_good_as_its_cells_allow(random, tmp_path):
    X, Y, Q, truth = series(random, 60)
    missing = random.random(Y.shape) < 0.2
    whole, model = pf.fit_spline(X, Y), pf.fit_spline(X, np.where(missing, np.nan, Y))
    assert len(model.operators) == 1
    assert rmse(model(Q) - truth) < 1.4 * rmse(whole(Q) - truth)
    assert np.mean(model.report.noise) == pytest.approx(0.02, rel=0.15)
    assert np.array_equal(np.isnan(model.report.residuals), missing)
    low, high = model.interval(X)
    assert 0.92 < np.mean(((low < Y) & (high > Y))[missing]) < 0.99
    model.save(tmp_path / "model")
    assert_allclose(pf.load(tmp_path / "model").std(Q), model.std(Q))


def test_std_and_draws_know_which_cells_are_missing(random):
    X, Y, _, _ = series(random, 12, noise=0)
    Y[np.arange(12), np.arange(12)] = np.nan
    model = pf.fit_spline(X, Y, **FIXED | {"smoothing": 0})
    std = model.std(X[:12])
    assert np.array_equal(std > 1e-5, np.eye(12))
    assert_allclose(model.sample(X[:12], 200).std(axis=0), std, rtol=0.2, atol=1e-5)


def test_other_values_may_lack_other_cells(random):
    X, Y, Q, _ = series(random, 24)
    Y[random.random(Y.shape) < 0.1] = Y[0, :12] = np.nan
    model = pf.fit_spline(X, Y[:, :12], **FIXED).with_values(Y[:, 12:])
    assert_allclose(model(Q), pf.fit_spline(X, Y[:, 12:], **FIXED)(Q), atol=1e-8)


def test_an_output_with_no_observation_is_named():
    with pytest.raises(pf.InputError, match="'b' of `Y` has no observation"):
        pf.fit_spline([1, 2, 3], pd.DataFrame({"a": [1, 2, 3], "b": np.nan}))


# Gradients


def simulator(X):
    """Its values and gradients, for inputs of unlike units and importance."""
    a, b, c = (X / [1, 1000, 0.01]).T
    slopes = [3 * np.cos(3 * a) * np.exp(b), np.sin(3 * a) * np.exp(b) / 1000, 20 * c]
    return np.sin(3 * a) * np.exp(b) + c**2 / 10, np.stack(slopes, axis=1)


@pytest.fixture
def runs(random):
    X, Q = (random.random((rows, 3)) * [1, 1000, 0.01] for rows in (14, 200))
    return X, *simulator(X), Q


def test_gradients_make_a_far_better_surrogate(runs, backend):
    X, y, slopes, Q = runs
    model, truth = pf.fit_spline(X, y, gradients=slopes), simulator(Q)[0]
    assert rmse(model(Q) - truth) < rmse(pf.fit_spline(X, y)(Q) - truth) / 10
    assert np.mean(np.abs(model(Q) - truth) < 2 * model.std(Q)) > 0.85


def test_gradients_are_met_and_a_report_repeats_the_fit(runs, tmp_path):
    X, y, slopes, Q = runs
    slopes[::2, 1] = np.nan
    exact = pf.fit_spline(X[:9], y[:9], gradients=(X[4:], slopes[4:]), smoothing=0)
    assert_allclose(np.where(np.isnan(slopes), np.nan, exact.jacobian(X))[4:], slopes[4:], 1e-5)
    assert_allclose(exact.sample(Q[:9], 300).std(axis=0), exact.std(Q[:9]), rtol=0.2)

    model = pf.fit_spline(X, y, gradients=slopes)
    names = "kernel", "smoothing", "gradient_smoothing"
    settings = {name: getattr(model.report, name) for name in names} | {
        "scale": model.report.metric
    }
    first = pf.fit_spline(X[:9], -y[:9], gradients=-slopes[:9], **settings)
    first.save(tmp_path / "first")
    again = pf.load(tmp_path / "first").with_values(y[:9], gradients=slopes[:9])
    assert_allclose(again.update(X[9:], y[9:], gradients=slopes[9:])(Q), model(Q), atol=1e-5)


def test_gradients_have_their_own_noise(random):
    X, Q = random.random((60, 2)), random.random((100, 2))
    slopes = 3 * np.cos(3 * X) + random.normal(0, 0.5, X.shape)
    model = pf.fit_spline(X, np.sin(3 * X).sum(axis=1), gradients=slopes)
    assert model.report.noise < 0.01
    assert rmse(model.jacobian(Q) - 3 * np.cos(3 * Q)) < 0.05


def test_normals_make_a_closed_surface(random):
    normals = random.normal(size=(200, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    model = pf.fit_spline(normals[:130], np.zeros(130), gradients=normals[:130])
    assert np.abs(model(normals[130:])).max() < 1e-3
    for radius in (0, 0.5, 0.98, 1.02, 1.5):
        assert np.all(np.sign(model(radius * normals[130:])) == np.sign(radius - 1))


def test_gradients_are_in_degrees_on_the_globe(random):
    def wind(P):
        lon, lat = np.radians(P).T
        slopes = np.c_[np.cos(lon) * np.cos(lat), -np.sin(lon) * np.sin(lat)]
        return np.sin(lon) * np.cos(lat), np.radians(slopes)

    X, Q = (random.uniform([-180, -80], [180, 80], (rows, 2)) for rows in (25, 50))
    model = pf.fit_spline(X, wind(X)[0], gradients=wind(X)[1], lonlat=(0, 1))
    assert_allclose(model(Q), wind(Q)[0], atol=0.02)
    assert_allclose(model.jacobian(X), wind(X)[1], atol=1e-4)


def test_bad_gradients_are_refused(runs):
    X, y, slopes, _ = runs
    with pytest.raises(pf.InputError, match="too rough to have gradients"):
        pf.fit_spline(X, y, gradients=slopes, kernel=pf.Kernel.classical(2))
    with pytest.raises(pf.InputError, match=r"have shape \(14, 2\); pass \(14, 3\)"):
        pf.fit_spline(X, y, gradients=slopes[:, :2])
