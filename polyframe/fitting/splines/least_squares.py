"""A spline on fewer centres than points, by penalised least squares streamed over the rows."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from polyframe.fitting.splines.points import Points
from polyframe.fitting.splines.smoothing import Trial, Validation
from polyframe.operators.package import Package
from polyframe.seam.arrays import Array

_BLOCK = 2048


class Sums(NamedTuple):
    """B' W B, B' W Y, and the sums of W Y^2, W and 1, on the host.

    The unknowns are the values v at the centres, and B v is the spline at the points.
    """

    gram: Array
    moments: Array
    squares: Array
    weight: float
    rows: int


def on_centres(trial: Trial) -> Package:
    """A package that stands for the trial's centres. Its small smoothing keeps them solvable."""
    X, smoothing = trial.points.X, 1e-12 * trial.unit / trial.points.weights
    return Package(
        X, X[:, 0], kernel=trial.kernel, smoothing=smoothing[:, 0], backend=trial.backend
    )


def normal_sums(
    centres: Package, points: Points, track: Callable[[int], Iterable[int]] = range
) -> Sums:
    """Sum over some of the rows. The results of several parts add up."""
    backend, size = centres.backend, centres._centres.shape[0]
    gram, moments = map(
        backend.asarray, (np.zeros((size, size)), np.zeros((size, points.Y.shape[1])))
    )
    for block in track(-(-len(points) // _BLOCK)):
        part = slice(block * _BLOCK, (block + 1) * _BLOCK)
        X, Y, root = map(
            backend.asarray, (points.X[part], points.Y[part], np.sqrt(points.weights[part]))
        )
        B = centres._system.posterior(X)[0] * root
        gram, moments = gram + B.mT @ B, moments + B.mT @ (Y * root)
    squares = points.weights[:, 0] @ points.Y**2
    gram, moments = map(backend.to_numpy, (gram, moments))
    return Sums(gram, moments, squares, points.weights.sum(), len(points))


def fit_on_centres(
    trial: Trial, centres: Package, sums: Sums, probes: Points, smoothing: float | None
) -> tuple[Package, float, Validation]:
    """Solve for the spline on the trial's centres, and find the smoothing if it is None.

    Whitening B' W B and diagonalising the penalty gives the fit, and its generalised
    cross-validation score, at every smoothing. `probes` are typical rows.
    """
    backend, xp, system = trial.backend, trial.backend.xp, centres._system
    gram, moments, squares, weight, rows = *map(backend.asarray, sums[:2]), *sums[2:]
    penalty, whiten = system.inverse(), xp.linalg.inv(xp.linalg.cholesky(gram))
    roughness, V = backend.eigh((whiten @ penalty @ whiten.mT)[None, ...])
    modes = whiten.mT @ V[0, ...]
    roughness, z = np.maximum(backend.to_numpy(roughness), 0), backend.to_numpy(modes.mT @ moments)

    grid = (
        np.array([smoothing])
        if smoothing is not None
        else float(trial.unit[0, 0]) * np.logspace(-10, 5, 91)
    )
    kept = 1 / (1 + grid[:, None] * roughness)
    residual = np.maximum(squares - np.sum(z**2, axis=0), 0) + (1 - kept) ** 2 @ z**2
    errors = residual / weight / (1 - kept.sum(axis=1, keepdims=True) / rows) ** 2
    best = int(np.argmin(np.sum(errors / (squares + 1e-300), axis=1)))
    smoothing, values = float(grid[best]), modes @ backend.asarray(kept[best, :, None] * z)

    # The same spline as a smoothed package, each of whose centres stands for the rows around it.
    extra = smoothing / xp.linalg.diagonal(gram)[:, None]
    diagonal = extra + centres._smoothing
    values = values + extra * (penalty @ values)
    package = Package(
        trial.points.X, values, kernel=trial.kernel, smoothing=diagonal[:, 0], backend=backend
    )
    variance = (
        backend.to_numpy(package._variance(backend.asarray(probes.X))) + smoothing / probes.weights
    )
    amplitude = errors[best] / np.average(variance, weights=probes.weights)
    freedom = float(kept[best].sum() / rows)
    return package, smoothing, Validation(errors[best], amplitude, amplitude * smoothing, freedom)
