"""Products with a package's matrix A, by the fast multipole method where that pays."""

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.multipole import KernelProduct
from polyframe.operators.splines.dipoles import dipole_jet
from polyframe.operators.splines.equations import Equations


class Product:
    """Maps ``(k, m)`` weights to ``A weights``, within ``(m,)`` errors."""

    def __init__(self, equations: Equations) -> None:
        self._equations = equations
        backend, centres, places = equations.backend, equations.centres, equations.places
        xp = backend.xp
        self._targets = centres
        if places is None:
            self._poles = KernelProduct(backend, equations.radial, centres)
            return
        same = places.shape == centres.shape and bool(xp.all(places == centres))
        targets = None if same else xp.concat([centres, places])
        self._targets = centres if targets is None else targets
        self._poles = KernelProduct(backend, equations.radial, centres, targets)
        self._dipoles = KernelProduct(backend, equations.radial.slope, places, targets)

    def __call__(self, weights: Array, error: Array) -> Array:
        equations = self._equations
        backend, k = equations.backend, equations.centres.shape[0]
        error = backend.to_numpy(error).ravel() * np.ones(weights.shape[1])
        if equations.places is None:
            return self._poles(weights, error=error) + equations.diagonal * weights
        values, slopes = self._poles.jet(weights[:k, :], tolerance=1e-9)
        dipoles = equations.dipoles(weights[k:, :])
        sums = list(self._dipoles.jet(dipoles, tolerance=1e-9))
        values = values + dipole_jet(backend, self._targets, sums, 0)
        slopes = slopes + dipole_jet(backend, self._targets, sums, 1)
        rows = equations.derivative_rows(slopes[-equations.places.shape[0] :, ...])
        return backend.xp.concat([values[:k, :], rows]) + equations.diagonal * weights
