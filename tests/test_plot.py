"""Plots draw what they say, on the axes that they are given."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import polyframe as pf
from benchmarks.shapes import sheet
from polyframe import plot


@pytest.fixture
def ax():
    return Figure().subplots()


def test_a_curve_lies_in_its_band(backend, ax):
    model = pf.fit_spline(x := np.arange(0.0, 900, 100), np.sin(x / 200))
    assert plot.surface(model, ax=ax) is ax
    drawn, height = ax.lines[0].get_data()
    assert drawn[0] < 0 < 800 < drawn[-1]
    assert_allclose(height, model(drawn))
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == max(
        height + 2 * model.std(drawn)
    )


def test_a_surface_and_a_history(ax, field):
    model = pf.fit_cascade(*field[:2], widths=[4], epochs=4)
    assert len(plot.surface(model, field[0], ax=ax).collections) == 2
    assert (
        tuple(plot.history(model, ax=Figure().subplots()).lines[0].get_ydata())
        == model.report.history
    )
    with pytest.raises(pf.InputError, match="pass `X`"):
        plot.surface(model, ax=ax)
    with pytest.raises(pf.InputError, match="history"):
        plot.history(pf.fit_spline(*field[:2]), ax=ax)


def test_a_domain_is_cut_through_its_sample(ax, random):
    plot.domain(pf.fit_domain(sheet(random, 600) + random.normal(0, 0.01, (600, 3))), ax=ax)
    outline = ax.collections[0].get_paths()[0].vertices
    assert len(outline) > 100
    assert_allclose(np.hypot(*outline.T), 1, atol=0.1)


def test_an_embedding_is_coloured_by_labels(ax, random):
    e = pf.fit_embedding(X := sheet(random, 300))
    plot.embedding(e, np.where(X[:, 2] > 0.5, "$high$", "low"), ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$high$", "low"]
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 2


def test_an_embedding(backend, ax, random):
    e = pf.fit_embedding(X := sheet(random, 300))
    assert_allclose(
        plot.embedding(e, X[:, 2], ax=ax).collections[0].get_offsets(), e(X), atol=1e-12
    )
