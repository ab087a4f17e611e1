"""A spline on fewer centres than points, by penalised least squares streamed over the rows."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.fitting.splines.points import Points
from polyframe.fitting.splines.smoothing import Trial, Validation
from polyframe.operators.splines.package import Package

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
    backend, system, size = centres.backend, centres.solver, centres._centres.shape[0]

    def sums(start: int) -> tuple[Array, Array]:
        part = slice(start, start + _BLOCK)
        X, Y, weights = (backend.asarray(a[part]) for a in (points.X, points.Y, points.weights))
        B = system.cardinal(X) * (root := backend.xp.sqrt(weights))
        return B.mT @ B, B.mT @ (Y * root)

    gram, moments = (backend.asarray(np.zeros((size, m))) for m in (size, points.Y.shape[1]))
    starts = range(0, len(points), _BLOCK)
    for _, found in zip(track(len(starts)), backend.map(sums, starts), strict=True):
        gram, moments = gram + found[0], moments + found[1]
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
    backend, xp, system = trial.backend, trial.backend.xp, centres.solver
    gram, moments, squares, weight, rows = *map(backend.asarray, sums[:2]), *sums[2:]
    penalty, sizes = system.inverse(), xp.linalg.diagonal(gram)[:, None]
    eye = xp.eye(gram.shape[0], dtype=gram.dtype, device=backend.device)
    whiten = partial(backend.cholesky(xp.asarray(gram, copy=True)), half=True)
    roughness, V = backend.eigh(whiten(whiten(penalty).mT)[None, ...])
    roughness, V = np.maximum(backend.to_numpy(roughness), 0), V[0, ...]
    z = backend.to_numpy(V.mT @ whiten(moments))

    grid = (
        np.array([smoothing])
        if smoothing is not None
        else float(trial.unit[0, 0]) * np.logspace(-10, 5, 91)
    )
    kept = 1 / (1 + grid[:, None] * roughness)
    residual = np.maximum(squares - np.sum(z**2, axis=0), 0) + (1 - kept) ** 2 @ z**2
    errors = residual / weight / (1 - kept.sum(axis=1, keepdims=True) / rows) ** 2
    best = int(np.argmin(np.sum(errors / (squares + 1e-300), axis=1)))
    smoothing = float(grid[best])
    values = whiten(eye).mT @ (V @ backend.asarray(kept[best, :, None] * z))

    # The same spline as a smoothed package, each of whose centres stands for the rows around it.
    extra = smoothing / sizes
    diagonal = extra + centres._smoothing
    values = values + extra * (penalty @ values)
    package = Package(
        trial.points.X, values, kernel=trial.kernel, smoothing=diagonal[:, 0], backend=backend
    )
    variance = backend.to_numpy(package.block_variance(backend.asarray(probes.X)))
    amplitude = errors[best] / np.average(
        variance + smoothing / probes.weights, weights=probes.weights
    )
    freedom, most = float(kept[best].sum() / rows), float(np.quantile(variance, 0.9))
    found = Validation(errors[best], amplitude, amplitude * smoothing, freedom, most)
    return package, smoothing, found
