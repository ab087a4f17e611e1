"""Left-out errors at any size: sites predicted by kriging from a few dozen others.

A probe hides its own site, its whole group, or all sites within a gap. Its neighbours are the
nearest sites that remain, and some that scouts find farther out, which stand for the rest of the
data and reach the next line of a survey.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.backend.kriging import trend_variances
from polyframe.backend.neighbours import Search
from polyframe.backend.radial import Radial
from polyframe.fitting.splines.family import Member

FEW_INPUTS = 4
"""In so many, a few dozen neighbours predict a site about as well as all the data."""
_NEAREST = 20
_SCOUTS, _SITES_A_SCOUT = 14, 2
_ACROSS = np.geomspace(2, 16, _SCOUTS // 2)
_FOLDS = 16
_LARGEST_GAP = 0.25
"""The largest share of the sites that a gap may hide."""
_BATCH = 2**19


@dataclass(frozen=True, eq=False)
class Probes:
    """``(r,)`` sites to predict, each from its ``(r, c)`` neighbours that are not `hidden`."""

    sites: HostArray
    neighbours: HostArray
    hidden: HostArray

    def __len__(self) -> int:
        return len(self.sites)

    def __getitem__(self, chosen: HostArray | slice) -> "Probes":
        return Probes(self.sites[chosen], self.neighbours[chosen], self.hidden[chosen])

    def without(self, gone: HostArray) -> "Probes":
        """As if the sites that are marked did not exist."""
        hidden = self.hidden | gone[self.neighbours]
        return Probes(self.sites, self.neighbours, hidden)[~gone[self.sites] & ~hidden.all(axis=1)]

    def offsets(self, array: HostArray) -> HostArray:
        """``(r, c, n)``, the neighbours' rows of a ``(k, n)`` array, less the probe's."""
        offsets = np.take(array, self.neighbours, axis=0)
        offsets -= array[self.sites, None]
        return offsets

    def distances(self, places: HostArray) -> HostArray:
        """``(r, c)``, from the probes to their neighbours."""
        step = 1 + _BATCH // (self.neighbours.shape[1] * places.shape[1])
        parts = (self[start : start + step] for start in range(0, max(len(self), 1), step))
        return np.concatenate([_lengths(part.offsets(places)) for part in parts])

    def noise(self, weights: HostArray) -> HostArray:
        """``(r, c)``, the neighbours' noise at a smoothing of 1."""
        return np.where(self.hidden, np.inf, 1 / weights[self.neighbours])


class Left(NamedTuple):
    """Probes, their ``(r, m)`` errors, and the function's ``(r,)`` variance at unit amplitude."""

    probes: Probes
    errors: HostArray
    variances: HostArray


@dataclass(frozen=True, eq=False)
class Kriging:
    """A random function on places of about this `diameter`, for local predictions."""

    radial: Radial
    smoothing: float
    diameter: float

    @classmethod
    def of(cls, member: Member) -> "Kriging":
        """That of a member of the family, on its standardised places."""
        return cls(member.radial, member.smoothing, 4.0)

    def shares(self, offsets: HostArray, noise: HostArray) -> tuple[HostArray, HostArray]:
        """The neighbours' ``(r, c)`` weights, and the function's ``(r,)`` variance."""
        trend = trend_variances(self.radial, self.radial.degree, self.diameter)
        return host().kriging(self.radial, trend, offsets, noise * max(self.smoothing, 1e-200))

    def errors(
        self, probes: Probes, places: HostArray, Y: HostArray, weights: HostArray
    ) -> tuple[HostArray, HostArray]:
        """The probes' ``(r, m)`` errors, and the function's ``(r,)`` variance at unit amplitude."""
        errors, variances = np.empty((len(probes), Y.shape[1])), np.empty(len(probes))
        step = 1 + _BATCH // (probes.neighbours.shape[1] * max(places.shape[1], Y.shape[1]))
        for start in range(0, len(probes), step):
            part = slice(start, start + step)
            some = probes[part]
            shares, variances[part] = self.shares(some.offsets(places), some.noise(weights))
            errors[part] = -np.einsum("rc,rcm->rm", shares, some.offsets(Y))
        return errors, variances


@dataclass(frozen=True, eq=False)
class Gaps:
    """``(r,)`` sites, each with an ``(r, n)`` vector as long as the radius of its gap.

    `thin` marks a site of a line, from which that vector points away. All of the line is hidden.
    """

    sites: HostArray
    away: HostArray
    thin: HostArray


