"""A domain that measures a query against how well its neighbours fit their own neighbours."""

from functools import cached_property

from polyframe.backend.arrays import Array, Namespace, gather
from polyframe.data import Schema
from polyframe.operators.manifolds.domain import DOMAIN, Domain
from polyframe.operators.manifolds.finders import Finder, Nearest
from polyframe.operators.manifolds.neighbourhoods import Neighbourhoods
from polyframe.operators.manifolds.weight import second_moment, tabulate
from polyframe.storage import Floats, Whole, stored

_FLAT = 1e-3
"""No offset from a plane counts as less than this share of the distance from the neighbours."""
_SAME = 0.05
"""A query this much nearer to one row than to the next is all but that row."""


def misfits(near: Neighbourhoods, dim: int) -> Array:
    """``(r, 2)``: the offset from the neighbours' plane, and the mean distance from them."""
    xp = near.backend.xp
    distance = (near.weights[:, None, :] @ xp.sqrt(near.squares)[..., None])[..., 0]
    squared = (_FLAT * distance) ** 2
    if dim < near.queries.shape[1]:
        squared = squared + near.radius**2 * near.split(dim)[2]
    return xp.concat([xp.sqrt(squared), distance], axis=1)


def ratios(xp: Namespace, found: Array, logs: Array, rows: Array, weights: Array) -> Array:
    """``(r, 2)`` misfits, over the geometric mean of usual ones at ``(r, c)`` rows.

    `logs` is the ``(N, 2)`` logarithms of the usual ones.
    """
    return found / xp.exp((weights[:, None, :] @ gather(xp, logs, rows))[:, 0, :])


@stored(
    "calibrated-domain",
    **DOMAIN,
    scale=Floats("n", above=0),
    tolerances=Floats("N 2", above=0),
    outlying=Floats("N 1", least=-1),
    neighbours=Whole(2, "N"),
)
class CalibratedDomain(Domain):
    """What `fit_domain` makes. Its neighbourhoods are the nearest rows, in scaled units.

    The sample is distinct rows over `scale`, and `tolerances` their ``(N, 2)`` largest `misfits`.
    A row would vouch for itself, so one that lay outside when it was left out keeps that score in
    ``(N, 1)`` `outlying`, and shares it with the points very near it. If it recurs it is no
    outlier: it has -1 there, and those points are inside.
    """

    def __init__(
        self,
        finder: Nearest,
        *,
        scale: Array,
        tolerances: Array,
        outlying: Array,
        dim: int,
        single: bool,
        schema: Schema,
    ) -> None:
        self._backend, self._sample, self.finder = finder.backend, finder.sample, finder
        self._dim = dim
        self._neighbours = finder.count
        self._scale, self._tolerances, self._outlying = scale, tolerances, outlying
        self._single = single
        self._schema = schema
        self._threshold = second_moment(tabulate("epanechnikov"), dim) / 2

    @property
    def neighbours(self) -> int:
        """The rows in a neighbourhood."""
        return self._neighbours

    @property
    def scale(self) -> Array:
        """``(n,)``, what each column is divided by."""
        return self._copy(self._scale)

    @cached_property
    def finder(self) -> Finder:
        return Nearest(self._backend, self._sample, self._neighbours)

    @cached_property
    def _logs(self) -> Array:
        return self._backend.xp.log(self._tolerances)

    def _score(self, near: Neighbourhoods) -> Array:
        xp = self._backend.xp
        found = ratios(xp, misfits(near, self._dim), self._logs, near.rows, near.weights)
        apart = xp.sqrt(near.squares[:, :1] / near.squares[:, 1:2])
        score = xp.hypot(found[:, :1], found[:, 1:])
        own = gather(xp, self._outlying, near.rows[:, 0])
        return xp.where(own < 0, apart * score, xp.maximum(score, (1 - apart / _SAME) * own))

    def _enter(self, X: Array) -> Array:
        return X / self._scale

    def _leave(self, X: Array) -> Array:
        return X * self._scale

    def _directions(self, basis: Array) -> Array:
        return self._backend.xp.linalg.qr(basis * self._scale[:, None])[0]
