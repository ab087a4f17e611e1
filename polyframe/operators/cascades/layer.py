"""The package that cascades are trained with."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from polyframe.backend import polytope
from polyframe.backend.arrays import Array, same_stack
from polyframe.backend.base import Backend
from polyframe.operators.base import Function
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.package import Package

_SOLVED = ("_centres", "_smoothing", "_frame", "_weights", "_beta", "_system", "_repeats")


class Layer(Package):
    """The package with ``(..., 2n + 1, m)`` values at the origin and the points +-e_j.

    Its values and first derivatives need no solve. Anything else comes from the general package,
    which is made when it is first needed.
    """

    _PARTS: ClassVar[tuple[str, ...]] = (*Function._PARTS, "_kernel", "_given")

    def __init__(self, backend: Backend, values: Array) -> None:
        self._backend, self._kernel = backend, Kernel(b=polytope.B, c=polytope.C)
        self._given = values
        self._stack, (k, self._outputs) = tuple(values.shape[:-2]), values.shape[-2:]
        self._inputs, self._flat = k // 2, False
        self._single = values.dtype == backend.xp.float32

    def with_values(self, values: Any) -> Package:
        return self._general.with_values(values)

    def __getattr__(self, name: str) -> Any:
        if name in _SOLVED:
            return getattr(self._general, name)
        raise AttributeError(name)

    @cached_property
    def _general(self) -> Package:
        backend, values = self._backend, self._given
        centres = backend.xp.astype(backend.asarray(polytope.centres(self._inputs)), values.dtype)
        return Package(centres, values, kernel=self._kernel, backend=backend)

    @cached_property
    def _values(self) -> Array:
        return self._backend.xp.astype(self._given, self._backend.xp.float64)

    def _apply(self, X: Array) -> tuple[Array, polytope.PullBack]:
        values = self._given if X.dtype == self._given.dtype else self._values
        return self._backend.polytope_layer(X, values)

    def _forward(self, X: Array) -> Array:
        return self._general._forward(X) if self._backend.tracked(X) else self._apply(X)[0]

    def _backward(self, X: Array, G: Array) -> Array:
        if self._backend.tracked(X, G):
            return self._general._backward(X, G)
        X, G, _ = same_stack(self._backend.xp, X, G, self._given)
        return self._apply(X)[1](G, by_values=False)[0]

    def _linearised(self, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        if self._backend.tracked(X):
            return super()._linearised(X)
        Y, pull_back = self._apply(X)

        def by_input(G: Array) -> Array:
            shared = G.shape == Y.shape and not self._backend.tracked(G)
            return pull_back(G, by_values=False)[0] if shared else self._backward(X, G)

        return Y, by_input
