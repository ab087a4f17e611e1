"""Leaving out the rows that would mislead a neighbour graph. The chart places them afterwards."""

from dataclasses import replace

import numpy as np

from polyframe.backend.arrays import Array, gather
from polyframe.fitting.domains.sample import Sample
from polyframe.fitting.embeddings.graph import median
from polyframe.progress import counting

_ALONE, _APART = 1.7, 10.0
"""An outlier's nearest row, or its last, is so many of most of its neighbours' radii away."""
_PROBES, _NEAREST = 500, 16


def survey(sites: Sample, count: int, progress: bool) -> Array:
    """``(N, count)``: each site itself, and then the nearest to it."""
    backend, xp, (rows, n) = sites.backend, sites.backend.xp, sites.rows.shape
    step = 2**15 + 2**20 // n
    lots = counting(-(-rows // step), "finding neighbours", progress)
    own = xp.arange(rows, device=backend.device)
    return xp.concat(
        [sites.nearest(own[i * step : min((i + 1) * step, rows)], count) for i in lots]
    )


def kept(sites: Sample, numbers: Array) -> Sample:
    """These sites, which keep their `sources`."""
    return replace(sites.subset(numbers), sources=sites.backend.xp.take(sites.sources, numbers))


def strays(sites: Sample, around: Array, joined: int) -> Array:
    """Which sites lie far from all but a few others, as one with a code for "missing" does.

    Their long edges would outweigh the others, or join two folds.
    """
    xp = sites.backend.xp
    own = xp.arange(sites.size, device=sites.backend.device)
    ends = sites.distances(own, xp.stack([around[:, 0], around[:, joined - 1]], axis=1))
    limits = xp.maximum(ends[:, :1] / _ALONE, ends[:, 1:] / _APART)
    dwarfed = gather(xp, ends[:, 1], around) < limits
    return 2 * xp.count_nonzero(dwarfed, axis=1) > around.shape[1]


def thinned(sites: Sample, groups: Array) -> Sample:
    """Thin each group, such as a survey's line, until its rows are as far apart as the groups.

    Of two close rows of one group, the one that ranks lower at random is dropped.
    """
    backend, xp = sites.backend, sites.backend.xp
    radius = _spacing(sites, xp.take(groups, sites.sources)) / 2
    while True:
        own = xp.arange(sites.size, device=backend.device)
        near = sites.nearest(own, _NEAREST)
        members = xp.take(groups, sites.sources)
        ranks = backend.asarray(np.random.default_rng(0).permutation(sites.size))
        rivals = (gather(xp, members, near) == members[:, None]) & (
            sites.distances(own, near) < radius
        )
        beaten = xp.any(rivals & (gather(xp, ranks, near) > ranks[:, None]), axis=1)
        if not xp.any(beaten):
            return sites
        sites = kept(sites, own[~beaten])


def _spacing(sites: Sample, groups: Array) -> float:
    """The usual distance from a row to the nearest row in the other half of the groups."""
    backend, xp = sites.backend, sites.backend.xp
    halves = np.random.default_rng(0).permutation(int(xp.max(groups)) + 1) % 2 == 0
    first = xp.take(backend.asarray(halves), groups)
    if xp.all(first) or not xp.any(first):
        return 0.0
    probes, others = sites.rows[first], sites.rows[~first]
    probes = probes[:: -(-probes.shape[0] // _PROBES), :]
    nearest = gather(xp, others, backend.search(others)(probes, 1)[:, 0])
    return median(backend, xp.linalg.vector_norm(nearest - probes, axis=1))
