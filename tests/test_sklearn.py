"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from benchmarks.shapes import sheet
from polyframe.sklearn import (
    CascadeClassifier,
    CascadeRegressor,
    DomainDetector,
    ManifoldEmbedding,
    SplineRegressor,
)

SMALL = {"widths": [8], "epochs": 10, "members": 2}
ESTIMATORS = [
    SplineRegressor(),
    CascadeRegressor(**SMALL),
    CascadeClassifier(**SMALL),
    DomainDetector(),
    ManifoldEmbedding(),
]
pytestmark = pytest.mark.filterwarnings("ignore:the embedding has a distortion")


@pytest.mark.filterwarnings("ignore:left out . of the rows")  # some checks fit class numbers
@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_feature_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_a_pipeline_in_a_parallel_search(random):
    frame = pd.DataFrame(sheet(random, 400), columns=list("abc"))
    labels = pd.Series(np.where(frame.a * frame.c > 0.2, "high", "low"))
    steps = StandardScaler(with_std=False), ManifoldEmbedding(), CascadeClassifier(**SMALL)
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"manifoldembedding__dim": [1, 2]}, cv=2, n_jobs=2)
    assert search.fit(frame, labels).best_params_ == {"manifoldembedding__dim": 2}
    assert search.score(frame, labels) > 0.93
    fitted = search.best_estimator_
    assert list(fitted[-1].feature_names_in_) == ["manifoldembedding0", "manifoldembedding1"]
    back = fitted[1].inverse_transform(fitted[:2].transform(frame))
    assert np.isclose(back, frame - frame.mean()).mean() > 0.99  # a few rows may be set aside


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_tensors_stay_where_they_are(random, device):
    X = torch.tensor(sheet(random, 300), device=device)
    y = X[:, 0] * X[:, 2]
    results = [
        SplineRegressor().fit(X, y).predict(X),
        CascadeRegressor(domain=True, **SMALL).fit(X, y).in_domain(X),
        CascadeClassifier(**SMALL).fit(X, y > 0.2).predict(X),
        DomainDetector().fit_predict(X),
        ManifoldEmbedding().fit_transform(X),
    ]
    assert [result.device for result in results] == [X.device] * 5
    classifier = CascadeClassifier(**SMALL).fit(X, words := np.where(y.cpu() > 0.2, "a", "b"))
    assert classifier.model_.backend.name == "torch"
    assert classifier.score(X, words) > 0.9
    assert SplineRegressor().fit(X, y).score(X, y) > 0.99


def test_errors_are_larger_outside_the_domain(random):
    X, queries = random.random((500, 2)), 2 * random.random((500, 2))
    regressor = SplineRegressor(domain=True).fit(X, np.sin(4 * X).sum(axis=1))
    errors = np.abs(regressor.predict(queries) - np.sin(4 * queries).sum(axis=1))
    inside = regressor.in_domain(queries)
    assert errors[~inside].mean() > 20 * errors[inside].mean()
    assert not hasattr(SplineRegressor(), "in_domain")


def test_the_fitted_objects_keep_the_column_names(random):
    frame = pd.DataFrame(random.random((60, 2)) * [1, 2], columns=["a", "b"])
    regressor = SplineRegressor(domain=True).fit(frame, frame["a"], sample_weight=np.arange(60))
    for answer in (
        regressor.model_,
        regressor.domain_.score,
        DomainDetector().fit(frame).domain_.score,
        ManifoldEmbedding().fit(frame).embedding_,
    ):
        assert np.array_equal(answer(frame[["b", "a"]]), answer(frame.to_numpy()))


@pytest.fixture
def shops(random):
    frame = pd.DataFrame(
        {
            "area": random.random(300),
            "town": random.choice(["Bern", "Oslo", "Rome"], 300),
            "noise": random.random(300),
            "opened": pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 900, 300), "D"),
            "hour": random.uniform(0, 24, 300),
        }
    )
    return frame, 3 * frame.area + 2 * (frame.town == "Oslo") + random.normal(0, 0.2, 300)


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas, pa.table, pd.DataFrame.to_numpy])
def test_raw_tables_with_weights_groups_and_a_domain(shops, hold):
    (frame, y), rows = shops, np.arange(200)
    regressor = CascadeRegressor(domain=True, periods={4: 24}, members=3, epochs=10)
    regressor.fit(hold(frame[:200]), y[:200], sample_weight=1.0 * (rows > 9), groups=rows // 2)
    fresh = hold(frame[200:])
    assert regressor.score(fresh, y[200:]) > 0.9
    assert regressor.domain_.schema.columns[4].period == 24
    assert regressor.in_domain(fresh).mean() > 0.9
    assert not regressor.in_domain(hold(frame.assign(town="Lima"))).any()


@pytest.mark.parametrize("regressor", [SplineRegressor(), CascadeRegressor()], ids=repr)
def test_the_deviation_includes_the_noise(regressor, shops):
    frame, y = shops
    found, deviation = regressor.fit(frame[:200], y[:200]).predict(frame[200:], return_std=True)
    assert np.mean(np.abs(found - y[200:]) < 1.96 * deviation) > 0.85
    assert 0.15 < np.median(deviation) < 0.3


def test_a_gap_is_accepted_only_where_training_had_one(shops):
    frame, y = shops
    frame.loc[::9, "area"] = None
    for estimator in (CascadeRegressor(**SMALL), DomainDetector()):
        assert np.isfinite(estimator.fit(frame, y).predict(frame)).all()
        with pytest.raises(ValueError, match="nan in row 0, column 'noise'"):
            estimator.predict(frame.assign(noise=np.nan))
    with pytest.raises(ValueError, match="column 'area'"):
        SplineRegressor().fit(frame, y)


def test_sparse_one_hot_columns(shops):
    frame, y = shops
    pipeline = make_pipeline(OneHotEncoder(), SplineRegressor()).fit(frame[["town"]], y)
    means = y.groupby(frame.town).transform("mean")
    assert np.allclose(pipeline.predict(frame[["town"]]), means, atol=0.05)


@pytest.mark.parametrize("regressor", [SplineRegressor(), CascadeRegressor(**SMALL)], ids=repr)
def test_importances_eliminate_the_idle_columns(regressor, random):
    X = random.random((200, 4))
    selector = RFE(regressor, n_features_to_select=2).fit(X, X[:, 1] - X[:, 3] ** 2)
    assert selector.support_.tolist() == [False, True, False, True]


def test_balanced_class_weights_lift_a_rare_class(random):
    X = random.random((600, 1))
    rare = random.random(600) < 0.2 * X[:, 0]
    plain, balanced = (
        CascadeClassifier(class_weight=w, members=3, epochs=14).fit(X, rare)
        for w in (None, "balanced")
    )
    assert plain.predict(X).mean() < 0.02
    assert 0.3 < balanced.predict(X).mean() < 0.7
    with pytest.raises(ValueError, match="no label in row 1"):
        CascadeClassifier().fit(X[:3], ["a", np.nan, "b"])


def test_scikit_learns_names_for_an_embeddings_settings(random):
    X = sheet(random, 200)
    theirs = ManifoldEmbedding(n_components=2, n_neighbors=15).fit_transform(X)
    assert np.array_equal(theirs, ManifoldEmbedding(dim=2, neighbours=15).fit_transform(X))
    assert not np.array_equal(theirs, ManifoldEmbedding(dim=2, neighbours=9).fit_transform(X))
    with pytest.raises(ValueError, match="`dim` and `n_components` are one setting"):
        ManifoldEmbedding(dim=1, n_components=2).fit(X)
