"""Draws of one part's functions, given the data."""

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.fitting.splines.part import Part
from polyframe.fitting.splines.variances import quickest_variance
from polyframe.operators.splines.draws import ErrorDraws
from polyframe.storage import carried

_TOLERANCE = 0.2


class PartDraws:
    """`count` draws of each output. Their errors have the part's calibrated variance."""

    def __init__(self, part: Part, random: np.random.Generator, count: int) -> None:
        backend, solver = part.operator.backend, part.package.solver
        self._part = part
        self._shape = count, part.operator.outputs
        self._variance = quickest_variance(part.package, self._amplitudes_agree)
        for_errors, for_cells = random.spawn(2)
        unknown = None
        if part.unobserved is not None:
            on_host = carried(part.unobserved, backend.to_numpy)
            cells = on_host.drawn(solver.equations.rows, count, for_cells)
            unknown = backend.asarray(cells.reshape(len(cells), -1))
        self._errors = ErrorDraws(solver, count * part.operator.outputs, for_errors, unknown)

    def __call__(self, features: Array) -> Array:
        """Map float64 ``(r, e)`` to ``(r, count, m)``."""
        part, xp = self._part, self._part.operator.backend.xp
        places = part.settings.metric(features)
        amplitude, _ = part.amplitudes(places, self._variance(places))
        errors = xp.reshape(self._errors(places), (places.shape[0], *self._shape))
        return part.values(features)[:, None, :] + xp.sqrt(amplitude)[:, None, :] * errors

    def _amplitudes_agree(self, places: Array, exact: Array, rough: Array) -> bool:
        """A draw needs the variance only for its amplitude, which changes slowly with that."""
        to_numpy = self._part.operator.backend.to_numpy
        found, wanted = (to_numpy(self._part.amplitudes(places, v)[0]) for v in (rough, exact))
        return bool(np.allclose(found, wanted, rtol=_TOLERANCE, atol=0))
