"""Packages stacked in depth."""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from itertools import pairwise
from typing import ClassVar

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import load
from polyframe.data.inputs import common_stack
from polyframe.errors import InputError
from polyframe.operators.base import Function
from polyframe.operators.splines.package import Package


class Cascade(Function):
    """The composition of packages, each fed the outputs of the one before. P1 (30).

    Parameters
    ----------
    packages
        First to last. Their stacks broadcast.
    backend
        By default, that of the first package. The others are moved there.

    Examples
    --------
    >>> import polyframe as pf
    >>> line = pf.Kernel.classical()
    >>> double = pf.Package([0.0, 1.0], [0.0, 2.0], kernel=line)
    >>> c = pf.Cascade([double, double])
    >>> c([0.25]).round(6), c.jacobian([0.25]).round(6)
    (array([1.]), array([[4.]]))
    """

    _PARTS: ClassVar[tuple[str, ...]] = (*Function._PARTS, "_packages")

    def __init__(
        self, packages: Iterable[Package], *, backend: str | Backend | None = None
    ) -> None:
        layers = tuple(packages) if isinstance(packages, Iterable) else ()
        if not layers or not all(isinstance(layer, Package) for layer in layers):
            raise InputError("`packages` must be a sequence of one or more Package objects")
        for i, (before, after) in enumerate(pairwise(layers)):
            if before._outputs != after._inputs:
                raise InputError(
                    f"package {i} has {before._outputs} outputs, but package {i + 1} takes "
                    f"{after._inputs} inputs; they must be equal"
                )
        first, last = layers[0], layers[-1]
        self._stack = common_stack(**{f"package {i}": p._stack for i, p in enumerate(layers)})
        self._backend = first.backend if backend is None else load(backend)
        self._packages = tuple(layer.to(self._backend) for layer in layers)
        self._inputs, self._outputs, self._flat = first._inputs, last._outputs, last._flat
        self._feature_names = first._feature_names
        self._single = all(layer._single for layer in layers)

    @property
    def packages(self) -> tuple[Package, ...]:
        """First to last."""
        return self._packages

    def __repr__(self) -> str:
        stack = f"stack {self._stack} of " if self._stack else ""
        sizes = f"{len(self._packages)} packages, {self._inputs} -> {self._outputs}"
        return f"<Cascade: {stack}{sizes}, on {self._backend}>"

    @cached_property
    def _width(self) -> int:
        return sum(package._width for package in self._packages)

    def _forward(self, X: Array) -> Array:
        for package in self._packages:
            X = package._forward(X)
        return X

    def _backward(self, X: Array, G: Array) -> Array:
        return self._pull_back(X)(G)

    def _jacobian(self, X: Array) -> Array:
        return self._by_output(X, self._pull_back(X))

    def _pull_back(self, X: Array) -> Callable[[Array], Array]:
        """As `_linearised`, without evaluating the last package."""
        X, hidden = _chained(self._packages[:-1], X)
        return lambda G: hidden(self._packages[-1]._backward(X, G))

    def _linearised(self, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        return _chained(self._packages, X)


def _chained(packages: Iterable[Package], X: Array) -> tuple[Array, Callable[[Array], Array]]:
    pulls = []
    for package in packages:
        X, pull_back = package._linearised(X)
        pulls.append(pull_back)
    return X, lambda G: reduce(lambda G, pull_back: pull_back(G), reversed(pulls), G)
