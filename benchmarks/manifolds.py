"""`fit_domain` beside scikit-learn and scikit-dimension."""

import numpy as np
from scipy.spatial import KDTree
from skdim.id import lPCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

import polyframe as pf
from benchmarks.shapes import lifted, roll, sphere
from benchmarks.timing import best, once, row
from polyframe.backend.choice import host
from polyframe.fitting.domains.dimension import estimate
from polyframe.fitting.domains.sample import Sample

NEEDS_DATA = True
random = np.random.default_rng(2)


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


GROUPS = [
    coverage,
    novelty,
    dimension,
    contains,
]
