"""A fitted spline, in the caller's units."""

from collections.abc import Callable
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.fitting.model import MODEL, Model
from polyframe.fitting.splines.gaps import Growth
from polyframe.fitting.splines.report import SplineReport
from polyframe.operators.base import RandomFunction
from polyframe.storage import (
    Floats,
    Nested,
    stored,
)


@stored(
    "spline-model",
    **MODEL,
    operator=Nested(RandomFunction, "... n m"),
    scale=Floats("1 n", above=0),
    offset=Floats("1 m"),
    amplitude=Floats("1 m", least=0, finite=False, attribute="_calibrated"),
    growth=Nested(Growth, "m"),
    report=Nested(SplineReport, "n m", host=True),
)
class SplineModel(Model, RandomFunction):
    """The model of a spline: ``operator(X / scale) + offset``. Each array is a float64 row."""

    _operator: RandomFunction

    def __init__(
        self,
        operator: RandomFunction,
        *,
        scale: Array,
        offset: Array,
        amplitude: Array,
        growth: Growth,
        **parts: Any,
    ) -> None:
        super().__init__(operator, **parts)
        self._scale, self._offset, self._calibrated = scale, offset, amplitude
        self._growth = growth

    @property
    def centres(self) -> Array:
        """The ``(k, n)`` places that the spline is centred on, in the caller's units."""
        operator: Any = self._operator
        return self._copy(operator.centres * self._scale)

    @cached_property
    def block_width(self) -> int:
        return self._operator.block_width

    def block_values(self, X: Array) -> Array:
        Y = self._operator.block_values(X / self._scale) + self._offset
        return self._backend.xp.astype(Y, X.dtype, copy=False)

    def block_vjp(self, X: Array, G: Array) -> Array:
        xp = self._backend.xp
        G = self._operator.block_vjp(X / self._scale, xp.astype(G, xp.float64, copy=False))
        return xp.astype(G / self._scale, X.dtype, copy=False)

    def block_jacobian(self, X: Array) -> Array:
        return self._in_units(self._operator.block_jacobian, X, self._scale)

    def block_hessian(self, X: Array) -> Array:
        return self._in_units(self._operator.block_hessian, X, self._scale.mT * self._scale)

    def _in_units(self, derivative: Callable[[Array], Array], X: Array, units: Array) -> Array:
        xp = self._backend.xp
        units = xp.tile(xp.reshape(units, (-1,)), (self._outputs,))
        return xp.astype(derivative(X / self._scale) / units, X.dtype, copy=False)

    def block_std(self, X: Array) -> Array:
        return RandomFunction.block_std(self, X)

    def block_interval(self, X: Array, coverage: float) -> Array:
        xp = self._backend.xp
        noise = self._backend.asarray(np.reshape(self._report.noise, (1, -1)))
        half = NormalDist().inv_cdf((1 + coverage) / 2) * xp.sqrt(self.block_std(X) ** 2 + noise**2)
        mean = self.block_values(X)
        return xp.astype(xp.concat([mean - half, mean + half], axis=-1), X.dtype)

    def block_variance(self, X: Array) -> Array:
        return self._operator.block_variance(X / self._scale)

    def _amplitude(self, variance: Array) -> Array:
        return self._calibrated * self._growth(self._backend.xp, variance)
