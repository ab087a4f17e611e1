"""Finding wild rows: stray positions, and values that nothing around them supports."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.data import spreads
from polyframe.fitting.splines.probes import Kriging, Prober, Probes
from polyframe.fitting.splines.sites import Sites

ROUNDS = 3
"""One wild site may mask another, so the search is repeated."""
_FEWEST = 12
"""Fewer rows than this cannot outvote one."""
_NEIGHBOURS = 12
_STRAY_SHARE, _STRAY_GAP = 0.1, 12.0
_GROSS = 20.0
_SUSPECT, _ISOLATED = 7.0, 5.0
_SAMPLE = 4000
_MOST = 0.2
"""If a larger share of the rows seems wild, that is how the data is."""


def gross_outliers(X: HostArray, Y: HostArray) -> HostArray:
    """Mark the rows that are wild under any model, such as those with a code for "missing"."""
    if len(X) < _FEWEST:
        return np.zeros(len(X), bool)
    wild = _strays(X)
    if wild.mean() > _STRAY_SHARE:
        wild[:] = False
    (kept,) = np.nonzero(~wild)
    spikes = _spikes(X[kept], Y[kept]) if wild.any() else _spikes(X, Y)
    wild[kept] = spikes & (spikes.mean() <= _MOST)
    return wild


def _strays(X: HostArray) -> HostArray:
    """The few rows that, in some column, lie many times farther out than all the others."""
    distances = np.abs(X - np.median(X[:: -(-len(X) // 2000)], axis=0))
    wild = np.zeros(len(X), bool)
    inner = len(X) - 1 - max(int(_STRAY_SHARE * len(X)), 1)
    for j in np.flatnonzero(distances.max(axis=0) > _STRAY_GAP * spreads(X)):
        outer = np.sort(np.partition(distances[:, j], inner)[inner:])
        (jumps,) = np.nonzero(outer[1:] > _STRAY_GAP * outer[:-1])
        if outer[0] > 0 and len(jumps):
            wild |= distances[:, j] > outer[jumps[0]]
    return wild


def _spikes(X: HostArray, Y: HostArray) -> HostArray:
    """The rows whose value is extreme, and far from those of all but one of their neighbours."""
    middle = np.median(Y[:: -(-len(Y) // 2000)], axis=0)
    rows, outputs = np.nonzero(np.abs(Y - middle) > _SUSPECT * spreads(Y))
    wild = np.zeros(len(X), bool)
    if not len(rows):
        return wild
    places = (X - X[0]) / spreads(X)
    near = host().search(places)(places[rows], min(_NEIGHBOURS + 1, len(X)))
    values, own = Y[near, outputs[:, None]], Y[rows, outputs]
    level = np.median(values, axis=1)
    variation = np.sort(np.abs(values - level[:, None]), axis=1)[:, -3]
    alone = np.abs(own - level) > _GROSS * variation
    # A wild value that recurs is a code, even where several of them happen to meet.
    codes, counts = np.unique(own[alone], return_counts=True)
    wild[rows[alone | np.isin(own, codes[counts > 2])]] = True
    return wild


def misfits(sites: Sites, errors: HostArray, variances: HostArray) -> HostArray:
    """``(r,)``, the size of standardised ``(r, m)`` errors, with the outputs at equal spread."""
    squares = (errors / _value_spreads(sites)) ** 2
    return np.asarray(np.sqrt(squares.mean(axis=1) / variances))


def wild_near(
    sites: Sites,
    prober: Prober,
    kriging: Kriging,
    tried: HostArray,
    doubted: HostArray | None = None,
) -> HostArray:
    """The numbers of the wild sites among those `tried`, and among their neighbours.

    No prediction uses the `doubted` ones.
    """

    def sizes(chosen: HostArray) -> HostArray:
        probes = prober.single(chosen)
        if doubted is not None:
            probes = replace(probes, hidden=probes.hidden | np.isin(probes.neighbours, doubted))
        errors, variances = kriging.errors(probes, prober.places, sites.Y, sites.weights)
        return misfits(sites, errors, variances + kriging.smoothing / sites.weights[chosen])

    found = sizes(tried)
    usual = _usual(found)
    around = prober.single(tried[found > _SUSPECT * usual / 2], _NEIGHBOURS).neighbours
    around = np.setdiff1d(around, tried)
    tried, found = np.r_[tried, around], np.r_[found, sizes(around)]
    return isolated(sites, prober, kriging, tried, found, usual)


class Screened(NamedTuple):
    """Bins, the other sites' labels, the wild sites' numbers, and whether a bin hides a peak."""

    sites: Sites
    labels: HostArray
    wild: HostArray
    hide_peak: bool


def screened_bins(
    sites: Sites,
    labels: HostArray,
    places: HostArray,
    kriging: Kriging,
    random: np.random.Generator,
) -> Screened:
    """Average the sites by their labels, without the wild ones. Those stand out in their bins."""
    bins = sites.merged(labels)
    sizes = misfits(sites, sites.Y - bins.Y[labels], 1 / sites.weights)
    (suspects,) = np.nonzero(sizes > _SUSPECT * _usual(sizes[:: -(-len(sizes) // _SAMPLE)]))
    if not len(suspects):
        return Screened(bins, labels, suspects, False)
    tried = np.union1d(suspects, random.integers(len(sites), size=max(_SAMPLE, 9 * len(suspects))))
    wild = wild_near(sites, Prober(places, random), kriging, tried)
    tame = np.bincount(labels[np.setdiff1d(suspects, wild)], minlength=len(bins))
    by_chance = np.bincount(labels) * len(suspects) / len(sites)
    if len(wild):
        labels = np.unique(np.delete(labels, wild), return_inverse=True)[1]
        bins = sites.without(wild).merged(labels)
    return Screened(bins, labels, wild, bool(np.any(tame > 2.5 + 8 * by_chance)))


def _usual(sizes: HostArray) -> float:
    """Their robust scale. Where most of the field is exactly flat, only the rest tells."""
    usual = np.quantile(sizes, 0.8) / 1.28
    if not usual > 1e-6 * sizes.max():
        usual = np.median(sizes[sizes >= 1e-6 * sizes.max()])
    return float(usual)


def isolated(
    sites: Sites,
    prober: Prober,
    kriging: Kriging,
    tried: HostArray,
    sizes: HostArray,
    usual: float | None = None,
) -> HostArray:
    """The numbers of the wild sites, among those `tried`, whose `misfits` are given.

    A site is wild if it is far from its prediction, and its neighbours are near theirs once it is
    gone. The flanks of a real peak are not, so a peak that several sites show stays.
    """
    if len(sites) < _FEWEST:
        return tried[:0]
    usual = _usual(sizes) if usual is None else usual
    suspects = tried[sizes > _SUSPECT * usual]
    if not len(suspects):
        return suspects
    size_of = np.zeros(len(sites))
    size_of[tried] = sizes
    near = prober.single(suspects, _NEIGHBOURS + 1).neighbours
    worst = size_of[suspects] >= size_of[near].max(axis=1)
    suspects, near = suspects[worst], near[worst]
    gone = np.zeros(len(sites), bool)
    gone[suspects] = True

    around = prober.single(np.unique(np.c_[suspects, near]))
    around = Probes(around.sites, around.neighbours, around.hidden | gone[around.neighbours])
    errors, variances = kriging.errors(around, prober.places, sites.Y, sites.weights)
    variances += kriging.smoothing / sites.weights[around.sites]
    size_of[around.sites] = misfits(sites, errors, variances)
    rest = np.sort(size_of[near] * ~gone[near], axis=1)
    second, typical = rest[:, -2], np.maximum(rest[:, rest.shape[1] // 4], usual)
    alone = size_of[suspects] > np.maximum(_ISOLATED * second, _SUSPECT * usual)
    alone &= second < _SUSPECT * typical

    # In a field without noise, an error may be unusual and still too small to matter.
    scale = _value_spreads(sites)
    own = errors[np.searchsorted(around.sites, suspects)] / scale
    variation = (sites.Y[near[:, 1:]] / scale).var(axis=1).mean(axis=1)
    return np.asarray(suspects[alone & ((own**2).mean(axis=1) > np.maximum(variation, 1e-4))])


def _value_spreads(sites: Sites) -> HostArray:
    return spreads(sites.Y[:: -(-len(sites) // 2000)])
