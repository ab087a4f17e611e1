"""A tree of boxes that tile space, and the smooth bumps that blend between them."""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, Namespace
from polyframe.storage import (
    Floats,
    Integers,
    Many,
    Number,
    Row,
    Whole,
    require,
    stored,
)

_FEW_TESTS = 2**15
"""Under so many comparisons, trying every leaf is faster than descending the tree."""


@stored(
    "cells",
    splits=Many(Row((Whole(), Number(above=0))), least=1),
    box=Floats("2 n"),
    left=Integers("B", least=-(2**62), below="B"),
    right=Integers("B", least=-(2**62), below="B"),
    plane=Floats("B"),
    margin=Floats("B", least=0),
    low=Floats("P n", finite=False),
    high=Floats("P n", finite=False),
    band=Floats("P n", above=0),
)
@dataclass(frozen=True, eq=False)
class Cells:
    """A binary tree of B branches, each of which halves its box, and P leaves.

    A node is a branch's number, or ``-1 - leaf``. The root is branch 0. The outermost leaves go
    on for ever.

    Attributes
    ----------
    splits
        For each depth, the coordinate that is split and the width of the halves along it.
    box
        ``(2, n)``, the corners of the root.
    left, right
        ``(B,)``, the children of each branch.
    plane
        ``(B,)``, where it is split.
    margin
        ``(B,)``, the most that a bump below it reaches past its leaf, along that axis.
    low, high
        ``(P, n)``, where a leaf's bump starts and ends.
    band
        ``(P, n)``, the length of its rise and of its fall.
    """

    splits: tuple[tuple[int, float], ...]
    box: Array
    left: Array
    right: Array
    plane: Array
    margin: Array
    low: Array
    high: Array
    band: Array

    def __check__(self) -> None:
        leaves, inputs = self.low.shape
        require(all(axis < inputs for axis, _ in self.splits), "a cell is split on no input")
        children = np.sort(np.concatenate([self.left, self.right, [0]]))
        nodes = np.arange(-leaves, self.left.shape[0])
        require(np.array_equal(children, nodes), "the cells do not form a tree")
        self._check_cover()

    def _check_cover(self) -> None:
        """Descend the tree, with the corners of each node's box: every point must reach a bump."""
        nodes = np.zeros(1, np.int64)
        low = np.full((1, self.low.shape[1]), -np.inf)
        high = -low
        for axis, width in self.splits:
            plane, margin = self.plane[nodes], self.margin[nodes]
            ends = np.clip([low[:, axis], high[:, axis]], *self.box[:, axis])
            require(
                np.all(np.abs(ends - plane) - width < margin), "a branch misses part of its box"
            )
            below, above = high.copy(), low.copy()
            below[:, axis] = above[:, axis] = plane
            nodes = np.r_[self.left[nodes], self.right[nodes]]
            low, high = np.r_[low, above], np.r_[below, high]
            leaf = nodes < 0
            bumps = -1 - nodes[leaf]
            covered = (self.low[bumps] <= low[leaf]) & (self.high[bumps] >= high[leaf])
            require(covered.all(), "a bump misses part of its leaf")
            nodes, low, high = nodes[~leaf], low[~leaf], high[~leaf]
        require(not len(nodes), "the tree is deeper than its splits")

    def cover(self, xp: Namespace, X: Array) -> tuple[Array, Array, Array]:
        """Find the rows of ``(r, n)`` X that each leaf's bump reaches.

        Returns those rows leaf by leaf, the leaves that have any, and how many each has.
        """
        if X.shape[0] * self.low.shape[0] * X.shape[1] < _FEW_TESTS:
            inside = (self.low[:, None, :] < X) & (self.high[:, None, :] > X)
            pairs, rows = xp.nonzero(xp.all(inside, axis=-1))
            tally = xp.unique_counts(pairs)
            order = xp.argsort(tally.values)
            return rows, xp.take(tally.values, order), xp.take(tally.counts, order)
        rows, found = xp.arange(X.shape[0], device=X.device), []
        nodes, counts = xp.zeros_like(rows[:1]), rows[-1:] + 1
        columns = [xp.clip(X[:, j], self.box[0, j], self.box[1, j]) for j in range(X.shape[1])]
        for axis, width in self.splits:
            x = xp.take(columns[axis], rows) - xp.repeat(xp.take(self.plane, nodes), counts)
            margin = xp.repeat(xp.take(self.margin, nodes), counts)
            within = xp.abs(x) - width < margin
            (left,) = xp.nonzero(within & (x < margin))
            (right,) = xp.nonzero(within & (-x < margin))
            bounds = xp.cumulative_sum(counts, include_initial=True)
            rows = xp.take(rows, xp.concat([left, right]))
            nodes = xp.concat([xp.take(self.left, nodes), xp.take(self.right, nodes)])
            counts = xp.concat([xp.diff(xp.searchsorted(side, bounds)) for side in (left, right)])
            leaf, branch = (nodes < 0) & (counts > 0), (nodes >= 0) & (counts > 0)
            if xp.any(leaf):
                arrived = xp.repeat(leaf, counts)
                found.append((rows[arrived], -1 - nodes[leaf], counts[leaf]))
                rows = rows[~arrived]
            nodes, counts = nodes[branch], counts[branch]
            if not rows.shape[0]:
                break
        rows, leaves, counts = map(xp.concat, zip(*found, strict=True))
        return rows, leaves, counts

    def bumps(self, xp: Namespace, X: Array, leaves: Array, order: int) -> list[Array]:
        """The bumps of ``(s,)`` leaves at ``(s, r, n)`` points, and `order` derivatives.

        Their shapes are ``(s, r)``, ``(s, r, n)`` and ``(s, r, n, n)``.
        """
        n, parts = X.shape[-1], []
        low, high, band = (xp.take(a, leaves, axis=0) for a in (self.low, self.high, self.band))
        for j in range(n):
            x, width = X[..., j], band[:, j : j + 1]
            rise, fall = x - low[:, j : j + 1], high[:, j : j + 1] - x
            t = xp.clip(xp.minimum(rise, fall) / width, 0.0, 1.0)
            part = [t * t * t * (10 + t * (6 * t - 15))]  # two derivatives vanish at both ends
            if order:
                slope = 30 * (t * (1 - t)) ** 2 / width
                part.append(xp.where(rise < fall, slope, -slope))
                part.append(60 * t * (1 - t) * (1 - 2 * t) / width**2)
            parts.append(part)

        def derivative(*axes: int) -> Array:
            product = parts[0][axes.count(0)]
            for j in range(1, n):
                product = product * parts[j][axes.count(j)]
            return product

        def tensor(depth: int, *axes: int) -> Array:
            if not depth:
                return derivative(*axes)
            return xp.stack([tensor(depth - 1, *axes, j) for j in range(n)], axis=2)

        return [tensor(depth) for depth in range(order + 1)]
