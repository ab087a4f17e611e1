"""Cells for many inputs, where a grid would be almost empty: those of the nearest of some rows.

Such cells are too wide for their means to pass for the function's values. So the workers average
what an earlier fit leaves unexplained, and that is added to the earlier fit: a control variate.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.backend.neighbours import Search
from polyframe.data import Dataset
from polyframe.fitting.splines.cluster.cells import Cells
from polyframe.fitting.splines.model import SplineModel
from polyframe.fitting.splines.refits import Fitted


class Anchors:
    """The Voronoi cells of some rows, under the metric of an earlier fit."""

    def __init__(self, rows: Dataset, earlier: Fitted) -> None:
        self._X = rows.X
        self._encoder = earlier.rows.encoder
        self._metric = earlier.report.settings[0].metric
        self._model = SplineModel(earlier, schema=rows.schema, single=False, bounds=None).to(host())

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_search"}

    def keys(self, data: Dataset) -> HostArray:
        """Each row's nearest anchor, apart for each pattern of missing outputs."""
        nearest = self._search(self._places(data.X), 1)[:, 0] if len(data.X) else np.empty(0, int)
        patterns = np.random.default_rng(0).integers(2**20, size=data.Y.shape[1])
        return np.asarray(nearest + len(self._X) * (np.isnan(data.Y) @ patterns))

    def unexplained(self, data: Dataset) -> Dataset:
        """The rows, less the earlier fit."""
        return replace(data, Y=data.Y - self._model.block_values(data.X))

    def restored(self, cells: Cells) -> Dataset:
        """Undo `unexplained` for the cells' means. Only plain numbers have a mean place."""
        X = cells.data.X
        if not self._encoder.is_identity:
            X = self._X[cells.keys // 2 % len(self._X)]
        return replace(cells.data, X=X, Y=cells.data.Y + self._model.block_values(X))

    def _places(self, X: HostArray) -> HostArray:
        return np.asarray(self._metric(self._encoder.encode(np, X)))

    @cached_property
    def _search(self) -> Search:
        return host().search(self._places(self._X))
