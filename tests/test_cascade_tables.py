"""`fit_cascade` on tables as people hold them: mixed columns, dependent rows, odd targets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polyframe as pf
from polyframe.data import read_dataset
from polyframe.fitting.cascades import additive, preconditioned
from polyframe.fitting.cascades.folds import split, units_of
from polyframe.fitting.cascades.table import Table

SMALL = {"widths": [16], "members": 3, "epochs": 20}
DAY = 86_400


def rmse(found, true):
    return np.sqrt(np.mean((found - true) ** 2))


@pytest.fixture(scope="module")
def shops():
    """A raw table, its true function, and a model of its first 1,500 rows with noise 0.1."""
    random = np.random.default_rng(0)
    size, shop, colour = random.random(2000), random.integers(0, 200, 2000), np.arange(2000) % 4
    seconds, hour = random.uniform(0, 100 * DAY, 2000), random.uniform(0, 24, 2000)
    gap = random.random(2000) < 0.2
    frame = pd.DataFrame(
        {
            "size": np.where(gap, np.nan, size),
            "shop": [f"shop {i}" for i in shop],
            "colour": np.array(["red", "green", "blue", None])[colour],
            "when": pd.to_datetime(seconds, unit="s"),
            "hour": hour,
            "unused": random.normal(size=2000),
        }
    )
    true = np.where(gap, -1, size) * (colour == 1) + random.normal(size=200)[shop]
    true += np.cos(2 * np.pi * seconds / (7 * DAY)) + np.sin(2 * np.pi * hour / 24)
    y = true[:1500] + random.normal(0, 0.1, 1500)
    settings = SMALL | {"members": 6, "periods": {"hour": 24}}
    return pf.fit_cascade(frame[:1500], y, **settings), frame[1500:], true[1500:]


def test_categories_gaps_dates_and_periods_are_learned(shops):
    model, frame, true = shops
    assert rmse(model(frame), true) < 0.2
    assert_allclose(model(frame.assign(hour=frame["hour"] + 48)), model(frame), atol=1e-6)
    assert abs(np.mean(model(frame.assign(shop="new", colour="pink")) - true)) < 0.3
    assert np.isnan(model(frame[:1].assign(unused=np.nan))).all()


def test_a_mixed_model_is_saved_moved_and_differentiated(backend, shops, tmp_path):
    model, frame = shops[0], shops[1].dropna()[:20]
    model.save(tmp_path / "model")
    loaded = pf.load(tmp_path / "model").to(backend)
    assert_allclose(loaded.interval(frame), model.interval(frame), atol=1e-8)
    slopes = loaded.jacobian(frame)
    for name, step, size in [("size", 1e-7, 1e-7), ("when", pd.Timedelta("10ms"), 0.01)]:
        up, down = (model(frame.assign(**{name: frame[name] + h})) for h in (step, -step))
        own = slopes[:, frame.columns.get_loc(name)]
        assert_allclose(own * size, (up - down) / 2, rtol=1e-3, atol=1e-11)
    assert not slopes[:, 1:3].any()


def test_a_mixed_model_is_explained_by_its_columns(shops):
    model, frame = shops[0], shops[1][:100]
    assert np.corrcoef(model.explain(frame)[:, 4], np.sin(frame["hour"] * np.pi / 12))[0, 1] > 0.98
    assert_allclose(model.explain(frame).sum(axis=1) + model.baseline, model(frame), atol=1e-9)
    ranked = np.array(model.feature_names)[model.importances.argsort()]
    assert (ranked[0], ranked[-1]) == ("unused", "shop")


def test_lonlat_has_no_seam(random):
    X = np.c_[random.uniform(-180, 180, 500), random.uniform(-80, 80, 500)]
    y = np.cos(np.radians(X[:, 0] - 170)) * np.cos(np.radians(X[:, 1]))
    model = pf.fit_cascade(X, y, lonlat=(0, 1), **SMALL)
    assert_allclose(model([[180, 0], [-180, 0], [540, 0]]), np.cos(np.radians(10)), atol=0.03)


@pytest.mark.parametrize("jitter", [0, 1e-6, 1e-4])
def test_near_copies_stay_on_one_side_of_a_fold(random, jitter):
    X, y = random.random((500, 2)), random.normal(size=500)
    table = Table(read_dataset(np.r_[X, X + jitter * random.normal(size=X.shape)], np.r_[y, y]))
    for fold in split(table, units_of(table), 0.125, 8, random):
        assert np.isin((fold.held + 500) % 1000, fold.barred).mean() > 0.8
    assert units_of(Table(read_dataset(X, y))) is None


def test_groups_give_the_error_of_a_new_group(random):
    groups = np.repeat(np.arange(40), 15)
    X = random.random((40, 2))[groups] + random.normal(0, 0.003, (600, 2))
    y = random.normal(size=40)[groups] + random.normal(0, 0.05, 600)
    model = pf.fit_cascade(X, y, groups=groups, **SMALL | {"members": 12})
    low, high = model.interval(random.random((200, 2)))
    assert np.median(high - low) > 3


def test_thirty_noisy_labels_beat_a_coin(random):
    X = random.normal(size=(2000, 4))
    labels = (X[:, 0] + random.normal(size=2000) > 0).astype(int)
    losses = []
    for rows in np.split(np.arange(120), 4):
        chances = pf.fit_cascade(X[rows], labels[rows], loss="cross-entropy")(X[120:])
        losses.append(-np.log(chances[np.arange(1880), labels[120:]]).mean())
    assert np.mean(losses) < 0.66
    assert max(losses) < 0.72


def test_the_absolute_loss_ignores_a_wild_price(random):
    X = random.normal(size=(2000, 3))
    y = np.exp(X[:, 0] / 2 + X[:, 1] * X[:, 2] / 5 + random.normal(0, 0.1, 2000))
    wild = np.r_[1000 * y[0], y[1:1000]]
    models = (pf.fit_cascade(X[:1000], Y, loss="absolute", **SMALL) for Y in (y[:1000], wild))
    clean, spoiled = (np.mean(np.abs(model(X[1000:]) - y[1000:])) for model in models)
    assert spoiled < 1.1 * clean < 0.15


def test_poisson_predictions_are_positive_means(random):
    X = random.uniform(-1, 1, (3000, 2))
    rate = np.exp(2 * X[:, 0] + X[:, 0] * X[:, 1] - 1)
    model = pf.fit_cascade(X, random.poisson(rate), loss="poisson", **SMALL)
    assert np.mean(np.abs(np.log(model(X) / rate))) < 0.2
    assert model(100 * X).min() > 0 <= model.interval(X)[0].min()
    X = X[:9] / 2
    change = (model(X + np.array([1e-7, 0])) - model(X)) / 1e-7
    assert_allclose(model.jacobian(X)[:, 0], change, rtol=1e-4)


def test_intervals_follow_a_noise_that_varies(random):
    X = random.random((8000, 3))
    true, noise = np.sin(4 * X[:, 0]) * X[:, 2], 0.03 + 0.3 * X[:, 1] ** 2
    y = true + noise * random.normal(size=8000)
    model = pf.fit_cascade(X[:2000], y[:2000], **SMALL | {"members": 12})
    X, y, true, noise = (array[2000:] for array in (X, y, true, noise))
    low, high = model.interval(X)
    inside = (low < y) & (y < high)
    assert 0.93 < inside.mean() < 0.97
    assert min(part.mean() for part in np.split(inside[noise.argsort()], 5)) > 0.88
    low, high = model.interval(X, 0.5)
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.5, abs=0.05)
    assert model.report.noise == pytest.approx(rmse(noise, 0), rel=0.1)
    assert 0.5 < rmse(model(X), true) / rmse(model.std(X), 0) < 2
    assert np.median(model.std(X + 2)) > 5 * np.median(model.std(X))
    with pytest.raises(pf.InputError, match="`validation` above 0"):
        pf.fit_cascade(X[:50], y[:50], validation=0, epochs=1).interval(X)


def test_a_step_leaves_the_other_slopes_smooth(random):
    X = random.uniform(-1, 1, (2500, 2))
    y = (X[:, 0] > 0.2) + X[:, 0] / 2 + np.sin(2 * X[:, 1]) + random.normal(0, 0.03, 2500)
    model = pf.fit_cascade(X[:2000], y[:2000], members=6, epochs=50)
    X = X[2000:][np.abs(X[2000:, 0] - 0.2) > 0.15]
    slopes = model.jacobian(X)
    assert rmse(slopes[:, 1], 2 * np.cos(2 * X[:, 1])) < 0.12
    assert rmse(slopes[:, 0], 0.5) < 0.2


def test_a_column_that_is_constant_but_for_rounding_is_ignored(random):
    x = random.random(300)
    X = np.c_[x, 14.62 * x / x]
    model = pf.fit_cascade(X, np.sin(3 * x), **SMALL)
    assert_allclose(model(np.c_[x, np.full(300, np.float32(14.62))]), model(X), atol=1e-9)


def test_a_large_package_is_solved_by_sums_and_thinned(monkeypatch, random):
    X = random.random((1500, 2))
    true = np.sin(12 * X[:, 0] * X[:, 1]) + np.cos(9 * (X[:, 0] - X[:, 1]))
    y, settings = true[:1000] + random.normal(0, 0.05, 1000), SMALL | {"widths": [2], "epochs": 15}
    whole = pf.fit_cascade(X[:1000], y, **settings)
    monkeypatch.setattr("polyframe.fitting.cascades.ridge._DENSE", 100)
    monkeypatch.setattr("polyframe.fitting.cascades.neighbours._MOST_KEPT", 600)
    thinned = pf.fit_cascade(X[:1000], y, **settings)
    assert dict(thinned.report.blend)["package"] > 0.8
    errors = [rmse(model(X[1000:]), true[1000:]) for model in (whole, thinned)]
    assert errors[0] != errors[1] < 1.2 * errors[0] < 0.12
    assert_allclose(thinned(X[:1]), thinned(X)[:1], atol=1e-9)


def test_a_code_for_a_missing_target_is_left_out(random):
    X, settings = random.random((200, 2)), {"widths": [4], "members": 1, "epochs": 2}
    y = np.r_[-999, -999, np.exp(3 * X[2:, 0])]
    with pytest.warns(UserWarning, match=r"rows \[0, 1\]"):
        model = pf.fit_cascade(X, y, **settings)
    assert_allclose(model(X), pf.fit_cascade(X[2:], y[2:], **settings)(X))


def test_copies_are_found_in_a_table_too_large_to_search_whole(monkeypatch, random):
    monkeypatch.setattr("polyframe.fitting.cascades.folds._SEARCHED", 500)
    X, y = random.random((2000, 3)), random.normal(size=2000)
    units = units_of(Table(read_dataset(np.r_[X, X + 1e-9], np.r_[y, y], in_place=True)))
    assert np.mean(units[:2000] == units[2000:]) > 0.99
    assert units_of(Table(read_dataset(X, y, in_place=True))) is None


def test_one_huge_gradient_does_not_swamp_the_optimiser(backend, random):
    gradients = backend.asarray(random.normal(size=(30, 2, 5, 4)).astype("float32"))
    for spike in (1e6, np.inf):
        moments = preconditioned.start(backend, gradients[0, ...])
        for step in range(30):
            gradient = gradients[step, ...] * (spike if step == 20 else 1)
            with np.errstate(invalid="ignore"):
                moments = preconditioned.direction(backend, moments, gradient)[1]
        assert backend.to_numpy(moments.variance).mean() < 2


def test_the_additive_model_takes_the_same_step_by_rows(backend, random):
    F, weights = (backend.asarray(random.random(s, "float32")) for s in [(12, 40), (12, 2)])
    penalty, gradient = 1 + random.random((2, 40)), random.normal(size=(2, 40))
    expected = additive._newton(backend, additive._grams(backend, F, weights), penalty, gradient)
    found = additive._newton_by_rows(backend, F, weights, penalty, gradient)
    assert_allclose(found, expected, atol=1e-3)
