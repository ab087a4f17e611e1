"""`fit_domain` beside scikit-learn and scikit-dimension."""

import csv
import resource

import numpy as np
from scipy.spatial import KDTree
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

import polyframe as pf
from benchmarks.shapes import lifted, roll, sphere
from benchmarks.sweep.neighbours import patch
from benchmarks.timing import best, once, row
from polyframe.backend.choice import host
from polyframe.fitting.domains.dimension import estimate
from polyframe.fitting.domains.sample import Sample

NEEDS_DATA = True
random = np.random.default_rng(2)


def large_domain(_):
    """First, so that the process's peak memory is its own."""
    X = np.empty((1_020_000, 64))
    centres, axes = 2 * random.normal(size=(100, 64)), random.normal(size=(100, 12, 64)) / 3
    for cluster in range(100):
        rows = X[cluster::100]
        rows[:] = centres[cluster] + random.normal(size=(len(rows), 12)) @ axes[cluster]
        rows += random.normal(0, 0.3, rows.shape)
    sample, fresh = np.split(X, [10**6])
    domain, seconds = once(lambda: pf.fit_domain(sample, progress=False))
    inside, scoring = once(lambda: domain.contains(fresh).mean())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    work = "1e6 rows of 64 columns, in 100 clusters"
    yield f"| {work}: fit | | {seconds:.3g} s, {peak:.2g} GB | | |"
    yield f"| {work}: 20,000 fresh rows | | {scoring:.2g} s, {inside:.1%} inside | | |"
    yield from _search(work, sample, fresh[:2000])


def _search(work, sample, X):
    approximate, exact = host().approximate_search(sample), host().search(sample)
    found, ours = once(lambda: approximate(X, 32))
    true, theirs = once(lambda: exact(X, 32))
    recall = np.any(found[:, :, None] == true[:, None], axis=1).mean()
    yield row(f"{work}: approximate search, recall {recall:.3f}", "our exact one", ours, theirs)


def operations(folder):
    digits = np.load(folder / "mnist.npz")
    yield from _search("`mnist`", *(digits[key].astype(float) for key in ("X_train", "X_test")))
    sample, X = patch(10_000, 17)
    arrays = sample, X, host().search(sample)(X, 20), np.full((len(X), 20), 0.01)
    plain = pf.Backend("plain", np, "cpu")
    ours, theirs = (best(lambda: backend.fit_hulls(*arrays)) for backend in (host(), plain))
    yield row("`fit_hulls`, 10,000 of 20 in 17 columns", "our generic code", ours, theirs)


def adbench(folder):
    """Every third set, by rows, was held out while the score was designed."""
    with (folder / "adbench" / "published.csv").open() as file:
        sets = sorted(csv.DictReader(file), key=lambda entry: int(entry["rows"]))
    areas, inside = [], []
    for entry in sets:
        with np.load(folder / "adbench" / f"{entry['dataset']}.npz") as file:
            X, y = file["X"].astype(float), file["y"]
        known, fresh = train_test_split(np.flatnonzero(y == 0), test_size=0.5, random_state=0)
        rest = np.r_[fresh, np.flatnonzero(y)]
        scores = pf.fit_domain(X[known], progress=False).score(X[rest])
        share = np.mean(scores[: len(fresh)] <= 1)
        inside += [share] * (len(X) >= 1000)

        some = np.random.default_rng(0).permutation(len(X))[:20_000]
        mixed = pf.fit_domain(X[some], progress=False).score(X[some])
        forest = -IsolationForest(random_state=0).fit(X[some]).score_samples(X[some])
        clean = roc_auc_score(y[rest], scores), float(entry["kcm"])
        areas.append([*clean, *(roc_auc_score(y[some], found) for found in (mixed, forest))])
        ours, theirs = ("{:.3f}, {:.3f}".format(*areas[-1][j::2]) for j in (0, 1))
        work = f"`{entry['dataset']}`, {share:.1%} inside: clean, contaminated"
        yield f"| {work} | KCM, isolation forest | {ours} | {theirs} | |"
    for name, chosen in {"all": areas, "the held-out third of the": areas[2::3]}.items():
        means = iter(np.mean(chosen, axis=0))
        for kind, peer in (("clean", "KCM, published"), ("contaminated", "isolation forest")):
            work = f"ADBench, {kind}: mean AUROC of {name} sets"
            yield f"| {work} | {peer} | {next(means):.4f} | {next(means):.4f} | |"
    found = f"{min(inside):.1%} to {max(inside):.1%} inside"
    yield f"| ADBench: fresh normal rows of each set of 1,000 rows or more | | {found} | | |"


