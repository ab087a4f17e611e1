"""A fitted operator, in the caller's units."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from polyframe.errors import InputError
from polyframe.inputs import read
from polyframe.operators.base import Function, RandomFunction
from polyframe.seam.arrays import Array
from polyframe.seam.backend import Backend


@dataclass(frozen=True, eq=False)
class Scaling:
    """Each column x is seen as ``(x - offset) / scale``; both are float64 ``(1, columns)``."""

    offset: Array
    scale: Array

    def __call__(self, X: Array) -> Array:
        return (X - self.offset) / self.scale


@dataclass(frozen=True, eq=False)
class Report:
    """How a fit went.

    Attributes
    ----------
    history
        Of a cascade: each epoch's mean squared error, as a share of the targets' variance.
    smoothing
        Of a spline, as are the rest: the smoothing at a row of weight 1, in scaled units.
    scale
        What each input is divided by.
    noise
        The standard deviation of the noise in a row of weight 1; one for each output.
    loo_error
        The root mean square error when each point is predicted without it; one for each output.
    """

    history: tuple[float, ...] = ()
    smoothing: float | None = None
    scale: tuple[float, ...] | None = None
    noise: Array | None = None
    loo_error: Array | None = None


class Model(Function):
    """What a ``fit_*`` function returns: input scaling, an operator, then output scaling.

    It is called and differentiated like a `Package`. If it was fitted on a DataFrame, the columns
    of a DataFrame query are matched by name, and `vjp` and `jacobian` follow `feature_names`.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> x = np.linspace(0, 100, 200)
    >>> model = pf.fit_cascade(x, 3 * x, widths=[4])
    >>> model.jacobian([50.0]).round()
    array([[3.]])
    """

    def __init__(
        self,
        operator: Function,
        *,
        inputs: Scaling,
        outputs: Scaling,
        flat: bool,
        single: bool,
        report: Report,
        feature_names: tuple[Hashable, ...] | None,
    ) -> None:
        self._operator, self._before, self._after = operator, inputs, outputs
        self._report, self._feature_names = report, feature_names
        self._backend, self._width, self._stack = operator.backend, operator._width, ()
        self._inputs, self._outputs = operator._inputs, operator._outputs
        self._flat, self._single, self._in_parallel = flat, single, operator._in_parallel

    @property
    def operator(self) -> Function:
        """The map from scaled inputs to scaled outputs."""
        return self._operator

    @property
    def report(self) -> Report:
        """How the fit went."""
        return self._report

    @property
    def feature_names(self) -> tuple[Hashable, ...] | None:
        """The columns of the training DataFrame; None if it was an array."""
        return self._feature_names

    def __repr__(self) -> str:
        return f"<Model of {self._operator!r}>"

    def _read(self, X: Any) -> tuple[Array, Backend]:
        names, given = self._feature_names, column_names(X)
        if names is not None and given is not None and given != names:
            if unmatched := [name for name in names if given.count(name) != 1]:
                raise InputError(f"`X` needs exactly one column for each of {unmatched}")
            X = X[list(names)]
        return read(X, "X")

    def _enter(self, X: Array) -> Array:
        scaled = self._before(X)
        return self._backend.xp.astype(scaled, X.dtype) if self._operator._single else scaled

    def _forward(self, X: Array) -> Array:
        Y = self._operator._forward(self._enter(X)) * self._after.scale + self._after.offset
        return self._backend.xp.astype(Y, X.dtype, copy=False)

    def _backward(self, X: Array, G: Array) -> Array:
        xp = self._backend.xp
        x = self._enter(X)
        G = self._operator._backward(x, xp.astype(G * self._after.scale, x.dtype))
        return xp.astype(G / self._before.scale, X.dtype, copy=False)

    def _jacobian(self, X: Array) -> Array:
        xp = self._backend.xp
        units = xp.reshape(self._after.scale.mT / self._before.scale, (-1,))
        return xp.astype(self._operator._jacobian(self._enter(X)) * units, X.dtype, copy=False)

    def _relocate(self, carry: Callable[[Array], Array]) -> None:
        self._operator = self._operator.to(self._backend)
        self._before, self._after = (
            Scaling(carry(side.offset), carry(side.scale)) for side in (self._before, self._after)
        )


class SplineModel(Model, RandomFunction):
    """The model of a spline, whose outputs are shifted but not scaled."""

    _operator: RandomFunction

    def __init__(self, operator: RandomFunction, *, amplitude: Array, **parts: Any) -> None:
        super().__init__(operator, **parts)
        self._calibrated = amplitude

    def _hessian(self, X: Array) -> Array:
        xp, scale = self._backend.xp, self._before.scale
        units = xp.tile(xp.reshape(scale.mT * scale, (-1,)), (self._outputs,))
        return xp.astype(self._operator._hessian(self._enter(X)) / units, X.dtype)

    def _variance(self, X: Array) -> Array:
        return self._operator._variance(self._enter(X))

    def _amplitude(self) -> Array:
        return self._calibrated

    def _relocate(self, carry: Callable[[Array], Array]) -> None:
        super()._relocate(carry)
        self._calibrated = carry(self._calibrated)


def column_names(data: Any) -> tuple[Hashable, ...] | None:
    """The columns of a DataFrame, or None for anything else."""
    return tuple(data.columns) if hasattr(data, "columns") else None
