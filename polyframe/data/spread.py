"""How much columns vary, judged so that neither rounding nor a few odd rows decide it."""

import numpy as np

from polyframe.backend.arrays import HostArray

_ROWS = 50_000
_ROUNDING_64, _ROUNDING_32 = 1e-12, 4 * 2.0**-23
"""Relative errors that a few steps of arithmetic leave, in each precision."""


def spreads(X: HostArray) -> HostArray:
    """A positive divisor for each column of ``(N, n)`` numbers, which may hold NaN.

    It is the standard deviation once the extremes are clipped (winsorised). A column that mostly
    holds one value is measured by its range, and one that is constant but for rounding by its
    size, so neither is ever magnified.
    """
    X = np.asarray(X)
    least, most = _ranges(X)
    some = np.sort(X[:: -(-len(X) // _ROWS)], axis=0).astype(float, copy=False)  # NaN sorts last
    counts = np.count_nonzero(some == some, axis=0)
    ranks = np.rint(np.outer([0.02, 0.16, 0.84, 0.98], np.maximum(counts - 1, 0))).astype(int)
    bottom, low, high, top = np.nan_to_num(np.take_along_axis(some, ranks, axis=0))
    clipped = np.clip(some, bottom, top) - low
    mean = np.nansum(clipped, axis=0) / np.maximum(counts, 1)
    deviation = np.sqrt(np.nansum((clipped - mean) ** 2, axis=0) / np.maximum(counts, 1))

    spread = np.minimum(deviation, 1.5 * (high - low))
    spread = np.where(_are_alike(some, low, high), (top - bottom) / 2, spread)
    spread = np.where(_are_alike(some, bottom, top), most - least, spread)
    size = np.maximum(np.maximum(np.abs(least), np.abs(most)), 1.0)
    return np.where(_are_alike(X, least, most) | (spread <= 0), size, spread)


def is_constant(X: HostArray) -> HostArray:
    """Whether each column of ``(N, n)`` numbers holds one value, but for rounding and NaN."""
    return _are_alike(X, *_ranges(X))


def _ranges(X: HostArray) -> tuple[HostArray, HostArray]:
    least = np.nan_to_num(np.fmin.reduce(X, axis=0).astype(float))
    return least, np.nan_to_num(np.fmax.reduce(X, axis=0).astype(float))


def _are_alike(X: HostArray, low: HostArray, high: HostArray) -> HostArray:
    """Whether each column's cells from `low` to `high` differ by rounding alone."""
    size = np.maximum(np.abs(low), np.abs(high))
    alike: HostArray = high - low <= _ROUNDING_64 * size
    doubtful = ~alike & ((high - low <= _ROUNDING_32 * size) | (size < _ROUNDING_64))
    for j in np.flatnonzero(doubtful):
        cells = X[:, j].astype(float)
        alike[j] = _is_rounding(cells[(cells >= low[j]) & (cells <= high[j])], size[j])
    return alike


def _is_rounding(cells: HostArray, size: float) -> bool:
    """Tell rounding from a real signal that is as small, such as a minute of Unix times."""
    if np.ptp(cells) > _ROUNDING_32 * size:
        # What is left when equal numbers cancel has only a few bits; small units have them all.
        return bool(np.all(np.frexp(cells)[0] * 2**12 % 1 == 0))
    if np.all(cells % 1 == 0):
        return False
    with np.errstate(over="ignore"):
        double = cells[cells != cells.astype(np.float32)]
    return not double.size or bool(np.ptp(double) <= _ROUNDING_64 * size)


def without_rounding(X: HostArray) -> HostArray:
    """Make exactly constant each column that is constant but for rounding."""
    some = X[:: -(-len(X) // 64)]
    size = np.fmax.reduce(np.abs(some), axis=0)
    varied = np.fmax.reduce(some, axis=0) - np.fmin.reduce(some, axis=0) > 1e-6 * (size + 1e-6)
    doubtful = np.flatnonzero(~varied)
    constant = doubtful[is_constant(X[:, doubtful])] if len(doubtful) else doubtful
    value = np.fmax.reduce(X[:, constant], axis=0)
    if not np.any(X[:, constant] < value):
        return X
    X = X.copy()
    X[:, constant] = np.where(np.isnan(X[:, constant]), np.nan, value)
    return X
