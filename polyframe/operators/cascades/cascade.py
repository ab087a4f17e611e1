"""Packages stacked in depth."""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from itertools import pairwise

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import load
from polyframe.data.inputs import common_stack
from polyframe.errors import InputError
from polyframe.operators.base import FUNCTION, Function
from polyframe.operators.splines.package import Package
from polyframe.storage import (
    Many,
    Nested,
    require,
    stored,
)


@stored("cascade", **FUNCTION, packages=Many(Nested(Package), least=1))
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

    def __init__(
        self, packages: Iterable[Package], *, backend: str | Backend | None = None
    ) -> None:
        layers = tuple(packages) if isinstance(packages, Iterable) else ()
        if not layers or not all(isinstance(layer, Package) for layer in layers):
            raise InputError("`packages` must be a sequence of one or more Package objects")
        self._stack = _chained_stack(layers)
        self._backend = layers[0].backend if backend is None else load(backend)
        self._packages = tuple(layer.to(self._backend) for layer in layers)
        self._schema = layers[0].schema
        self._single = all(layer.single for layer in layers)
        self._outputs = layers[-1].outputs
        self._flat = not layers[-1].output_shape

    def __check__(self) -> None:
        layers = self._packages
        found = _chained_stack(layers), layers[0].inputs, layers[-1].outputs
        require(found == (self._stack, self.inputs, self._outputs), "a cascade has other packages")

    @property
    def packages(self) -> tuple[Package, ...]:
        """First to last."""
        return self._packages

    def __repr__(self) -> str:
        stack = f"stack {self._stack} of " if self._stack else ""
        sizes = f"{len(self._packages)} packages, {self.inputs} -> {self._outputs}"
        return f"<Cascade: {stack}{sizes}, on {self._backend}>"

    @cached_property
    def block_width(self) -> int:
        return sum(package.block_width for package in self._packages)

    def block_values(self, X: Array) -> Array:
        for package in self._packages:
            X = package.block_values(X)
        return X

    def block_vjp(self, X: Array, G: Array) -> Array:
        return self._pull_back(X)(G)

    def block_jacobian(self, X: Array) -> Array:
        return self._by_output(X, self._pull_back(X))

    def _pull_back(self, X: Array) -> Callable[[Array], Array]:
        """As `block_linearised`, without evaluating the last package."""
        X, hidden = _chained(self._packages[:-1], X)
        return lambda G: hidden(self._packages[-1].block_vjp(X, G))

    def block_linearised(self, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        return _chained(self._packages, X)


def _chained_stack(layers: tuple[Package, ...]) -> tuple[int, ...]:
    """Check that each package takes the outputs of the one before, and broadcast their stacks."""
    for i, (before, after) in enumerate(pairwise(layers)):
        if before.outputs != after.inputs:
            raise InputError(
                f"package {i} has {before.outputs} outputs, but package {i + 1} takes "
                f"{after.inputs} inputs; they must be equal"
            )
    return common_stack(**{f"package {i}": layer.stack for i, layer in enumerate(layers)})


def _chained(packages: Iterable[Package], X: Array) -> tuple[Array, Callable[[Array], Array]]:
    pulls = []
    for package in packages:
        X, pull_back = package.block_linearised(X)
        pulls.append(pull_back)
    return X, lambda G: reduce(lambda G, pull_back: pull_back(G), reversed(pulls), G)
