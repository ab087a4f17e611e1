"""The procedure: size the cells on a sample, average the rows in them, and fit the means."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from dask.delayed import delayed

from polyframe.backend.memory import require_memory
from polyframe.backend.multipole import MAX_INPUTS
from polyframe.data import Dataset
from polyframe.data.blocks import Blocks, taken
from polyframe.fitting.encoders import PlainEncoder
from polyframe.fitting.splines.bins import MOST_INPUTS
from polyframe.fitting.splines.bounds import Bounds
from polyframe.fitting.splines.cluster.anchors import Anchors
from polyframe.fitting.splines.cluster.averaging import Averaging, on_host
from polyframe.fitting.splines.cluster.cells import rows_in
from polyframe.fitting.splines.cluster.grid import Grid
from polyframe.fitting.splines.cluster.windows import leaves_detail, with_windows
from polyframe.fitting.splines.refits import Fitted

_SAMPLE = 12_000
_FEW_ROWS = 30_000
"""So many rows are hardly more than the sample and its windows, and are fitted in memory."""
_SIZING_SAMPLE = 100_000
_TOO_COARSE = 3
"""Cells are made again if the fit on them asks for so many times more."""
_REFINEMENT = 16
"""So many times more are tried if the fit is blind to detail that the windows show."""
_MOST_IN_MANY_INPUTS = 100_000
_FEWEST_ANCHORS = 12_500
_LEAST_GAIN = 0.005
_BYTES_OF_A_CENTRE, _BYTES_OF_A_VALUE = 1500, 200

Fit = Callable[[Dataset], Fitted]
"""The fit in memory, with the caller's settings."""


def fit_blocks(
    blocks: Blocks, fit: Fit, bounds: Bounds | None, interpolates: bool, seed: int
) -> Fitted:
    """Fit the rows of the blocks on as few centres as keep the error of the fit in memory."""
    if bounds is not None:
        blocks = replace(blocks, parts=[delayed(partial(_within, bounds))(p) for p in blocks.parts])
    if blocks.rows <= _FEW_ROWS or interpolates:
        return _fit_all_rows(blocks, fit, blocks.rows)
    return _Procedure(blocks, fit, seed).fitted()


def _within(bounds: Bounds, part: Dataset) -> Dataset:
    bounds.check(part)
    return part


def _fit_all_rows(blocks: Blocks, fit: Fit, count: int) -> Fitted:
    work = f"a spline with a centre at each of {count:,} rows"
    advice = "leave `smoothing` at 'auto', or fit each part of the space by itself"
    require_memory(blocks.backend, count * _BYTES_OF_A_CENTRE / 2, work, advice)
    return fit(blocks.gathered(blocks.parts))


