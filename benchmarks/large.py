"""One spline on many points, beside SciPy, ferreus-rbf and GPBoost."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from ferreus_rbf import RBFInterpolator as Ferreus
from ferreus_rbf.interpolant_config import InterpolantSettings, RBFKernelType
from scipy.interpolate import RBFInterpolator

import polyframe as pf
from benchmarks.timing import best, duration, figures, load, once, row
from polyframe.backend.choice import host
from polyframe.backend.radial import Radial

NEEDS_DATA = True
PICTURES = Path(__file__).parent.parent / "docs" / "pictures" / "measured"
THIN_PLATE = pf.Kernel.classical(2)


def ferreus(X, y):
    return Ferreus(X, y[:, None], InterpolantSettings(RBFKernelType.ThinPlateSpline))


def bumps(X):
    return np.sin(6 * X[:, 0]) * np.cos(5 * X[:, 1]) + np.exp(-20 * ((X - 0.5) ** 2).sum(axis=1))


def warm_up(n):
    """Compile the kernels, on other data."""
    X = np.random.default_rng(1).random((12_000, n))
    pf.Package(X, bumps(X), kernel=THIN_PLATE)
    pf.fit_spline(X[:6000], np.sqrt(X[:6000, 0]) + X[6000:, 0] / 10).std(X[:100])


def voids(_):
    random = np.random.default_rng(0)
    for n in (2, 3):
        X, queries = random.random((40_000, n)), random.random((3000, n))
        X = X[np.linalg.norm(X - 0.45, axis=1) > 0.3][:20_000]
        ours, seconds = once(lambda: pf.Package(X, bumps(X), kernel=THIN_PLATE))
        dense, theirs = once(lambda: pf.Package(X, bumps(X), kernel=THIN_PLATE, method="dense"))
        work, exact = f"20,000 points round a void in {n}-D", dense(queries)
        yield row(f"{work}: fit", "our dense solver", seconds, theirs)
        distance = np.abs(ours(queries) - exact).max() / np.ptp(exact)
        ratios = np.quantile(ours.std(queries[:500]) / dense.std(queries[:500]), [0, 0.5, 1])
        found = f"{distance:.1e} of the range; `std` {ratios[0]:.2f} to {ratios[2]:.2f} times"
        yield f"| {work}: largest difference | our dense solver | {found} | | |"
        dense = None  # frees its factor


def maps(folder):
    warm_up(2)
    for name in ("jacksboro_dem", "baja_bathymetry"):
        X, y, *_ = load(folder, name)
        distinct, group = np.unique(X, axis=0, return_inverse=True)  # the peer needs this
        means = np.bincount(group, y) / np.bincount(group)
        theirs = once(lambda: ferreus(distinct, means))[1]
        ours = once(lambda: pf.Package(distinct, means, kernel=THIN_PLATE))[1]
        yield row(f"`{name}`: thin-plate `Package`", "ferreus-rbf", ours, theirs)
        ours = once(lambda: pf.fit_spline(X, y, smoothing=0))[1]
        yield row(f"`{name}`: `fit_spline`, `smoothing=0`", "ferreus-rbf", ours, theirs)
        ours = once(lambda: pf.fit_spline(X, y))[1]
        yield row(f"`{name}`: `fit_spline`", "ferreus-rbf", ours, theirs)


def satellite(folder):
    import gpboost

    X, y, X_test, y_test = load(folder, "heaton_satellite")

    def ours():
        model = pf.fit_spline(X, y)
        return model(X_test), model.std(X_test)

    def theirs():
        settings = {"cov_function": "exponential", "gp_approx": "vecchia", "num_neighbors": 20}
        model = gpboost.GPModel(gp_coords=X, **settings)
        model.fit(y=y, X=np.c_[np.ones(len(X)), X])
        trend = np.c_[np.ones(len(X_test)), X_test]
        found = model.predict(gp_coords_pred=X_test, X_pred=trend, predict_var=True)
        return found["mu"], found["var"]

    warm_up(2)
    results, seconds = zip(once(ours), once(theirs), strict=True)
    yield row("`heaton_satellite`: fit, values and `std`", "GPBoost", *seconds)
    errors = (np.sqrt(np.mean((mean - y_test) ** 2)) for mean, _ in results)
    yield figures("`heaton_satellite`: RMSE", "GPBoost", *errors)


def three_dimensions(_):
    warm_up(3)
    X, queries = (
        np.random.default_rng(0).random((100_000, 3)),
        np.random.default_rng(1).random((5000, 3)),
    )
    peer, theirs = once(lambda: ferreus(X, bumps(X)))
    error = np.std(peer.evaluate(queries).ravel() - bumps(queries))
    for name, fit in [
        ("thin-plate `Package`", lambda: pf.Package(X, bumps(X), kernel=THIN_PLATE)),
        ("`fit_spline`", lambda: pf.fit_spline(X, bumps(X))),
    ]:
        model, ours = once(fit)
        yield row(f"100,000 points in 3-D: {name}", "ferreus-rbf", ours, theirs)
        yield figures("its RMSE", "ferreus-rbf", np.std(model(queries) - bumps(queries)), error)


def fit_bunny(folder):
    with np.load(folder / "bunny.npz") as file:
        X, normals = file["X"].astype(float), file["normals"].astype(float)
    return X, *once(lambda: pf.fit_spline(X, np.zeros(len(X)), gradients=(X, normals)))


def bunny(folder):
    from scipy import ndimage

    X, model, seconds = fit_bunny(folder)
    axes = np.linspace(X.min(axis=0) - 0.01, X.max(axis=0) + 0.01, 40).T
    bodies = ndimage.label(model(np.stack(np.meshgrid(*axes), axis=-1)) < 0, np.ones((3, 3, 3)))[1]
    yield f"| `bunny` from its normals: `fit_spline` | | {duration(seconds)}; {bodies} body | | |"


def pictures(folder):
    """Draw the voids for the page on packages."""
    from matplotlib import pyplot

    figure, (left, right) = pyplot.subplots(
        1, 2, figsize=(11, 4), width_ratios=(5, 4), layout="constrained"
    )
    X, y, *_ = load(folder, "heaton_satellite")
    (east, column), (north, line) = (np.unique(x.round(5), return_inverse=True) for x in X.T)
    seen = np.zeros((len(north), len(east)))
    seen[line, column] = 1
    grid = np.stack(np.meshgrid(east, north), axis=-1)
    image = left.pcolormesh(east, north, pf.fit_spline(X, y)(grid), cmap="inferno")
    left.contour(east, north, seen, [0.5], colors="white", linewidths=0.3)
    left.set(xlabel="longitude", ylabel="latitude", aspect="equal")
    figure.colorbar(image, label="°C", shrink=0.7)

    X, model, _ = fit_bunny(folder)
    x, y, _ = np.linspace(X.min(axis=0) - 0.01, X.max(axis=0) + 0.01, 160).T
    field = model(np.stack(np.broadcast_arrays(x, y[:, None], np.median(X[:, 2])), axis=-1))
    levels = np.linspace(-1, 1, 25) * np.abs(field).max()
    right.contourf(x, y, field, levels, cmap="RdBu_r")
    right.contour(x, y, field, [0], colors="black", linewidths=0.8)
    right.set(aspect="equal", xticks=[], yticks=[])
    figure.savefig(PICTURES / "voids.png", dpi=90)
    return []


SCALING = """
import resource, sys, time, numpy as np, polyframe as pf
X = np.random.default_rng(0).random((int(sys.argv[1]), 2))
y, start = np.sin(60 * X[:, 0]) * np.cos(50 * X[:, 1]), time.perf_counter()
{}
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9)
"""


def scaling(_):
    for name, fit in [
        ("`fit_spline`", "pf.fit_spline(X, y)"),
        ("thin-plate `Package`", "pf.Package(X, y, kernel=pf.Kernel.classical(2))"),
    ]:
        command = [sys.executable, "-c", SCALING.format(fit)]
        (small, _), (large, gigabytes) = (
            map(float, subprocess.check_output([*command, str(rows)]).split())
            for rows in (10**6, 10**7)
        )
        yield row(
            f"{name} on 1e7 points in 2-D, in {gigabytes:.1f} GB", "ours on 1e6", large, small
        )


def small(_):
    X = np.random.default_rng(0).random((100, 2))
    y = bumps(X)
    package, theirs = pf.Package(X, y, kernel=THIN_PLATE), best(lambda: RBFInterpolator(X, y))
    ours = best(lambda: pf.Package(X, y, kernel=THIN_PLATE))
    yield row("fit 100 centres", "SciPy", ours, theirs)
    yield row("their `with_values`", "SciPy's fit", best(lambda: package.with_values(y)), theirs)


def operations(_):
    random, backends = np.random.default_rng(0), (host(), pf.Backend("plain", np, "cpu"))
    points, offsets = random.random((10_000, 2)), random.random((5000, 32, 2))
    times = (best(lambda: b.earlier_search(points)(0, 10_000, 32), repeats=2) for b in backends)
    yield row("`earlier_search`: 32 before each of 10,000", "the generic code", *times)
    problem = Radial(2, degree=1), (20.0,), offsets, np.full((5000, 32), 1e-6)
    times = (best(lambda: b.kriging(*problem), repeats=2) for b in backends)
    yield row("`kriging`: 5,000 points from 32 each", "the generic code", *times)


GROUPS = [voids, maps, satellite, three_dimensions, bunny, scaling, small, operations, pictures]
