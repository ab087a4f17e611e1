"""Averaging centres that lie so close together that only noise tells them apart.

A few neighbours cannot average the noise out, and a few bins can. The bins serve the
preconditioner and the variance. The spline keeps every centre.
"""

from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.ordering import FEW_INPUTS, coarse_to_fine, morton_codes, parting_bits
from polyframe.operators.splines.iterative.field import Field, Sites

_BLUR = 0.1
"""The variance of a bin's mean about the value at its centroid, over that of the mean's noise."""
_FEWEST = 4
"""Smaller bins gain nothing."""
_FEWEST_BINS = 64
"""So many are kept, if there are as many places, for the polynomial's sake."""


class Bins(NamedTuple):
    """Bins of k centres, on the host. Most hold one centre unless the smoothing is heavy.

    Attributes
    ----------
    sites
        The centroids, from coarse to fine, and the noise of the bins' weighted means.
    of
        ``(k,)``, each centre's bin.
    shares
        ``(k,)``, its weight in that mean.
    """

    sites: Sites
    of: HostArray
    shares: HostArray


def binned(field: Field, centres: Sites) -> Bins:
    """Bin host centres in the largest boxes within which the field hardly bends."""
    places, noise = centres
    if places.shape[1] > FEW_INPUTS or not noise.any():
        return unbinned(centres)
    codes = morton_codes(places)
    order = np.argsort(codes)
    precision = 1 / np.maximum(noise, 1e-150)
    first = _firsts(field, codes[order], np.take(places, order, axis=0), precision[order])
    if first.all():
        return unbinned(centres)
    box = np.empty_like(order)
    box[order] = np.cumsum(first) - 1
    shares = precision / np.bincount(box, precision)[box]
    centroids = np.stack([np.bincount(box, shares * x) for x in places.T], axis=1)
    boxes = unbinned(Sites(centroids, np.bincount(box, shares**2 * noise)))
    return Bins(boxes.sites, boxes.of[box], shares)


def unbinned(centres: Sites) -> Bins:
    """A bin for each host centre."""
    order = coarse_to_fine(centres.places)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    sites = Sites(np.take(centres.places, order, axis=0), centres.noise[order])
    return Bins(sites, rank, np.ones(len(order)))


def _firsts(field: Field, codes: HostArray, places: HostArray, precision: HostArray) -> HostArray:
    """Mark the first centre of each bin, among centres in Morton order."""
    k = len(codes)
    parting = parting_bits(codes)
    boxes_left = k - np.cumsum(np.bincount(parting))
    first = np.ones(k, bool)
    start: HostArray = np.arange(k)
    scatter: HostArray = np.zeros(k)
    mass, mean = precision, places.T
    for bits, count in enumerate(boxes_left):
        if count > 0.8 * len(start):
            continue
        if bits and count < _FEWEST_BINS:
            break
        opens = parting[start] > bits
        box = np.cumsum(opens) - 1
        merged = np.bincount(box, mass)
        shares = mass / merged[box]
        centroid = np.stack([np.bincount(box, shares * x) for x in mean])
        for x, middle in zip(mean, centroid, strict=True):
            scatter = scatter + (x - middle[box]) ** 2
        start, mass, mean = start[opens], merged, centroid
        scatter = np.bincount(box, shares * scatter)

        sizes = np.diff(start, append=k)
        flat = (field.bending(scatter) * mass < _BLUR) & (sizes > 1)
        if not flat.any():
            break
        first &= ~np.repeat(flat & (sizes >= _FEWEST), sizes)
        first[start] = True
    return first
