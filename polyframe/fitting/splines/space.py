"""The standardised space in which settings are chosen, and the way back to the caller's units."""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.encoders import PlainEncoder
from polyframe.fitting.splines.family import Member
from polyframe.fitting.splines.settings import Metric

_MAP_INPUTS, _MAP_RATIO = 3, 4.0
"""So few inputs, whose spreads are within this ratio, are likely a map's, in one unit."""
_MOST_LEARNED = 500
_MOST_TURNED = 12


@dataclass(frozen=True, eq=False)
class Space:
    """Maps features x to ``start(x - origin) / size``, whose total variance is about 1.

    Attributes
    ----------
    start
        The metric before anything is learned.
    varied
        Which features are not constant.
    ties, turned
        What may be learned, as `Family` takes them.
    is_map
        Whether the features probably have one unit, so that isotropy is likely.
    """

    origin: HostArray
    start: Metric
    size: float
    varied: HostArray
    ties: HostArray | None
    turned: tuple[int, ...]
    is_map: bool

    @classmethod
    def around(cls, X: HostArray, encoder: PlainEncoder, scale: Metric | str) -> "Space":
        """The space of ``(k, e)`` features, under a metric or the rule for one."""
        varied = np.ptp(X, axis=0) > 0
        ties, is_map = None, False
        turned: tuple[int, ...] = ()
        if isinstance(scale, Metric):
            start = scale
        else:
            spreads = encoder.spreads(X)
            own = spreads[varied] if varied.any() else spreads
            spreads = spreads / np.exp(np.log(own).mean())
            is_map = scale == "auto" and len(own) <= _MAP_INPUTS
            is_map = is_map and own.max() < _MAP_RATIO * own.min()
            start = Metric(np.where(varied & is_map, 1.0, 1 / spreads)[None])
            if scale != "spread" and varied.sum() > 1 and len(varied) <= _MOST_LEARNED:
                ties = _ties(encoder)
                alone = np.bincount(encoder.blocks)[encoder.blocks] == 1
                turned = tuple(np.flatnonzero(alone & varied).tolist())
                turned = turned if scale == "auto" and len(varied) <= _MOST_TURNED else ()
        some = X[:: -(-len(X) // 2000)]
        origin = np.where(varied, some.mean(axis=0), X[0])
        size = float(np.sqrt(np.sum(start(some - origin) ** 2) / len(some))) or 1.0
        return cls(origin, start, size, varied, ties, turned, is_map)

    def __call__(self, X: HostArray) -> HostArray:
        return np.asarray(self.start(X - self.origin) / self.size)

    def metric(self, root: HostArray) -> tuple[Metric, float]:
        """The features' metric for a `Member.root`, and what its distance of 1 measures there.

        Learning keeps the determinant.
        """
        if root.ndim == 1:
            mean = np.exp(np.log(root[self.varied]).mean()) if self.ties is not None else 1.0
            return Metric(self.start.rows * (root / mean)), self.size / mean
        own = root[np.ix_(self.varied, self.varied)]
        mean = np.exp(np.linalg.slogdet(own)[1] / len(own))
        return Metric(root.T * self.start.rows / mean), self.size / mean

    def unit(self, member: Member) -> float:
        """What a distance of 1 under the member measures under its `metric`."""
        return float(self.metric(member.root)[1])


def _ties(encoder: PlainEncoder) -> HostArray:
    """Features of one block share a scale. The polar axis has its own, for zonal fields."""
    blocks = encoder.blocks.copy()
    if lonlat := encoder.schema.lonlat:
        blocks[encoder.sources == lonlat[1]] = blocks.max() + 1
    return np.unique(blocks, return_inverse=True)[1]
