"""Deciding whether to trust the units of a table's columns.

An embedding keeps distances, so it keeps the caller's units unless they hide some columns.
"""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, HostArray, gather
from polyframe.data import Schema
from polyframe.fitting.domains.sample import Sample
from polyframe.fitting.domains.units import is_noise
from polyframe.fitting.encoders import PlainEncoder

_ROWS = 1000
_SMALL = 0.1
_MANY = 16
"""So many large columns share a unit, as pixels do."""
_TIER = 6
_PROBES, _NEAREST = 256, 16
_ROUGH = 0.55
"""Distances overlook a column if neighbours differ in it by this share of what any two rows do."""


@dataclass(frozen=True, eq=False)
class Units:
    """Two ways to scale the e features, and the reason to choose between them.

    Attributes
    ----------
    given
        ``(e,)`` divisors that keep the units of numbers. Other columns vary as the largest does.
    rescaled
        ``(e,)`` divisors that make the columns vary alike.
    small
        ``(e,)``, the numbers that vary so little that they may be in other units.
    large
        How many other numbers vary.
    """

    given: HostArray
    rescaled: HostArray
    small: HostArray
    large: int

    @classmethod
    def of(cls, encoder: PlainEncoder, sample: Sample) -> "Units":
        """Judge the encoded rows."""
        backend, schema = sample.backend, encoder.schema
        some = backend.to_numpy(gather(backend.xp, sample.rows, sample.evenly(_ROWS)))
        spreads = encoder.spreads(np.r_[some, backend.to_numpy(sample.ends)])
        numbers = np.array([schema.columns[j].kind == "number" for j in encoder.sources])
        judged = numbers & (np.ptp(_winsorised(some), axis=0) > 0)  # a rare flag shows no unit
        largest = max(spreads[judged], default=1.0)
        small = judged & (spreads < _SMALL * largest)
        large = int(np.count_nonzero(judged & ~small))
        rescaled = spreads.copy()
        if numbers.all() and judged.any():
            rescaled[judged] = _shared(spreads[judged])
        if large >= _MANY or (small.any() and np.ptp(rescaled[judged]) == 0):
            small[:] = False
        return cls(np.where(numbers, 1.0, spreads / largest), rescaled, small, large)

    def overlooked(self, sites: Sample, places: Array) -> HostArray:
        """The small features that make no difference to the sites' ``(N, d)`` `places`.

        Gaussian noise of one size does not count, unless all it leaves is a single column.
        """
        backend, xp, columns = sites.backend, sites.backend.xp, np.flatnonzero(self.small)
        count = min(_NEAREST + 1, sites.size // 4 + 2)
        near = backend.search(places)(gather(xp, places, sites.evenly(_PROBES)), count)
        cells = backend.to_numpy(
            xp.take(gather(xp, sites.rows, near), backend.asarray(columns), axis=2)
        )
        cells = _winsorised(cells.reshape(-1, len(columns))).reshape(cells.shape)
        own, others = cells[:, :1], cells[:, 1:]
        roughness = np.abs(others - own).mean(axis=(0, 1))
        unrelated = np.random.default_rng(0).permutation(own)
        rough = roughness > _ROUGH * np.abs(others - unrelated).mean(axis=(0, 1))
        some = backend.to_numpy(gather(xp, sites.rows, sites.evenly(_ROWS)))[:, columns[rough]]
        if not rough.any() or (self.large > 1 and is_noise(some, roughness[rough])):
            return columns[:0]
        found: HostArray = columns[rough]
        return found


def _winsorised(cells: HostArray) -> HostArray:
    ordered, extremes = np.sort(cells, axis=0), len(cells) // 50
    return np.clip(cells, ordered[extremes], ordered[-1 - extremes])


def _shared(spreads: HostArray) -> HostArray:
    """Divisors that standardise each column, but keep the proportions of those in one unit.

    Wide gaps cut the spreads into tiers. One of many columns has one unit if they are alike, or if
    they fall gently from left to right, as principal components do.
    """
    order, divisors = np.argsort(spreads), spreads.copy()
    gaps = np.flatnonzero(spreads[order[:-1]] < _SMALL * spreads[order[1:]])
    for tier in np.split(order, gaps + 1):
        own = spreads[np.sort(tier)]
        if len(own) < _TIER:
            continue
        if own.min() > _SMALL * own.max() or np.mean(own[1:] < 1.1 * own[:-1]) > 0.85:
            divisors[tier] = own.max()
    return divisors


def warning(schema: Schema, columns: HostArray, rescaled: bool) -> str:
    """What to tell the caller about columns that may be in other units."""
    names = [schema.names[j] if schema.names else j for j in columns.tolist()[:10]]
    fact = f"the columns {names} vary so little that distances all but overlook them"
    if rescaled:
        return (
            f"{fact}, so they were taken to be in other units, and rescaled; if they are "
            'noise, pass scale="none", or give the units as `scale`'
        )
    return (
        f"{fact}, so the embedding treats them as noise; if they are in other units, pass "
        'scale="spread", or else scale="none"'
    )