class _Procedure:
    """The fit of many rows, of which about `_count` have some weight."""

    def __init__(self, blocks: Blocks, fit: Fit, seed: int) -> None:
        self._blocks, self._fit, self._seed = blocks, fit, seed
        tried = min(_SIZING_SAMPLE, blocks.rows // 3)
        self._sample = blocks.sample(tried, seed)
        self._count = len(self._sample.X) * blocks.rows // tried

    def fitted(self) -> Fitted:
        blocks, sample, count = self._blocks, self._sample, self._count
        if count <= _FEW_ROWS:
            return _fit_all_rows(blocks, self._fit, count)
        features = PlainEncoder.fitted(sample.schema, sample.X).features
        most = _MOST_IN_MANY_INPUTS
        if features <= MAX_INPUTS:
            each = _BYTES_OF_A_CENTRE + _BYTES_OF_A_VALUE * sample.Y.shape[1]
            most = max(blocks.backend.free_memory() // each, _FEW_ROWS)
        may_have_grid = features <= MOST_INPUTS
        if count <= most and not may_have_grid:
            return _fit_all_rows(blocks, self._fit, count)

        pilot = taken(sample, slice(None, None, -(-len(sample.X) // _SAMPLE)))
        pilot = with_windows(blocks, pilot) if may_have_grid else pilot
        fitted = self._fit(_renumbered(pilot))
        grid, used = Grid.unresolved(fitted, sample, count), 0
        while grid and (filled := grid.filled(sample, count)) <= min(most, count / 2):
            if filled < _TOO_COARSE * used:
                return fitted
            fitted, used = self._on_cells(grid, filled, fitted), filled
            if leaves_detail(fitted, pilot):
                grid = Grid.of_at_most(_REFINEMENT * used, fitted, sample, count)
            else:
                grid = Grid.unresolved(fitted, sample, count)

        if count <= most:
            return _fit_all_rows(blocks, self._fit, count)
        if features > MAX_INPUTS:
            return self._on_anchors(fitted)
        _warn_of_detail(most, "that is all that memory holds")
        return self._on_cells(Grid.of_at_most(most, fitted, sample, count), most, fitted)

    def _on_anchors(self, fitted: Fitted) -> Fitted:
        """Double the number of cells for as long as the error falls."""
        blocks, size = self._blocks, _FEWEST_ANCHORS
        judges = blocks.sample(_SAMPLE * blocks.rows // self._count, self._seed + 1)
        error = np.full(judges.Y.shape[1], np.inf)
        while size <= _MOST_IN_MANY_INPUTS:
            rows = blocks.sample(size * blocks.rows // self._count, self._seed + size)
            anchors = Anchors(fitted.rows.encoder, fitted.report.settings[0].metric, rows.X)
            fitted = self._on_cells(anchors, size, fitted)
            residuals = judges.Y - on_host(fitted, judges).block_values(judges.X)
            previous, error = error, np.nanmean(np.abs(residuals), axis=0)
            if np.all(error > (1 - _LEAST_GAIN) * previous):
                return fitted
            size *= 2
        _warn_of_detail(_MOST_IN_MANY_INPUTS, f"more would be too slow in over {MAX_INPUTS} inputs")
        return fitted

    def _on_cells(self, space: Grid | Anchors, expected: int, earlier: Fitted) -> Fitted:
        """Fit the cells' values, and make the report speak of the caller's rows."""
        averaging = Averaging(space, self._sample, earlier)
        cells, wild = averaging(self._blocks, expected)
        fitted = self._fit(_renumbered(cells.data))
        report = fitted.report
        wild = np.r_[wild, cells.keys[report.outliers]]
        outliers = rows_in(self._blocks, averaging.keys, wild)

        # A row errs by its cell's error, and by the noise that its cell's mean has lost.
        counted = np.ones(len(cells), bool)
        counted[report.outliers] = False
        own = cells[counted]
        lost = (own.counts - 1) @ ~np.isnan(own.data.Y) / own.data.weights.sum(axis=0)
        loo_errors = np.sqrt(report.loo_errors**2 + report.noises**2 * lost)

        # The means take numbers that no outlier has, so that `update` keeps them all.
        rows = fitted.rows.restricted(np.arange(len(lost)), counted)
        free = np.setdiff1d(np.arange(len(rows) + len(outliers)), outliers)[: len(rows)]
        residuals = np.full((free[-1] + 1, len(lost)), np.nan)
        residuals[free] = report.all_residuals[rows.numbers]
        report = replace(report, loo_errors=loo_errors, all_residuals=residuals, outliers=outliers)
        return replace(fitted, rows=replace(rows, numbers=free, averaged=True), report=report)


def _renumbered(data: Dataset) -> Dataset:
    """Some rows, as if they were all that the caller gave."""
    return replace(data, rows=len(data.X), kept=None)


def _warn_of_detail(centres: int, reason: str) -> None:
    warnings.warn(
        f"the rows were averaged into about {centres:,} centres, for {reason}. The data has finer "
        "detail than those can show; to keep it, fit each part of the space by itself",
        stacklevel=5,
    )
