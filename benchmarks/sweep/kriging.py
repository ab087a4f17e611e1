"""Splines past the plain package: real orders, gradients, large solves, draws and modules."""

import numpy as np
import pandas as pd
import torch
from scipy.interpolate import RBFInterpolator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import polyframe as pf
from benchmarks.cpu import problem
from benchmarks.sweep.models import table
from benchmarks.sweep.packages import SIZES, SMOOTHING
from benchmarks.sweep.scoring import LOGARITHM, floor, in_blocks, scored, timed
from polyframe_torch.nn import as_module

LARGE = 30_000


def real_orders():
    """SciPy has one real kernel with a shift, the multiquadric; it stands in for them all."""
    for size, (k, r) in SIZES.items():
        C, Y, X = problem(k, 5, 1, r)
        peer = RBFInterpolator(C, Y, kernel="multiquadric", epsilon=10, smoothing=SMOOTHING)
        theirs = in_blocks(peer, X)
        for order in (1, 0.6, 1.9, -1):
            kernel = pf.Kernel.classical(order, shift=0.1)
            package = pf.Package(C, Y, kernel=kernel, smoothing=SMOOTHING)
            least = floor(k * r * (12 + (2 if order % 1 else 1) * LOGARITHM))
            timings = timed(lambda: package(X)), "SciPy", theirs, least
            yield scored("`Package`: real orders", size, f"5 → 1, order {order}", *timings)


def gradients():
    """The floor is that of factorising the matrix of values and slopes."""
    kernel = pf.Kernel.classical(3)
    for size in ("tiny", "usual"):
        for n in (2, 5):
            k = SIZES[size][0] // 2
            C = problem(k, n, 1, 0)[0]
            settings = {"kernel": kernel, "gradients": (C, np.cos(C))}
            ours = timed(lambda: pf.Package(C, np.sin(C).sum(axis=1), **settings))
            rows = k * (n + 1)
            least = floor(rows**3 / 3 + rows**2 * LOGARITHM, written=rows**2)
            yield scored("`Package` with gradients", size, f"{n} → 1", ours, least=least)


def large_splines():
    """SciPy solves for 64 neighbours at each query, so its time is taken on 500 and scaled."""
    for n in (1, 2, 3):
        X, y, queries = table(LARGE, n)
        model = pf.fit_spline(X, y, progress=False)
        peer = RBFInterpolator(X, y, 64, smoothing=1e-3)
        for size, rows in [("tiny", 1), ("usual", LARGE // 10), ("large", LARGE)]:
            theirs = in_blocks(peer, queries[:rows])
            for name in ("__call__", "jacobian", "hessian", "std"):
                ours = timed(lambda: getattr(model, name)(queries[:rows]))
                case = f"{n} → 1, {name.strip('_')}"
                yield scored("a large spline's `Model`", size, case, ours, "SciPy's values", theirs)


def uncertainty():
    """The Gaussian process keeps its settings fixed, as these methods do."""
    for size, rows in [("tiny", 100), ("usual", 1000)]:
        X, y, queries = table(rows, 2)
        model = pf.fit_spline(X, y)
        peer = GaussianProcessRegressor(Matern(nu=2.5), alpha=1e-3, optimizer=None)
        refit = timed(lambda: peer.fit(X, y))
        spread = timed(lambda: peer.predict(queries, return_std=True))
        for name, call, theirs in [
            ("interval", lambda: model.interval(queries), spread),
            ("grid", lambda: model.grid(rows**-0.5), spread),
            (
                "sample",
                lambda: model.sample(queries, 10),
                timed(lambda: peer.sample_y(queries, 10)),
            ),
            ("with_values", lambda: model.with_values(y), refit),
            ("update", lambda: model.update(queries[:10], model(queries[:10])), refit),
        ]:
            yield scored(f"`Model.{name}`", size, "2 → 1", timed(call), "Gaussian process", theirs)


def around_models():
    """Each has the model's own call as its floor; for `explain`, once for each input."""
    for size, rows in [("tiny", 100), ("usual", 3000)]:
        X, y, queries = table(rows, 5)
        frame, asked = (pd.DataFrame(array, columns=list("abcde")) for array in (X, queries))
        tensor = torch.tensor(queries)
        for case, model in [
            ("spline", pf.fit_spline(frame, y)),
            ("cascade", pf.fit_cascade(frame, y, epochs=4)),
        ]:
            least = timed(lambda: model(queries))
            module = as_module(model).requires_grad_(False)
            yield scored("a DataFrame query", size, case, timed(lambda: model(asked)), least=least)
            yield scored("`as_module`", size, case, timed(lambda: module(tensor)), least=least)
            ours = timed(lambda: model.explain(queries))
            yield scored("`Model.explain`", size, case, ours, least=5 * least)
