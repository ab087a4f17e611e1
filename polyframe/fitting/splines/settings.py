"""What the caller asks of `fit_spline`, and the settings that it arrives at."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.choice import host
from polyframe.backend.radial import Radial
from polyframe.data.inputs import read, read_scale, training
from polyframe.errors import InputError
from polyframe.fitting.encoders import PlainEncoder
from polyframe.operators.splines.gradients import require_differentiable
from polyframe.operators.splines.kernel import Kernel
from polyframe.storage import Flag, Floats, Many, Nested, Number, Whole, require, stored

_RULES = ("auto", "none", "spread", "learned")


@stored("spline-metric", rows=Floats("e|1 e"))
@dataclass(frozen=True, eq=False)
class Metric:
    """The matrix A of the distance ``|A (x - y)|`` between features.

    `rows` is A, or its diagonal as one row if that is all there is.
    """

    rows: Array

    @property
    def is_diagonal(self) -> bool:
        """Whether it only scales each feature."""
        return bool(self.rows.shape[0] == 1)

    @property
    def matrix(self) -> HostArray:
        """A, from a metric on the host."""
        return np.diag(self.rows[0]) if self.is_diagonal else self.rows.copy()

    def __call__(self, X: Array) -> Array:
        """Map ``(..., e)`` features to places between which distances are plain."""
        if self.is_diagonal:
            return X * self.rows
        return array_namespace(X).astype(X, self.rows.dtype, copy=False) @ self.rows.mT

    def pull_back(self, G: Array) -> Array:
        """Turn ``(..., e)`` derivatives by those places into derivatives by the features."""
        return G * self.rows if self.is_diagonal else G @ self.rows


@stored(
    "spline-settings",
    outputs=Many(Whole(), least=1),
    kernel=Nested(Kernel),
    metric=Nested(Metric, "e"),
    smoothing=Number(least=0),
    automatic=Flag(),
    gradient_smoothing=Number(least=0, default=0.0),
)
@dataclass(frozen=True, eq=False)
class Settings:
    """All that is chosen for some `outputs`, which share one `Package`.

    Attributes
    ----------
    smoothing
        At a row of weight 1, in the units of the kernel on the metric's places.
    automatic
        Whether the smoothing was chosen. Only then are outliers left out.
    gradient_smoothing
        That of an observed derivative by the metric's places.
    """

    outputs: tuple[int, ...]
    kernel: Kernel
    metric: Metric
    smoothing: float
    automatic: bool
    gradient_smoothing: float = 0.0

    def __check__(self) -> None:
        require(len(set(self.outputs)) == len(self.outputs), "an output is listed twice")

    @property
    def radial(self) -> Radial:
        """The kernel, for local work. To that, the paper's kernels are the thin-plate spline."""
        kernel = self.kernel
        degree = 1 if kernel.degree is None else kernel.degree
        return Radial(kernel.order, degree=degree, shift=kernel.shift)


@dataclass(frozen=True, eq=False)
class Request:
    """The caller's settings. Those that are None are to be chosen.

    `scale` is a metric, or the name of the rule that finds one.
    """

    kernel: Kernel | None
    smoothing: float | None
    scale: Metric | str
    gradient_smoothing: float | None = None

    @classmethod
    def read(cls, kernel: Any, smoothing: Any, scale: Any, encoder: PlainEncoder) -> "Request":
        """Check the arguments of `fit_spline`."""
        smoothing = _read_smoothing(smoothing)
        if kernel is None:
            kernel = None if smoothing is None else Kernel.classical()
        elif isinstance(kernel, str) and kernel == "auto":
            kernel = None
        elif not isinstance(kernel, Kernel):
            raise InputError(
                f"`kernel` is {kernel!r}; pass a Kernel, such as Kernel.classical(2), or 'auto'"
            )
        return cls(kernel, smoothing, _read_scale(scale, encoder))

    def with_gradients(self, kernel: Any, gradient_smoothing: Any) -> "Request":
        """For a fit with gradients, given those two arguments of `fit_spline`."""
        chosen = Kernel.classical(3) if kernel is None and self.kernel else self.kernel
        if chosen is not None:
            require_differentiable(chosen)
        if gradient_smoothing is None:
            gradient_smoothing = "auto" if self.smoothing is None else 0.0
        number = _read_smoothing(gradient_smoothing, "gradient_smoothing")
        return replace(self, kernel=chosen, gradient_smoothing=number)

    @classmethod
    def repeating(cls, settings: Settings) -> "Request":
        """The request that leaves nothing to choose."""
        return cls(
            settings.kernel, settings.smoothing, settings.metric, settings.gradient_smoothing
        )


def _read_smoothing(smoothing: Any, name: str = "smoothing") -> float | None:
    if isinstance(smoothing, str):
        if smoothing == "auto":
            return None
    elif (number := read(smoothing, name)[0]).ndim == 0 and 0 <= float(number) < math.inf:
        return float(number)
    raise InputError(f"`{name}` is {smoothing!r}; pass 'auto', or one number that is not negative")


def _read_scale(scale: Any, encoder: PlainEncoder) -> Metric | str:
    size = encoder.features
    if isinstance(scale, str | None) or read(scale, "scale")[0].ndim < 2:
        found = read_scale(scale, encoder.schema.inputs, _RULES)
        if isinstance(found, str):
            return Metric(np.ones((1, size))) if found == "none" else found
        return Metric(1 / found[None, encoder.sources])
    matrix = np.array(training(scale, "scale", host()), float)
    if matrix.shape != (size, size):
        raise InputError(
            f"`scale` has shape {matrix.shape}; a matrix must be ({size}, {size}), as is "
            "`report.metric`"
        )
    lengths = np.linalg.norm(matrix, axis=0)
    if not lengths.all() or np.linalg.matrix_rank(matrix / lengths) < size:
        raise InputError("`scale` is a singular matrix, under which distinct places would coincide")
    diagonal = matrix.diagonal()
    return Metric(diagonal[None].copy() if np.array_equal(matrix, np.diag(diagonal)) else matrix)
