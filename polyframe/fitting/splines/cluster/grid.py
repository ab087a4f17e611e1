"""Cubic cells that are too small for the smoothed spline to resolve, as the fit in memory uses."""

from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import Dataset
from polyframe.fitting.encoders import PlainEncoder
from polyframe.fitting.splines.bins import cell_keys, cell_width
from polyframe.fitting.splines.refits import Fitted
from polyframe.fitting.splines.settings import Metric

_FEWEST, _LOSS = 3000, 0.002
"""Finer than the fit's own bins, for the settings that size these cells may yet change."""
_SECTORS = 8


@dataclass(frozen=True, eq=False)
class Grid:
    """For each group of outputs, cells of one of the `widths` under one of the `metrics`."""

    encoder: PlainEncoder
    metrics: tuple[Metric, ...]
    widths: tuple[float, ...]

    @classmethod
    def unresolved(cls, fitted: Fitted, sample: Dataset, count: int) -> "Grid | None":
        """The cells for a fit's settings on `count` rows like the sample's, if any save much."""
        encoder, every = fitted.rows.encoder, fitted.report.settings
        features, weight = encoder.encode(np, sample.X), float(sample.weights.mean())
        widths = []
        for own in every:
            places = own.metric(features)
            width = cell_width(places, count, weight, own.radial, own.smoothing, _FEWEST, _LOSS)
            if width is None:
                return None
            widths.append(width)
        return cls(encoder, tuple(own.metric for own in every), tuple(widths))

    @classmethod
    def of_at_most(cls, most: int, fitted: Fitted, sample: Dataset, count: int) -> "Grid":
        """The finest cells of which so many rows are expected to fill no more than the `most`."""
        metric = fitted.report.settings[0].metric
        extent = np.ptp(metric(fitted.rows.features), axis=0).max()
        grid = cls(fitted.rows.encoder, (metric,), (extent / count,))
        while grid.filled(sample, count) > most and grid.widths[0] < extent:
            grid = replace(grid, widths=(grid.widths[0] * 1.2,))
        return grid

    def keys(self, data: Dataset) -> HostArray:
        """Each row's cell.

        Means are taken in the caller's columns. So a cell has one level of each category, does not
        span the seam of a circle, and has all or none of each output.
        """
        schema, features = data.schema, self.encoder.encode(np, data.X)
        columns = [m(features) / width for m, width in zip(self.metrics, self.widths, strict=True)]
        for j, column in schema.special:
            if column.period:
                columns.append(data.X[:, j] * (_SECTORS / column.period))
            elif column.kind == "category":
                columns.append(data.X[:, j])
        if schema.lonlat:
            columns.append(data.X[:, schema.lonlat[0]] * (_SECTORS / 360))
        return cell_keys(np.column_stack([*columns, np.isnan(data.Y)]), 1.0)

    def middles(self, keys: HostArray, means: HostArray) -> HostArray:
        """Where cells lie: at the means of their rows' X."""
        return means

    def filled(self, sample: Dataset, count: int) -> int:
        """How many cells `count` rows will fill, by Chao's estimate from a sample of them."""
        counts = np.unique(self.keys(sample), return_counts=True)[1]
        once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
        return int(min(len(counts) + once * (once - 1) / (2 * twice + 2), count))
