"""Products with a package's matrix A, by the fast multipole method where that pays."""

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.multipole import KernelProduct
from polyframe.operators.splines.equations import Equations

_TYPICAL = 1e-5
"""The relative accuracy of most products in a solve, for which the tree is shaped."""


class Product:
    """Maps ``(k, m)`` weights to ``A weights``, within ``(m,)`` errors in the rows of values."""

    def __init__(self, equations: Equations) -> None:
        self._equations = equations
        self._sums = KernelProduct(equations.backend, equations.radial, equations.sites)

    def __call__(self, weights: Array, error: Array) -> Array:
        equations = self._equations
        backend = equations.backend
        error = backend.to_numpy(error).ravel() * np.ones(weights.shape[1])
        if equations.places is None:
            found = self._sums(weights, tolerance=_TYPICAL, error=error)
            return found + equations.diagonal * weights
        poles, dipoles = equations.sources(weights)
        errors = {"error": error, "slope_error": error / equations.spacing}
        values, slopes = self._sums.jet(poles, dipoles=dipoles, tolerance=_TYPICAL, **errors)
        k, g = equations.centres.shape[0], equations.places.shape[0]
        rows = backend.xp.concat([values[:k, :], equations.derivative_rows(slopes[-g:, ...])])
        return rows + equations.diagonal * weights
