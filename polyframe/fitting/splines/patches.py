"""Dividing space into cells, and choosing the points of each cell's patch.

A cell is halved until its bump reaches few enough points. Its patch holds all of those, and then
points from farther away, ever more thinly. So it sees across gaps and between survey lines, and
stays close to the one spline through all the points; that is why neighbouring patches agree.
"""

from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.choice import host
from polyframe.fitting.splines.curve import Curve
from polyframe.operators.splines.cells import Cells
from polyframe.operators.splines.patchwork import Patches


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
_NARROW, _WIDE = 0.15, 0.4
"""How far a bump reaches past its cell, in widths. Patches disagree more where there are gaps in
the data, so only a cell that is filled evenly may have the cheaper, narrow bump."""
_FARTHEST = 200
"""In widths. A point farther away would cost a patch more in rounding than it tells it."""
_PAIRS, _WAVE = 2**15, 2**22
"""Cells are divided in groups of about this many candidates, and threads hold about this many."""


def divide(curve: Curve) -> tuple[Cells, Patches, Array]:
    """The cells, their patches, and a ``(P, k)`` mask of the members inside the cell itself."""
    return _Division(curve).result()


@dataclass(frozen=True, eq=False)
class _Group:
    """Cells of one `width`. `rows` lists each one's candidate points in turn, `counts` of them."""

    nodes: Array
    middles: Array
    width: Array
    counts: Array
    rows: Array

    @property
    def starts(self) -> Array:
        return np.cumsum(self.counts) - self.counts

    def only(self, cells: Array, candidates: Array) -> "_Group":
        """The marked cells, with the marked candidates, all of which belong to those."""
        counts = np.add.reduceat(candidates, self.starts)[cells]
        return _Group(
            self.nodes[cells], self.middles[cells], self.width, counts, self.rows[candidates]
        )


