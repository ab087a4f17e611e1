"""Domains and embeddings, of a curved patch with a little noise."""

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import directed_hausdorff
from sklearn.manifold import TSNE, Isomap
from sklearn.neighbors import LocalOutlierFactor

import polyframe as pf
from benchmarks.sweep.scoring import INPUTS, floor, scored, timed
from polyframe.sklearn import DomainDetector, ManifoldEmbedding

DIMENSIONS = dict(zip(INPUTS, (1, 2, 3, 6, 10), strict=True))


def patch(rows, n):
    random, dim = np.random.default_rng(0), DIMENSIONS[n]
    waves = random.normal(size=(dim, n)) / dim**0.5
    return np.sin(random.random((2, rows, dim)) @ waves) + random.normal(0, 1e-3, (2, rows, n))


def domains():
    for size, rows in [("tiny", 100), ("usual", 3000), ("large", 30_000)]:
        for n in INPUTS[: 4 if size == "large" else 5]:
            (sample, X), case = patch(rows, n), f"{n} columns"
            factor = LocalOutlierFactor(novelty=True, n_jobs=None if size == "tiny" else -1)
            search = floor(2 * rows * rows * n) if n > 17 else None  # a tree needs less
            ours, theirs = timed(lambda: pf.fit_domain(sample)), timed(lambda: factor.fit(sample))
            yield scored("`fit_domain`", size, case, ours, "LOF", theirs, search)

            domain, theirs = pf.fit_domain(sample), timed(lambda: factor.predict(X))
            calls = {case: lambda: domain.contains(X)}
            if n == 5:
                tensor, detector = torch.tensor(X).float(), DomainDetector().fit(sample)
                on_torch = pf.fit_domain(torch.tensor(sample).float())
                plain = pf.Domain(
                    sample, dim=2, radius=np.quantile(KDTree(sample).query(X, 20)[0][:, -1], 0.5)
                )
                calls[f"{case}, torch, float32"] = lambda: on_torch.contains(tensor)
                calls[f"{case}, scikit-learn"] = lambda: detector.predict(X)
                calls[f"{case}, by radius"] = lambda: plain.contains(X)
            for name, call in calls.items():
                yield scored("`Domain.contains`", size, name, timed(call), "LOF", theirs, search)
            for name, searches in {"explain": 1, "spectrum": 1, "tangent": 1, "project": 2}.items():
                ours = timed(lambda: getattr(domain, name)(X[:3000])) * max(rows / 3000, 1)
                least = search and searches * search
                yield scored(f"`Domain.{name}`", size, case, ours, "LOF", searches * theirs, least)

            pairs = (sample, X), (X, sample)
            theirs = timed(lambda: [directed_hausdorff(A, B) for A, B in pairs])
            if n <= 17:
                trees = timed(lambda: [KDTree(B).query(A, workers=-1) for A, B in pairs])
                theirs = min(theirs, trees)
            ours = timed(lambda: pf.hausdorff(sample, X))
            yield scored("`hausdorff`", size, case, ours, "SciPy", theirs)


def embeddings():
    for size, rows in [("tiny", 100), ("usual", 2000)]:
        for n in INPUTS:
            (sample, X), case, dim = patch(rows, n), f"{n} columns", DIMENSIONS[n]
            peer = Isomap(n_neighbors=20, n_components=dim)
            theirs, e = timed(lambda: peer.fit(sample)), pf.fit_embedding(sample, dim=dim)
            for method in ("gse", "lle", "laplacian", "ltsa")[: 4 if n == 5 else 1]:
                ours = timed(lambda: pf.fit_embedding(sample, dim=dim, method=method))
                yield scored("`fit_embedding`", size, f"{case}, {method}", ours, "Isomap", theirs)
            Z, theirs = e(X), timed(lambda: peer.transform(X))
            calls = {"call": lambda: e(X), "inverse": lambda: e.inverse(Z)}
            if n == 5:
                estimator, tensor = ManifoldEmbedding().fit(sample), torch.tensor(X)
                on_torch = e.to("torch:cpu")
                calls["scikit-learn"] = lambda: estimator.transform(X)
                calls["torch"] = lambda: on_torch(tensor)
            for name, call in calls.items():
                yield scored("`Embedding`", size, f"{case}, {name}", timed(call), "Isomap", theirs)


def tsne():
    for size, rows in [("tiny", 100), ("usual", 2000)]:
        sample = patch(rows, 17)[0]
        ours = timed(lambda: pf.fit_embedding(sample, method="tsne"))
        theirs = timed(lambda: TSNE(n_jobs=-1).fit(sample))
        yield scored("t-SNE", size, "17 columns", ours, "scikit-learn", theirs)
