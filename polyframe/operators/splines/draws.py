"""Draws of a package's error, by Matheron's rule.

Take a draw of the random function before any data, and observe it as the data was observed. The
spline of those observations misses that draw just as the package misses the true function.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.memory import require_memory
from polyframe.operators.splines.equations import SplineSolver
from polyframe.operators.splines.fast import FastSpline, may_pay
from polyframe.operators.splines.waves import WAVES, Waves

_ACCURACY = 1e-4
"""Of the fast sum, as a share of the least standard deviation among a sample of the rows."""
_SAMPLE = 64


class ErrorDraws:
    """`count` draws at unit amplitude, for one package that is not a stack.

    `unknown` is ``(k, count)``, further errors in the values at the centres, in the caller's units.
    """

    def __init__(
        self, solver: SplineSolver, count: int, random: np.random.Generator, unknown: Array = None
    ) -> None:
        self._equations = equations = solver.equations
        backend, xp = equations.backend, equations.backend.xp
        needed = 8 * count * 4 * (WAVES + equations.rows)
        require_memory(
            backend, needed, f"{count:,} draws", "take fewer at a time, by several seeds"
        )
        for_waves, for_noise = random.spawn(2)
        radial = equations.radial
        if equations.degree is None:  # the data leave nothing of a polynomial's wide prior
            radial = replace(radial, degree=1, cutoff=None)
        self._waves = Waves(backend, radial, equations.observations.places, count, for_waves)

        observed = self._waves.values(equations.centres)
        if equations.places is not None:
            slopes = equations.derivative_rows(self._waves.gradients(equations.places))
            observed = xp.concat([observed, slopes])
        noise = backend.asarray(for_noise.normal(size=(count, equations.rows))).T
        observed = observed + xp.sqrt(equations.diagonal) * noise
        if unknown is not None:
            observed = observed + unknown / xp.sqrt(equations.unit)
        self._solver = solver
        self._solution = solver.solve(observed)
        self._spline = equations.spline(equations.centres, *self._solution)

    @cached_property
    def _fast(self) -> FastSpline:
        equations, backend = self._equations, self._equations.backend
        rows = np.arange(0, equations.centres.shape[0], equations.rows // _SAMPLE)
        precision = backend.largest(self._solver.precisions(backend.asarray(rows)) * equations.unit)
        error = np.full(self._solution[0].shape[1], _ACCURACY / np.sqrt(precision))
        return FastSpline(equations, *self._solution, error)

    def __call__(self, X: Array) -> Array:
        """Map float64 ``(r, n)`` to ``(r, count)``."""
        equations = self._equations
        x = equations.frame(X)
        fast = may_pay(equations, x.shape[0]) and self._fast.pays(x.shape[0])
        misses = self._waves.values(x) - (self._fast if fast else self._spline).values(x)
        return misses * equations.backend.xp.sqrt(equations.unit)