class Prober:
    """Makes probes among ``(k, n)`` places, between which distances are plain."""

    def __init__(self, places: HostArray, random: np.random.Generator) -> None:
        self.places = places
        self._random = random
        self._search = host().search(places)

    def nearest(self, queries: HostArray, count: int) -> HostArray:
        """The sites nearest to each query, nearest first: `count` of them, or all."""
        return np.asarray(self._search(queries, min(count, len(self.places))))

    def single(self, sites: HostArray, count: int = _NEAREST) -> Probes:
        """Leave out each of the sites alone."""
        near = self.nearest(self.places[sites], count)
        return Probes(sites, near, near == sites[:, None])

    def spacing(self, sites: HostArray, rank: int) -> float:
        """The median distance from these sites to the neighbour of this rank."""
        return float(np.median(self.single(sites, rank + 1).distances(self.places)[:, -1]))

    def even_gaps(self, queries: HostArray) -> Gaps:
        """At the site nearest to each query, a gap that reaches as far as the query."""
        sites = self._search(queries, 1)[:, 0]
        away = queries - self.places[sites]
        second = self.single(sites, 3).offsets(self.places)[:, -1]
        return Gaps(sites, away, _lengths(second) < _lengths(away))

    def round_gaps(self, count: int, largest: float) -> Gaps:
        """At random sites, balls whose radii are spread evenly in the logarithm."""
        sites = self._random.integers(len(self.places), size=count)
        spacing = self.spacing(sites, 2)
        radii = np.geomspace(spacing, max(largest, 2 * spacing), count)
        return Gaps(sites, radii[:, None] * self._directions(count), np.zeros(count, bool))

    def in_gaps(self, gaps: Gaps, heading: HostArray, original: HostArray) -> Probes:
        """Probes in gaps that were found among the `original` places.

        `heading` is what their vectors `away` have become here.
        """
        places, radii = self.places, _lengths(heading) + 1e-300
        some = places[self._random.integers(len(places), size=32)]
        reach = _lengths(places[gaps.sites, None] - some)
        kept = radii <= np.sort(reach, axis=1)[:, int(32 * _LARGEST_GAP)]
        sites, away, thin = gaps.sites[kept], gaps.away[kept], gaps.thin[kept]
        heading, radii = heading[kept], radii[kept]
        if not len(sites):
            return self.single(gaps.sites)[:0]

        nearest = self.single(sites).neighbours
        outer = _lengths(places[nearest[:, -1]] - places[sites])
        scouted = self._scout(self._search, places[sites], np.maximum(radii, outer), len(places))
        # Where the nearest sites are all hidden, more scouts take their place. From a line they go
        # straight across, to the nearest points of the lines beside it.
        if (wide := thin | (outer < radii)).any():
            reach = np.maximum(radii, np.median(radii[wide]) * thin)[wide]
            across = (heading * (thin / radii)[:, None])[wide]
            more = self._scout(self._search, places[sites[wide]], reach, len(places), across)
            nearest[wide] = more[:, : nearest.shape[1]]
        near = np.c_[nearest, scouted]

        hidden = _lengths(places[near] - places[sites, None]) <= radii[:, None]
        across = np.einsum("rcn,rn->rc", original[near] - original[sites, None], away)
        hidden |= thin[:, None] & (np.abs(across) < _lengths(away)[:, None] ** 2 / 4)
        return _probes(sites, near, hidden)

    def grouped(self, sites: HostArray, groups: HostArray | None) -> Probes:
        """Leave out each site's group, with a few others if there are many."""
        assert groups is not None
        groups = np.unique(groups, return_inverse=True)[1]
        folds = self._random.permutation(groups.max() + 1)[groups] % _FOLDS
        count = min(_NEAREST, len(folds) - np.bincount(folds).max())
        near = np.empty((len(sites), count + _SCOUTS * _SITES_A_SCOUT), np.int64)
        for fold in np.unique(folds[sites]):
            (others,) = np.nonzero(folds != fold)
            own, search = folds[sites] == fold, host().search(self.places[others])
            places = self.places[sites[own]]
            nearest = others[search(places, count)]
            reach = _lengths(self.places[nearest[:, 0]] - places)
            near[own] = np.c_[nearest, others[self._scout(search, places, reach, len(others))]]
        return _probes(sites, near, np.zeros(near.shape, bool))

    def closest(self, probes: Probes, count: int) -> Probes:
        """The same probes with about their `count` nearest sites, as a query there would have."""
        places = self.places[probes.sites]
        distances = np.where(probes.hidden, np.inf, probes.distances(self.places))
        order = np.argsort(distances, axis=1)[:, [0, 2]]
        reach = distances.min(axis=1, keepdims=True)
        anchors = np.take_along_axis(probes.neighbours, order, axis=1)
        near = self.single(anchors.ravel(), count // 2 + 2).neighbours.reshape(len(probes), -1)
        return _probes(
            probes.sites, near, _lengths(self.places[near] - places[:, None]) < 0.9 * reach
        )

    def _scout(
        self,
        search: Search,
        places: HostArray,
        reach: HostArray,
        size: int,
        across: HostArray | None = None,
    ) -> HostArray:
        """The sites nearest to points around each place, from just past its reach to far out.

        With ``(r, n)`` vectors `across`, the points follow those of length 1, or else stay close.
        """
        count, n = places.shape
        directions = self._directions(count * _SCOUTS // 2).reshape(count, _SCOUTS // 2, 1, n)
        radii = np.geomspace(1.2, 8, _SCOUTS // 2)
        if across is not None:
            directions += 6 * across[:, None, None]
            directions /= _lengths(directions)[..., None]
            radii = np.where(
                across.any(axis=1, keepdims=True), _ACROSS, np.geomspace(1.1, 2, len(radii))
            )
        radii = radii[..., None, None] * [[1], [-1]]
        scouts = places[:, None, None] + reach[:, None, None, None] * radii * directions
        near = search(scouts.reshape(-1, n), min(_SITES_A_SCOUT, size))
        return np.broadcast_to(near, (len(near), _SITES_A_SCOUT)).reshape(count, -1)

    def _directions(self, count: int) -> HostArray:
        vectors = self._random.normal(size=(count, self.places.shape[1]))
        return vectors / _lengths(vectors)[:, None]


def _lengths(vectors: HostArray) -> HostArray:
    return np.asarray(np.sqrt(np.einsum("...n,...n->...", vectors, vectors)))


def _probes(sites: HostArray, near: HostArray, hidden: HostArray) -> Probes:
    """Hide each neighbour that is listed twice, and drop the probes that have none left."""
    order = np.argsort(near, axis=1)
    near, hidden = (np.take_along_axis(array, order, axis=1) for array in (near, hidden))
    hidden[:, 1:] |= near[:, 1:] == near[:, :-1]
    return Probes(sites, near, hidden)[np.flatnonzero(~hidden.all(axis=1))]
