"""Choosing between the neighbour searches."""

import math

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.neighbours import Search
from polyframe_numpy.search.lists import InvertedLists
from polyframe_numpy.search.screening import Screen
from polyframe_numpy.search.trees import Tree

_FEW_INPUTS = 8
_MANY_ROWS = 20_000
"""With fewer, an index saves less time than it takes."""


def search(sample: Array, exact: bool = True) -> Search:
    """See `Backend.search`. A tree's cost doubles with each dimension that the sample spans."""
    rows, n = sample.shape
    if n <= _FEW_INPUTS:
        return Tree(sample)
    dense = Screen(sample) if exact or rows < _MANY_ROWS else InvertedLists(sample)
    affordable = math.log2(rows * (n + 28) / (800 * n))
    if affordable < 2:
        return dense
    probes = sample[:: rows // 32]
    reach = np.linalg.norm(sample[dense(probes, 33)[:, [2, 32]]] - probes[:, None], axis=-1)
    # In d dimensions, a ball that holds 16 times the rows is 16^(1/d) times as wide.
    if np.median(reach[:, 1] - 16 ** (1 / affordable) * reach[:, 0]) <= 0:
        return dense
    some = sample[:: 1 + rows // 4096]
    origin, axes = np.median(some, axis=0), np.linalg.eigh(np.cov(some.T))[1]
    tree = Tree((sample - origin) @ axes)  # boxes are tighter along the principal axes
    return lambda X, count: tree((X - origin) @ axes, count)
