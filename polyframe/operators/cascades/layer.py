"""The package that cascades are trained with."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from polyframe.backend import polytope
from polyframe.backend.arrays import Array, same_stack
from polyframe.backend.base import Backend
from polyframe.data import Schema
from polyframe.formulas.polytope import B, C
from polyframe.operators.base import FUNCTION
from polyframe.operators.splines.equations import SplineSolver
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.package import Package
from polyframe.storage import Floats, require, stored

_KERNEL = Kernel(b=B, c=C)


@stored("layer", **FUNCTION, values=Floats("... k m", single=True, attribute="_given"))
class Layer(Package):
    """The package with ``(..., 2n + 1, m)`` values at the origin and the points +-e_j.

    Its values and first derivatives need no solve. Anything else comes from the general package,
    which is made when it is first needed.
    """

    def __init__(self, backend: Backend, values: Array) -> None:
        self._backend = backend
        self._given = values
        self._schema = Schema.numeric(values.shape[-2] // 2)
        self._single = values.dtype == backend.xp.float32
        self._outputs = values.shape[-1]
        self._flat = False
        self._stack = tuple(values.shape[:-2])

    def __check__(self) -> None:
        shape = (*self._stack, 2 * self.inputs + 1, self._outputs)
        require(self._given.shape == shape, f"a layer's values must have shape {shape}")
        require(self._single == (self._given.itemsize == 4), "a layer's values have another dtype")

    @property
    def centres(self) -> Array:
        return self._general.centres

    @property
    def values(self) -> Array:
        return self._copy(self._given)

    @property
    def coefficients(self) -> Array:
        return self._general.coefficients

    @property
    def kernel(self) -> Kernel:
        return _KERNEL

    @property
    def smoothing(self) -> float:
        return 0.0

    @property
    def gradients(self) -> None:
        return None

    @property
    def method(self) -> str:
        return "dense"

    @cached_property
    def solver(self) -> SplineSolver:
        return self._general.solver

    def with_values(self, values: Any, slopes: Any = None) -> Package:
        return self._general.with_values(values, slopes)

    def extended(self, centres: Any, values: Any, *, smoothing: Any = 0.0) -> Package:
        return self._general.extended(centres, values, smoothing=smoothing)

    def left_out(self, rows: Any = None) -> tuple[Array, Array]:
        return self._general.left_out(rows)

    def __repr__(self) -> str:
        return repr(self._general)

    @cached_property
    def block_width(self) -> int:
        return self.inputs + 2 + self._outputs

    def block_values(self, X: Array) -> Array:
        backend = self._backend

        def forward(X: Array, values: Array) -> Array:
            return backend.polytope_layer(X, values)[0]

        def backward(by: int, G: Array, _: Array, X: Array, values: Array) -> Array:
            return self.block_vjp(X, G) if by == 0 else polytope.basis(backend.xp, X).mT @ G

        return backend.differentiable(forward, backward, X, self._values_for(X))

    def block_vjp(self, X: Array, G: Array) -> Array:
        if self._backend.tracked(X, G):
            return self._general.block_vjp(X, G)
        X, G, _ = same_stack(self._backend.xp, X, G, self._given)
        return self._apply(X)[1](G, by_values=False)[0]

    def block_linearised(self, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        if self._backend.tracked(X):
            return super().block_linearised(X)
        Y, pull_back = self._apply(X)

        def by_input(G: Array) -> Array:
            shared = G.shape == Y.shape and not self._backend.tracked(G)
            return pull_back(G, by_values=False)[0] if shared else self.block_vjp(X, G)

        return Y, by_input

    def block_jacobian(self, X: Array) -> Array:
        return self._general.block_jacobian(X)

    def block_hessian(self, X: Array) -> Array:
        return self._general.block_hessian(X)

    def block_variance(self, X: Array) -> Array:
        return self._general.block_variance(X)

    def block_std(self, X: Array) -> Array:
        return self._general.block_std(X)

    @cached_property
    def _general(self) -> Package:
        backend = self._backend
        with backend.scope():
            centres = backend.asarray(polytope.centres(self.inputs))
            centres = backend.xp.astype(centres, self._given.dtype)
        return Package(centres, self._given, kernel=_KERNEL, backend=backend)

    @cached_property
    def _double(self) -> Array:
        return self._backend.xp.astype(self._given, self._backend.xp.float64)

    def _apply(self, X: Array) -> tuple[Array, polytope.PullBack]:
        return self._backend.polytope_layer(X, self._values_for(X))

    def _values_for(self, X: Array) -> Array:
        return self._given if X.dtype == self._given.dtype else self._double
