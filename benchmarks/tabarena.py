"""`fit_cascade` with its defaults on TabArena's raw tables, beside the published errors.

The data folder holds ``tabarena/``: a Parquet file for each set, with the columns ``target`` and
``is_test``, and ``published.csv``. Errors are RMSE, 1 - AUROC for two classes, or log loss.
"""

import math
import time

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

import polyframe as pf

NEEDS_DATA = True
HEADER = [
    "set",
    "training rows",
    "error",
    "over CatBoost's",
    "tuned RealMLP's",
    "core-seconds",
    "inside",
    "worst fifth",
    "interval score over LightGBM's",
]


def error(problem, found, true, classes):
    if problem == "regression":
        return np.sqrt(np.mean((found - true) ** 2))
    if problem == "binary":
        return 1 - roc_auc_score(true == classes[1], found[:, 1])
    return log_loss(true, found, labels=classes)


def filled(queries, X):
    """A gap in a column that had none in training gives NaN, so it gets the commonest value."""
    new = queries.columns[queries.isna().any() & ~X.isna().any()]
    return queries.fillna({name: X[name].mode()[0] for name in new})


def conformal_trees(X, y, queries):
    """Conformalised quantile regression: a fifth of the rows calibrate, and a tenth stop."""
    order = np.random.default_rng(0).permutation(len(y))
    held, stop, rest = np.split(order, [len(y) // 5, 3 * len(y) // 10])
    bounds = []
    for level in (0.025, 0.975):
        model = lightgbm.LGBMRegressor(
            objective="quantile",
            alpha=level,
            n_estimators=2000,
            learning_rate=0.05,
            n_jobs=1,
            verbose=-1,
        )
        stopping = [lightgbm.early_stopping(50, verbose=False)]
        model.fit(X.iloc[rest], y[rest], eval_X=X.iloc[stop], eval_y=y[stop], callbacks=stopping)
        bounds.append((model.predict(X.iloc[held]), model.predict(queries)))
    (held_low, low), (held_high, high) = bounds
    excess = np.sort(np.maximum(held_low - y[held], y[held] - held_high))
    margin = excess[math.ceil(0.95 * (len(held) + 1)) - 1]
    return low - margin, high + margin


def interval_score(low, high, true):
    return np.mean(high - low + 40 * (np.maximum(low - true, 0) + np.maximum(true - high, 0)))


def intervals(model, X, y, queries, true):
    low, high = model.interval(queries)
    inside = (low <= true) & (true <= high)
    fifths = np.array_split(inside[model(queries).argsort()], 5)
    score = interval_score(low, high, true) / interval_score(*conformal_trees(X, y, queries), true)
    return [f"{inside.mean():.1%}", f"{min(map(np.mean, fifths)):.1%}", f"{score:.2f}"]


def tables(folder):
    published = pd.read_csv(folder / "tabarena" / "published.csv").sort_values("rows")
    ratios, total = [], 0.0
    for known in published.itertuples():
        frame = pd.read_parquet(folder / "tabarena" / f"{known.dataset}.parquet")
        test, target = frame.pop("is_test").to_numpy(), np.asarray(frame.pop("target"))
        X, y, queries, true = (
            frame[~test],
            target[~test],
            filled(frame[test], frame[~test]),
            target[test],
        )
        loss = "squared" if known.problem == "regression" else "cross-entropy"
        with threadpool_limits(1):
            start = time.process_time()
            model = pf.fit_cascade(X, y, loss=loss, progress=False)
            seconds = time.process_time() - start
        found = error(known.problem, model(queries), true, model.classes)
        ratios.append(np.array([found, known.realmlp_tuned_ensemble]) / known.catboost_default)
        total += seconds
        cells = [f"`{known.dataset}`", f"{len(y):,}", f"{found:.5g}"]
        cells += [*(f"{ratio:.3f}" for ratio in ratios[-1]), f"{seconds:.1f}"]
        cells += intervals(model, X, y, queries, true) if loss == "squared" else [""] * 3
        yield f"| {' | '.join(cells)} |"
    ours, theirs = np.exp(np.log(ratios).mean(axis=0))
    yield f"| geometric mean; total | | | {ours:.3f} | {theirs:.3f} | {total:.0f} | | | |"


GROUPS = [tables]
