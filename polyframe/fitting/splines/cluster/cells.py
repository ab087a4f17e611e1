"""The means of the rows in cells of space, which the workers add up region by region."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import getitem

import numpy as np
from dask.base import compute
from dask.delayed import delayed

from polyframe.backend.arrays import HostArray
from polyframe.data import Dataset
from polyframe.data.blocks import Blocks, joined, taken
from polyframe.fitting.splines.cluster.reduction import reduced

_REGION = 2**20
"""A region's cells hold about so many numbers."""

Keys = Callable[[Dataset], HostArray]
"""Gives each row an integer that names its cell."""


@dataclass(frozen=True, eq=False)
class Cells:
    """Weighted means, as the rows of `data`, with their `keys` and their `counts` of rows.

    A mean has the total weight of its rows, and the number and group of the first of them.
    """

    data: Dataset
    keys: HostArray
    counts: HostArray

    @classmethod
    def of(cls, data: Dataset, keys: HostArray) -> "Cells":
        """Average rows by their keys."""
        return cls(data, keys, np.ones(len(keys), np.int64)).merged()

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, chosen: HostArray) -> "Cells":
        return Cells(taken(self.data, chosen), self.keys[chosen], self.counts[chosen])

    def merged(self, *others: "Cells") -> "Cells":
        """One cell for each key among all these, in the order of the keys."""
        every = self
        if others:
            parts = (self, *others)
            keys = np.concatenate([part.keys for part in parts])
            counts = np.concatenate([part.counts for part in parts])
            every = Cells(joined([part.data for part in parts]), keys, counts)
        if not len(every):
            return every
        keys, firsts, labels = np.unique(every.keys, return_index=True, return_inverse=True)
        data, first = every.data, taken(every.data, firsts)

        def total(array: HostArray) -> HostArray:
            return np.stack([np.bincount(labels, column) for column in array.T], axis=1)

        def mean(array: HostArray, own: HostArray, weights: HostArray) -> HostArray:
            # Averaging the offsets from one member keeps equal numbers exact.
            offsets = total(weights * (array - np.take(own, labels, axis=0)))
            return own + offsets / (total(weights) + 1e-300)

        means = replace(
            first,
            X=mean(data.X, first.X, data.weights.mean(axis=1, keepdims=True)),
            Y=mean(data.Y, first.Y, data.weights),
            weights=total(data.weights),
        )
        return Cells(means, keys, np.bincount(labels, every.counts).astype(np.int64))


def averaged(blocks: Blocks, average: Callable[[Dataset], Cells], numbers: int) -> Cells:
    """Merge the cells of all blocks, which are expected to hold so many numbers.

    The keys are dealt into regions, so that no worker holds all the cells.
    """
    regions = 1 + numbers // _REGION
    shared = delayed(average, traverse=False)
    dealt = [delayed(_dealt)(shared, part, regions) for part in blocks.parts]
    totals = [
        reduced(Cells.merged, [delayed(getitem)(piece, region) for piece in dealt])
        for region in range(regions)
    ]
    first, *others = compute(*totals)
    cells: Cells = first.merged(*others)
    return replace(cells, data=replace(cells.data, backend=blocks.backend))


def rows_in(blocks: Blocks, keys: Keys, wanted: HostArray) -> HostArray:
    """The caller's numbers of the rows with some keys."""
    if not len(wanted):
        return np.empty(0, np.int64)
    shared = delayed(keys, traverse=False), delayed(wanted)
    return np.concatenate(compute(*(delayed(_rows_in)(part, *shared) for part in blocks.parts)))


def _dealt(average: Callable[[Dataset], Cells], part: Dataset, regions: int) -> list[Cells]:
    cells = average(part)
    return [cells[cells.keys % regions == region] for region in range(regions)]


def _rows_in(part: Dataset, keys: Keys, wanted: HostArray) -> HostArray:
    assert part.kept is not None
    return part.kept[np.isin(keys(part), wanted)]
