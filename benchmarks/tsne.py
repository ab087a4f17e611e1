"""Pictures of clustered data, by one library at a time, so that each can have its own environment.

    python -m benchmarks.tsne DATA polyframe   # or openTSNE, or umap; or "new" for new rows

Each has its defaults and every core, and is timed after a fit that compiles whatever it needs.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.timing import duration, once


def polyframe(X):
    import polyframe as pf

    return pf.fit_embedding(X, method="tsne", progress=False)


def open_tsne(X):
    from openTSNE import TSNE

    return np.asarray(TSNE(n_jobs=-1, random_state=0).fit(X))


def umap(X):
    from umap import UMAP

    with warnings.catch_warnings(action="ignore"):
        return UMAP(n_jobs=-1).fit_transform(X)  # a seed would switch its threads off


LIBRARIES = {
    "polyframe": (lambda X: polyframe(X).coordinates, [300, 2000]),
    "openTSNE": (open_tsne, [100]),
    "umap": (umap, [300, 4100]),
}
"""Each with sizes of table that reach all its methods, to warm it up."""


def small_sets(folder):
    cells = np.load(folder / "pbmc.npz")
    return {"`pbmc`": (cells["X"], cells["y"]), "digits": load_digits(return_X_y=True)}


def mnist(folder, part, rows):
    images = np.load(folder / "mnist.npz")
    return images[f"X_{part}"][:rows].astype(np.float32), images[f"y_{part}"][:rows]


def own_accuracy(Z, labels):
    """Each row is left out of its own vote."""
    return np.mean(KNeighborsClassifier(10).fit(Z, labels).predict(None) == labels)


def pictures(folder, fit, warm_ups):
    for rows in warm_ups:
        fit(np.random.default_rng(0).normal(size=(rows, 20)).astype(np.float32))
    yield "| set | time | trustworthiness | accuracy |"
    for name, (X, labels) in (
        small_sets(folder) | {"`mnist`": mnist(folder, "train", 20_000)}
    ).items():
        Z, seconds = once(lambda: fit(X))
        trust = trustworthiness(X[:4000], Z[:4000], n_neighbors=10)
        yield f"| {name} | {duration(seconds)} | {trust:.4f} | {own_accuracy(Z, labels):.1%} |"


def new_rows(folder):
    """`mnist` has its test rows, and the small sets ten folds."""

    def accuracies(X, labels, new, new_labels):
        e = polyframe(X)
        vote = KNeighborsClassifier(10).fit(e.coordinates, labels)
        return own_accuracy(e.coordinates, labels), vote.score(e(new), new_labels)

    yield "| set | accuracy of training rows | of new rows |"
    for name, (X, y) in small_sets(folder).items():
        folds = KFold(10, shuffle=True, random_state=0).split(X)
        own, new = np.mean([accuracies(X[i], y[i], X[j], y[j]) for i, j in folds], axis=0)
        yield f"| {name} | {own:.1%} | {new:.1%} |"
    own, new = accuracies(*mnist(folder, "train", 20_000), *mnist(folder, "test", 10_000))
    yield f"| `mnist` | {own:.1%} | {new:.1%} |"


if __name__ == "__main__":
    folder, name = Path(sys.argv[1]), sys.argv[2]
    for line in new_rows(folder) if name == "new" else pictures(folder, *LIBRARIES[name]):
        print(line, flush=True)
