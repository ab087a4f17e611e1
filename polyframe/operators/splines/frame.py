"""The frame in which a package's centres have zero mean and unit diameter."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from polyframe.backend.arrays import Array, squared_norms
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.operators.splines.kernel import Kernel
from polyframe.storage import Floats, stored

DEFAULT_CUTOFF = 0.01
"""Of the default kernel, at unit diameter."""


@stored(
    "frame",
    origin=Floats("... 1 n"),
    diameter=Floats("... 1 1", above=0),
    units=Floats("... 1 n", above=0),
)
@dataclass(frozen=True, eq=False)
class Frame:
    """Maps x to ``(x - origin) / diameter``; all arrays are float64.

    Attributes
    ----------
    origin
        ``(..., 1, n)``
    diameter
        ``(..., 1, 1)``, twice the largest distance of a centre from the origin.
    units
        The diameter, repeated to the shape of `origin`, which NumPy divides by faster.
    """

    origin: Array
    diameter: Array
    units: Array

    @classmethod
    def around(cls, backend: Backend, centres: Array, kernel: Kernel | None) -> "Frame":
        """Find the frame of ``(..., k, n)`` centres."""
        xp = backend.xp
        # Only the default kernel makes the spline depend on the frame.
        centres = centres if kernel is None else backend.detach(centres)
        origin = xp.mean(centres, axis=-2, keepdims=True)
        reach = xp.max(squared_norms(xp, centres - origin), axis=-2, keepdims=True)
        extent = xp.max(xp.abs(centres - centres[..., :1, :]), axis=(-2, -1), keepdims=True)
        diameter = 2 * xp.sqrt(xp.where(extent > 0, reach, xp.full_like(reach, 0.25)))
        return cls(origin, diameter, diameter * xp.ones_like(origin))

    def __call__(self, X: Array) -> Array:
        if X.ndim > 2 and X.shape[-1] < 4:  # NumPy is slow to broadcast along so short an axis
            xp, origin = array_namespace(X), self.origin
            columns = [X[..., j] - origin[..., j] for j in range(X.shape[-1])]
            return xp.stack(columns, axis=-1) / self.diameter
        return (X - self.origin) / self.units

    def radial(self, kernel: Kernel | None) -> Radial:
        """The kernel's phi in this frame."""
        if kernel is None:
            return Radial(2)
        if kernel.degree is None:
            return Radial(2, cutoff=kernel.cutoff and kernel.cutoff * self.diameter)
        return Radial(kernel.order, degree=kernel.degree, shift=self._shift(kernel))

    def magnitude(self, kernel: Kernel | None) -> Array:
        """About the largest size of phi between centres: a number, or ``(..., 1, 1)``."""
        if kernel is None or not kernel.shift:
            return 1.0
        farthest = 1.0 if kernel.order > 0 else 0.0
        return (farthest + self._shift(kernel) ** 2) ** (kernel.order / 2)

    def _shift(self, kernel: Kernel) -> Array:
        if not kernel.shift:
            return 0.0
        return kernel.shift / (
            self.diameter if self.diameter.ndim > 2 else float(self.diameter[0, 0])
        )

    def constants(self, backend: Backend, kernel: Kernel | None) -> tuple[Array, Array]:
        """The ``(..., 1, 1)`` b and c of the kernel in this frame, with any term in m in b."""
        xp, diameter = backend.xp, backend.detach(self.diameter)
        if kernel is None:
            kernel, diameter = Kernel.from_cutoff(DEFAULT_CUTOFF), xp.ones_like(diameter)
        b = kernel.b + (0.5 if kernel.cutoff else 0.0)  # P1 (5) holds -m/2
        return b - xp.log(diameter), kernel.c / diameter**2

    def resolution(self, backend: Backend, single: bool) -> Array:
        """The ``(..., 1, 1)`` rounding error of the caller's coordinates, in this frame."""
        xp, eps = backend.xp, float(np.finfo(np.float32 if single else np.float64).eps)
        offset = xp.sqrt(squared_norms(xp, backend.detach(self.origin)))
        return eps * (1 + offset / backend.detach(self.diameter))
