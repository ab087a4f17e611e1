"""Draws of one part's functions, given the data."""

from collections.abc import Callable

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.multipole import MAX_INPUTS
from polyframe.fitting.splines.part import Part
from polyframe.operators.splines.draws import ErrorDraws
from polyframe.operators.splines.iterative.solver import Iterative
from polyframe.storage import carried

_FEW_CENTRES = 800
"""Past so many, a dense package's variance would take longer than all the rest of a draw."""
_PROBES, _TOLERANCE = 200, 0.2


class PartDraws:
    """`count` draws of each output. Their errors have the part's calibrated variance."""

    def __init__(self, part: Part, random: np.random.Generator, count: int) -> None:
        backend, solver = part.operator.backend, part.package.solver
        self._part = part
        self._shape = count, part.operator.outputs
        self._variance = _quickest_variance(part)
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


def _quickest_variance(part: Part) -> Callable[[Array], Array]:
    """The kernel's variance; or that given the nearer centres, if it gives the same amplitudes."""
    package, solver = part.package, part.package.solver
    backend, equations = package.backend, solver.equations
    is_slow = package.method == "dense" and equations.rows > _FEW_CENTRES
    if not is_slow or package.inputs > MAX_INPUTS:
        return solver.variance
    nearer = Iterative(equations).variance
    centres = backend.to_numpy(backend.asarray(package.centres))
    first, second = np.random.default_rng(0).choice(centres, (2, _PROBES))
    places = backend.asarray(first + np.linspace(-0.1, 0.5, _PROBES)[:, None] * (second - first))
    exact, rough = (
        backend.to_numpy(part.amplitudes(places, variance(places))[0])
        for variance in (solver.variance, nearer)
    )
    return nearer if np.allclose(rough, exact, rtol=_TOLERANCE, atol=0) else solver.variance
