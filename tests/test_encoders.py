"""The plain encoder, and spreads that neither rounding nor a few rows decide."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from polyframe.data import is_constant, read_dataset, spreads
from polyframe.fitting.encoders import PlainEncoder
from polyframe.storage import Nested, carried


def encoder_of(table, **settings):
    data = read_dataset(table, missing_inputs=True, **settings)
    return PlainEncoder.fitted(data.schema, data.X), data.X


@pytest.fixture
def mixed(random):
    table = pd.DataFrame(
        {
            "lat": random.uniform(-80, 80, 40),
            "size": random.random(40),
            "kind": random.choice(["a", "b", "c"], 40),
            "hour": random.uniform(0, 24, 40),
            "lon": random.uniform(0, 360, 40),
            "depth": random.random(40),
        }
    )
    for row, column in enumerate(["size", "kind", "hour", "lon"]):
        table.loc[row, column] = None
    return encoder_of(table, lonlat=("lon", "lat"), periods={"hour": 24})


def test_both_derivatives_match_differences(backend, mixed, random):
    encoder, X = mixed
    e = encoder.features
    slopes, curvature = random.normal(size=(2, e)), random.normal(size=(2, e, e)) / 50
    curvature += curvature.mT

    def function(X):
        Z = encoder.encode(np, X)
        return Z @ slopes.T + np.einsum("ra,mab,rb->rm", Z, curvature, Z) / 2

    def derivatives(X):
        xp, moved = backend.xp, carried(encoder, backend.asarray)
        Z = backend.to_numpy(moved.encode(xp, backend.asarray(X)))
        G = slopes + np.einsum("mab,rb->rma", curvature, Z)
        X, G, H = map(backend.asarray, (X, G, np.tile(curvature, (len(X), 1, 1, 1))))
        found = moved.pull_back(xp, X, G), moved.pull_back_hessian(xp, X, G, H)
        return list(map(backend.to_numpy, found))

    steps = 1e-4 * np.diag([1, 1, 0, 1, 1, 1])
    first = np.stack([function(X + h) - function(X - h) for h in steps], axis=-1)
    second = np.stack([derivatives(X + h)[0] - derivatives(X - h)[0] for h in steps], axis=-1)
    assert_allclose(derivatives(X)[0], first / 2e-4, atol=1e-7)
    assert_allclose(derivatives(X)[1], second / 2e-4, atol=1e-7)


def test_only_a_column_that_had_a_gap_takes_one(mixed):
    encoder, X = mixed
    assert np.isfinite(encoder.encode(np, X)).all()
    X = X[4:7].copy()
    X[0, 5], X[1, 1], X[2, 1] = np.nan, np.inf, np.nan
    assert_array_equal(np.isnan(encoder.encode(np, X)).any(axis=1), [True, True, False])


def test_circles_and_the_sphere_close_and_keep_their_units():
    X = [[-180, 10, 0], [180, 10, 24], [5, 90, 3], [99, 90, 3], [0, 0, 0], [1e-3, 0, 2e-3]]
    encoder, X = encoder_of(X, lonlat=(0, 1), periods={2: 24})
    Z = encoder.encode(np, X)
    assert_allclose(np.linalg.norm(Z[1::2] - Z[::2], axis=1), [0, 0, 5**0.5 * 1e-3], atol=1e-9)
    assert encoder.sources.tolist() == [2, 2, 0, 0, 1]
    assert len(set(encoder.spreads(Z))) == 2


@pytest.mark.parametrize("levels", [5, 3000])
def test_levels_lie_about_equally_far_apart(levels):
    encoder, X = encoder_of({"id": [f"user {i}" for i in range(levels)]})
    Z = encoder.encode(np, X)
    assert Z.shape[1] <= 32
    assert_allclose(np.quantile(pdist(Z[::2]), [0, 0.05, 0.95]), 1, atol=0.7)
    assert_allclose(np.median(pdist(Z[::2])), 1, atol=0.02)
    assert_allclose(encoder.encode(np, np.array([[levels]], float))[0], Z.mean(axis=0), atol=1e-12)


def test_an_encoder_is_stored(mixed):
    encoder, X = mixed
    field = Nested(PlainEncoder)
    again = field.read(field.write(encoder), {})
    assert again.schema == encoder.schema
    assert_array_equal(again.encode(np, X), encoder.encode(np, X))


def test_a_nearly_constant_column_is_never_magnified(random):
    a = random.random(1000)
    constants = np.c_[
        14.62 + a - a,
        np.where(a < 0.5, 14.62, float(np.float32(14.62))),
        np.float32(14.62) + a.astype("f4") - a.astype("f4"),
        (a + 0.7) - a - 0.7,
    ]
    assert np.all(np.ptp(constants, axis=0) > 0)
    assert_allclose(spreads(constants), [14.62, 14.62, 14.62, 1], rtol=1e-6)
    assert_array_equal(np.ptp(read_dataset(constants).X, axis=0), 0)
    rare = constants + 5 * (np.arange(1000) < 3)[:, None]
    assert_allclose(spreads(rare), 5, rtol=1e-6)


def test_a_small_signal_and_stray_rows_leave_the_spread_alone(random):
    a = random.random(1000)
    X = np.c_[1.7e9 + 60 * a, 1e-19 * a, np.where(np.arange(1000) < 5, -9999, a), a]
    X[::7, 3] = np.nan
    assert not is_constant(X).any()
    assert_allclose(spreads(X), a.std() * np.array([60, 1e-19, 1, 1]), rtol=0.05)
