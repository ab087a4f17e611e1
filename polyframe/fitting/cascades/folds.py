"""Which rows each fold leaves out. Groups, and near copies of a row, stay on one side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import spreads
from polyframe.fitting.cascades.table import Table

_MOST_HELD, _FEWEST_ROWS = 10_000, 10
"""The rows that all folds together hold out, and the fewest that can spare any."""
_SEARCHED = 250_000
"""About so many rows show whether a table has copies."""
_GRIDS, _TARGET_GRID = (2**-12, 2**-9, 2**-6, 2**-3), 2**-12
"""The sides of the cells, in spreads, within which rows may be copies."""
_COMMON = 10
"""A row with so many copies, and a fiftieth of the table, is a fact to learn and not a sample."""


class Fold(NamedTuple):
    """The sorted numbers of the rows to validate on, and of those not to train on."""

    held: HostArray
    barred: HostArray


def units_of(table: Table) -> HostArray | None:
    """For each row, the number from 0 of the unit that it must stay with; None if each is alone.

    A row of the unit -1 is never left out.
    """
    if (groups := table.groups) is not None:
        return np.unique(groups, return_inverse=True)[1]
    if (units := _copies(table)) is None:
        return None
    common = np.bincount(units) >= max(_COMMON, table.rows / 50)
    return np.where(common[units], -1, np.cumsum(~common)[units] - 1)


def can_split(table: Table, units: HostArray | None) -> bool:
    """Whether there are enough units to leave some out."""
    return _count(table, units) >= (_FEWEST_ROWS if table.data.groups is None else 2)


def split(
    table: Table, units: HostArray | None, share: float, count: int, random: np.random.Generator
) -> list[Fold]:
    """So many folds, which each hold this share of the units, and each class in proportion."""
    nothing = np.empty(0, np.int64)
    total = _count(table, units)
    if not share or not can_split(table, units):
        return [Fold(nothing, nothing)] * count
    size = min(max(share * total, 1), max(_MOST_HELD / count * total / table.rows, 1), total - 1)
    bounds = np.rint(size * np.arange(count + 1)).astype(int)
    chosen = random.choice(total, min(bounds[-1], total), replace=False)
    if table.data.classes is not None:
        members = chosen if units is None else _first_rows(units)[chosen]
        chosen = chosen[_interleaved(table.targets(members)[0][:, 0], random)]
    folds = []
    for own in np.split(np.resize(chosen, bounds[-1]), bounds[1:-1]):
        barred = np.sort(own) if units is None else np.flatnonzero(np.isin(units, own))
        folds.append(Fold(barred[:: -(-len(barred) // _MOST_HELD)], barred))
    return folds


def _count(table: Table, units: HostArray | None) -> int:
    return table.rows if units is None else int(units.max()) + 1


def _first_rows(units: HostArray) -> HostArray:
    numbers, first = np.unique(units, return_index=True)
    return first[numbers >= 0]


def _interleaved(labels: HostArray, random: np.random.Generator) -> HostArray:
    """An order in which each class is evenly spaced."""
    order = np.argsort(labels, kind="stable")
    _, first, counts = np.unique(labels[order], return_index=True, return_counts=True)
    ranks = np.arange(len(labels)) - np.repeat(first - random.random(len(first)), counts)
    return order[np.argsort(ranks / np.repeat(counts, counts))]


def _copies(table: Table) -> HostArray | None:
    """Number the sets of rows that agree but for rounding or a slight jitter; None if none do.

    Copies are a tight cluster, so a coarser grid finds few more of them. Where equal inputs often
    have different targets, equal rows are fresh draws and not copies.
    """
    X, Y, _ = table.take(table.some(2000, np.random.default_rng(0)))
    origin, spread, target_spread = X[0], spreads(X), spreads(Y)

    def keys(rows: HostArray, sides: Sequence[float]) -> HostArray:
        """A hash of the targets, and one of the inputs on each grid."""
        X, targets, _ = table.take(rows)
        inputs = (X - np.nan_to_num(origin)) / spread
        by_target = _hashes((targets - Y[0]) / (target_spread * _TARGET_GRID))
        return np.array([by_target, *(_hashes(inputs / side) for side in sides)])

    def searched(rows: HostArray) -> HostArray:
        """Rows are sampled by their inputs' hash, so that their copies are sampled with them."""
        stride = -(-table.rows // _SEARCHED)
        return rows if stride == 1 else rows[(keys(rows, _GRIDS[1:2])[1] >> 32) % stride == 0]

    sample = [keys(searched(rows), _GRIDS) for rows in table.in_order()]
    by_target, *by_inputs = np.concatenate(sample, axis=1)
    copies = [len(key) - len(np.unique(3 * key + by_target)) for key in by_inputs]
    tight = [i for i in range(len(copies) - 1) if 0.9 * copies[i + 1] <= copies[i] > 0]
    grid = tight[-1] if tight else 0
    first = np.unique(3 * by_inputs[grid] + by_target, return_index=True)[1]
    rivals = len(first) - len(np.unique(by_inputs[0][first]))
    if 0.05 * min(copies[grid], len(first)) <= rivals:
        return None
    parts = (keys(rows, [_GRIDS[grid]]) for rows in table.in_order())
    joint = np.concatenate([3 * by_input + by_target for by_target, by_input in parts])
    return np.unique(joint, return_inverse=True)[1]


def _hashes(cells: HostArray) -> HostArray:
    """One number for each row, after rounding its cells to whole numbers."""
    bits = (np.rint(cells) + 0.0).view(np.uint64)  # adding zero merges its two signs
    factors = np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64)
    return np.asarray((bits ^ bits >> 31) @ (factors | 1))
