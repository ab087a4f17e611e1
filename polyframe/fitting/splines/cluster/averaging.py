"""One pass over the rows, which replaces them by a value for each cell.

The mean of a curved function over a cell is not its value in the middle. So the workers average
what an earlier fit leaves unexplained, and that is added to the earlier fit: a control variate.
"""

from dataclasses import replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.data import Dataset
from polyframe.data.blocks import Blocks, taken
from polyframe.fitting.splines.cluster.anchors import Anchors
from polyframe.fitting.splines.cluster.cells import Cells, averaged
from polyframe.fitting.splines.cluster.grid import Grid
from polyframe.fitting.splines.cluster.suspects import Suspects
from polyframe.fitting.splines.model import SplineModel
from polyframe.fitting.splines.refits import Fitted

_ROWS = 2**17
"""A worker takes a block in pieces of so many rows, which bounds its temporaries."""


class Averaging:
    """The pass for one division of space. Workers get a copy of it."""

    def __init__(self, space: Grid | Anchors, sample: Dataset, earlier: Fitted) -> None:
        self._space = space
        self._suspects = Suspects.of(sample, earlier.report)
        self._earlier = on_host(earlier, sample)
        self._columns = sample.X.shape[1] + 2 * sample.Y.shape[1] + 3

    def __call__(self, blocks: Blocks, expected: int) -> tuple[Cells, HostArray]:
        """The cells, of which about so many are `expected`, and the `keys` of the wild rows."""
        cells, wild = self._suspects.judged(averaged(blocks, self._cells, expected * self._columns))
        X = self._space.middles(cells.keys >> 1, cells.data.X)
        Y = cells.data.Y + self._earlier.block_values(X)
        return replace(cells, data=replace(cells.data, X=X, Y=Y)), wild

    def keys(self, rows: Dataset) -> HostArray:
        """Each row's cell, and whether it is suspect."""
        if not len(rows.X):
            return np.empty(0, np.int64)
        return self._suspects.keys(rows, self._space.keys(rows))

    def _cells(self, part: Dataset) -> Cells:
        pieces = []
        for first in range(0, max(len(part.X), 1), _ROWS):
            rows = taken(part, slice(first, first + _ROWS))
            unexplained = replace(rows, Y=rows.Y - self._earlier.block_values(rows.X))
            pieces.append(Cells.of(unexplained, self.keys(rows)))
        return pieces[0].merged(*pieces[1:]) if pieces[1:] else pieces[0]


def on_host(fitted: Fitted, like: Dataset) -> SplineModel:
    """The model of a fit, for the X of data sets like this one."""
    return SplineModel(fitted, schema=like.schema, single=False, bounds=None).to(host())
