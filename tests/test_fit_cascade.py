"""Training cascades."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyframe as pf
from polyframe.fitting.cascades.fit import as_cascade
from polyframe.fitting.cascades.trainer import gradients
from polyframe.seam.choice import host


@pytest.fixture(scope="module")
def data():
    """Mixed units, a constant column, and two outputs of different size."""
    unit = np.random.default_rng(0).uniform(-1, 1, (2500, 3))
    X = np.c_[unit * [1, 1e4, 1e-3] + [0, 6e6, 0], np.full(2500, 0.1)]
    Y = np.c_[np.sin(3 * unit[:, 0]) * unit[:, 1], 978_000 + 50 * unit[:, 2] * unit[:, 0]]
    return X[:2000], Y[:2000], X[2000:], Y[2000:]


@pytest.fixture(scope="module")
def model(data):
    return pf.fit_cascade(*data[:2], widths=[16, 16], epochs=40)


def test_it_predicts_in_the_callers_units(data, model):
    *_, X, Y = data
    assert (np.sqrt(np.mean((model(X) - Y) ** 2, axis=0)) < 0.03 * Y.std(axis=0)).all()
    assert len(model.report.history) == 40
    assert model.report.history[-1] < 0.01 * model.report.history[0]


def test_derivatives_are_in_the_callers_units(data, model):
    X, steps = data[2][:20], np.array([1, 1e4, 1e-3, 1]) * 1e-4
    changes = np.stack([(model(X + h) - model(X - h)) / 2 for h in np.diag(steps)], axis=-1)
    assert_allclose(model.jacobian(X) * steps, changes, atol=1e-8, rtol=1e-4)
    assert_allclose(model.vjp(X, np.ones((20, 2))), model.jacobian(X).sum(axis=1), rtol=1e-8)


def test_a_model_moves(backend, data, model):
    assert_allclose(model.to(backend)(data[2]), model(data[2]), atol=1e-9, rtol=1e-12)


def test_training_follows_the_gradient_of_the_true_cascade(random):
    layers = [random.normal(size=shape) / 2 for shape in [(5, 3), (7, 3), (7, 2)]]
    X, Y = random.normal(size=(2, 30, 2))
    loss, found = gradients(host(), layers, X, Y)
    assert loss == pytest.approx(np.mean((as_cascade(host(), layers)(X) - Y) ** 2))
    for i, gradient in enumerate(found):
        h = 1e-6 * random.normal(size=gradient.shape)
        up, down = (
            np.mean(
                (as_cascade(host(), [*layers[:i], layers[i] + d, *layers[i + 1 :]])(X) - Y) ** 2
            )
            for d in (h, -h)
        )
        assert (gradient * h).sum() == pytest.approx((up - down) / 2, rel=1e-5)


def test_the_seed_fixes_the_result(data):
    first, again, other = (
        pf.fit_cascade(*data[:2], widths=[4], epochs=2, seed=seed)(data[2]) for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_dataframe_columns_are_matched_by_name(data):
    frame = pd.DataFrame(data[0], columns=list("abcd"))
    model = pf.fit_cascade(frame, pd.Series(data[1][:, 0]), widths=[4], epochs=1)
    assert model.feature_names == tuple("abcd")
    assert_array_equal(model(frame[list("dcba")].assign(e="unused")), model(data[0]))
    with pytest.raises(pf.InputError, match=r"\['c'\]"):
        model(frame.rename(columns={"c": "z"}))
