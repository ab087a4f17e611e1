"""How badly a point fits among its neighbours in a sample."""

from dataclasses import dataclass
from typing import NamedTuple

import array_api_extra as xpx

from polyframe.backend.arrays import Array, Namespace, gather
from polyframe.backend.base import Backend
from polyframe.fitting.domains.sample import Sample

SLACK = 0.01
"""The ridge of a trusted row; see `Backend.fit_hulls`."""
_SHARP = 0.1
"""The most slack that a neighbourhood's most trusted row has."""
MOST_NEIGHBOURS = 32
_MOST_WEIGHT = 1000.0
_CLOSEST = 3
_TINY = 1e-300
_EXCUSE, _DOUBT = 0.6, 0.9
"""The powers of the neighbours' own misfit, and of their slack."""


class Hulls(NamedTuple):
    """What `Backend.fit_hulls` gives for the ``(r, c)`` neighbours `rows`, and their `slack`.

    `repeats` is ``(r, 1)``: how many rows coincide with the query, but for those left out.
    """

    shares: Array
    misfit: Array
    theirs: Array
    squares: Array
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

    def hulls(self, X: Array, nearest: Array, left_out: float = 1.0) -> Hulls:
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
        return Hulls(*found, rows, slack, xp.where(same & ~gone, remaining, 0.0))

    def misfits(self, hulls: Hulls) -> Array:
        """``(r, 2)`` logarithms of the misfit, partly and wholly excused by the neighbours' own.

        Doubted neighbours excuse less in the first, which so ranks a sparse or remote region below
        a dense one. The second is alike in all regions, and sees a small offset from a thin one.
        """
        xp = self.backend.xp
        count = hulls.rows.shape[1]
        mean = xp.full((count, 1), 1 / count, dtype=xp.float64, device=self.backend.device)
        few = min(_CLOSEST, count)
        closest = hulls.squares[:, :few] @ mean[:few, :] / (hulls.squares @ mean + _TINY)
        # In few dimensions, and so with few neighbours, the closest distances are mostly chance.
        isolation = max(count - 12, 0) / MOST_NEIGHBOURS
        own = xp.log(hulls.misfit) + isolation * xp.log(closest + 1e-9)
        theirs = xp.log(xp.abs(hulls.theirs) + _TINY) @ mean
        doubt = xp.log(xp.maximum(hulls.slack, SLACK) / SLACK) @ mean
        return xp.concat([own - _EXCUSE * theirs + _DOUBT * doubt, own - theirs], axis=1) / 2


def hull_size(sample: Sample, dim: int) -> int:
    """How many neighbours rebuild a point: enough to span the directions of small balls."""
    spanned = max(dim, min(round(sample.local_dimension), sample.rows.shape[1]))
    return min(8 + 2 * spanned, MOST_NEIGHBOURS, max(sample.size // 3, 2))


def slack_of(xp: Namespace, doubts: Array, repeats: Array) -> Array:
    """The sites' slack. Equal rows act as one with a share of it."""
    return SLACK * xp.exp(doubts) / _weight(xp, repeats)


def _weight(xp: Namespace, repeats: Array) -> Array:
    return xp.clip(repeats, min=0.5, max=_MOST_WEIGHT)
