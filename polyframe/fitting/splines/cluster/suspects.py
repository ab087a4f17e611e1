"""Keeping wild values out of the cells' means.

One block cannot tell a wild value from a narrow peak, of which it may hold a single row. So rows
with extreme values are averaged apart, and judged when their cell is complete.
"""

from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import Dataset, spreads
from polyframe.fitting.splines.cluster.cells import Cells
from polyframe.fitting.splines.report import SplineReport

_EXTREME, _GROSS = 7.0, 20.0


@dataclass(frozen=True, eq=False)
class Suspects:
    """Values are extreme beyond the `reach` of the `middle`, and wild beyond a `gap` in a cell.

    All three are ``(m,)``.
    """

    middle: HostArray
    reach: HostArray
    gap: HostArray

    @classmethod
    def of(cls, sample: Dataset, report: SplineReport) -> "Suspects":
        """From a sample and its fit. No value is suspect unless that fit looked for outliers."""
        middle = np.nanmedian(sample.Y, axis=0)
        spread = spreads(sample.Y) if report.settings[0].automatic else np.inf
        return cls(middle, _EXTREME * spread * np.ones(len(middle)), _GROSS * report.loo_errors)

    def keys(self, data: Dataset, cells: HostArray) -> HostArray:
        """Add to the keys of the rows' cells a last bit, which is set for extreme values."""
        return np.asarray(2 * cells + (np.abs(data.Y - self.middle) > self.reach).any(axis=1))

    def judged(self, cells: Cells) -> tuple[Cells, HostArray]:
        """The cells without the wild rows, and the keys of those.

        Extreme rows that are near the others of their cell join them. Those that are far from
        them, and fewer, are wild. The rest stay apart, for the fit to judge by their neighbours.
        """
        keys, Y = cells.keys, cells.data.Y
        (extreme,) = np.nonzero((keys[1:] - keys[:-1] == 1) & (keys[1:] % 2 == 1))
        ordinary, extreme = extreme, extreme + 1
        far = (np.abs(Y[extreme] - Y[ordinary]) > self.gap).any(axis=1)
        wild = extreme[far & (cells.counts[extreme] < cells.counts[ordinary])]
        joining = keys.copy()
        joining[extreme[~far]] -= 1
        kept = np.delete(np.arange(len(keys)), wild)
        return replace(cells, keys=joining)[kept].merged(), keys[wild]
