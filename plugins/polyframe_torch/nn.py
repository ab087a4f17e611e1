"""Packages, cascades and fitted models as trainable Torch modules."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

from polyframe import Cascade, Kernel, Package
from polyframe_torch import package_op
from polyframe_torch.autograd import is_traced
from polyframe_torch.fitted import as_module
from polyframe_torch.optimiser import Preconditioned

__all__ = ["CascadeModule", "PackageLayer", "Preconditioned", "as_module"]


class PackageLayer(torch.nn.Module):
    """A `Package` whose values, and optionally centres, are parameters.

    Parameters
    ----------
    centres, values, kernel, smoothing
        As for `Package`. The arrays are copied.
    train_centres
        Make the centres a parameter. The system is then factorised at every change.

    Examples
    --------
    >>> layer = PackageLayer(torch.rand(20, 2), torch.zeros(20, 3))
    >>> layer(torch.rand(5, 2)).sum().backward()
    >>> layer.values.grad.shape
    torch.Size([20, 3])
    """

    centres: Tensor
    smoothing: Tensor

    def __init__(
        self,
        centres: Any,
        values: Any,
        *,
        kernel: Kernel | None = None,
        smoothing: Any = 0.0,
        train_centres: bool = False,
    ) -> None:
        super().__init__()
        place = centres.device if isinstance(centres, Tensor) else torch.get_default_device()
        with torch.no_grad():
            settings = {"kernel": kernel, "smoothing": smoothing, "backend": f"torch:{place}"}
            package = Package(centres, values, **settings)
        self.kernel = kernel
        self.values = torch.nn.Parameter(package.values)
        if train_centres:
            self.centres = torch.nn.Parameter(package.centres)
        else:
            self.register_buffer("centres", package.centres)
        smoothing = torch.as_tensor(package.smoothing, dtype=self.centres.dtype)
        self.register_buffer("smoothing", smoothing.to(place))
        self._described = package_op.describe(kernel)

    @classmethod
    def from_operator(cls, package: Package, *, train_centres: bool = False) -> "PackageLayer":
        """The module that computes what `package` does."""
        return cls(
            package.centres,
            package.values,
            kernel=package.kernel,
            smoothing=package.smoothing,
            train_centres=train_centres,
        )

    def to_operator(self) -> Package:
        """A `Package` with the present parameters, outside autograd."""
        with torch.no_grad():
            return self._package()

    def forward(self, X: Tensor) -> Tensor:
        """Map ``(..., r, n)`` to ``(..., r, m)``."""
        result: Tensor
        if torch.compiler.is_compiling() or is_traced():
            if X.ndim == 1:
                X = X[:, None] if self.centres.shape[-1] == 1 else X[None, :]
            arrays = self.centres, self.values, self.smoothing
            result = package_op.package(X, *arrays, self._described)
        else:
            result = self._package()(X)
        return result

    def _package(self) -> Package:
        return package_op.solved(self.centres, self.values, self.smoothing, self.kernel)


class CascadeModule(torch.nn.Sequential):
    """A sequence of `PackageLayer` modules.

    Examples
    --------
    >>> first = PackageLayer(torch.rand(20, 2), torch.rand(20, 3))
    >>> module = CascadeModule(first, PackageLayer(torch.rand(10, 3), torch.rand(10)))
    >>> module.to_operator()
    <Cascade: 2 packages, 2 -> 1, on torch:cpu>
    """

    @classmethod
    def from_operator(cls, cascade: Cascade, *, train_centres: bool = False) -> "CascadeModule":
        """The module that computes what `cascade` does."""
        convert = PackageLayer.from_operator
        return cls(*(convert(p, train_centres=train_centres) for p in cascade.packages))

    def to_operator(self) -> Cascade:
        """A `Cascade` with the present parameters, outside autograd."""
        layers: Iterable[Any] = self
        return Cascade([layer.to_operator() for layer in layers])

    def forward(self, input: Tensor) -> Tensor:
        """Map ``(..., r, n)`` to ``(..., r, m)``."""
        *hidden, last = self
        for layer in hidden:
            input = layer(input)
            if cast(Tensor, layer.values).ndim == 1:  # its one output is a column for the next
                input = input[..., None]
        result: Tensor = last(input)
        return result
