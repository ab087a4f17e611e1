"""Neighbour search by SciPy's k-d tree, where a tree prunes well."""

import numpy as np
from scipy.spatial import KDTree

from polyframe.seam.arrays import Array
from polyframe.seam.neighbours import Search
from polyframe_numpy.threads import thread_count

INPUTS = 12
"""Up to this many coordinates, a tree beats matrix products whatever the sample."""


def tree_search(sample: Array) -> Search:
    """See `Backend.search`."""
    tree = KDTree(sample, leafsize=16, balanced_tree=False)

    def nearest(X: Array, count: int) -> Array:
        workers = thread_count() if len(X) * count > 4096 else 1
        return np.reshape(tree.query(X, count, workers=workers)[1], (len(X), count))

    return nearest


def rotated_search(sample: Array, products: Search) -> Search:
    """Search a tree along the principal axes if the sample is locally thin; else by `products`."""
    probes = sample[:: len(sample) // 32]
    reach = np.linalg.norm(sample[products(probes, 65)[:, [4, 64]]] - probes[:, None], axis=-1)
    # In d dimensions, a ball that holds 16 times the rows is 16^(1/d) times as wide.
    if np.median(reach[:, 1] - 16 ** (1 / 5) * reach[:, 0]) <= 0:
        return products
    some = sample[:: len(sample) // 4096]
    origin, axes = some.mean(axis=0), np.linalg.eigh(np.cov(some.T))[1][:, ::-1]
    nearest = tree_search((sample - origin) @ axes)
    return lambda X, count: nearest((X - origin) @ axes, count)
