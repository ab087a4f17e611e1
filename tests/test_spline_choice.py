"""What fit_spline chooses, what it leaves out, and whether its uncertainty is honest."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import polyframe as pf
from polyframe.fitting.splines import bins
from polyframe.fitting.splines.conditioning import Conditioning
from polyframe.fitting.splines.criteria import LeaveOneOut, Likelihood
from polyframe.fitting.splines.family import Family
from polyframe.fitting.splines.likelihood import Blocks
from polyframe.fitting.splines.probes import Prober
from polyframe.fitting.splines.settings import Metric, Settings
from polyframe.fitting.splines.sites import Sites


def field(X):
    return np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1])


def noisy(random, rows, noise, truth=field, inputs=2):
    X = random.random((rows, inputs))
    return X, truth(X) + random.normal(0, noise, rows)


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def inside(model, X, y):
    low, high = model.interval(X)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("criterion", [Likelihood, LeaveOneOut])
@pytest.mark.parametrize(("degree", "turned"), [(0, ()), (1, (0, 1, 2))])
def test_the_criteria_have_the_gradients_they_claim(random, criterion, degree, turned):
    X, Y, ones = random.normal(size=(60, 3)), random.normal(size=(60, 2)), np.ones(60)
    sites = Sites(X, Y, ones + random.random(60), None, Y**2, ones, ones, np.arange(60))
    family = Family(3, degree, np.array([0, 1, 1]), turned, 0.1, 1e-3)
    loss = criterion(Blocks(sites, np.arange(60).reshape(2, 30), degree))
    point, steps = random.normal(0, 0.4, family.size), 1e-5 * np.eye(family.size)
    changes = [
        loss(family, point + h, None).value - loss(family, point - h, None).value for h in steps
    ]
    assert_allclose(loss(family, point, None).derivatives()[0], np.divide(changes, 2e-5), atol=1e-3)


@pytest.mark.parametrize("order", [0.7, 1.4])
def test_the_order_of_a_fractional_brownian_field_is_recovered(random, order):
    X = random.random((450, 2))
    reach = np.linalg.norm(X, axis=1) ** order
    covariance = reach[:, None] + reach - cdist(X, X) ** order
    y = np.linalg.cholesky(covariance) @ random.normal(size=450)
    report = pf.fit_spline(X, y).report
    # A lower order with a shift is nearly the same function, so compare the variograms' slopes.
    near, far = (
        np.hypot([0.03, 0.3], report.kernel.shift) ** report.kernel.order
        - report.kernel.shift**report.kernel.order
    )
    assert np.log10(far / near) == pytest.approx(order, abs=0.25)


def test_the_metric_turns_to_follow_ridges(random):
    def ridges(X):
        return np.sin(18 * (X[:, 0] + X[:, 1])) * np.cos(X[:, 0] - X[:, 1])

    model, queries = pf.fit_spline(*noisy(random, 200, 0.01, ridges)), random.random((500, 2))
    across, along = np.linalg.norm(model.report.metric @ [[1, 1], [1, -1]], axis=0)
    assert across > 4 * along
    assert rms(model(queries) - ridges(queries)) < 0.028


def test_a_reports_settings_repeat_its_fit(random):
    X, y = noisy(random, 150, 0.05, lambda X: field(X @ [[1, 0], [1, 0.3]]))
    model = pf.fit_spline(X * [1, 50], y)
    report, queries = model.report, random.random((20, 2)) * [1, 50]
    again = pf.fit_spline(
        X * [1, 50], y, kernel=report.kernel, smoothing=report.smoothing, scale=report.metric
    )
    assert_allclose(again(queries), model(queries), atol=1e-10)
    assert_allclose(again.std(queries), model.std(queries), rtol=1e-6)


def test_a_number_for_the_smoothing_means_the_thin_plate_spline(field):
    X, y, _ = field
    assert pf.fit_spline(X, y, smoothing=0.1).report.kernel == pf.Kernel.classical(2)
    chosen = pf.fit_spline(X, y, smoothing=0, kernel="auto")
    assert chosen.report.kernel != pf.Kernel.classical(2)
    assert_allclose(chosen(X), y, atol=1e-6)


@pytest.mark.parametrize("rows", [99, 100])
def test_a_few_inputs_are_found_among_twenty(random, rows):
    def friedman(X):
        wave = 10 * np.sin(np.pi * X[:, 0] * X[:, 1])
        return wave + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]

    model, queries = pf.fit_spline(*noisy(random, rows, 0, friedman, 20)), random.random((500, 20))
    assert rms(model(queries) - friedman(queries)) < 0.02 * friedman(queries).std()


def test_outputs_share_a_package_only_if_they_agree(random):
    X, y = noisy(random, 200, 0.01)
    twin = 3 * field(X) + random.normal(0, 0.03, 200)
    Y = np.c_[y, field(X) + random.normal(0, 1, 200), twin]
    model, queries = pf.fit_spline(X, Y), random.random((9, 2))
    assert set(model.operators) == {(0, 2), (1,)}
    assert model.report.smoothing[0] == model.report.smoothing[2] != model.report.smoothing[1]
    assert_allclose(model.report.noise, [0.01, 1, 0.03], rtol=0.2)
    assert_allclose(model(queries)[:, [0, 2]], np.outer(field(queries), [1, 3]), atol=0.05)
    G = random.normal(size=(9, 3))
    assert_allclose(model.vjp(queries, G), np.einsum("rm,rmn->rn", G, model.jacobian(queries)))


@pytest.mark.parametrize(("rows", "jump"), [(60, 1), (400, 0.5), (400, -999), (8000, 0.5)])
def test_wild_values_are_named_once_and_move_nothing(random, rows, jump):
    X, y = noisy(random, rows, 0.01)
    wild, queries = np.isin(np.arange(rows), [7, 31]), random.random((500, 2))
    with pytest.warns(UserWarning, match=r"left out 2 of .*: 7, 31\.") as caught:
        model = pf.fit_spline(X, y + jump * wild)
    assert len(caught) == 1
    assert_array_equal(model.report.outliers, [7, 31])
    assert np.abs(model.report.residuals[wild]).min() > 7
    clean = pf.fit_spline(X[~wild], y[~wild])
    assert rms(model(queries) - field(queries)) < 1.1 * rms(clean(queries) - field(queries))


def test_a_fixed_smoothing_keeps_every_row(random):
    X, y = noisy(random, 100, 0)
    y[3] = -999
    assert_allclose(pf.fit_spline(X, y, smoothing=0)(X), y, atol=1e-6)


@pytest.mark.parametrize(("rows", "width"), [(1000, 0.04), (6000, 0.02)])
def test_a_sharp_peak_that_several_rows_show_stays(random, rows, width):
    def peaked(X):
        return field(X) + 5 * np.exp(-np.sum((X - 0.3) ** 2, axis=1) / width**2)

    X, y = noisy(random, rows, 0.02, peaked)
    model = pf.fit_spline(X, y)
    assert model(X[y.argmax()])[0] > 0.85 * y.max()


def test_replicated_sites_keep_their_uncertainty(random):
    sites = np.mgrid[0:1:5j, 0:1:5j].reshape(2, -1).T
    X = sites.repeat(4, axis=0)
    model = pf.fit_spline(X, field(X) + random.normal(0, 0.3, 100))
    assert model.report.noise == pytest.approx(0.3, rel=0.15)
    assert_allclose(model.std(sites), 0.15, rtol=0.35)


def test_a_table_appended_to_itself_has_the_same_noise(random):
    X, y = noisy(random, 200, 0.2)
    twice = pf.fit_spline(np.r_[X, X], np.r_[y, y]).report
    assert twice.noise == pytest.approx(pf.fit_spline(X, y).report.noise, rel=0.02)


def test_intervals_hold_in_both_the_calm_and_the_rough_part(random):
    waves = random.normal(0, 40, (2, 60))

    def patchy(X):
        return np.sin(X @ waves + np.arange(60)).mean(axis=1) * np.clip(50 * (X[:, 0] - 0.8), 0, 1)

    model, (X, y) = (
        pf.fit_spline(*noisy(random, 1500, 0.002, patchy)),
        noisy(random, 3000, 0.002, patchy),
    )
    rough = X[:, 0] > 0.8
    assert min(inside(model, X[part], y[part]) for part in (rough, ~rough)) > 0.9


def test_an_irrelevant_fifth_input_leaves_a_gap_covered(random):
    def truth(X):
        return field(X) + X[:, 2] * X[:, 3]

    X, y = noisy(random, 900, 0.01, truth, 5)
    gap = np.linalg.norm(X[:, :2] - 0.5, axis=1) < 0.25
    assert inside(pf.fit_spline(X[~gap], y[~gap]), X[gap], y[gap]) > 0.9


def test_residuals_are_standardised_leave_one_out_errors(random):
    X, y = noisy(random, 300, 0.1)
    weights = np.r_[0, np.ones(299)]
    report = pf.fit_spline(X, y, weights=weights).report
    assert np.isnan(report.residuals[0])
    assert rms(report.residuals[1:]) == pytest.approx(1, abs=0.05)
    assert np.corrcoef(report.residuals[1:], (y - field(X))[1:])[0, 1] > 0.9


def test_groups_and_gap_error_tell_the_error_between_lines(random):
    frequencies, angles = np.geomspace(2, 300, 200), random.uniform(0, np.pi, 200)
    waves = frequencies * np.array([np.cos(angles), np.sin(angles)])

    def truth(X):
        """A fractal, as terrain is."""
        return np.sin(X @ waves + np.arange(200)) @ frequencies**-0.9

    X = np.mgrid[0:1:23j, 0:1:120j].reshape(2, -1).T
    line = np.arange(len(X)) // 120
    held = line % 2 == 1
    plain, grouped = (
        pf.fit_spline(X[~held], truth(X[~held]), groups=g) for g in (None, line[~held])
    )
    error = rms(plain(X[held]) - truth(X[held]))
    assert plain.report.loo_error < error / 3
    anywhere = random.random((1000, 2))
    assert 0.5 < plain.report.gap_error / rms(plain(anywhere) - truth(anywhere)) < 2
    assert error < grouped.report.loo_error < 6 * error  # its gaps are twice as wide
    assert inside(plain, X[held], truth(X[held])) > 0.9


def test_a_wide_table_of_categories_beats_its_mean_and_stays_in_range(random):
    table = pd.DataFrame({f"c{j}": random.choice(list("abcdef"), 500) for j in range(20)})
    table["c1"] = table["c1"].where(random.random(500) < 0.8)
    table["area"] = random.lognormal(0, 0.5, 500)
    y = table["area"] + (table["c0"] == "a") + table["c1"].isna() + random.normal(0, 0.1, 500)
    found = pf.fit_spline(table[:150], y[:150])(table[150:])
    assert rms(found - y[150:]) < 0.2
    assert y.min() - np.ptp(y) < found.min() < found.max() < y.max() + np.ptp(y)


def test_the_globe_has_no_seam_and_derivatives_are_per_degree(random):
    X = np.c_[random.uniform(0, 360, 200), np.degrees(np.arcsin(random.uniform(-1, 1, 200)))]
    lon, lat = np.radians(X.T)
    model = pf.fit_spline(X, np.cos(lat) * np.sin(lon) + np.sin(lat), lonlat=(0, 1))
    assert_allclose(model([[-180, 10], [0, 90]]), model([[180, 10], [123, 90]]), atol=1e-6)
    assert_allclose(model.jacobian([[0.0, 0.0]]), [[np.pi / 180] * 2], rtol=1e-3)


def test_std_says_which_cells_of_a_survey_to_blank():
    east, north = np.meshgrid(np.arange(0, 5000, 20), [0, 400, 800, 4000])
    X = np.c_[east.ravel(), north.ravel()]
    model = pf.fit_spline(X, np.sin(X[:, 0] / 700) * np.cos(X[:, 1] / 900), scale="none")
    grid = np.stack(np.meshgrid(np.linspace(0, 5000, 51), np.linspace(0, 4000, 41)), axis=-1)
    kept = model.std(grid) <= 2 * model.std([2500, 200])
    assert kept[:9].all()
    assert not kept[20:30].any()


def test_a_smooth_field_needs_few_of_many_centres(random):
    model, queries = pf.fit_spline(*noisy(random, 12_000, 0)), random.random((500, 2))
    assert len(model.centres) < 4000
    assert rms(model(queries) - field(queries)) < 1e-5


def test_a_field_that_few_centres_would_blur_keeps_more(random):
    def waves(X):
        return np.sin(40 * X[:, 0]) * np.cos(33 * X[:, 1])

    X, queries = random.random((22_000, 2)), random.random((2000, 2))
    model = pf.fit_spline(X, waves(X))
    thin_plate = pf.Package(X, waves(X), kernel=pf.Kernel.classical(2))
    assert rms(model(queries) - waves(queries)) < rms(thin_plate(queries) - waves(queries)) / 2


def test_a_chosen_kernel_is_lowered_until_the_solver_can_compute_it(random):
    """An order near 4 on a million centres would need more digits than float64 has."""
    X = random.random((100_000, 1))
    ones = np.ones(len(X))
    sites = Sites(X, np.sin(9 * X), ones, None, 0 * X, 0 * ones, ones, np.arange(len(X)))
    settings = Settings((0,), pf.Kernel.classical(3.9), Metric(np.ones((1, 1))), 0.0, False)
    kernel = Conditioning(sites, Prober(X, random)).solvable(settings).kernel
    assert kernel.order < 3
    assert_allclose(pf.Package(X, sites.Y[:, 0], kernel=kernel)([0.5]), np.sin(4.5), atol=1e-5)


def test_a_narrow_peak_in_a_noisy_field_stays(random, tmp_path):
    def truth(X):
        return np.sin(3 * X[:, 0]) * X[:, 1] + np.exp(-((X - 0.4) ** 2).sum(axis=1) / 0.015**2)

    X, queries = random.random((40_000, 2)), random.random((2000, 2))
    model = pf.fit_spline(X, truth(X) + random.normal(0, 0.2, len(X)))
    top, slope, step = np.array([[0.4, 0.4]]), np.array([[0.41, 0.4]]), np.array([1e-6, 0])
    assert abs(model(top) - truth(top)) < min(0.35, 4 * model.std(top))
    assert rms(model(queries) - truth(queries)) < 0.012

    differences = [(f(slope + step) - f(slope - step)) / 2e-6 for f in (model, model.jacobian)]
    assert_allclose(model.jacobian(slope)[:, 0], differences[0], rtol=1e-4)
    assert_allclose(model.hessian(slope)[:, 0], differences[1], rtol=1e-4)
    assert_allclose(model.vjp(slope, [1.0]), model.jacobian(slope))
    model.save(tmp_path / "peak")
    assert_allclose(pf.load(tmp_path / "peak").interval(top), model.interval(top))


def test_many_inputs_are_averaged_around_anchors_with_little_loss(random, monkeypatch):
    X, queries = random.random((3000, 5)), random.random((1000, 5))
    truth = [np.sin(3 * A[:, 0] * A[:, 1]) + A[:, 2:].sum(axis=1) ** 2 / 3 for A in (X, queries)]
    y = truth[0] + random.normal(0, 0.1, len(X))
    whole = pf.fit_spline(X, y)
    monkeypatch.setattr(bins, "_MOST_DIRECT", 1200)
    monkeypatch.setattr(bins, "_FEWEST_ANCHORS", 600)
    chosen = whole.report
    few = pf.fit_spline(X, y, kernel=chosen.kernel, smoothing=chosen.smoothing, scale=chosen.metric)
    assert len(few.centres) < 700
    assert rms(few(queries) - truth[1]) < 1.15 * rms(whole(queries) - truth[1])


def test_the_quicker_variance_of_averaged_rows_is_near_the_exact_one(random):
    model = pf.fit_spline(*noisy(random, 20_000, 0.1))
    (part,) = model._parts
    queries = random.uniform(-0.3, 1.3, (500, 2))
    exact = np.sqrt(replace(part, averaged=False).variances(queries)[0][:, 0])
    assert not np.array_equal(model.std(queries), exact)
    assert_allclose(model.std(queries), exact, rtol=0.2)


def test_densely_read_lines_keep_the_kernel_that_bridges_them(random):
    def waves(X):
        return np.sin(20 * X[:, 0]) * np.cos(20 * X[:, 1])

    X, queries = np.mgrid[0:1:800j, 0:1:30j].reshape(2, -1).T, random.random((500, 2))
    assert rms(pf.fit_spline(X, waves(X))(queries) - waves(queries)) < 1e-3