class _Division:
    """Grows the tree from node 0, the root, a group of cells at a time."""

    def __init__(self, curve: Curve) -> None:
        X, n = curve.points.X, curve.points.X.shape[1]
        # Points that the curve cannot tell apart stand for nothing beyond themselves.
        self._reach = np.where(curve.reach > curve.resolution, curve.reach, 1e-30 * curve.reach)
        self._budget = _BUDGETS[n]
        self._columns, self._nodes = np.ascontiguousarray(X.T), 1
        self._branches: list[tuple[Array, ...]] = []
        self._leaves: list[tuple[Array, ...]] = []
        self._splits: dict[float, tuple[int, float]] = {}  # by a width, which falls with depth
        # Cells grow with the distance from the data, so that extrapolation is smooth too.
        low, high = self._columns.min(axis=1), self._columns.max(axis=1)
        self._middle, self._width = (low + high) / 2, np.full(n, 4.001 * (high - low).max())
        everything = np.array([len(X)]), np.arange(len(X), dtype=np.int32)
        pending = [_Group(np.zeros(1, int), self._middle[None], self._width, *everything)]
        while pending:
            count = min(max(_WAVE // len(pending[-1].rows), 1), 16)
            pending, wave = pending[:-count], pending[-count:]
            for leaves, rest in host().map(self._visit, wave):
                self._leaves += leaves
                pending += self._split(rest) if len(rest.nodes) else []

    def _visit(self, group: _Group) -> tuple[list[tuple[Array, ...]], _Group]:
        """Make leaves of the cells that are small enough, and return those and the rest."""
        budget, counts, starts = self._budget, group.counts, group.starts
        (squared, beyond), offsets = np.zeros((2, len(group.rows))), []
        for column, middle, side in zip(self._columns, group.middles.T, group.width, strict=True):
            offsets.append(offset := np.take(column, group.rows))
            offset -= np.repeat(middle, counts)
            offset /= side
            outside = np.abs(offset)
            outside -= 0.5
            np.maximum(beyond, np.maximum(outside, 0, out=outside), out=beyond)
            outside *= side
            squared += np.square(outside, out=outside)
        reach, near, far = np.take(self._reach, group.rows), beyond <= _NARROW, beyond <= _WIDE
        wide = np.add.reduceat(far, starts) <= budget.covered
        wide |= group.width.max() < 1e-13 * self._width[0]
        done = np.add.reduceat(near, starts) <= budget.covered
        kept = far | (squared <= np.square(budget.horizon * reach))
        if (done := done | wide).any():
            cells = np.repeat(np.arange(len(counts)), counts)
            done &= wide | _filled(cells[near], [offset[near] for offset in offsets], len(counts))
        leaves = []
        if done.any():
            chosen = done[cells]
            distance, covered = squared[chosen], np.where(wide[cells], far, near)[chosen]
            # The cell's own points come first, then covered ones, then by distance against reach.
            keys = np.where(covered, -1.0 - (beyond[chosen] < 1e-9), distance**0.75 / reach[chosen])
            keys[beyond[chosen] > _FARTHEST] = np.inf
            margins = np.where(wide, _WIDE, _NARROW)[done]
            leaves.append(self._finish(group.only(done, chosen), keys, margins))
            kept &= ~chosen
        return leaves, group.only(~done, kept)

    def _split(self, group: _Group) -> list[_Group]:
        axis, count = int(group.width.argmax()), len(group.nodes)
        shift = np.eye(len(group.width))[axis] * group.width[axis] / 4
        left, right = self._nodes + np.arange(2 * count).reshape(2, count)
        self._nodes += 2 * count
        self._splits[float(group.width.sum())] = axis, float(group.width[axis] / 2)
        self._branches.append(
            (group.nodes, left, right, np.full(count, axis), group.middles[:, axis])
        )
        halves = [
            _Group(
                nodes,
                group.middles + sign * shift,
                group.width - 2 * shift,
                group.counts,
                group.rows,
            )
            for nodes, sign in ((left, -1), (right, 1))
        ]
        if len(group.rows) > _PAIRS:
            return halves
        joined = _Group(
            *map(np.concatenate, zip(*(vars(half).values() for half in halves), strict=True))
        )
        return [replace(joined, width=halves[0].width)]

    def _finish(self, group: _Group, keys: Array, margins: Array) -> tuple[Array, ...]:
        size, starts, counts = self._budget.size, group.starts[:, None], group.counts
        members = np.empty((len(counts), size), np.int32)
        inside = np.empty((len(counts), size), bool)
        # Cells with like numbers of candidates are ranked together, as the rows of one matrix.
        classes = np.frexp(np.maximum(counts, size))[1]
        for cells in (np.flatnonzero(classes == c) for c in np.unique(classes)):
            slots, last = np.arange(max(counts[cells].max(), size)), counts[cells, None] - 1
            table = np.where(
                slots <= last, np.take(keys, starts[cells] + np.minimum(slots, last)), np.inf
            )
            best = starts[cells] + np.minimum(np.argsort(table, axis=1)[:, :size], last)
            members[cells], inside[cells] = group.rows[best], keys[best] == -2
        widths = np.broadcast_to(group.width, group.middles.shape)
        boxes = group.middles, widths, margins[:, None] * widths
        sizes = np.minimum(np.add.reduceat(keys < np.inf, group.starts), size)
        return group.nodes, *boxes, members, sizes, inside

    def result(self) -> tuple[Cells, Patches, Array]:
        branches, left, right, axis, plane = map(np.concatenate, zip(*self._branches, strict=True))
        leaves, middles, widths, margins, members, sizes, inside = map(
            np.concatenate, zip(*self._leaves, strict=True)
        )
        names, most = np.empty(self._nodes, np.int64), np.empty((self._nodes, len(self._width)))
        names[branches], names[leaves] = np.arange(len(branches)), -1 - np.arange(len(leaves))
        most[leaves] = margins
        for nodes, first, second, *_ in reversed(self._branches):
            most[nodes] = np.maximum(most[first], most[second])
        box = self._middle + np.outer([-0.5, 0.5], self._width)
        low, high = middles - widths / 2 - margins, middles + widths / 2 + margins
        low[low < box[0]], high[high > box[1]] = -np.inf, np.inf
        splits = tuple(split for _, split in sorted(self._splits.items(), reverse=True))
        tree = names[left], names[right], plane, most[branches, axis]
        return Cells(splits, box, *tree, low, high, 2 * margins), Patches(members, sizes), inside


def _filled(cells: Array, offsets: list[Array], count: int) -> Array:
    """Whether each cell's points occupy its 3^n parts nearly as fully as uniform ones would."""
    parts, code = 3 ** len(offsets), cells
    for offset in offsets:
        code = 3 * code + (offset > -0.2) + (offset > 0.2)
    tally = np.bincount(code, minlength=count * parts).reshape(count, parts)
    expected = -parts * np.expm1(-tally.sum(axis=1) / parts)
    return np.count_nonzero(tally, axis=1) > 0.85 * expected
