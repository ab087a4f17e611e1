"""Deciding whether a sample's columns share one unit."""

import numpy as np

from polyframe.seam.arrays import Array
from polyframe.seam.choice import host

_SMALL, _WIDE, _ROWS, _PROBES = 0.1, 32, 4000, 400


def spreads(sample: Array) -> Array:
    """Each column's standard deviation without its extremes, or else its range, or else 1."""
    some = sample[:: -(-len(sample) // 50_000)]
    low, high = np.quantile(some, [0.02, 0.98], axis=0, method="nearest")
    extent = np.ptp(sample, axis=0)
    return np.where(high > low, np.clip(some, low, high).std(axis=0), np.where(extent, extent, 1.0))


def are_mixed(sample: Array, random: np.random.Generator) -> bool:
    """Whether plain distances would overlook columns that hold more than noise.

    A small column is fine if neighbours agree on it, or if it is Gaussian noise of the size that
    all such columns have. Many columns of one range, such as pixels, share a unit.
    """
    extent = np.ptp(sample, axis=0)
    if np.count_nonzero(extent) >= _WIDE and extent.max() <= 3 * np.median(extent[extent > 0]):
        return False
    spread = spreads(sample) * (extent > 0)
    small = (spread > 0) & (spread < _SMALL * spread.max())
    if not small.any():
        return False
    some = sample[random.choice(len(sample), min(len(sample), _ROWS), replace=False)]
    large = some[:, ~small]
    pairs = host().search(large)(large[:_PROBES], 2)
    differences = (some[pairs[:, 1]] - some[pairs[:, 0]])[:, small]
    roughness = np.sqrt(np.mean(differences**2, axis=0) / 2)
    overlooked = (roughness > 0.5 * spread[small]) | (roughness == 0)
    if not overlooked.any():
        return False
    chance, sizes, cells = len(some) ** -0.5, roughness[overlooked], some[:, small][:, overlooked]
    quartiles = np.quantile(cells, [0.025, 0.25, 0.75, 0.975], axis=0)
    tails, body = quartiles[3] - quartiles[0], quartiles[2] - quartiles[1]
    gaussian = np.median(np.abs(2.906 * body / np.maximum(tails, 1e-300) - 1)) < 0.1 + 2 * chance
    return not (gaussian and sizes.max() < (1.4 + 4 * chance) * sizes.min())
