"""Minimising within bounds by the Levenberg-Marquardt method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import HostArray

_LONGEST_STEP = 2.5
_LEAST_DAMPING = 1e-3


@dataclass(frozen=True)
class Loss:
    """A loss at one point. `derivatives` gives its gradient and a positive semidefinite Hessian."""

    value: float
    derivatives: Callable[[], tuple[HostArray, HostArray]]


def minimise(
    loss: Callable[[HostArray], Loss],
    starts: list[HostArray],
    low: HostArray,
    high: HostArray,
    *,
    tolerance: float,
    steps: int = 40,
) -> tuple[HostArray, float]:
    """Descend from the best of the starts, until a step promises to gain less than `tolerance`.

    A coordinate whose bounds are equal is fixed. Gives the point reached, and its loss.
    """
    points = [np.clip(start, low, high) for start in starts]
    point, here = min(((p, loss(p)) for p in points), key=lambda pair: pair[1].value)
    if not np.isfinite(here.value):
        return point, here.value
    gradient, hessian = here.derivatives()
    damping = 1.0
    for _ in range(steps):
        limits = (low - point, high - point)
        step = _step(gradient, hessian, damping, *limits)
        while np.abs(step).max() > _LONGEST_STEP:
            damping *= 3
            step = _step(gradient, hessian, damping, *limits)
        promised = -step @ (gradient + hessian @ step / 2)
        if not promised > tolerance:
            break
        there = loss(point + step)
        ratio = (here.value - there.value) / promised
        if ratio > 0:
            point, here = point + step, there
            gradient, hessian = here.derivatives()
        if ratio > 0.5:
            damping = max(damping / 4, _LEAST_DAMPING)
        elif not ratio > 0.2:
            # Damping tells only once it rivals the curvature along the step.
            damping = max(4 * damping, promised / (step @ step))
    return point, here.value


def _step(
    gradient: HostArray, hessian: HostArray, damping: float, low: HostArray, high: HostArray
) -> HostArray:
    """The damped Newton step. Each coordinate that crosses a bound is held there."""
    matrix = hessian + (damping + 1e-12 * hessian.diagonal().max()) * np.eye(len(gradient))
    free = ~(((low >= 0) & (gradient >= 0)) | ((high <= 0) & (gradient <= 0)))
    step = np.zeros_like(gradient)
    while free.any():
        step[free] = 0
        step[free] = -np.linalg.solve(matrix[free][:, free], (gradient + matrix @ step)[free])
        crossing = (step < low) | (step > high)
        if not crossing.any():
            break
        step = np.clip(step, low, high)
        free &= ~crossing
    return step
