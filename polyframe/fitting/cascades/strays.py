"""Leaving out the few rows that hold a code for "missing", such as -999, in place of a number."""

import warnings
from dataclasses import replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import Dataset
from polyframe.data.frames import title

_FEW = 32
_STRAY_GAP = 10.0
_NEAR, _FAR = 2.0, 100.0
"""An input is a stray if it lies so many ranges out, and its column has nothing in between."""
_SAMPLE, _CELLS = 2000, 2**20


def without_stray_inputs(data: Dataset) -> Dataset:
    """Leave out, with a warning, up to one row in a hundred with a cell far beyond its column."""
    places = np.arange(len(data.X)) if data.kept is None else data.kept
    if len(places) < _FEW:
        return data
    sample = np.sort(data.X[places[:: -(-len(places) // _SAMPLE)]], axis=0).astype(float)
    known, columns = np.count_nonzero(~np.isnan(sample), axis=0), np.arange(sample.shape[1])
    few = np.maximum(known // 100, 1)
    low, high = sample[few, columns], sample[known - 1 - few, columns]
    middle, span = (low + high) / 2, np.where(high > low, high - low, np.inf)
    span[list(data.schema.categories)] = np.inf

    has_tail = np.zeros(len(columns), bool)
    far_rows, far_columns = [], []
    for part in np.array_split(places, 1 + len(places) * len(columns) // _CELLS):
        distances = np.abs(data.X[part] - middle) / span
        has_tail |= ((distances > _NEAR) & (distances <= _FAR)).any(axis=0)
        rows, own = np.nonzero((distances > _FAR) & ~has_tail)
        far_rows.append(part[rows])
        far_columns.append(own)
    rows, own = np.concatenate(far_rows), np.concatenate(far_columns)
    stray = np.unique(rows[~has_tail[own]])
    if not 0 < len(stray) <= max(len(places) // 100, 1):
        return data
    column = title("X", data.schema.names, int(own[~has_tail[own]][0]))
    warnings.warn(
        f"{column} is far from all its other values in rows such as {stray[:5].tolist()} "
        f"({len(stray)} in all), so they are left out; for a missing cell, put NaN",
        stacklevel=3,
    )
    return replace(data, kept=np.setdiff1d(places, stray))


def without_stray_targets(data: Dataset) -> Dataset:
    """Leave out, with a warning, a few targets that lie far beyond all others, as -999 may.

    One of them would outweigh all other rows in a squared loss.
    """
    places = np.arange(len(data.Y)) if data.kept is None else data.kept
    stray = np.zeros(len(places), bool)
    for j in range(data.Y.shape[1] if len(places) >= _FEW else 0):
        values = np.asarray(data.Y[places, j], float)
        ordered = np.sort(values)
        stray |= (values > _last_usual(ordered)) | (-values > _last_usual(-ordered[::-1]))
    if not stray.any():
        return data
    warnings.warn(
        f"`Y` is far from all its other values in the rows {places[stray][:5].tolist()} "
        f"({stray.sum()} in all), so they are left out; if they are real, pass loss='poisson' or "
        "fit the logarithm",
        stacklevel=3,
    )
    return replace(data, kept=places[~stray])


def _last_usual(ordered: HostArray) -> float:
    """The last value before a gap, in the top hundredth, that dwarfs the range below it."""
    few = max(len(ordered) // 100, 1)
    top = ordered[-few - 1 :]
    (gaps,) = np.nonzero(np.diff(top) > _STRAY_GAP * (top[:-1] - ordered[few]))
    return float(top[gaps[0]] if len(gaps) and top[0] > ordered[few] else top[-1])
