"""Stacking: the non-negative weights with which the parts of a model do best on held-out rows."""

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.cascades.batches import Held
from polyframe.fitting.cascades.losses import Loss

_PRIOR_ROWS = 10.0
"""The pull towards equal weights, which matters when the held rows are few."""
_SLIGHT = 0.04
"""A part with a smaller share of the weight is not worth its time."""


def blend(loss: Loss, parts: HostArray, start: HostArray, held: Held) -> HostArray:
    """The ``(parts, 1, k)`` weights of ``(parts, R, k)`` scores, counted from the `start`.

    Each output of a regression has its own.
    """
    rows, k = parts.shape[1:]
    targets = held.targets[:rows]
    shares = held.weights[:rows] / held.weights[:rows].sum()
    if not loss.dispersed:
        return np.repeat(_weights(loss, parts, start, targets, shares), k, axis=2)
    columns = (np.split(array, k, axis=-1) for array in (parts, start, targets))
    each = [
        _weights(loss, own, first, true, shares) for own, first, true in zip(*columns, strict=True)
    ]
    return np.concatenate(each, axis=2)


def _weights(
    loss: Loss, parts: HostArray, start: HostArray, targets: HostArray, shares: HostArray
) -> HostArray:
    """``(parts, 1, 1)``, for one output or for the scores of all classes."""
    from scipy.optimize import minimize  # it takes long to import

    count, rows, _ = parts.shape
    parts = parts - start
    alone = np.array([shares.T @ loss.errors(np, start + part, targets)[0] for part in parts])
    # Two rows of error, as by Laplace's rule: a few right answers prove no certainty.
    unit = np.abs(alone).min(axis=0) + (1e-12 if loss.dispersed else 2 / rows)
    # Steps in these units suit parts of very unequal loss.
    steps = np.sqrt(unit / (np.abs(alone) + unit))
    pull = _PRIOR_ROWS / rows

    def objective(x: HostArray) -> tuple[float, HostArray]:
        weights = x.reshape(steps.shape) * steps
        losses, slopes = loss.errors(np, start + np.sum(weights * parts, axis=0), targets)
        by_weight = np.einsum("prk,rk->p", parts, shares * slopes)[:, None, None]
        excess = weights - 1 / count
        value = np.sum(shares.T @ losses / unit) + pull * np.sum(excess**2)
        return value, ((by_weight / unit + 2 * pull * excess) * steps).ravel()

    def solved(allowed: HostArray) -> HostArray:
        guess = allowed * steps**2
        guess = guess / np.maximum(np.sum(guess * steps, axis=0), 1e-300)
        bounds = [(0, None if free else 0) for free in allowed.ravel()]
        found = minimize(
            objective, guess.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10
        )
        return np.asarray(found.x.reshape(steps.shape) * steps)

    weights = solved(np.ones(steps.shape, bool))
    kept = weights >= _SLIGHT * weights.sum(axis=0)
    return weights if kept.all() else solved(kept)
