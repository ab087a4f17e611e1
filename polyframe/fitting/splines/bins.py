"""Averaging noisy sites in cells that are too small for the smoothed spline to resolve."""

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.backend.multipole import MAX_INPUTS
from polyframe.backend.radial import Radial

_FEWEST_SITES = 3000
_LEAST_GAIN = 2.5
_SAMPLE = 8000
MOST_INPUTS = 6
_MOST_DIRECT, _FEWEST_ANCHORS = 50_000, 4000


def bin_labels(
    places: HostArray,
    weights: HostArray,
    radial: Radial,
    smoothing: float,
    fewest: int,
    loss: float,
) -> HostArray | None:
    """Each place's cell, or None if cells would save little. At least `fewest` are filled."""
    count = len(places)
    some = places[:: -(-count // _SAMPLE)]
    width = cell_width(some, count, weights.mean(), radial, smoothing, fewest, loss)
    if width is None:
        return None
    labels = np.unique(cell_keys(places - some.min(axis=0), width), return_inverse=True)[1]
    return labels if _LEAST_GAIN * labels.max() < count else None


def anchor_labels(places: HostArray, random: np.random.Generator) -> HostArray | None:
    """Each place's nearest among a random few, if the solver could not afford them all.

    That happens where there is no fast sum. Each place is then paired with each anchor, so the more
    places there are, the fewer anchors.
    """
    count, inputs = places.shape
    if count <= _MOST_DIRECT or inputs <= MAX_INPUTS:
        return None
    wanted = max(round(_MOST_DIRECT * (_MOST_DIRECT / count) ** 0.7), _FEWEST_ANCHORS)
    anchors = places[random.choice(count, wanted, replace=False)]
    return np.unique(host().search(anchors)(places, 1)[:, 0], return_inverse=True)[1]


def cell_width(
    some: HostArray,
    count: int,
    weight: float,
    radial: Radial,
    smoothing: float,
    fewest: int,
    loss: float,
) -> float | None:
    """The width of those cells, given `some` of `count` places, and their mean weight.

    A cell's mean is taken for the function's value at its centroid. The variance of what that
    neglects, a second difference, stays under the share `loss` of the mean's noise.
    """
    inputs = some.shape[1]
    if count <= _FEWEST_SITES or inputs > MOST_INPUTS or not smoothing:
        return None
    low = some.min(axis=0)
    widths = np.ptp(some, axis=0).max() / 2 ** np.arange(2, 24, 1 / 3)
    phi = radial(np, np.outer(widths**2 * inputs / 12, [0, 1, 4]))
    neglected = np.abs(phi @ [1.5, -2, 0.5])
    for width, variance in zip(widths, neglected, strict=True):
        if variance * weight * _LEAST_GAIN > loss * smoothing:
            continue
        filled = np.unique(cell_keys(some - low, width), return_counts=True)[1]
        # The number of sites in a typical site's cell, from the sample's collisions.
        company = 1 + (filled @ filled / len(some) - 1) * count / len(some)
        if company < _LEAST_GAIN:
            return None
        if len(filled) >= fewest and variance * weight * company <= loss * smoothing:
            return float(width)
    return None


def cell_keys(offsets: HostArray, width: float) -> HostArray:
    """A 64-bit hash of each place's cell."""
    mixers = np.random.default_rng(0).integers(2**62, size=offsets.shape[1]) * 2 + 1
    return np.clip(np.floor(offsets / width), -(2.0**60), 2.0**60).astype(np.int64) @ mixers
