"""Choosing what to divide each input by."""

from dataclasses import replace
from itertools import chain

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.radial import Radial
from polyframe.fitting.splines.smoothing import Trial

RULES = ("auto", "none", "spread", "learned")

_GAIN = 0.9
"""A more elaborate rule must bring the leave-one-out error down to this share."""
_ALIKE = 0.07
"""Spreads whose logarithms vary by less could not do that."""


def choose_scales(rule: str, trial: Trial, spread: Array) -> Array:
    """Apply one of the `RULES`, given each input's spread over all the data.

    The scales of the inputs that vary have a geometric mean of 1.
    """
    varies, (k, n) = spread > 0, trial.points.X.shape

    def balanced(scales: Array) -> Array:
        logs = np.log(scales, where=varies, out=np.zeros(n))
        return np.exp(varies * (logs - logs[varies].mean()))

    if rule == "none" or varies.sum() < 2:
        return np.ones(n)
    by_spread = balanced(spread)
    if rule == "spread":
        return by_spread

    candidates = [np.ones(n), by_spread][: 1 if np.log(by_spread[varies]).std() < _ALIKE else 2]

    def fixed() -> list[tuple[Array, float]]:
        return [(s, _scaled(trial, s).best_smoothing()[1]) for s in candidates]

    def learned() -> list[tuple[Array, float]]:
        factors, error = _learn(_scaled(trial, by_spread))
        # Each parameter that is learned flatters the criterion.
        return [(balanced(by_spread * factors), error * np.exp(2 * varies.sum() / k))]

    if rule == "learned":
        return learned()[0][0]
    jobs = [fixed, learned] if k >= 5 * varies.sum() else [fixed]
    if len(jobs) == len(candidates) == 1:
        return candidates[0]
    (chosen, least), *options = chain.from_iterable(trial.backend.map(lambda job: job(), jobs))
    for scales, error in options:
        if error < _GAIN * least - 1e-8:
            chosen, least = scales, error
    return chosen


def _scaled(trial: Trial, scales: Array) -> Trial:
    return replace(trial, points=replace(trial.points, X=trial.points.X / scales))


def _learn(trial: Trial) -> tuple[Array, float]:
    """Descend the leave-one-out error by the logarithms of the scales and the smoothing."""
    from scipy.optimize import minimize

    backend, xp, unit = trial.backend, trial.backend.xp, float(trial.unit[0, 0])
    Y, weights = backend.asarray(trial.scores), backend.asarray(trial.points.weights)
    slope, centred = Radial(trial.kernel.order).slope, trial.points.X - trial.points.X.mean(axis=0)

    def objective(logs: Array) -> tuple[float, Array]:
        scales, smoothing = np.exp(logs[1:]), unit * float(np.exp(logs[0]))
        G, X = _scaled(trial, scales).system(smoothing).inverse(), backend.asarray(centred / scales)
        diagonal, coefficients = xp.linalg.diagonal(G)[:, None], G @ Y
        inverse = xp.astype(diagonal * (unit + smoothing) > 1e-9 * weights, xp.float64) / xp.clip(
            diagonal, min=1e-150
        )
        pull = weights * coefficients * inverse**2
        squares = xp.sum(pull * coefficients, axis=1, keepdims=True)
        total = float(xp.sum(squares)) + 1e-20
        # dG = -G dA G, so the total changes by 2 sum(by_matrix * dA).
        root = G * xp.sqrt(squares * inverse)
        by_matrix = root.mT @ root - (G @ pull) @ coefficients.mT
        pairs = by_matrix * backend.kernel_matrix(slope, X, *[0 * weights] * 3)
        ends = xp.sum(pairs, axis=0) + xp.sum(pairs, axis=1)
        by_scale = 2 * xp.sum(X * (pairs @ X), axis=0) - ends @ X**2
        by_smoothing = smoothing * float(xp.sum(xp.linalg.diagonal(by_matrix) / weights[:, 0]))
        return np.log(total), np.r_[by_smoothing, backend.to_numpy(by_scale)] * 2 / total

    start = np.r_[np.log(1e-4), np.zeros(centred.shape[1])]
    bounds = [(-20.0, 4.0), *[(-4.0, 4.0)] * centred.shape[1]]
    found = minimize(
        objective,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxiter": 10, "ftol": 1e-3},
    )
    return np.exp(found.x[1:]), float(np.sqrt(np.exp(found.fun) / trial.points.weights.sum()))
