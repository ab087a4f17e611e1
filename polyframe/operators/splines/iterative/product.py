"""Products with a package's matrix A, by the fast multipole method where that pays."""

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.multipole import KernelProduct
from polyframe.operators.splines.equations import Equations

_CANCELLING = 1000.0
"""About the norm of rough weights over their sums, which the fast sum's costs count on."""


class Product:
    """Maps ``(k, m)`` weights to ``A weights``, within ``(m,)`` errors in the rows of values."""

    def __init__(self, equations: Equations) -> None:
        self._equations = equations
        self._sums = KernelProduct(equations.backend, equations.radial, equations.sources.points)

    def __call__(self, weights: Array, error: Array) -> Array:
        equations = self._equations
        backend = equations.backend
        error = backend.to_numpy(error).ravel() * np.ones(weights.shape[1])
        # The tolerance says whether the direct sum is quicker, and the first one shapes the tree.
        norms = backend.to_numpy(backend.xp.linalg.vector_norm(weights, axis=0))
        terms = norms * equations.frame.magnitude(equations.kernel) + 1e-300
        tolerance = float(np.clip(_CANCELLING * np.min(error / terms), 1e-16, 1e-2))
        if equations.places is None:
            found = self._sums(weights, tolerance=tolerance, error=error)
            return found + equations.diagonal * weights
        poles, dipoles = equations.poles(weights)
        errors = {"error": error, "slope_error": error / equations.spacing}
        values, slopes = self._sums.jet(poles, dipoles=dipoles, tolerance=tolerance, **errors)
        values = backend.xp.take(values, equations.sources.of_centres, axis=0)
        slopes = backend.xp.take(slopes, equations.sources.of_places, axis=0)
        rows = backend.xp.concat([values, equations.derivative_rows(slopes)])
        return rows + equations.diagonal * weights
