"""A fitted spline, in the caller's units."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from polyframe.backend.arrays import Array
from polyframe.fitting.model import Model
from polyframe.fitting.splines.gaps import Growth
from polyframe.operators.base import RandomFunction


class SplineModel(Model, RandomFunction):
    """The model of a spline: ``operator(X / scale) + offset``. Each array is a float64 row."""

    _PARTS: ClassVar[tuple[str, ...]] = (
        *Model._PARTS,
        "_scale",
        "_offset",
        "_calibrated",
        "_growth",
    )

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
        super().__init__(operator, inputs=operator._inputs, **parts)
        self._scale, self._offset, self._calibrated = scale, offset, amplitude
        self._growth = growth

    @cached_property
    def _width(self) -> int:
        return self._operator._width

    def _forward(self, X: Array) -> Array:
        Y = self._operator._forward(X / self._scale) + self._offset
        return self._backend.xp.astype(Y, X.dtype, copy=False)

    def _backward(self, X: Array, G: Array) -> Array:
        xp = self._backend.xp
        G = self._operator._backward(X / self._scale, xp.astype(G, xp.float64, copy=False))
        return xp.astype(G / self._scale, X.dtype, copy=False)

    def _jacobian(self, X: Array) -> Array:
        return self._in_units(self._operator._jacobian, X, self._scale)

    def _hessian(self, X: Array) -> Array:
        return self._in_units(self._operator._hessian, X, self._scale.mT * self._scale)

    def _in_units(self, derivative: Callable[[Array], Array], X: Array, units: Array) -> Array:
        xp = self._backend.xp
        units = xp.tile(xp.reshape(units, (-1,)), (self._outputs,))
        return xp.astype(derivative(X / self._scale) / units, X.dtype, copy=False)

    def _std(self, X: Array) -> Array:
        return RandomFunction._std(self, X)

    def _variance(self, X: Array) -> Array:
        return self._operator._variance(X / self._scale)

    def _amplitude(self, variance: Array) -> Array:
        return self._calibrated * self._growth(self._backend.xp, variance)
