"""Every fit gives much the same answer after a change that leaves the data's meaning as it was."""

import warnings
from functools import cache

import harmless
import numpy as np
import pytest

import polyframe as pf


def field(X):
    return np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1])


def sheet(X):
    return np.c_[np.cos(2 * X[:, 0]), np.sin(2 * X[:, 0]), X[:, 1]]


_random = np.random.default_rng(0)
PLACES, FRESH = _random.random((300, 2)), _random.random((1000, 2))
FIELD = harmless.Table(PLACES, field(PLACES) + _random.normal(0, 0.1, 300), FRESH)
SHEET = harmless.Table(sheet(PLACES), None, sheet(FRESH))


def first_output_error(model, table):
    return np.std(model(table.queries).reshape(len(FRESH), -1)[:, 0] - field(FRESH))


def spline(table):
    model = pf.fit_spline(table.X, table.Y)
    return {"error": first_output_error(model, table), "noise": np.ravel(model.report.noise)[0]}


def cascade(table):
    return {"error": first_output_error(pf.fit_cascade(table.X, table.Y), table)}


def domain(table):
    return {"coverage": pf.fit_domain(table.X).contains(table.queries).mean()}


def embedding(table):
    """How far the chart is from a linear image of the flat sheet."""
    chart = np.c_[pf.fit_embedding(table.X)(table.queries), np.ones(len(FRESH))]
    chart[:, :-1] -= chart[:, :-1].mean(axis=0)
    return {"bend": np.std(chart @ np.linalg.lstsq(chart, FRESH)[0] - FRESH) / FRESH.std()}


TABLES = {spline: FIELD, cascade: FIELD, domain: SHEET, embedding: SHEET}
SCATTERED = "on 300 rows, two trainings differ by more than a tenth"
UNMET = {
    (cascade, harmless.shuffled): SCATTERED,
    (cascade, harmless.irrelevant_input): SCATTERED,
    (cascade, harmless.noisier_second_output): SCATTERED,
    (cascade, harmless.unrelated_second_output): SCATTERED,
    (embedding, harmless.other_units): "a sheet does not show which units are meant",
}
CASES = [
    pytest.param(
        fit,
        change,
        marks=pytest.mark.xfail(
            (fit, change) in UNMET, reason=UNMET.get((fit, change), ""), run=False
        ),
    )
    for fit, table in TABLES.items()
    for change in harmless.CHANGES + harmless.VALUE_CHANGES * (table.Y is not None)
]


@cache
def clean(fit):
    return fit(TABLES[fit])


@pytest.mark.parametrize(("fit", "change"), CASES, ids=lambda function: function.__name__)
def test_a_harmless_change_does_no_harm(random, fit, change):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of rows left out
        found = fit(change(TABLES[fit], random))
    allowed = {
        "error": lambda before: (0, 1.1 * before),
        "noise": lambda before: (0.8 * before, 1.2 * before),
        "coverage": lambda _: (0.97, 0.999),
        "bend": lambda before: (0, max(1.1 * before, 0.02)),
    }
    for name, value in found.items():
        low, high = allowed[name](clean(fit)[name])
        assert low <= value <= high, name
