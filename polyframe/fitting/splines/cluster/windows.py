"""A sample that shows every length scale of the data.

A plain sample is too sparse to tell fine detail from noise. So around a few of its rows it is
joined by windows, each denser and smaller than the last, until one holds every row there is.
"""

import math
from dataclasses import dataclass

import numpy as np
from dask.delayed import delayed

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.data import Dataset, spreads
from polyframe.data.blocks import Blocks, joined, taken
from polyframe.fitting.encoders import PlainEncoder
from polyframe.fitting.splines.cluster.averaging import on_host
from polyframe.fitting.splines.cluster.reduction import reduced
from polyframe.fitting.splines.refits import Fitted
from polyframe.fitting.splines.thinning import autocorrelation

_MIDDLES = 12
_ROWS = 12_000
"""In all the windows."""
_THINNING = 6
_NEIGHBOURS = 8
_SIGNIFICANT = 5


def with_windows(blocks: Blocks, sample: Dataset) -> Dataset:
    """Add the windows to a plain sample. The blocks do not affect the result."""
    encoder = PlainEncoder.fitted(sample.schema, sample.X)
    features = encoder.encode(np, sample.X)
    middles = features[np.linspace(0, len(features) - 1, 2 * _MIDDLES + 1).astype(int)[1::2]]
    levels = max(math.ceil(math.log(blocks.rows / len(features), _THINNING)), 1)
    windows = _Windows(encoder, spreads(features), middles, levels)
    found = reduced(windows.rows, [delayed(windows.rows)(part) for part in blocks.parts])
    both = joined([sample, blocks.gathered([found])])
    return taken(both, np.unique(numbers(both), return_index=True)[1])


def leaves_detail(fitted: Fitted, sample: Dataset) -> bool:
    """Whether the residuals of near rows go together (Moran's I), in a sample with windows."""
    model = on_host(fitted, sample)
    residuals = np.nan_to_num(sample.Y - model.block_values(sample.X)) * np.sqrt(sample.weights)
    limit = 3 * np.quantile(np.abs(residuals), 0.9, axis=0)
    residuals = np.clip(residuals, -limit, limit)
    places = fitted.report.settings[0].metric(fitted.rows.encoder.encode(np, sample.X))
    near = host().search(places)(places, _NEIGHBOURS + 1)
    apart = (places[near] != places[:, None]).any(axis=2)  # a copy of a row says nothing
    around = np.einsum("rc,rcm->rm", apart / _NEIGHBOURS, residuals[near])
    return autocorrelation(residuals, around, _NEIGHBOURS) > _SIGNIFICANT


def numbers(data: Dataset) -> HostArray:
    """The caller's number of each row."""
    return np.arange(len(data.X)) if data.kept is None else data.kept


@dataclass(frozen=True, eq=False)
class _Windows:
    """At each level, the rows nearest to each of the `middles`, among a share of all rows."""

    encoder: PlainEncoder
    spreads: HostArray
    middles: HostArray
    levels: int

    def rows(self, *parts: Dataset) -> Dataset:
        """The rows of the windows, if there were no others than these."""
        data = joined(parts) if len(parts) > 1 else parts[0]
        places = np.ascontiguousarray((self.encoder.encode(np, data.X) / self.spreads).T)
        size = _ROWS // (self.levels * len(self.middles))
        lots = _lots(numbers(data))
        pools = [np.flatnonzero(lots < _THINNING**-level) for level in range(self.levels)]
        chosen = np.zeros(len(lots), bool)
        for middle in self.middles / self.spreads:
            squared = sum((column - at) ** 2 for column, at in zip(places, middle, strict=True))
            for pool in pools:
                chosen[_smallest(pool, np.take(squared, pool), size)] = True
        return taken(data, chosen)


def _smallest(rows: HostArray, values: HostArray, count: int) -> HostArray:
    """The rows with the smallest values. Ties go to the first."""
    if len(rows) <= count:
        return rows
    (near,) = np.nonzero(values <= np.partition(values, count - 1)[count - 1])
    return rows[near[np.argsort(values[near], kind="stable")[:count]]]


def _lots(rows: HostArray) -> HostArray:
    """A number from 0 to 1 for each row, which seems random: a multiplicative hash."""
    mixed = rows.astype(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(29)
    return mixed / 2.0**64
