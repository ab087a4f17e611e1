"""The fitted domain of format 1, which old files still hold. Nothing makes a new one."""

from functools import cached_property

from polyframe.backend.arrays import Array, Namespace, gather
from polyframe.operators.manifolds.domain import DOMAIN, ScaledDomain
from polyframe.operators.manifolds.neighbourhoods import Neighbourhoods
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
class CalibratedDomain(ScaledDomain):
    """It measures a query against how well its neighbours fit the planes of their own.

    The sample is distinct rows over `scale`, and `tolerances` their ``(N, 2)`` largest `misfits`.
    A row would vouch for itself, so one that lay outside when it was left out keeps that score in
    ``(N, 1)`` `outlying`, and shares it with the points very near it. If it recurs it is no
    outlier: it has -1 there, and those points are inside.
    """

    _tolerances: Array
    _outlying: Array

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
