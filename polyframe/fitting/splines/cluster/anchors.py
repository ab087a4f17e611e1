"""Cells for many inputs, where a grid would be almost empty: those of the nearest of some rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.backend.neighbours import Search
from polyframe.data import Dataset
from polyframe.fitting.encoders import PlainEncoder
from polyframe.fitting.splines.settings import Metric


@dataclass(frozen=True, eq=False)
class Anchors:
    """The Voronoi cells of the rows X, under a metric."""

    encoder: PlainEncoder
    metric: Metric
    X: HostArray

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_search"}

    def keys(self, data: Dataset) -> HostArray:
        """Each row's nearest anchor, apart for each pattern of missing outputs."""
        nearest = self._search(self._places(data.X), 1)[:, 0]
        patterns = np.random.default_rng(0).integers(2**20, size=data.Y.shape[1])
        return np.asarray(nearest + len(self.X) * (np.isnan(data.Y) @ patterns))

    def middles(self, keys: HostArray, means: HostArray) -> HostArray:
        """Where cells lie, given the means of their rows' X. Only plain numbers have a mean."""
        return means if self.encoder.is_identity else self.X[keys % len(self.X)]

    def _places(self, X: HostArray) -> HostArray:
        return np.asarray(self.metric(self.encoder.encode(np, X)))

    @cached_property
    def _search(self) -> Search:
        return host().search(self._places(self.X))
