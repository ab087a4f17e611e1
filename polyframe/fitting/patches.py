"""Dividing space into cells, and choosing the points of each cell's patch.

A cell is halved until its bump reaches few enough points. Its patch holds all of those, and then
points from farther away, ever more thinly. So it sees across gaps and between survey lines, and
stays close to the one spline through all the points; that is why neighbouring patches agree.
"""

from dataclasses import dataclass

import numpy as np

from polyframe.fitting.curve import Curve
from polyframe.operators.cells import MARGIN, Cells
from polyframe.operators.patchwork import Patches
from polyframe.seam.arrays import Array


@dataclass(frozen=True)
class _Budget:
    """The most points under a bump, and in a patch; how many reaches away a point is considered."""

    covered: int
    size: int
    horizon: float


_BUDGETS = {
    1: _Budget(32, 64, 6),
    2: _Budget(64, 112, 2),
    3: _Budget(128, 256, 1.2),
    4: _Budget(192, 400, 0.8),
}
MOST_INPUTS = max(_BUDGETS)
_PAIRS = 2**17
"""Cells are divided in groups that hold about this many candidate points, to bound the memory."""


def divide(curve: Curve) -> tuple[Cells, Patches, Array]:
    """The cells, their patches, and a ``(P, k)`` mask of the members inside the cell itself."""
    return _Division(curve).result()


class _Division:
    """Node 0 is the root. A group of cells of one width is held as its cells' middles, how many
    candidates each has, and those candidates in the cells' order, with their offsets.
    """

    def __init__(self, curve: Curve) -> None:
        X, n = curve.points.X, curve.points.X.shape[1]
        self._reach, self._budget = curve.reach, _BUDGETS[n]
        self._columns = np.ascontiguousarray(X.T)
        self._branches: list[tuple[Array, ...]] = []
        self._leaves: list[tuple[Array, ...]] = []
        self._nodes = 1
        self._splits: dict[float, tuple[int, float]] = {}  # by a width, which falls with depth
        # Cells grow with the distance from the data, so that extrapolation is smooth too.
        span = np.ptp(X, axis=0)
        self._middle, self._width = X.min(axis=0) + span / 2, np.full(n, 4.001 * span.max())
        rows = np.arange(len(X), dtype=np.int32)
        self._visit(np.zeros(1, int), self._middle[None], self._width, np.array([len(X)]), rows)

    def _visit(
        self, nodes: Array, middles: Array, width: Array, counts: Array, rows: Array
    ) -> None:
        if len(nodes) > 1 and len(rows) > 2 * _PAIRS:
            half = len(nodes) // 2
            cut = counts[:half].sum()
            self._visit(nodes[:half], middles[:half], width, counts[:half], rows[:cut])
            self._visit(nodes[half:], middles[half:], width, counts[half:], rows[cut:])
            return
        squared, covered = np.zeros(len(rows)), np.ones(len(rows), bool)
        for column, middle, side in zip(self._columns, middles.T, width, strict=True):
            outside = np.abs(np.take(column, rows) - np.repeat(middle, counts)) - side / 2
            covered &= outside <= MARGIN * side
            squared += np.square(np.maximum(outside, 0, out=outside), out=outside)
        reach = np.take(self._reach, rows)
        kept = covered | (squared <= np.square(self._budget.horizon * reach))
        starts = np.cumsum(counts) - counts
        done = np.add.reduceat(covered, starts) <= self._budget.covered
        done |= width.max() < 1e-13 * self._width[0]
        if done.any():
            chosen = np.flatnonzero(np.repeat(done, counts))
            # Covered points come first, then the rest by distance against reach.
            near = squared[chosen]
            keys = np.where(covered[chosen], -1.0 - (near == 0), near**0.75 / reach[chosen])
            self._finish(nodes[done], middles[done], width, counts[done], rows[chosen], keys)
            kept[chosen] = False
        if not done.all():
            counts = np.add.reduceat(kept, starts)[~done]
            self._split(nodes[~done], middles[~done], width, counts, rows[kept])

    def _split(
        self, nodes: Array, middles: Array, width: Array, counts: Array, rows: Array
    ) -> None:
        axis, count = int(width.argmax()), len(nodes)
        self._splits[float(width.sum())] = axis, float(width[axis] / 2)
        shift = np.eye(len(width))[axis] * width[axis] / 4
        children = self._nodes + np.arange(2 * count)
        self._nodes += 2 * count
        self._branches.append((nodes, *children.reshape(2, -1), middles[:, axis]))
        middles = np.concatenate([middles - shift, middles + shift])
        self._visit(children, middles, width - 2 * shift, np.tile(counts, 2), np.tile(rows, 2))

    def _finish(
        self, nodes: Array, middles: Array, width: Array, counts: Array, rows: Array, keys: Array
    ) -> None:
        size, starts = self._budget.size, (np.cumsum(counts) - counts)[:, None]
        members, ranked = np.empty((len(nodes), size), np.int32), np.empty((len(nodes), size))
        # Cells with like numbers of candidates are ranked together, as the rows of one matrix.
        classes = np.frexp(np.maximum(counts, size))[1]
        for cells in (np.flatnonzero(classes == c) for c in np.unique(classes)):
            slots, last = np.arange(max(counts[cells].max(), size)), counts[cells, None] - 1
            table = np.where(
                slots <= last, np.take(keys, starts[cells] + np.minimum(slots, last)), np.inf
            )
            order = np.minimum(np.argsort(table, axis=1)[:, :size], last)
            members[cells], ranked[cells] = (
                rows[starts[cells] + order],
                np.take_along_axis(table, order, 1),
            )
        widths = np.broadcast_to(width, middles.shape)
        self._leaves.append(
            (nodes, middles, widths, members, np.minimum(counts, size), ranked == -2)
        )

    def result(self) -> tuple[Cells, Patches, Array]:
        branches, left, right, plane = map(np.concatenate, zip(*self._branches, strict=True))
        leaves, middles, widths, members, sizes, inside = map(
            np.concatenate, zip(*self._leaves, strict=True)
        )
        splits = tuple(split for _, split in sorted(self._splits.items(), reverse=True))
        names = np.empty(self._nodes, np.int64)
        names[branches], names[leaves] = np.arange(len(branches)), -1 - np.arange(len(leaves))
        low, high = (middles + sign * (0.5 + MARGIN) * widths for sign in (-1, 1))
        box = self._middle + np.outer([-0.5, 0.5], self._width)
        low[low < box[0]], high[high > box[1]] = -np.inf, np.inf
        cells = Cells(splits, box, names[left], names[right], plane, low, high, 2 * MARGIN * widths)
        return cells, Patches(members, sizes), inside
