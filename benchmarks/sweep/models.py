"""Fitted splines and cascades, their files, and a first call in a new process."""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from lightgbm import LGBMRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import polyframe as pf
from benchmarks.cpu import problem
from benchmarks.sweep.scoring import INPUTS, LOGARITHM, floor, scored, timed
from benchmarks.timing import best, duration, once
from polyframe.sklearn import CascadeRegressor, SplineRegressor


def table(rows, n, m=1):
    X, Y, queries = problem(rows, n, m, rows)
    Y = Y + np.random.default_rng(1).normal(0, 0.02, Y.shape)
    return X, Y[:, 0] if m == 1 else Y, queries


def interfaces(model, estimator, queries):
    """The same predictions, as each kind of user asks for them."""
    on_torch, tensor = model.to("torch:cpu"), torch.tensor(queries)
    yield ", torch", lambda: on_torch(tensor)
    yield ", scikit-learn", lambda: estimator.predict(queries)


def splines():
    """The Gaussian process has one length scale. Larger fits are in the `splines` suite."""
    for size, rows in [("tiny", 100), ("usual", 1000)]:
        for n, m in [*((n, 1) for n in INPUTS), (3, 300)]:
            (X, Y, queries), case = table(rows, n, m), f"{n} → {m}"
            peer = GaussianProcessRegressor(1 * Matern(nu=2.5) + WhiteKernel(), normalize_y=True)
            with warnings.catch_warnings(action="ignore"):  # of reaching a bound
                theirs = timed(lambda: peer.fit(X, Y))
            ours, model = timed(lambda: pf.fit_spline(X, Y)), pf.fit_spline(X, Y)
            yield scored("`fit_spline`", size, case, ours, "Gaussian process", theirs)
            theirs, calls = timed(lambda: peer.predict(queries)), [("", lambda: model(queries))]
            least = floor(rows * rows * (2 * n + 2 * m + LOGARITHM))
            if n == 5:
                calls += interfaces(model, SplineRegressor().fit(X, Y), queries)
            for name, call in calls:
                timings = timed(call), "Gaussian process", theirs, least
                yield scored("a spline's `Model`", size, case + name, *timings)


def cascades():
    """Training is timed for four epochs, except on tiny tables. LightGBM has its defaults."""
    for size, rows in [("tiny", 100), ("usual", 5000), ("large", 50_000)]:
        for n, m in [*((n, 1) for n in INPUTS[: 4 if size == "large" else 5]), (5, 300)]:
            X, Y, queries = (a.astype("float32") for a in table(rows, n, m))
            settings, case = {} if size == "tiny" else {"epochs": 4}, f"{n} → {m}"
            model, peer = pf.fit_cascade(X, Y, **settings), LGBMRegressor(verbose=-1)
            layers = [package.values.shape for package in model.operator.packages]
            work = sum(members * k * (2 * outputs + LOGARITHM) for members, k, outputs in layers)
            passes = 3 * len(model.report.history) * rows * work
            theirs = timed(lambda: peer.fit(X, Y)) if m == 1 else None
            fits = {"": (np.asarray, "float32")}
            if (n, m) == (5, 1):
                fits |= {", torch": (torch.tensor, "float32"), ", float64": (np.asarray, "float64")}
            for name, (place, dtype) in fits.items():
                ours = once(lambda: pf.fit_cascade(place(X), place(Y), dtype=dtype, **settings))[1]
                timings = ours, "LightGBM", theirs if size == "tiny" else None, floor(passes, dtype)
                yield scored("`fit_cascade`", size, case + name, *timings)

            theirs = timed(lambda: peer.predict(queries)) if m == 1 else None
            calls, least = [("", lambda: model(queries))], floor(rows * work, "float32")
            if (n, m) == (5, 1):
                calls += interfaces(model, CascadeRegressor(**settings).fit(X, Y), queries)
            for name, call in calls:
                timings = timed(call), "LightGBM", theirs, least
                yield scored("a cascade's `Model`", size, case + name, *timings)
            G = model(queries)
            ours = timed(lambda: model.vjp(queries, G))
            yield scored("a cascade's `vjp`", size, case, ours, least=2 * least)


def files():
    """The floor writes or reads the same bytes, and the peer is pickle."""
    with tempfile.TemporaryDirectory() as folder:
        path, plain = Path(folder, "model"), Path(folder, "plain")

        def write(content):
            with plain.open("wb") as file:
                file.write(content)
                os.fsync(file)

        for size, rows in [("tiny", 100), ("usual", 30_000), ("large", 300_000)]:
            X, y, _ = table(rows, 2)
            for op in (
                pf.fit_spline(X, y, smoothing=0),
                pf.fit_domain(X),
                pf.fit_cascade(X, y, epochs=1),
            ):
                case = type(op).__name__
                ours = timed(lambda: op.save(path))
                content = path.read_bytes()
                least = timed(lambda: write(content))
                theirs = timed(lambda: write(pickle.dumps(op)))
                yield scored("`save`", size, case, ours, "pickle", theirs, least)
                ours = timed(lambda: pf.load(path))
                theirs = timed(lambda: pickle.loads(plain.read_bytes()))
                yield scored("`load`", size, case, ours, "pickle", theirs, timed(path.read_bytes))


def cold_start():
    """A whole process on 100 rows, with Python's byte code cached, against one second."""
    start = "import numpy, polyframe as pf; X = numpy.random.default_rng(0).random((100, 2)); "
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        for code in (
            "pf.Package(X, X[:, 0] ** 2)(X)",
            "pf.fit_spline(X, X[:, 0] ** 2)(X)",
            "pf.fit_cascade(X, X[:, 0] ** 2)(X)",
            "pf.fit_cascade(X, X[:, 0] > 0.5, loss='cross-entropy')(X)",
            "pf.fit_domain(X).contains(X)",
            "pf.fit_embedding(X)(X)",
        ):
            command = [sys.executable, "-c", start + code]
            seconds = best(lambda: subprocess.run(command, env=settings, check=True))
            verdict = "met" if seconds < 1 else "missed"
            yield f"| new process | `{code}` | {duration(seconds)} | | | | {verdict} |"
