"""The tables that a tree is made of, all on the host. In them, -1 stands for no box."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.multipole.chebyshev import lattice


@dataclass(frozen=True, eq=False)
class Boxes:
    """Cubes of one `width`, with ``(b, n)`` middles and ``(b, 2)`` spans of rows inside them."""

    middles: HostArray
    width: float
    spans: HostArray


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Which centres each target meets pair by pair.

    Attributes
    ----------
    spans
        ``(b, 2)`` spans of targets, none empty, which hold each target once.
    near
        ``(b, j, 2)`` spans of centres.
    twins
        If the targets are the centres, ``(b, j)`` boxes: the one whose targets are that span, and
        which meets this one in turn, or -1. A kernel may then take phi once for both.
    """

    spans: HostArray
    near: HostArray
    twins: HostArray | None = None


@dataclass(frozen=True, eq=False)
class Placement:
    """Where some points lie in a tree.

    Attributes
    ----------
    order
        It sorts the points leaf by leaf.
    leaves
        For each level, the numbers of the target leaves that hold points, and those boxes.
    """

    order: HostArray
    leaves: list[tuple[HostArray, Boxes]]
    neighbours: Neighbours


@dataclass(frozen=True, eq=False)
class Level:
    """The boxes of one size. Sources hold centres, and targets receive their field.

    Each kind is numbered with its leaves first.

    Attributes
    ----------
    source_leaves
        The sources without children, with their spans of the sorted centres.
    source_spans
        ``(sources, 2)``, for all of them.
    target_middles, target_keys
        The middles of the target leaves, and their Morton keys at this level's depth.
    children
        ``(other sources, 2^n)`` sources of the next level.
    parents
        ``(targets, 2^n)``; each row holds a target of the level above, in the column that says
        which child of it this is.
    far
        ``(targets, offsets)`` sources at the `far_offsets` that are children of the parent's
        neighbours: the interaction list.
    near
        ``(target leaves, 3^n, 2)`` spans of the centres in each leaf and its neighbours.
    beside
        ``(target leaves, 3^n)`` those neighbours, where they are target leaves.
    """

    source_leaves: Boxes
    source_spans: HostArray
    target_middles: HostArray
    target_keys: HostArray
    children: HostArray
    parents: HostArray
    far: HostArray
    near: HostArray
    beside: HostArray

    @property
    def width(self) -> float:
        """The side of a box."""
        return self.source_leaves.width

    @cached_property
    def offsets(self) -> HostArray:
        """Those of the `far_offsets` at which some target has a source."""
        used = self.far.max(axis=0, initial=-1) >= 0
        return np.compress(used, far_offsets(self.target_middles.shape[1]), axis=0)


@cache
def far_offsets(n: int) -> HostArray:
    """Where a source may lie, in boxes from its target, if only their parents are neighbours."""
    offsets = lattice(n, 7) - 3
    return np.compress(np.abs(offsets).max(axis=1) > 1, offsets, axis=0)
