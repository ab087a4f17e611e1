"""The fast multipole sum beside SciPy and the direct sum; the fit on Dask beside that in memory."""

import numpy as np
from scipy.interpolate import RBFInterpolator

import polyframe as pf
from benchmarks.timing import best, figures, load, once, row
from polyframe.backend.choice import host
from polyframe.backend.multipole import KernelProduct
from polyframe.backend.multipole.pairs import direct_sum
from polyframe.backend.radial import Radial

NEEDS_DATA = True


def bumps(X):
    return np.sin(6 * X[:, 0]) * np.cos(5 * X[:, 1]) + np.exp(-20 * ((X - 0.5) ** 2).sum(axis=1))


def evaluate(_):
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


def maps(folder):
    """Only evaluation is timed, so the peer's solver is stopped early."""
    from ferreus_rbf import RBFInterpolator as Ferreus
    from ferreus_rbf import interpolant_config as config

    rough = config.FittingAccuracy(0.1, config.FittingAccuracyType.Relative)
    thin_plate = config.RBFKernelType.ThinPlateSpline
    for name in ("jacksboro_dem", "baja_bathymetry"):
        X, y, *_ = load(folder, name)
        queries = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (10**6, 2))
        model = pf.fit_spline(X, y)
        first, again = once(lambda: model(queries))[1], best(lambda: model(queries), 0.3)
        distinct, rows = np.unique(X, axis=0, return_index=True)
        settings = config.InterpolantSettings(thin_plate, fitting_accuracy=rough)
        peer = Ferreus(distinct, y[rows, None], settings)
        theirs = once(lambda: peer.evaluate(queries))[1]
        yield row(f"1e6 queries on `{name}`, first call", "ferreus-rbf", first, theirs)
        yield row(f"1e6 queries on `{name}`, later calls", "ferreus-rbf", again, theirs)


def products(_):
    """Random weights, to 1e-6. The direct sum's time is scaled up from 2,000 rows."""
    for k, n in [(10**4, 2), (10**5, 2), (10**6, 2), (10**5, 3)]:
        random = np.random.default_rng(0)
        centres, weights = random.random((k, n)), random.normal(size=(k, 1))
        product = KernelProduct(host(), Radial(2), centres)
        part = best(lambda: direct_sum(host(), Radial(2), centres, weights, centres[:2000], 0), 0.1)
        work = f"one product of the solver, {k:,} centres in {n}-D"
        yield row(work, "our direct sum", best(lambda: product(weights), 0.3), part * k / 2000)


def clusters(_):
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


GROUPS = evaluate, maps, products, clusters
