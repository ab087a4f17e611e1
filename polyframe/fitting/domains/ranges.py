"""Bounds on single columns, past which no neighbour can excuse a point."""

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.base import Backend
from polyframe.data import Schema

_CELLS, _FEWEST, _MOST = 2**16, 256, 2048
"""The tails are judged on so many cells, in so many rows."""
_MARGIN = 0.5


def ranges(backend: Backend, rows: Array, budget: float) -> Array:
    """``(4, e)``: each feature's least and greatest value, and the margins below and above those.

    A margin is half the length of that tail's last tenth, or of the feature's spread. Margins are
    widened if more than the share `budget` of the rows, left out, would be past them.
    """
    xp, (size, e) = backend.xp, rows.shape
    low, high = xp.min(rows, axis=0), xp.max(rows, axis=0)
    some = rows[:: -(-size // min(max(_CELLS // e, _FEWEST), _MOST)), :]
    count = some.shape[0]
    ranks = np.array([0, 1, count // 10])
    ranks = backend.asarray(np.r_[ranks, count - 1 - ranks])
    cells = xp.take(xp.sort(some, axis=0, stable=False), ranks, axis=0)
    cells = backend.to_numpy(xp.concat([cells, xp.stack([low, high])]))
    (outermost, second, tenth), ends = cells[:6].reshape(2, 3, e).transpose(1, 0, 2), cells[6:]

    # A feature that mostly holds one value has no spread of its own, so it takes the others'.
    spread = (tenth[1] - tenth[0]) / 2.56
    idle = spread == 0
    spread = np.where(idle, 1.0 if idle.all() else np.median(spread[~idle]), spread)
    margins = _MARGIN * np.maximum(np.abs(ends - tenth), spread)
    left_out = np.abs(outermost - second) / (_MARGIN * np.maximum(np.abs(second - tenth), spread))
    allowed = round(budget * size)
    for kind in (idle, ~idle):
        excesses = np.sort(left_out[:, kind], axis=None)[::-1]
        if len(excesses) > allowed:
            margins[:, kind] *= max(excesses[allowed], 1.0)
    return backend.asarray(np.r_[ends, margins])


def known_levels(schema: Schema, X: HostArray, rows: HostArray | slice, budget: float) -> HostArray:
    """``(n,)``: the code from which a level is outside, or infinity, judged on these `rows` of X.

    The share of rows whose level occurs once is the chance that a fresh row's is new (Good and
    Turing). Columns that would refuse more than the share `budget`, such as names, refuse none.
    """
    limits = np.full(schema.inputs, np.inf)
    lone = {}
    for j in schema.categories:
        codes = X[rows, j]
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64))
        lone[j] = np.count_nonzero(counts == 1) / len(codes)
    refused = 0.0
    for j in sorted(lone, key=lone.__getitem__):
        refused += lone[j]
        if refused <= budget + 1 / len(codes):
            limits[j] = len(schema.columns[j].levels)
    return limits