def speed(_):
    for rows, widths in ((3000, (1, 5, 17, 100, 784)), (30_000, (1, 5, 17, 100))):
        for n in widths:
            sample, X = patch(rows, n)
            factor = LocalOutlierFactor(novelty=True, n_jobs=-1)
            ours = best(lambda: pf.fit_domain(sample).contains(X), 0.3, 2)
            theirs = min(
                once(lambda: factor.fit(sample).predict(X))[1] for _ in range(1 + 6000 // rows)
            )
            yield row(f"fit and score, {rows:,} rows of {n} columns", "LOF", ours, theirs)


def coverage(_):
    sources = {
        "a roll": lambda rows: roll(random, rows)[0],
        "a noisy roll": lambda rows: roll(random, rows, noise=0.3)[0],
        "an uneven cylinder": lambda rows: np.c_[sphere(random, rows, 1), random.random(rows) ** 3],
        "a 4-sphere in 50-D": lambda rows: lifted(random, sphere(random, rows, 4), 50, 0.01),
    }
    for name, source in sources.items():
        sample, fresh = np.split(source(25_000), [5000])
        inside = pf.fit_domain(sample).contains(fresh).mean()
        yield f"| fresh points of {name} | | {inside:.1%} inside | | |"


def novelty(folder):
    digits, coil = (np.load(folder / f"{name}.npz") for name in ("mnist", "coil20"))
    known, tested = coil["y"] < np.median(coil["y"]), np.arange(len(coil["y"])) % 2 == 1
    on_and_off = np.concatenate([roll(random, 2000, off=off)[0] for off in (0, 0.1)])
    for name, sample, X, new in [
        ("a roll, 0.1 off", roll(random, 5000)[0], on_and_off, np.arange(4000) >= 2000),
        ("`coil20`", coil["X"][known & ~tested], coil["X"][tested], ~known[tested]),
        (
            "`mnist`",
            digits["X_train"][digits["y_train"] < 5],
            digits["X_test"],
            digits["y_test"] > 4,
        ),
    ]:
        sample, X = sample.astype(float), X.astype(float)
        score, seconds = once(lambda: pf.fit_domain(sample, progress=False).score(X))
        factor, theirs = once(
            lambda: -LocalOutlierFactor(novelty=True, n_jobs=-1).fit(sample).score_samples(X)
        )
        peers = {
            "LOF": factor,
            "nearest distance": NearestNeighbors().fit(sample).kneighbors(X, 1)[0][:, 0],
            "isolation forest": -IsolationForest(random_state=0).fit(sample).score_samples(X),
        }
        areas = {peer: roc_auc_score(new, found) for peer, found in peers.items()}
        peer = max(areas, key=areas.get)
        ours = roc_auc_score(new, score)
        yield f"| {name}: AUROC | {peer}, the best | {ours:.4f} | {areas[peer]:.4f} | |"
        yield row(f"{name}: fit and score", "LOF", seconds, theirs)


def dimension(folder):
    from skdim.id import lPCA

    shapes = {
        "spheres": lambda dim: sphere(random, 5000, dim),
        "patches": lambda dim: random.random((5000, dim)),
        "rolls": lambda dim: np.c_[
            roll(random, 5000)[0][:, ::2] / 10, random.random((5000, dim - 1))
        ],
    }
    for name, shape in shapes.items():
        found = [pf.fit_domain(lifted(random, shape(dim), 100, 0.003)).dim for dim in range(1, 9)]
        yield f"| dimension of 1- to 8-D {name} in 100-D | | {' '.join(map(str, found))} | | |"
    faces = pf.fit_domain(np.load(folder / "isomap_faces.npz")["X"])
    yield f"| dimension of `isomap_faces` | | {faces.dim} | | |"
    X = lifted(random, sphere(random, 5000, 8), 100, 0.003)
    ours = best(lambda: estimate(Sample.of(host(), X), random))
    (_, theirs) = once(lambda: lPCA().fit_pw(X, n_jobs=2))
    yield row("dimension of that 8-sphere", "scikit-dimension's `lPCA.fit_pw`", ours, theirs)


def contains(_):
    sample, X = (roll(random, 100_000)[0] for _ in range(2))
    domain, factor = pf.fit_domain(sample), LocalOutlierFactor(novelty=True, n_jobs=-1).fit(sample)
    tree = KDTree(sample)

    def offset(x):
        near = sample[tree.query(x, 12)[1]]
        centred = near - (mean := near.mean(axis=0))
        return (x - mean) @ np.linalg.eigh(centred.T @ centred)[1][:, 0]

    ours, work = best(lambda: domain.contains(X)), "`contains`, 100,000 on 100,000 in 3-D"
    yield row(work, "LOF's `predict`", ours, best(lambda: factor.predict(X)))
    yield row(work, "a NumPy loop", ours, once(lambda: list(map(offset, X)))[1])


GROUPS = [large_domain, operations, adbench, speed, coverage, novelty, dimension, contains]
