"""Holding the fast sum to an error, by checking a sample against the direct sum."""

from collections.abc import Mapping

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.multipole.pairs import direct_sum
from polyframe.backend.multipole.passes import Field, Passes

_AIM = 9
"""After a miss, the sample's error is brought so many times under that allowed."""
_ATTEMPTS = 4
_EPS = float(np.finfo(np.float64).eps)


class Sample:
    """Some targets of a tree, at which its fields are checked.

    A field passes if its error there is `margin` times under that allowed.
    """

    def __init__(self, passes: Passes, X: HostArray, margin: float) -> None:
        self._margin = margin
        self._passes = passes
        self._placement = passes.tree.place(X)
        self._X = passes.backend.asarray(X[self._placement.order])
        self._strictness = 1.0

    def exact(self, weights: Array, derivative: int) -> HostArray:
        """The ``(s, m, n**derivative)`` direct sums of sorted weights; zero where undefined."""
        passes, backend = self._passes, self._passes.backend
        sums = direct_sum(backend, passes.radial, passes.centres, weights, self._X, derivative)
        return _defined(backend.to_numpy(sums))

    def checked_field(
        self, weights: Array, exact: Mapping[int, HostArray], allowed: Mapping[int, HostArray]
    ) -> Field | None:
        """A field whose derivatives are within the ``(m,)`` errors allowed, or within rounding.

        None if there is no such field. The strictness that one needed is kept for the next.
        """
        passes, to_numpy = self._passes, self._passes.backend.to_numpy
        norms = np.sqrt(to_numpy(passes.backend.xp.sum(weights**2, axis=0)))
        if weights.ndim == 3:
            norms = norms[:, 0] + norms[:, 1:].sum(axis=1) * 8 / passes.tree.cube.side
        if not np.isfinite(norms).all():
            return None
        limits = {d: np.maximum(allowed[d], self._rounding(norms, exact[d], d)) for d in exact}
        strictness = self._strictness
        for _ in range(_ATTEMPTS):
            field = passes.field(weights, {d: limit / strictness for d, limit in limits.items()})
            excess = 0.0
            for derivative, limit in limits.items():
                found = to_numpy(passes.sums(field, self._X, self._placement, derivative))
                errors = largest(_defined(found) - exact[derivative])
                excess = max(excess, float((errors / limit).max()))
            if excess * self._margin <= 1:
                self._strictness = strictness
                return field
            strictness *= _AIM * excess
        return None

    def _rounding(self, norms: HostArray, exact: HostArray, derivative: int) -> HostArray:
        """An error that the direct sum's own rounding stays under, given the weights' norms."""
        backend, radial = self._passes.backend, self._passes.radial
        distances = self._passes.tree.cube.side * np.array([[0.125, 0.25, 0.5, 1.0]])
        phi = backend.to_numpy(backend.radial(radial, backend.asarray(distances**2)))
        terms = np.abs(phi * (4 / distances) ** derivative).max() * norms
        return np.asarray(_EPS * (64 * terms + 1024 * largest(exact)) + 1e-150)


def largest(sums: HostArray) -> HostArray:
    """The ``(m,)`` largest sizes in ``(s, m, partials)`` sums."""
    return np.asarray(np.abs(sums).max(axis=(0, 2)))


def _defined(sums: HostArray) -> HostArray:
    return np.where(np.isnan(sums), 0, sums)
