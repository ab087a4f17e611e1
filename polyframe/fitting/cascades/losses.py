"""The two losses. Outputs are ``(..., r, m)``; targets are scaled values, or a class's number."""

import math
from functools import cache

import numpy as np

from polyframe.backend.arrays import Array, Namespace, squared_norms

LOSSES = ("squared", "cross-entropy")
_TEMPERATURES = 0.4, 8.0


def softmax(xp: Namespace, scores: Array) -> Array:
    """Probabilities along the last axis."""
    powers = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return powers / xp.sum(powers, axis=-1, keepdims=True)


def loss_and_slope(
    xp: Namespace, labelled: bool, outputs: Array, targets: Array
) -> tuple[Array, Array]:
    """Each row's ``(..., r, 1)`` loss, and its gradient by the outputs."""
    m = outputs.shape[-1]
    if not labelled:
        residual = outputs - targets
        return squared_norms(xp, residual) / m, residual * (2 / m)
    right = xp.arange(m, dtype=outputs.dtype, device=outputs.device) == targets
    chances, right = softmax(xp, outputs), xp.astype(right, outputs.dtype)
    return -xp.log(xp.sum(chances * right, axis=-1, keepdims=True) + 1e-30), chances - right


def judge(labelled: bool, outputs: Array, targets: Array, weights: Array) -> tuple[float, float]:
    """The loss of each fold's mean prediction, and the temperature that makes it least.

    All are host arrays: `outputs` is ``(folds, members, r, m)``, and the others lack the members.
    """
    shares = weights[..., 0] / weights.sum()
    if not labelled:
        return float(np.sum(shares * np.mean((outputs.mean(axis=1) - targets) ** 2, axis=-1))), 1.0
    scores = np.moveaxis(outputs, -1, 0)
    scores = scores - scores.max(axis=0)
    typical = scores.mean()
    right = np.take_along_axis(scores, targets.astype(int)[None, :, None, :, 0], axis=0)[0]

    @cache
    def loss(log_temperature: float) -> float:
        sharpness = math.exp(-log_temperature)
        totals = np.exp(scores * sharpness).sum(axis=0)
        chances = np.exp(right * sharpness) / totals
        # Two rows of any label, as by Laplace's rule: a few right answers prove no certainty.
        doubt = 2 / shares.size * (np.log(totals).mean() - typical * sharpness)
        return float(doubt - np.sum(shares * np.log(chances.mean(axis=1) + 1e-30)))

    low, high = map(math.log, _TEMPERATURES)
    best = (low + high) / 2
    for step in (high - low) / 2 ** np.arange(2, 7):  # SciPy's search takes long to import
        best = min(best, best - step, best + step, key=loss)
    return loss(best), math.exp(best)
