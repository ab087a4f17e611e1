"""The accuracy of fit_spline's defaults, beside SciPy and scikit-learn, on test rows."""

import warnings

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.stats import norm, qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import polyframe as pf
from benchmarks import simulators
from benchmarks.timing import duration, load, once

NEEDS_DATA = True
HEADER = ["data", "RMSE", "inside 95%", "fit", "beside"]
SEEDS = range(3)
MAPS = {
    "heaton_satellite": {},
    "jacksboro_dem": {},
    "baja_bathymetry": {},
    "rio_magnetic": {},
    "drill_holes": {},
    "argo": {"lonlat": (0, 1)},
}
warnings.simplefilter("ignore")  # of rows left out, and of the peer's scales at their bounds


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def scores(model, X, y):
    """The RMSE, the share inside the 95% interval, and the CRPS of a normal forecast."""
    low, high = model.interval(X)
    errors, sd = (low + high) / 2 - y, (high - low) / (2 * norm.ppf(0.975))
    z = errors / sd
    crps = sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    return rms(errors), np.mean((low <= y) & (y <= high)), crps.mean()


def span(numbers, form):
    low, high = (format(number, form).rstrip(".") for number in (min(numbers), max(numbers)))
    return low if low == high else f"{low} to {high}"


def line(name, errors, inside, seconds, beside=""):
    cells = name, span(errors, "#.3g"), span(inside, ".1%"), duration(np.median(seconds)), beside
    return f"| {' | '.join(cells)} |"


def fits(X, y, X_test, y_test, seeds=SEEDS, **settings):
    """Rows of RMSE, coverage, CRPS, seconds and `gap_error`, with a column for each seed."""
    found = []
    for seed in seeds:
        model, seconds = once(lambda: pf.fit_spline(X, y, seed=seed, progress=False, **settings))
        found.append([*scores(model, X_test, y_test), seconds, model.report.gap_error])
    return np.transpose(found)


def process(X, y):
    """A Matern 5/2 Gaussian process with a length for each input, and its time."""
    kernel = 1.0 * kernels.Matern(np.ones(X.shape[1]), nu=2.5)
    kernel += kernels.WhiteKernel(0.1, (1e-10, 1e5))
    peer = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
    return once(lambda: peer.fit(X, y))


def maps(folder):
    for name, settings in MAPS.items():
        errors, inside, crps, seconds, gaps = fits(*load(folder, name), **settings)
        beside = f"CRPS {span(crps, '#.3g')}; `gap_error` {span(gaps, '#.3g')}"
        yield line(f"`{name}`", errors, inside, seconds, beside)


def simulations(_):
    """The median of five Latin hypercubes. Errors are over the function's standard deviation."""
    pf.fit_spline(*np.random.default_rng(0).random((2, 50)))  # compiles the kernels
    ratios = []
    for function, inputs, rows in simulators.CASES:
        found = []
        for seed in range(5):
            X, y = function(qmc.LatinHypercube(inputs, seed=seed).random(rows))
            X_test, y_test = function(np.random.default_rng(seed).random((2000, inputs)))
            error, inside, _, seconds, _ = fits(X, y, X_test, y_test, [seed])[:, 0]
            peer, theirs = process(X, y)
            errors = np.array([error, rms(peer.predict(X_test) - y_test)]) / y_test.std()
            found.append([*errors, inside, seconds, theirs])
        error, peers, inside, seconds, theirs = np.median(found, axis=0)
        ratios.append([error / peers, theirs / seconds])
        beside = f"Gaussian process {peers:#.3g}, in {duration(theirs)}"
        yield line(f"{function.__name__}, {rows} rows", [error], [inside], [seconds], beside)
    error, speed = np.exp(np.log(ratios).mean(axis=0))
    yield f"| geometric mean | | | | {error:.2f} of its error, {speed:.1f} times as fast |"


def tables(folder):
    """Errors are over the training values' standard deviation."""
    for name in ("sic2004", "concrete", "energy"):
        X, y, X_test, y_test = load(folder, name)
        errors, inside, _, seconds, _ = fits(X, y, X_test, y_test)
        peer, theirs = process(X, y)
        peers = rms(peer.predict(X_test) - y_test) / y.std()
        beside = f"Gaussian process {peers:#.3g}, in {duration(theirs)}"
        yield line(f"`{name}`", errors / y.std(), inside, seconds, beside)


def large(folder):
    for name in ("protein", "kin40k"):
        X, y, X_test, y_test = load(folder, name)
        errors, inside, _, seconds, _ = fits(X, y, X_test, y_test, [0])
        yield line(f"`{name}`", errors / y.std(), inside, seconds)


def stations(folder):
    """One fit on rows of (east, north, hour), for six draws of 100 of the 200 stations."""
    X, Y, X_test, Y_test = load(folder, "era5_stations")
    places, series = np.r_[X, X_test], np.r_[Y, Y_test].astype(float)
    hours = np.arange(series.shape[1])

    def rows(chosen):
        X = np.c_[places[chosen].repeat(len(hours), axis=0), np.tile(hours, len(chosen))]
        return X, series[chosen].ravel()

    found = []
    for seed in range(6):
        seen, unseen = np.random.default_rng(seed).permutation(len(places)).reshape(2, -1)
        error, inside, _, seconds, _ = fits(*rows(seen), *rows(unseen), [seed])[:, 0]
        peers = rms(RBFInterpolator(places[seen], series[seen])(places[unseen]) - series[unseen])
        found.append([error, inside, seconds, error / peers])
    errors, inside, seconds, ratios = np.transpose(found)
    beside = f"{span(ratios, '.2f')} of SciPy's error, hour by hour"
    yield line("`era5_stations`, as rows", errors, inside, seconds, beside)


GROUPS = [maps, simulations, tables, stations, large]
