"""The fast multipole sum beside SciPy and the direct sum; the fit on Dask beside that in memory."""

import numpy as np
from scipy.interpolate import RBFInterpolator

import polyframe as pf
from benchmarks.timing import best, figures, once, row
from polyframe.backend.choice import host
from polyframe.backend.multipole import KernelProduct
from polyframe.backend.multipole.pairs import direct_sum
from polyframe.backend.radial import Radial


def bumps(X):
    return np.sin(6 * X[:, 0]) * np.cos(5 * X[:, 1]) + np.exp(-20 * ((X - 0.5) ** 2).sum(axis=1))


def evaluate():
    """Our first call makes its tree and matrices. SciPy's time is 50 times that of 20,000 rows."""
    for n in (2, 3):
        random = np.random.default_rng(0)
        centres, X = random.random((10_000, n)), random.random((10**6, n))
        package = pf.Package(centres, bumps(centres), kernel=pf.Kernel.classical(2))
        found, first = once(lambda: package(X))
        again = best(lambda: package(X))
        peer = RBFInterpolator(centres, bumps(centres))
        expected, part = once(lambda: peer(X[:20_000]))
        np.testing.assert_allclose(found[:20_000], expected, atol=1e-4)
        work = f"1e6 queries on 10,000 centres in {n}-D"
        yield row(f"{work}, first call", "SciPy", first, 50 * part)
        yield row(f"{work}, later calls", "SciPy", again, 50 * part)


def products():
    """Random weights, to 1e-6. The direct sum's time is scaled up from 2,000 rows."""
    for k, n in [(10**4, 2), (10**5, 2), (10**6, 2), (10**5, 3)]:
        random = np.random.default_rng(0)
        centres, weights = random.random((k, n)), random.normal(size=(k, 1))
        product = KernelProduct(host(), Radial(2), centres)
        part = best(lambda: direct_sum(host(), Radial(2), centres, weights, centres[:2000], 0), 0.1)
        work = f"one product of the solver, {k:,} centres in {n}-D"
        yield row(work, "our direct sum", best(lambda: product(weights), 0.3), part * k / 2000)


def clusters():
    """The error against the true function, on Dask's threads and in memory."""
    import dask.array as da

    fields = {
        "sin 6a cos 4b, noise 0.1": (lambda X: np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]), 0.1),
        "sin 50a cos 50b, noise 0.3": (lambda X: np.sin(50 * X[:, 0]) * np.cos(50 * X[:, 1]), 0.3),
    }
    for name, (truth, noise) in fields.items():
        for rows in (100_000, 1_000_000):
            random = np.random.default_rng(1)
            X, queries = random.random((rows, 2)), random.random((20_000, 2))
            y = truth(X) + random.normal(0, noise, rows)
            lazy = pf.fit_spline(da.from_array(X, (100_000, 2)), da.from_array(y, 100_000))
            models = lazy, pf.fit_spline(X, y)
            errors = (np.sqrt(np.mean((model(queries) - truth(queries)) ** 2)) for model in models)
            work = f"{rows:,} rows of {name}, on {len(lazy.centres):,} centres: RMSE"
            yield figures(work, "in memory", *errors)


GROUPS = evaluate, products, clusters
