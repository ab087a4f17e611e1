"""Observed gradients, as a package holds them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.base import Backend
from polyframe.backend.choice import move
from polyframe.data.inputs import as_matrix, read, training
from polyframe.errors import InputError
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.repeats import Repeats
from polyframe.storage import Floats, require, stored


@stored(
    "gradients",
    places=Floats("g n"),
    slopes=Floats("g m n", finite=False),
    smoothing=Floats("g n", least=0),
)
@dataclass(frozen=True, eq=False)
class Gradients:
    """Float64 arrays in the caller's units.

    Attributes
    ----------
    places
        ``(g, n)``
    slopes
        ``(g, m, n)``, with NaN for all outputs where a derivative was not observed.
    smoothing
        ``(g, n)``, the variance of each derivative's noise.
    """

    places: Array
    slopes: Array
    smoothing: Array

    def __check__(self) -> None:
        missing = np.isnan(self.slopes)
        require(not np.isinf(self.slopes).any(), "a slope is infinite")
        require(np.all(missing == missing[:, :1]) and not missing.all(), "slopes are missing")

    @classmethod
    def read(cls, backend: Backend, pair: Any, smoothing: Any, n: int) -> "Gradients":
        """Check the arguments of `Package`."""
        xp = backend.xp
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError("`gradients` must be a pair: (places, slopes)")
        places = as_matrix(training(pair[0], "places", backend, squared=True))
        if places.shape[1:] != (n,):
            raise InputError(
                f"`places` has shape {tuple(places.shape)}; like `centres`, it needs {n} columns"
            )
        g = places.shape[0]
        noise = _copied(backend, smoothing, "gradient_smoothing")
        if tuple(noise.shape) not in ((), (g,), (g, n)):
            raise InputError(
                f"`gradient_smoothing` has shape {tuple(noise.shape)}; pass one number, "
                f"or an array of shape ({g},) or ({g}, {n})"
            )
        if not bool(xp.all(xp.isfinite(noise) & (noise >= 0))):
            raise InputError("`gradient_smoothing` must be finite, and not negative")
        places = xp.astype(places, xp.float64)
        noise = as_matrix(noise) * xp.ones_like(places)
        return cls(places, _read_slopes(backend, pair[1], g, n), noise)

    def with_slopes(self, backend: Backend, slopes: Any) -> "Gradients":
        """Other observations of the same derivatives."""
        other = Gradients(
            self.places, _read_slopes(backend, slopes, *self.places.shape), self.smoothing
        )
        if not np.array_equal(self.observed(backend), other.observed(backend)):
            raise InputError("`slopes` must be NaN where those of the package are, and only there")
        other.repeats(backend)
        return other

    def observed(self, backend: Backend) -> HostArray:
        """The flat positions, in ``(g, n)``, of the derivatives that were observed."""
        return np.flatnonzero(~np.isnan(backend.to_numpy(backend.detach(self.slopes))[:, 0]))

    def repeats(self, backend: Backend) -> Array:
        """``(g, n)``: 1 where a derivative `Repeats` an earlier one. Raises if they differ."""
        xp, (g, m, n) = backend.xp, self.slopes.shape
        axes = backend.asarray(np.tile(np.arange(n, dtype=float), g))[:, None]
        keys = xp.concat([xp.repeat(self.places, n, axis=0), axes], axis=1)
        slopes = xp.reshape(self.slopes.mT, (-1, m))
        missing = xp.isnan(slopes)
        noise = xp.where(missing[:, :1], 1.0, xp.reshape(self.smoothing, (-1, 1)))
        repeats = Repeats(backend, keys, noise)
        repeats.check(xp.where(missing, 0.0, slopes), "places", n)
        return xp.reshape(repeats.mask * xp.ones_like(axes), (g, n))

    def rows(self, backend: Backend) -> Array:
        """The ``(c, m)`` observed derivatives."""
        xp = backend.xp
        flat = xp.reshape(self.slopes.mT, (-1, self.slopes.shape[1]))
        return xp.take(flat, backend.asarray(self.observed(backend)), axis=0)


def require_differentiable(kernel: Kernel) -> None:
    """Raise unless the kernel's random function has a gradient."""
    if kernel.order <= 2 and not kernel.shift:
        raise InputError(
            f"{kernel!r} is too rough to have gradients; pass a classical kernel with an order "
            "above 2, such as Kernel.classical(3), or with a shift"
        )


def _copied(backend: Backend, data: Any, name: str) -> Array:
    array, source = read(data, name)
    return backend.xp.astype(move(array, source, backend), backend.xp.float64, copy=True)


def _read_slopes(backend: Backend, data: Any, g: int, n: int) -> Array:
    slopes = _copied(backend, data, "slopes")
    shape = tuple(slopes.shape)
    if shape == (g, n) or (shape == (g,) and n == 1):
        slopes = backend.xp.reshape(slopes, (g, 1, n))
    if slopes.ndim != 3 or slopes.shape[::2] != (g, n) or not slopes.shape[1]:
        raise InputError(
            f"`slopes` has shape {shape}; it must be ({g}, {n}) or ({g}, outputs, {n})"
        )
    host = backend.to_numpy(backend.detach(slopes))
    missing = np.isnan(host)
    if np.isinf(host).any():
        raise InputError(f"`slopes` is infinite in row {np.argwhere(np.isinf(host))[0, 0]}")
    if missing.all():
        raise InputError("all `slopes` are NaN; leave out `gradients`")
    if len(uneven := np.argwhere(missing != missing[:, :1])):
        raise InputError(
            f"in row {uneven[0, 0]} of `slopes`, a derivative is NaN for some outputs only; "
            "make one package for each"
        )
    return slopes
