"""Choosing between the neighbour searches."""

import math
from collections.abc import Callable

import numpy as np

from polyframe.backend.arrays import Array, by_rows
from polyframe.backend.choice import host
from polyframe.backend.neighbours import Search
from polyframe_numpy.search.lists import InvertedLists
from polyframe_numpy.search.projection import projection
from polyframe_numpy.search.screening import Screen
from polyframe_numpy.search.trees import Tree

_FEW_INPUTS = 8
_MANY_ROWS = 20_000
"""With fewer, an index saves less time than it takes."""


def search(sample: Array) -> Search:
    """See `Backend.search`."""
    return _tree_or(Screen, sample)


def approximate_search(sample: Array) -> Search:
    """See `Backend.approximate_search`."""
    kind = Screen if len(sample) < _MANY_ROWS else InvertedLists
    if (found := projection(sample)) is None:
        return _tree_or(kind, sample)
    project, projected = found
    narrow = _tree_or(kind, projected)
    return lambda X, count: narrow(project(X), count)


def _tree_or(kind: Callable[[Array], Search], sample: Array) -> Search:
    """A tree's cost doubles with each dimension that the sample spans."""
    rows, n = sample.shape
    if n <= _FEW_INPUTS:
        return Tree(sample)
    affordable = math.log2(rows * (n + 28) / (800 * n))
    if affordable < 2 or _dimension(sample) > affordable:
        return kind(sample)
    some = sample[:: 1 + rows // 4096]
    origin, axes = np.median(some, axis=0), np.linalg.eigh(np.cov(some.T))[1]
    tree = Tree((sample - origin) @ axes)  # boxes are tighter along the principal axes
    return lambda X, count: tree((X - origin) @ axes, count)


def _dimension(sample: Array) -> float:
    """In d dimensions, a ball that holds 16 times the rows is 16^(1/d) times as wide."""
    probes = sample[:: len(sample) // 24]
    origin = probes.mean(axis=0)
    dual = -2 * (probes - origin).T

    def block(X: Array) -> Array:
        offsets = X - origin
        return np.vecdot(offsets, offsets)[:, None] + offsets @ dual

    squares = by_rows(np, block, [sample], 2**17 // sample.shape[1], host()).T.copy()
    squares = np.sort(np.partition(squares, 64, axis=1)[:, :65], axis=1)
    inner, outer = np.maximum(squares[:, [4, 64]] - squares[:, :1], 1e-300).T
    return 2 * math.log(16) / max(float(np.median(np.log(outer) - np.log(inner))), 1e-3)
