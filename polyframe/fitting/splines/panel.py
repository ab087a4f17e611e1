"""The probes that judge a random function: the places where a user is likely to ask.

Those are at the sites, and evenly among them. Their errors are pooled, so the larger counts for
more: between survey lines, say, and not along them. Round gaps of all sizes have a smaller say.
"""

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.splines import outliers
from polyframe.fitting.splines.criteria import ProbeErrors
from polyframe.fitting.splines.family import Member
from polyframe.fitting.splines.probes import Kriging, Prober, Probes
from polyframe.fitting.splines.sites import Sites

_SINGLE, _EVEN, _ROUND = (16_000, 1600), (4000, 1000), (1500, 400)
"""How many probes of each kind are tried, and how many of them are kept."""
_TERMS = [(1200, (0, 1)), (200, (2,)), (8, (0,))]
"""Each term's say, and the kinds that it pools. The last keeps the surface close to the sites."""
_NEAREST = 28
_FULL_SAY = 3000
"""Fewer sites than this have less say."""


def panel(
    sites: Sites, member: Member, queries: HostArray, random: np.random.Generator
) -> ProbeErrors:
    """Draw the probes under a first guess at the function. `queries` lie evenly among the sites."""
    prober, kriging = Prober(member.mapped(sites.X), random), Kriging.of(member)
    some = random.permutation(len(sites))[: _SINGLE[0]]
    wild = np.zeros(len(sites), bool)
    wild[outliers.wild_near(sites, prober, kriging, some)] = True

    def thinned(probes: Probes, count: int) -> tuple[Probes, HostArray]:
        """Importance sampling: a few large errors make up most of a mean, so favour them."""
        probes = probes.without(wild)
        if len(probes) <= count:
            return probes, np.full(len(probes), 1 / max(len(probes), 1))
        errors = kriging.errors(probes, prober.places, sites.Y, sites.weights)[0]
        sizes = np.mean(errors**2, axis=1) + 1e-30
        chances = np.minimum(count * (0.6 * sizes / sizes.sum() + 0.4 / len(sizes)), 1)
        kept = random.random(len(chances)) < chances
        return probes[kept], 1 / (len(chances) * chances[kept])

    gaps = Prober(sites.X, random).even_gaps(queries[: min(_EVEN[0], 2 * len(sites))])
    heading = member.mapped(gaps.away)
    radii = np.linalg.norm(heading, axis=1)
    if sites.has_groups:
        even = prober.grouped(some[: _EVEN[0]], sites.groups)
    else:
        even = prober.in_gaps(gaps, heading, sites.X)
    gaps = prober.round_gaps(min(_ROUND[0], len(sites)), np.quantile(radii, 0.95))
    rounded = prober.in_gaps(gaps, gaps.away, prober.places)

    kinds = [
        thinned(prober.single(some, _NEAREST), _SINGLE[1]),
        thinned(even, _EVEN[1]),
        thinned(rounded, _ROUND[1]),
    ]
    share = min(len(sites) / _FULL_SAY, 1)
    return ProbeErrors(sites, kinds, [(share * say, pooled) for say, pooled in _TERMS])


def mean_squares(
    sites: Sites, members: list[Member], chosen: HostArray, random: np.random.Generator
) -> list[float]:
    """Those of the chosen sites' errors from their nearest others, for members with one metric."""
    prober = Prober(members[0].mapped(sites.X), random)
    probes, found = prober.single(chosen, _NEAREST), []
    for member in members:
        errors = Kriging.of(member).errors(probes, prober.places, sites.Y, sites.weights)[0]
        found.append(float(np.average(np.mean(errors**2, axis=1), weights=sites.weights[chosen])))
    return found
