"""`fit_spline` on Dask, beside the fit in memory. test_clusters.py has real workers."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyframe as pf
from polyframe.backend.choice import host
from polyframe.data import read_dataset
from polyframe.fitting.encoders import PlainEncoder
from polyframe.fitting.splines import building
from polyframe.fitting.splines.cluster import cells, fit, grid, windows
from polyframe.fitting.splines.settings import Metric

ROWS = 16_000


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    """The same procedure, on smaller samples."""
    monkeypatch.setattr(fit, "_FEW_ROWS", 3000)
    monkeypatch.setattr(fit, "_SAMPLE", 800)
    monkeypatch.setattr(windows, "_ROWS", 1500)
    monkeypatch.setattr(grid, "_FEWEST", 1200)
    with dask.config.set(scheduler="sync"):
        yield


def wave(X):
    return np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1])


def lazy(*arrays, rows=5000):
    return [da.from_array(array, (rows, *array.shape[1:])) for array in arrays]


def error(model, truth, queries):
    return np.sqrt(np.mean((model(queries) - truth(queries)) ** 2))


@pytest.fixture
def noisy(random):
    X = random.random((ROWS, 2))
    return X, wave(X) + random.normal(0, 0.2, ROWS), random.random((3000, 2))


def test_few_centres_keep_the_error_of_the_spline_on_all_rows(noisy, monkeypatch):
    X, y, queries = (array[:5000] for array in noisy)
    monkeypatch.setattr(grid, "_FEWEST", 650)
    model = pf.fit_spline(*lazy(X, y))
    report = model.report
    monkeypatch.setattr(building, "bin_labels", lambda *_: None)
    exact = pf.fit_spline(
        X, y, kernel=report.kernel, scale=report.metric, smoothing=report.smoothing
    )
    assert len(model.centres) < len(exact.centres) / 4
    # A difference of a fifth of the error adds 2% to it.
    assert error(model, exact, queries) < error(exact, wave, queries) / 5
    assert report.noise == pytest.approx(0.2, rel=0.05)
    assert report.loo_error == pytest.approx(0.2, rel=0.05)


def test_blocks_and_regions_do_not_matter(noisy, monkeypatch, random):
    X, y, queries = noisy
    weights = random.integers(0, 3, ROWS)
    weights[:2000] = 0
    whole = pf.fit_spline(*lazy(X, y, rows=ROWS), weights=weights)
    monkeypatch.setattr(cells, "_REGION", 4000)
    pieces = pf.fit_spline(*lazy(X, y, rows=1900), weights=weights)
    assert_allclose(pieces(queries), whole(queries), atol=1e-5)


def test_detail_that_a_sample_takes_for_noise_keeps_every_row(random):
    def truth(X):
        return np.sin(6 * X[:, 0]) + 0.3 * np.sin(6000 * X[:, 0])

    X = random.random((ROWS, 1))
    y = truth(X) + random.normal(0, 0.01, len(X))
    model = pf.fit_spline(*lazy(X, y))
    assert error(model, truth, X + 1e-5) < 0.02
    assert len(model.report.residuals) == len(X)


def test_wild_rows_are_named_and_stay_out_of_an_update(noisy):
    X, y, queries = noisy
    wild = [5, 700, 9000, 15_999]
    y[wild[:3]], X[wild[3], 0] = -999, -9999
    with pytest.warns(UserWarning, match="left out 4 of the rows.*5, 700, 9000, 15999"):
        model = pf.fit_spline(*lazy(X, y))
    assert_array_equal(model.report.outliers, wild)
    assert error(model, wave, queries) < 0.016
    assert_allclose(model.update([[0.5, 0.5]], [0.0])(queries), model(queries), atol=1e-3)
    with pytest.raises(pf.InputError, match="means of cells"):
        model.with_values(y)


def test_a_table_with_a_category_a_circle_and_missing_cells(random):
    hour, site = random.uniform(0, 24, ROWS), random.integers(2, size=ROWS)
    table = pd.DataFrame({"hour": hour, "site": pd.Categorical(np.array(["a", "b"])[site])})
    truth = np.cos(hour * np.pi / 12) + site
    Y = truth[:, None] + random.normal(0, 0.3, (ROWS, 2))
    Y[hour > 12, 1] = np.nan
    model = pf.fit_spline(dd.from_pandas(table, 4), Y, periods={"hour": 24})
    errors = np.asarray(model(table[:500])) - truth[:500, None]
    assert len(model.report.residuals) < ROWS / 2
    assert errors[:, 0].std() < 0.015
    assert errors[hour[:500] < 12, 1].std() < 0.02


def test_a_sample_foretells_how_many_cells_are_filled(random):
    X = random.random((20_000, 2))
    X[0] = 5  # alone in its cell, while all others have company
    sample = read_dataset(X, X[:, 0])
    encoder, metrics = PlainEncoder.fitted(sample.schema, X), (Metric(np.ones((1, 2))),)
    for across in (10, 1000):
        filled = grid.Grid(encoder, metrics, (1 / across,)).filled(sample, 10**8)
        assert filled == pytest.approx(across**2, rel=0.2)


def test_faults_name_the_callers_row(noisy):
    X, y, _ = noisy
    y[13_000] = 50
    with pytest.raises(pf.InputError, match="50 in row 13000"):
        pf.fit_spline(*lazy(X, y), bounds=(None, 10))
    X[12_345, 1] = np.nan
    with pytest.raises(pf.InputError, match="row 12345, column 1"):
        pf.fit_spline(*lazy(X, y))


def test_many_inputs_still_learn_from_every_row(monkeypatch, random):
    def truth(X):
        return np.sin(3 * X).sum(axis=1) + X[:, 0] * X[:, 1]

    monkeypatch.setattr(fit, "_FEWEST_ANCHORS", 200)
    monkeypatch.setattr(fit, "_MOST_IN_MANY_INPUTS", 800)
    X, queries = random.random((ROWS, 7)), random.random((2000, 7))
    y = truth(X) + random.normal(0, 1, ROWS)
    model = pf.fit_spline(*lazy(X, y))
    sampled = pf.fit_spline(X[:400], y[:400])
    assert len(model.centres) <= 800
    assert error(model, truth, queries) < error(sampled, truth, queries) / 2


def test_more_detail_than_memory_holds_is_averaged_with_a_warning(monkeypatch, random):
    X = random.random((ROWS, 2))
    monkeypatch.setattr(fit, "_BYTES_OF_A_CENTRE", host().free_memory())
    with pytest.warns(UserWarning, match="about 3,000 centres"):
        model = pf.fit_spline(*lazy(X, wave(X)))
    assert len(model.centres) < 4000
    assert error(model, wave, X[:2000]) < 1e-4
    with pytest.raises(pf.InputError, match="a centre at each of 16,000 rows needs"):
        pf.fit_spline(*lazy(X, wave(X)), smoothing=0)
