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
    spreads
        ``(e,)`` divisors that standardise every column.
    small
        ``(e,)``, the numbers that vary so little that they may be in other units.
    large
        How many other features vary.
    """

    given: HostArray
    spreads: HostArray
    small: HostArray
    large: int

    @classmethod
    def of(cls, encoder: PlainEncoder, sample: Sample) -> "Units":
        """Judge the encoded rows."""
        backend, schema = sample.backend, encoder.schema
        some = backend.to_numpy(gather(backend.xp, sample.rows, sample.evenly(_ROWS)))
        ends = backend.to_numpy(sample.ends)
        spreads = encoder.spreads(np.r_[some, ends])
        varied = ends[1] > ends[0]
        numbers = np.array([schema.columns[j].kind == "number" for j in encoder.sources])
        largest = max(spreads[numbers & varied], default=1.0)
        small = numbers & varied & (spreads < _SMALL * largest)
        large = int(np.count_nonzero(varied & ~small))
        if np.count_nonzero(numbers & varied & ~small) >= _MANY or _are_principal(spreads):
            small[:] = False
        return cls(np.where(numbers, 1.0, spreads / largest), spreads, small, large)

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
        differences = np.abs(cells[:, 1:] - cells[:, :1]).mean(axis=1)
        roughness = np.median(differences, axis=0)
        own = cells[:, 0]
        apart = np.median([np.abs(own - row).mean(axis=0) for row in own[::4]], axis=0)
        rough = roughness > _ROUGH * apart
        some = backend.to_numpy(gather(xp, sites.rows, sites.evenly(_ROWS)))[:, columns[rough]]
        if not rough.any() or (self.large > 1 and is_noise(some, roughness[rough])):
            return columns[:0]
        found: HostArray = columns[rough]
        return found


def _are_principal(spreads: HostArray) -> bool:
    """Principal components come in a long row of gently falling spreads."""
    steps = spreads[1:] / spreads[:-1]
    return bool(len(spreads) >= 8 and np.all((steps < 1.25) & (steps > _SMALL)))


def warning(schema: Schema, columns: HostArray, standardised: bool) -> str:
    """What to tell the caller about columns that may be in other units."""
    names = [schema.names[j] if schema.names else j for j in columns.tolist()[:10]]
    fact = f"the columns {names} vary so little beside the others that distances overlook them"
    if standardised:
        return (
            f"{fact}, so each column was divided by its spread, as for unlike units; if they are "
            'noise, pass scale="none", or give the units as `scale`'
        )
    return (
        f"{fact}, so the embedding treats them as noise; if they are in other units, pass "
        'scale="spread", or else scale="none"'
    )
