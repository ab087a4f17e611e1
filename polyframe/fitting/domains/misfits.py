"""How badly a point fits among its neighbours in a sample."""

from dataclasses import dataclass
from typing import NamedTuple

import array_api_extra as xpx

from polyframe.backend.arrays import Array, Namespace, gather
from polyframe.backend.base import Backend
from polyframe.backend.hulls import Hulls
from polyframe.fitting.domains.sample import Sample

SLACK = 0.01
"""The ridge of a trusted row; see `Backend.fit_hulls`."""
_SHARP = 0.1
"""The most slack that a neighbourhood's most trusted row has."""
MOST_NEIGHBOURS = 32
_MOST_WEIGHT = 1000.0
_CLOSEST = 3
_TINY, _ROUNDING = 1e-300, 1e-14
_EXCUSE, _DOUBT = 0.6, 0.75
"""The powers of the neighbours' own misfit, and of their slack."""


class Rebuilt(NamedTuple):
    """The `hulls` of queries' ``(r, c)`` neighbours `rows`, which have this `slack`.

    `repeats` is ``(r, 1)``: how many rows coincide with the query, but for those left out.
    """

    hulls: Hulls
    rows: Array
    slack: Array
    repeats: Array


@dataclass(frozen=True, eq=False)
class Reference:
    """The ``(N, e)`` sites that queries are compared with.

    Attributes
    ----------
    slack
        ``(N,)``. The larger it is, the less a site can excuse.
    repeats
        ``(N,)``, how many independent rows each site stands for.
    resolution
        The distance within which a query is a site.
    """

    backend: Backend
    sites: Array
    slack: Array
    repeats: Array
    resolution: float

    def rebuild(self, X: Array, nearest: Array, left_out: float = 1.0) -> Rebuilt:
        """Rebuild ``(r, e)`` queries from all but one of their ``(r, c + 1)`` nearest sites.

        Leave-one-out: a query that is a site is compared with `left_out` fewer of that site's rows.
        """
        xp = self.backend.xp
        offsets = X - xp.take(self.sites, nearest[:, 0], axis=0)
        same = (xp.vecdot(offsets, offsets) <= self.resolution**2)[:, None]
        own = gather(xp, self.repeats, nearest[:, :1])
        remaining = xp.where(same, own - left_out, own)
        gone = remaining < 0.5

        rows = xp.where(gone, nearest[:, 1:], nearest[:, :-1])
        slack = gather(xp, self.slack, rows)
        fewer = xp.where(gone, 1.0, _weight(xp, own) / _weight(xp, remaining))
        slack = xpx.at(slack)[:, :1].multiply(fewer, xp=xp)
        # Doubt that all the neighbours share would only blur their hull.
        shared = xp.maximum(xp.min(slack, axis=1, keepdims=True) / _SHARP, 1.0)
        found = self.backend.fit_hulls(self.sites, X, rows, slack / shared)
        return Rebuilt(found, rows, slack, xp.where(same & ~gone, remaining, 0.0))

    def misfits(self, rebuilt: Rebuilt) -> Array:
        """``(r, 4)`` logarithms of four ways in which a query can fit badly.

        - Its misfit, partly excused by the neighbours' own, and less if they are doubted. This
          ranks a sparse or remote region below a dense one.
        - Its misfit over theirs. This is alike in all regions, and sees a small offset from a
          thin one.
        - Its distance from the closest, over their spacing. This sees a hole that they surround.
        - That distance itself. This sees the middle of a shell, whose neighbours are far apart.
        """
        xp, hulls = self.backend.xp, rebuilt.hulls
        count = rebuilt.rows.shape[1]
        few = min(_CLOSEST, count)
        mean = xp.full((count, 1), 1 / count, dtype=xp.float64, device=self.backend.device)
        closest = hulls.squares[:, :few] @ mean[:few, :] + _TINY
        theirs = xp.log(xp.abs(hulls.theirs) + _TINY) @ mean
        doubt = xp.log(xp.maximum(rebuilt.slack, SLACK) / SLACK) @ mean

        # In few dimensions, and so with few neighbours, the closest distances are mostly chance.
        isolation = max(count - 12, 0) / MOST_NEIGHBOURS
        own = xp.log(hulls.misfit) + isolation * xp.log(closest / (hulls.squares @ mean + _TINY))
        distance = xp.log(closest / (1 + rebuilt.repeats))
        hole = distance - xp.log(hulls.spacing**2 + _ROUNDING * closest)
        kinds = [own - _EXCUSE * theirs + _DOUBT * doubt, own - theirs, hole, distance]
        return xp.concat(kinds, axis=1) / 2


def hull_size(sample: Sample, dim: int, doubts: Array) -> int:
    """How many neighbours rebuild a point: enough to span the directions of small balls.

    Where many rows are doubted, a few more make up for those.
    """
    xp = sample.backend.xp
    spanned = max(dim, min(round(sample.local_dimension), sample.rows.shape[1]))
    spare = 8 if int(xp.count_nonzero(doubts > 2)) > 0.03 * sample.size else 0
    return min(8 + 2 * spanned + spare, MOST_NEIGHBOURS, max(sample.size // 3, 2))


def slack_of(xp: Namespace, doubts: Array, repeats: Array) -> Array:
    """The sites' slack. Equal rows act as one with a share of it."""
    return SLACK * xp.exp(doubts) / _weight(xp, repeats)


def _weight(xp: Namespace, repeats: Array) -> Array:
    return xp.clip(repeats, min=0.5, max=_MOST_WEIGHT)
