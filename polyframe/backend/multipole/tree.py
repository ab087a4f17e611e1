"""An adaptive tree of cubic boxes, and the tables of which boxes act on which. All on the host.

A box is split while its targets and the centres in it and its neighbours make too many pairs. So
even an empty box beside a dense cluster is split, and boxes only ever meet others of their own
size.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.multipole.boxes import Boxes, Level, Neighbours, Placement, far_offsets
from polyframe.backend.multipole.chebyshev import lattice
from polyframe.backend.multipole.cube import Cube

MAX_INPUTS = 3
_DEPTHS = {1: 42, 2: 30, 3: 20}
"""The deepest level whose Morton keys fit in an integer."""


@dataclass(frozen=True, eq=False)
class Anywhere:
    """Targets that are not known yet: about so many `rows`, none of them in the `hole`."""

    rows: float
    hole: Cube | None = None


@dataclass(frozen=True)
class Costs:
    """The time of one far pair of boxes, one box, and one level's matrices, in near pairs."""

    interaction: float
    box: float
    level: float


class Tree:
    """The `levels` of boxes in a cube, and the `order` that sorts the centres box by box.

    The target leaves cover the ``(r, n)`` targets, or the whole cube if they may be `Anywhere`.
    The `cost` is the estimated time of one sum.
    """

    def __init__(
        self, centres: HostArray, targets: HostArray | Anywhere, cube: Cube, costs: Costs
    ) -> None:
        self.cube = cube
        self.n = centres.shape[1]
        self._costs = costs
        self._deepest = _DEPTHS[self.n]
        self.order, self._keys = _sort(cube.keys(centres, self._deepest))
        self._targets = targets
        if targets is centres:
            self._targets = self._keys
        elif not isinstance(targets, Anywhere):
            self._targets = np.sort(cube.keys(targets, self._deepest))

        self.cost = 0.0
        self._drafts = [self._root()]
        while len(self._drafts[-1].keys):
            self._drafts.append(self._children(self._drafts[-1]))

    @cached_property
    def levels(self) -> list[Level]:
        """From the root down."""
        drafts, self._drafts = self._drafts, []
        return [self._level(draft, below) for draft, below in pairwise(drafts)]

    def place(self, X: HostArray | None = None) -> Placement:
        """Find the leaves of points that lie in some; by default, of centres that are targets."""
        depth, order, keys = self._deepest, self.order, self._keys
        if X is not None:
            depth = len(self.levels) - 1
            order, keys = _sort(self.cube.keys(X, depth))
        leaves, near = [], []
        for own_depth, level in enumerate(self.levels):
            spans = _spans(keys, level.target_keys, self.n * (depth - own_depth))
            held = np.flatnonzero(spans[:, 1] > spans[:, 0])
            middles = level.target_middles.take(held, axis=0)
            leaves.append((held, Boxes(middles, level.width, spans.take(held, axis=0))))
            near.append(level.near.take(held, axis=0))
        spans = np.concatenate([boxes.spans for _, boxes in leaves])
        twins = None
        if X is None:
            firsts = np.cumsum([0, *map(len, near)])
            twins = np.concatenate(
                [
                    np.where(level.beside < 0, -1, level.beside + first)
                    for level, first in zip(self.levels, firsts, strict=False)
                ]
            )
        return Placement(order, leaves, Neighbours(spans, np.concatenate(near), twins))

    def _root(self) -> "_Draft":
        n = self.n
        neighbours = np.full((1, 3**n), -1)
        neighbours[0, 3**n // 2] = 0
        keys, cells = np.zeros(1, np.int64), np.zeros((1, n), np.int64)
        return self._draft(0, keys, cells, neighbours, np.zeros(1, int), np.full((1, 6**n), -1))

    def _children(self, draft: "_Draft") -> "_Draft":
        n, opened = self.n, np.flatnonzero(draft.opened)
        first_child = np.full(len(draft.keys) + 1, -(2**n))
        first_child[opened] = 2**n * np.arange(len(opened))
        cousins = first_child[draft.neighbours[opened]][:, :, None] + np.arange(2**n)
        cousins = np.maximum(cousins.reshape(-1, 6**n), -1)
        return self._draft(
            depth=draft.depth + 1,
            keys=((draft.keys[opened, None] << n) + np.arange(2**n)).ravel(),
            cells=(2 * draft.cells[opened, None] + lattice(n, 2)).reshape(-1, n),
            neighbours=cousins[:, _cousin_columns(n, far=False)].reshape(-1, 3**n),
            parents=np.repeat(np.where(draft.split, draft.target_numbers[:-1], -1)[opened], 2**n),
            cousins=cousins,
        )

    def _draft(
        self,
        depth: int,
        keys: HostArray,
        cells: HostArray,
        neighbours: HostArray,
        parents: HostArray,
        cousins: HostArray,
    ) -> "_Draft":
        """Decide which of these boxes are targets, and which of those are split."""
        spans = _spans(self._keys, keys, self.n * max(self._deepest - depth, 0))
        around = np.append(spans[:, 1] - spans[:, 0], 0)[neighbours]
        near = around.sum(axis=1)
        rows = self._target_rows(depth, keys, cells, near) * (parents >= 0)

        # With g neighbours occupied, about g / 3 children would each meet 5 g far boxes.
        occupied = np.count_nonzero(around, axis=1)
        children = 2**self.n if isinstance(self._targets, Anywhere) else 1 + occupied / 3
        costs = self._costs
        saving = rows * near - children * (costs.box + 5 * occupied * costs.interaction)
        split = saving > 0
        if depth >= self._deepest or saving[split].sum() < costs.level:
            split[:] = False

        has_centres = np.append(spans[:, 1] > spans[:, 0], False)
        far = np.repeat(has_centres[cousins].sum(axis=1), 2**self.n)[: len(keys)] - occupied
        own = costs.box + np.maximum(far, 0) * costs.interaction + rows * near * ~split
        self.cost += own[rows > 0].sum() + costs.level * (depth > 1 and len(keys) > 0)
        return _Draft(depth, keys, cells, spans, neighbours, parents, cousins, rows > 0, split)

    def _target_rows(
        self, depth: int, keys: HostArray, cells: HostArray, near: HostArray
    ) -> HostArray:
        """How many targets each box holds, or may be expected to."""
        targets, n = self._targets, self.n
        if not isinstance(targets, Anywhere):
            spans = _spans(targets, keys, n * max(self._deepest - depth, 0))
            return spans[:, 1] - spans[:, 0]
        # Queries may be spread evenly, or follow the centres.
        rows: HostArray = targets.rows * np.maximum(
            2.0 ** (-n * depth), near / (3**n * len(self._keys))
        )
        if targets.hole is None:
            return rows
        width = self.cube.side / 2**depth
        low = self.cube.corner + cells * width
        hidden = targets.hole.holds(low - width / 64) & targets.hole.holds(low + width * 65 / 64)
        return np.where(hidden, 0, rows)

    def _level(self, draft: "_Draft", below: "_Draft") -> Level:
        n, targets = self.n, draft.targets
        width = self.cube.side / 2**draft.depth
        middles = self.cube.corner + (draft.cells + 0.5) * width

        family, position = np.divmod(targets, 2**n)
        parents = np.full((len(targets), 2**n), -1)
        parents[np.arange(len(targets)), position] = draft.parents[targets]

        cousins = np.full((len(draft.cousins), 6**n + 1), -1)
        cousins[:, :-1] = draft.source_numbers[draft.cousins]
        far = np.empty((len(targets), len(far_offsets(n))), np.int64)
        for own, columns in enumerate(_cousin_columns(n, far=True)):
            far[position == own] = np.take(cousins[family[position == own]], columns, axis=1)

        children = below.source_numbers[:-1].reshape(-1, 2**n)
        source_leaves = draft.sources[~draft.opened[draft.sources]]
        leaves = targets[~draft.split[targets]]
        beside = draft.target_numbers[draft.neighbours[leaves]]
        return Level(
            source_leaves=Boxes(middles[source_leaves], width, draft.spans[source_leaves]),
            source_spans=draft.spans[draft.sources],
            target_middles=middles[leaves],
            target_keys=draft.keys[leaves],
            children=children[(children >= 0).any(axis=1)],
            parents=parents,
            far=far,
            near=np.take(np.vstack([draft.spans, [0, 0]]), draft.neighbours[leaves], axis=0),
            beside=np.where(beside < len(leaves), beside, -1),
        )


def cheapest_tree(
    centres: HostArray, targets: HostArray | Anywhere, cube: Cube, costs: Costs
) -> Tree:
    """Of the trees in this cube and slightly wider ones, that whose leaves are best filled."""
    trees = (Tree(centres, targets, own, costs) for own in cube.variants())
    return min(trees, key=lambda tree: tree.cost)


def inverse(order: HostArray) -> HostArray:
    """The permutation that undoes this one."""
    undoing = np.empty_like(order)
    undoing[order] = np.arange(len(order))
    return undoing


def _sort(keys: HostArray) -> tuple[HostArray, HostArray]:
    """The order that sorts the keys, and the sorted keys."""
    bits = int(keys.max(initial=0)).bit_length()
    if bits > 32:
        order = np.argsort(keys)
    else:  # NumPy sorts 16-bit integers by radix, several times sooner
        order = np.argsort(keys.astype(np.uint16), kind="stable")
        if bits > 16:
            order = order[np.argsort((keys >> 16).astype(np.uint16)[order], kind="stable")]
    return order, keys[order]


def _spans(sorted_keys: HostArray, box_keys: HostArray, finer_bits: int) -> HostArray:
    """The ``(b, 2)`` spans of points in boxes, whose keys are shorter by so many bits."""
    return np.searchsorted(sorted_keys, (box_keys[:, None] + np.arange(2)) << finer_bits)


@dataclass(eq=False)
class _Draft:
    """All children of the boxes opened at the level above, family by family, in Morton order.

    A family's `cousins` are the children of its parent's neighbours, the parent included.
    """

    depth: int
    keys: HostArray
    cells: HostArray
    spans: HostArray
    neighbours: HostArray
    parents: HostArray
    cousins: HostArray
    is_target: HostArray
    split: HostArray

    def __post_init__(self) -> None:
        # The children of a split box need the moments of its neighbours' children.
        beside_split = np.zeros(len(self.keys) + 1, bool)
        beside_split[self.neighbours[self.split]] = True
        is_source = self.spans[:, 1] > self.spans[:, 0]
        self.opened = self.split | (beside_split[:-1] & is_source)

        self.sources, self.source_numbers = _leaves_first(is_source, self.opened)
        self.targets, self.target_numbers = _leaves_first(self.is_target, self.split)


def _leaves_first(chosen: HostArray, has_children: HostArray) -> tuple[HostArray, HostArray]:
    """List the chosen boxes, and give each box's place in that list, with a last entry of -1."""
    listed = np.concatenate(
        [np.flatnonzero(chosen & kind) for kind in (~has_children, has_children)]
    )
    numbers = np.full(len(chosen) + 1, -1)
    numbers[listed] = np.arange(len(listed))
    return listed, numbers


@cache
def _cousin_columns(n: int, far: bool) -> HostArray:
    """For each child, which cousin lies at each far or neighbouring offset; -1 if none does."""
    offsets = far_offsets(n) if far else lattice(n, 3) - 1
    cells = lattice(n, 2)[:, None] + offsets + 2
    neighbour = cells // 2 @ 3 ** np.arange(n)[::-1]
    position = cells % 2 @ 2 ** np.arange(n)[::-1]
    return np.where(((cells >= 0) & (cells < 6)).all(axis=-1), neighbour * 2**n + position, -1)
