"""Choosing between the two neighbour searches."""

import math

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.neighbours import Search
from polyframe_numpy.search.screening import Screen
from polyframe_numpy.search.trees import Tree

_FEW_INPUTS = 8


def search(sample: Array) -> Search:
    """See `Backend.search`. A tree's cost doubles with each dimension that the sample spans."""
    rows, n = sample.shape
    if n <= _FEW_INPUTS:
        return Tree(sample)
    screen, affordable = Screen(sample), math.log2(rows * (n + 28) / (800 * n))
    if affordable < 2:
        return screen
    probes = sample[:: rows // 32]
    reach = np.linalg.norm(sample[screen(probes, 65)[:, [4, 64]]] - probes[:, None], axis=-1)
    # In d dimensions, a ball that holds 16 times the rows is 16^(1/d) times as wide.
    if np.median(reach[:, 1] - 16 ** (1 / affordable) * reach[:, 0]) <= 0:
        return screen
    some = sample[:: 1 + rows // 4096]
    origin, axes = np.median(some, axis=0), np.linalg.eigh(np.cov(some.T))[1]
    tree = Tree((sample - origin) @ axes)  # boxes are tighter along the principal axes
    return lambda X, count: tree((X - origin) @ axes, count)
