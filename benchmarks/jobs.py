"""Whole jobs with splines: the globe, gradients, station series, draws and updates."""

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.stats import qmc

import polyframe as pf
from benchmarks import simulators
from benchmarks.timing import best, duration, figures, load, once, row
from polyframe.backend.choice import host

NEEDS_DATA = True


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def note(work, text):
    return f"| {work} | | {text} | | |"


def settings(model):
    report = model.report
    return {"kernel": report.kernel, "scale": report.metric, "smoothing": report.smoothing}


def globe(folder):
    X, y, X_test, y_test = load(folder, "argo")
    sphere, plane = pf.fit_spline(X, y, lonlat=(0, 1)), pf.fit_spline(X, y)
    errors = (rmse(model(X_test) - y_test) for model in (sphere, plane))
    yield figures("`argo`: RMSE with `lonlat`", "ours, on the plane", *errors)


def borehole(U):
    return simulators.borehole(U)[1]


def gradients(_):
    queries, errors = np.random.default_rng(0).random((2000, 8)), []
    truth = borehole(queries)
    for seed in range(5):
        X = qmc.LatinHypercube(8, seed=seed).random(30)
        slopes = np.stack([borehole(X + 1e-20j * step).imag * 1e20 for step in np.eye(8)], axis=1)
        models = (pf.fit_spline(X, borehole(X), gradients=given) for given in (slopes, None))
        errors.append([rmse(model(queries) - truth) / truth.std() for model in models])
    work = "borehole, 30 rows with gradients: RMSE / std"
    yield figures(work, "ours, without", *np.median(errors, axis=0))


def stations(folder):
    X, Y, X_test, Y_test = load(folder, "era5_stations")
    Y = np.where(np.random.default_rng(0).random(Y.shape) < 0.05, np.nan, Y)
    seen = ~np.isnan(Y)

    def loop():
        hours = zip(Y.T, seen.T, strict=True)
        return np.stack([RBFInterpolator(X[own], y[own])(X_test) for y, own in hours], axis=1)

    theirs, error = best(loop), rmse(loop() - Y_test)
    model = pf.fit_spline(X, Y)
    for name, ours in [
        ("defaults", lambda: pf.fit_spline(X, Y)(X_test)),
        ("`with_values`", lambda: model.with_values(Y)(X_test)),
        ("SciPy's settings", lambda: pf.fit_spline(X, Y, smoothing=0, scale="none")(X_test)),
    ]:
        work = f"`era5_stations`, 5% missing, {name}"
        yield row(f"{work}: fit and predict", "SciPy, hour by hour", best(ours), theirs)
        yield figures(f"{work}: RMSE", "SciPy, hour by hour", rmse(ours() - Y_test), error)


def area_means(_):
    """Each truth is a Matern process of smoothness 1/2 or 3/2, seen with noise and fitted alone."""
    random, inside = np.random.default_rng(0), []
    area = np.stack(np.meshgrid(*[np.linspace(0.3, 0.7, 12)] * 2), axis=-1).reshape(-1, 2)
    for truth in range(200):
        places = np.r_[random.random((150, 2)), area]
        scaled = np.linalg.norm(places[:, None] - places, axis=2) / 0.2
        covariance = (1 + truth % 2 * scaled) * np.exp(-scaled)
        field = np.linalg.cholesky(covariance) @ random.normal(size=len(places))
        model = pf.fit_spline(places[:150], field[:150] + random.normal(0, 0.1, 150))
        low, high = np.quantile(model.sample(area, 200, truth).mean(axis=1), [0.05, 0.95])
        inside.append(low < field[150:].mean() < high)
    yield note("the 90% interval of an area's mean, 200 truths", f"{np.mean(inside):.1%} inside")


def draws(folder):
    X, y, *_ = load(folder, "heaton_satellite")
    cells = np.stack(np.meshgrid(*np.linspace(X.min(axis=0), X.max(axis=0), 1000).T), axis=-1)
    for rows in (500, 3000, len(X)):
        some = np.random.default_rng(0).permutation(len(X))[:rows]
        model = pf.fit_spline(X[some], y[some], progress=False)
        seconds = once(lambda: model.sample(cells, 20))[1]
        yield note(f"20 draws on 1e6 cells, from {rows:,} of `heaton_satellite`", duration(seconds))


def cosines(_):
    backend, turns = host(), 1000 * np.random.default_rng(0).random(2**18)
    ours = best(lambda: backend.cosine(turns.copy()))
    theirs = best(lambda: pf.Backend.cosine(backend, turns))
    yield row("`cosine` of 262,144 numbers", "the generic code", ours, theirs)


def updates(_):
    random = np.random.default_rng(0)
    for inputs in (2, 8):
        X = random.random((1001, inputs))
        y = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + random.normal(0, 0.05, len(X))
        model = pf.fit_spline(X[:-1], y[:-1])
        ours = best(lambda: model.update(X[-1:], y[-1:]))
        fresh = best(lambda: pf.fit_spline(X, y, **settings(model)))
        yield row(f"one row onto 1,000, {inputs} inputs", "our fit, same settings", ours, fresh)


GROUPS = [globe, gradients, stations, area_means, draws, cosines, updates]
