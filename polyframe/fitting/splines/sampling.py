"""The blocks of sites on which the likelihood is taken."""

import math

import numpy as np

from polyframe.backend.arrays import HostArray

_LARGEST_POOL = 300_000


def neighbourhoods(
    places: HostArray, size: int, count: int, widest: bool, random: np.random.Generator
) -> HostArray:
    """``(count, size)`` sites, each row the nearest to some site within a random share of them all.

    The first has all sites to draw on. If the last is to be the `widest`, the shares fall until it
    spans the data, so that every length scale has a say.
    """
    total = len(places)
    order = random.permutation(total) if total < _LARGEST_POOL else None
    shares = np.clip(np.linspace(-0.2, 1.1, count), 0, 1) * widest
    blocks = np.empty((count, size), np.int64)
    taken = np.zeros(total, bool)
    for block, share in zip(blocks, shares, strict=True):
        wanted = max(round(total * (size / total) ** share), size)
        if order is None:
            pool = np.arange(random.integers(step := total // wanted), total, step)
        else:
            pool = np.roll(order, random.integers(total))[:wanted]
        # The centre is the least used of a few sites, so that blocks seldom overlap.
        some = pool[random.integers(len(pool), size=8)]
        offsets = np.take(places, pool, axis=0) - places[some[taken[some].argmin()]]
        block[:] = pool[np.argpartition(np.einsum("kn,kn->k", offsets, offsets), size - 1)[:size]]
        taken[block] = True
    return blocks


def spacing(places: HostArray, block: HostArray, rank: int = 1) -> float:
    """The usual distance from a site of a block to its neighbour of this rank."""
    from scipy.spatial.distance import cdist

    distances = cdist(places[block[:: math.ceil(len(block) / 32)]], places[block])
    return float(np.median(np.partition(distances, rank, axis=1)[:, rank]))
