"""The weight that a neighbour gets for its distance, as a table on [0, 1]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, Namespace
from polyframe.errors import InputError

_STEPS = 4096
_KNOTS = np.linspace(0, 1, _STEPS + 1)
_NAMED: dict[str, Callable[[Array], Array]] = {
    "constant": np.ones_like,
    "triangular": lambda rho: 1 - rho,
    "epanechnikov": lambda rho: 1 - rho**2,
    "biweight": lambda rho: (1 - rho**2) ** 2,
}


def tabulate(weight: str | Callable[[float], Any] | None) -> Array:
    """Sample a named or callable weight, which must be non-negative and never rise."""
    if callable(weight):
        table = np.array([float(weight(rho)) for rho in _KNOTS])
    elif isinstance(weight, str | None) and (weight or "constant") in _NAMED:
        table = _NAMED[weight or "constant"](_KNOTS)
    else:
        raise InputError(f"`weight` is {weight!r}; pass a function or one of {', '.join(_NAMED)}")
    rounding = 1e-12 * table[0]
    if not (
        0 < table[0] < np.inf and table[-1] >= -rounding and np.all(np.diff(table) <= rounding)
    ):
        raise InputError(
            "`weight` must be finite and positive at 0, and on [0, 1] never rise or be negative"
        )
    return np.maximum(table / table[0], 0)


def look_up(xp: Namespace, table: Array, rho: Array) -> Array:
    """Interpolate the table linearly; past 1 the weight is zero."""
    position = xp.reshape(xp.clip(rho, max=1.0), (-1,)) * _STEPS
    knot = xp.clip(xp.floor(position), max=_STEPS - 1.0)
    index = xp.astype(knot, xp.int64)
    low, high = xp.take(table, index), xp.take(table, index + 1)
    weights = xp.reshape(low + (position - knot) * (high - low), rho.shape)
    return xp.where(rho <= 1, weights, xp.zeros_like(weights))


def second_moment(table: Array, dim: int) -> float:
    """C_K of P2 (5): each tangent eigenvalue in the limit of dense, flat data."""

    def integral(power: int) -> float:  # of weight * rho^(power - 1), by parts
        slopes = np.diff(table) * _STEPS
        return float(table[-1] - slopes @ np.diff(_KNOTS ** (power + 1)) / (power + 1)) / power

    return integral(dim + 2) / (dim * integral(dim))
