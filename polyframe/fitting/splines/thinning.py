"""Fewer centres for a field that its sites sample far more finely than it varies.

Ever finer sets of centres are tried, and one is kept only if its spline reproduces all the sites.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.fitting.splines.bins import cell_keys
from polyframe.fitting.splines.conditioning import Conditioning, relative_size
from polyframe.fitting.splines.probes import Prober
from polyframe.fitting.splines.settings import Settings
from polyframe.fitting.splines.sites import Sites

_DENSE = 3600
"""So many centres are factorised, which copes with any kernel."""
_GROWTH, _LEAST_GAIN = 4, 3
_POOL = 8
"""Each centre is the most central of about so many sites."""
_SIZINGS = 20
_LENIENCY, _LENIENCY_IF_DENSE = 10, 100
"""Centres are not worth solving on if their left-out errors pass the goal by this factor."""
_NEGLIGIBLE, _LARGEST_MISS = 3e-5, 1e-2
"""The root mean square miss, and the largest, that do not matter; as shares of the spread."""
_JUDGES, _NEIGHBOURS = 20_000, 4
_SIGNIFICANT = 3


class Thinning:
    """For quiet sites at these `prober`'s places."""

    def __init__(self, sites: Sites, prober: Prober, settings: Settings) -> None:
        self._sites, self._prober, self._settings = sites, prober, settings
        conditioning = Conditioning(sites, prober)
        self._attainable = conditioning.error(conditioning.smoothest(settings))

    def candidates(self, adapts: bool) -> Iterator[tuple[Sites, HostArray, Settings]]:
        """Centres that may do, each site's centre, and settings, which change if it `adapts`."""
        sites, places, random = self._sites, self._prober.places, np.random.default_rng(0)
        count = min(_DENSE, len(sites) // _LEAST_GAIN)
        while _LEAST_GAIN * count <= len(sites):
            pool = np.sort(random.choice(len(sites), min(_POOL * count, len(sites)), replace=False))
            chosen = pool[_central(places[pool], count)]
            is_dense = count <= _DENSE
            count *= _GROWTH
            weights = np.full(len(chosen), sites.weights.sum() / len(chosen))
            conditioning = Conditioning(
                replace(sites[chosen], weights=weights), Prober(places[chosen], random)
            )
            settings = self._settings if is_dense else conditioning.smoothest(self._settings)
            # A centre's neighbours are farther from it than any site is, so this overstates.
            leniency = _LENIENCY_IF_DENSE if is_dense else _LENIENCY
            if conditioning.error(settings) < leniency * max(_NEGLIGIBLE, self._attainable / 3):
                labels = host().search(places[chosen])(places, 1)[:, 0]
                centres = replace(sites.merged(labels), X=sites.X[chosen], Y=sites.Y[chosen])
                yield centres, labels, settings if adapts else self._settings

    def suffices(self, misses: HostArray) -> bool:
        """Whether nothing is lost by a spline that leaves these ``(k, m)`` misses at the sites.

        They must be negligible, or under the errors of a spline on all sites, or else white noise.
        """
        Y = self._sites.Y
        worst = relative_size(np.abs(misses).max(axis=0, keepdims=True), Y)
        usual = relative_size(misses, Y)
        if worst > max(_LARGEST_MISS, 8 * usual):
            return False
        if usual < max(_NEGLIGIBLE, 0.8 * self._attainable):
            return True
        judges = np.arange(0, len(Y), -(-len(Y) // _JUDGES))
        around = misses[self._prober.single(judges, _NEIGHBOURS + 1).neighbours[:, 1:]].mean(axis=1)
        return autocorrelation(misses[judges], around, _NEIGHBOURS) < _SIGNIFICANT


def autocorrelation(own: HostArray, around: HostArray, neighbours: int) -> float:
    """Moran's I in standard errors, for the worst of ``(r, m)`` residuals and neighbours' means."""
    correlation = np.sum(own * around, axis=0) / (np.sum(own**2, axis=0) + 1e-300)
    return float(correlation.max() * np.sqrt(neighbours * len(own) / 2))


def _central(places: HostArray, count: int) -> HostArray:
    """The numbers of about `count` places, each the most central in a cell of a regular grid."""
    offsets = places - places.min(axis=0)
    width = offsets.max() / count ** (1 / places.shape[1])
    for _ in range(_SIZINGS):
        keys = cell_keys(offsets, width)
        share = (1 + np.count_nonzero(np.diff(np.sort(keys)))) / count
        if 0.92 < share <= 1:
            break
        width *= (share / 0.96) ** (1 / places.shape[1])
    labels = np.unique(keys, return_inverse=True)[1]
    sizes = np.bincount(labels)
    means = host().sum_rows(offsets, labels, len(sizes)) / sizes[:, None]
    offsets -= np.take(means, labels, axis=0)
    squared = np.einsum("kn,kn->k", offsets, offsets)
    least = np.full(len(means), np.inf)
    np.minimum.at(least, labels, squared)
    (nearest,) = np.nonzero(squared == least[labels])
    chosen = np.empty(len(means), np.int64)
    chosen[labels[nearest]] = nearest
    return chosen
