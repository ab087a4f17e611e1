"""A spline on fewer centres than points, by penalised least squares streamed over the rows."""

from collections.abc import Callable, Iterable

import numpy as np

from polyframe.fitting.splines.points import Points
from polyframe.fitting.splines.smoothing import Trial, Validation
from polyframe.operators.package import Package

_BLOCK = 2048


def fit_on_centres(
    trial: Trial, points: Points, smoothing: float | None, track: Callable[[int], Iterable[int]]
) -> tuple[Package, float, Validation]:
    """Fit `points` with a spline centred on the trial's, and find the smoothing if it is None.

    The unknowns are the values v at the centres, and B v is the spline at the points. Whitening
    B' W B and diagonalising the penalty then gives the fit, and its generalised cross-validation
    score, at every smoothing.
    """
    backend, xp, rows = trial.backend, trial.backend.xp, len(points)
    floor = 1e-12 * trial.unit  # keeps close centres solvable
    system, gram, moments = trial.system(floor), 0, 0
    for block in track(-(-rows // _BLOCK)):
        part = slice(block * _BLOCK, (block + 1) * _BLOCK)
        X, Y, root = map(
            backend.asarray, (points.X[part], points.Y[part], np.sqrt(points.weights[part]))
        )
        B = system.posterior(X)[0] * root
        gram, moments = gram + B.mT @ B, moments + B.mT @ (Y * root)

    penalty, whiten = system.inverse(), xp.linalg.inv(xp.linalg.cholesky(gram))
    roughness, V = backend.eigh((whiten @ penalty @ whiten.mT)[None, ...])
    modes = whiten.mT @ V[0, ...]
    roughness, z = np.maximum(backend.to_numpy(roughness), 0), backend.to_numpy(modes.mT @ moments)

    squares = points.weights[:, 0] @ points.Y**2
    grid = (
        np.array([smoothing])
        if smoothing is not None
        else float(trial.unit[0, 0]) * np.logspace(-10, 5, 91)
    )
    kept = 1 / (1 + grid[:, None] * roughness)
    residual = np.maximum(squares - np.sum(z**2, axis=0), 0) + (1 - kept) ** 2 @ z**2
    errors = residual / points.weights.sum() / (1 - kept.sum(axis=1, keepdims=True) / rows) ** 2
    best = int(np.argmin(np.sum(errors / (squares + 1e-300), axis=1)))
    smoothing, values = float(grid[best]), modes @ backend.asarray(kept[best, :, None] * z)

    # The same spline as a smoothed package, each of whose centres stands for the rows around it.
    extra = smoothing / xp.linalg.diagonal(gram)[:, None]
    diagonal = extra + backend.asarray(floor / trial.points.weights)
    values = values + extra * (penalty @ values)
    package = Package(
        trial.points.X, values, kernel=trial.kernel, smoothing=diagonal[:, 0], backend=backend
    )
    probes = points[np.arange(0, rows, -(-rows // 1000))]
    variance = (
        backend.to_numpy(package._variance(backend.asarray(probes.X))) + smoothing / probes.weights
    )
    amplitude = errors[best] / np.average(variance, weights=probes.weights)
    freedom = float(kept[best].sum() / rows)
    return package, smoothing, Validation(errors[best], amplitude, amplitude * smoothing, freedom)
