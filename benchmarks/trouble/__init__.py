"""Harmless changes, alone and in pairs, on real sets. It prints each fit that got worse.

Fits are judged on training rows that they did not see, so that no test row guides a repair.
"""

import warnings
from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.metrics import roc_auc_score

import polyframe as pf
from benchmarks.timing import load
from benchmarks.trouble import changes
from tests import harmless

NEEDS_DATA = True
HEADER = ["fit", "set", "change", "measure", "clean", "changed"]

ROWS, QUERIES, PAIRS = 600, 1000, 8
ANY_FIT = [*harmless.CHANGES, *changes.CHANGES]
WITH_VALUES = [*ANY_FIT, *harmless.VALUE_CHANGES, *changes.VALUE_CHANGES]
LAST_OF_A_PAIR = {changes.junk_of_weight_zero, changes.in_float32}
"""After these, another change would meet NaN, or round away what the rows say."""

IS_WORSE = {
    "error": lambda clean, found: found > 1.1 * clean,
    "inside": lambda clean, found: found < min(clean, 0.95) - 0.05,
    "covered": lambda clean, found: found < min(clean - 0.01, 0.97),
    "AUROC": lambda clean, found: found < clean - 0.03,
    "trustworthiness": lambda clean, found: found < clean - 0.03,
}


def splines(folder):
    for name in ("jacksboro_dem", "concrete"):
        case, truth = _regression(folder, name)
        yield from _worse("spline", name, case, WITH_VALUES, partial(_errors, pf.fit_spline, truth))


def cascades(folder):
    for name in ("concrete", "kin8nm"):
        case, truth = _regression(folder, name)
        judge = partial(_errors, pf.fit_cascade, truth)
        yield from _worse("cascade", name, case, WITH_VALUES, judge)


def domains(folder):
    """Half of the queries are fresh rows, and half are those with each column shuffled."""
    for name in ("power", "protein"):
        case, _ = _regression(folder, name)
        mixed = np.random.default_rng(0).permuted(case.queries, axis=0)
        case = changes.Case(case.X, None, np.r_[case.queries, mixed])
        yield from _worse("domain", name, case, ANY_FIT, _detection)


def embeddings(folder):
    for name, method in (("isomap_faces", "gse"), ("pbmc", "tsne")):
        with np.load(folder / f"{name}.npz") as file:
            X = PCA(10, random_state=0).fit_transform(file["X"].astype(float))
        X = np.random.default_rng(0).permutation(X / X.std())
        case = changes.Case(X[:500], None, X[500:])
        judge = partial(_neighbourhoods, method, case.queries)
        yield from _worse(method, name, case, ANY_FIT, judge)


GROUPS = [splines, cascades, domains, embeddings]


def _regression(folder, name):
    """Standardised rows, and the values at the queries."""
    X, y, _, _ = load(folder, name)
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
    order = np.random.default_rng(0).permutation(len(X))
    known, asked = np.split(order[: ROWS + QUERIES], [min(ROWS, 2 * len(X) // 3)])
    return changes.Case(X[known].astype(float), y[known].astype(float), X[asked]), y[asked]


def _errors(fit, truth, case):
    model = fit(case.X, case.Y, weights=case.weights, progress=False)
    found, low, high = (
        (answer.reshape(len(truth), -1)[:, 0] - case.offset) / case.gain
        for answer in (model(case.queries), *model.interval(case.queries))
    )
    judged = np.isfinite(truth + case.offset)
    return {"error": (found - truth)[judged], "inside": ((low <= truth) & (truth <= high))[judged]}


def _detection(case):
    scores = pf.fit_domain(case.X, progress=False).score(case.queries)
    mixed = np.arange(len(scores)) >= len(scores) // 2
    ranks = np.argsort(np.argsort(scores))
    return {"covered": scores[~mixed] <= 1, "AUROC": roc_auc_score(mixed, ranks)}


def _neighbourhoods(method, clean, case):
    embedding = pf.fit_embedding(case.X, method=method, dim=2, progress=False)
    return {"trustworthiness": trustworthiness(clean, embedding(case.queries))}


def _worse(fit, name, case, kinds, judge):
    random = np.random.default_rng(0)
    firsts = [kind for kind in kinds if kind not in LAST_OF_A_PAIR]
    pairs = [(random.choice(firsts), random.choice(kinds)) for _ in range(PAIRS)]
    trials = [(kind,) for kind in kinds] + [pair for pair in pairs if pair[0] is not pair[1]]
    clean, worse = _measured(judge, case), 0
    for trial in trials:
        changed, random = case, np.random.default_rng(1)
        for change in trial:
            changed = change(changed, random)
        label = f"| {fit} | `{name}` | {' + '.join(change.__name__ for change in trial)} |"
        try:
            found = _measured(judge, changed)
        except Exception as error:  # one fit that fails must not hide the others
            lines = [f"{label} raised | | {error!r:.150} |"]
        else:
            lines = [
                f"{label} {measure} | {clean[measure]:.3g} | {found[measure]:.3g} |"
                for measure in clean
                if IS_WORSE[measure](clean[measure], found[measure]) or np.isnan(found[measure])
            ]
        worse += bool(lines)
        yield from lines
    yield f"| {fit} | `{name}` | all | fits that got worse | | {worse} of {len(trials)} |"


def _measured(judge, case):
    with warnings.catch_warnings(action="ignore"):
        found = judge(case)
    return {
        measure: np.sqrt(np.mean(values**2)) if measure == "error" else np.mean(values)
        for measure, values in found.items()
    }
