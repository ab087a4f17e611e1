"""Contributions and importances, by the caller's columns, for every kind of model."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import polyframe as pf
from polyframe import plot

X = np.random.default_rng(0).uniform(-1, 1, (120, 5))
y = 3 * X[:, 0] + X[:, 1] * X[:, 2]
QUADRATIC = {"kernel": pf.Kernel.classical(3, degree=2), "smoothing": 0}


def test_contributions_are_shapley_values(backend):
    model, queries = pf.fit_spline(X, y, **QUADRATIC), 2 * X[:9]
    found = model.explain(queries)
    assert_allclose(found.sum(axis=1), model(queries) - model.baseline, atol=1e-9)
    assert_allclose(found[:, 0], 3 * (queries[:, 0] - X[:, 0].mean()), atol=1e-7)
    assert_allclose(found[:, 3:], 0, atol=1e-7)
    assert_allclose(found[:, 1], found[:, 2], atol=0.4)
    assert model.baseline == pytest.approx(y.mean())
    assert model.explain(queries[:0]).shape == (0, 5)


def test_importances_see_interactions(backend):
    found = pf.fit_spline(X, y, **QUADRATIC).importances
    sizes = np.array([3, 3**-0.5, 3**-0.5, 0, 0])
    assert_allclose(found, sizes / sizes.sum(), atol=0.03)


def test_each_output_is_explained_after_loading(tmp_path):
    pf.fit_spline(X, np.c_[y, 1e6 * X[:, 4]], **QUADRATIC).save(tmp_path / "model")
    model = pf.load(tmp_path / "model")
    found = model.explain(X[:6].reshape(2, 3, 5))
    assert found.shape == (2, 3, 2, 5)
    assert_allclose(found.sum(axis=-1).reshape(6, 2) + model.baseline, model(X[:6]), atol=1e-6)
    assert model.importances[0] > 0.3 < model.importances[4]


def test_plots_name_the_columns_as_they_are():
    frame = pd.DataFrame(X, columns=["$a_$", "b", "c", "d", "e"])
    model = pf.fit_spline(frame, y, **QUADRATIC)
    ax = plot.importances(model, ax=Figure().subplots())
    assert ax.get_yticklabels()[0].get_text() == "$a_$"
    assert ax.patches[0].get_width() == model.importances[0]
    ax = plot.explanation(model, frame, row=7, ax=Figure().subplots())
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(y[7] - model.baseline)
    ax.figure.draw_without_rendering()
    with pytest.raises(pf.InputError, match="row 500"):
        plot.explanation(model, frame, row=500, ax=ax)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_contributions_are_to_its_probabilities(backend, classes):
    labels = np.digitize(X[:, 3], np.linspace(-1, 1, classes + 1)[1:-1])
    model = pf.fit_cascade(X, labels, loss="cross-entropy", widths=[4], members=6).to(backend)
    found = model.explain(X[:20])
    assert_allclose(found.sum(axis=-1) + model.baseline, model(X[:20]), atol=1e-9)
    sizes = np.abs(found).sum(axis=(0, 1))
    assert sizes[3] > 0.8 * sizes.sum()
