"""What `fit_spline` chose, and how well the spline predicts."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.splines.settings import Settings
from polyframe.operators.splines.kernel import Kernel
from polyframe.storage import Flag, Floats, Integers, Many, Nested, require, stored

_NAMED = 10
_BY_OUTPUT = Floats("m", least=0, finite=False)


@stored(
    "spline-report",
    settings=Many(Nested(Settings, "e"), least=1),
    sources=Integers("e"),
    flat=Flag(),
    noises=_BY_OUTPUT,
    loo_errors=_BY_OUTPUT,
    gap_errors=_BY_OUTPUT,
    all_residuals=Floats("N m", finite=False, empty=True),
    outliers=Integers("o", empty=True),
)
@dataclass(frozen=True, eq=False, repr=False)
class SplineReport:
    """How a spline's fit went. Errors have one number for each output.

    `kernel`, `metric`, `scale` and `smoothing` are single if all outputs share them. Otherwise
    they are tuples, with one entry for each output.

    Attributes
    ----------
    outliers
        The numbers of the rows that were left out as wild.
    """

    settings: tuple[Settings, ...]
    sources: HostArray
    flat: bool
    noises: HostArray
    loo_errors: HostArray
    gap_errors: HostArray
    all_residuals: HostArray
    outliers: HostArray

    def __check__(self) -> None:
        outputs = sorted(output for settings in self.settings for output in settings.outputs)
        require(outputs == list(range(len(self.noises))), "the settings do not suit the outputs")

    @property
    def kernel(self) -> Kernel | tuple[Kernel, ...]:
        """The kernel, on distances under the `metric`."""
        return self._by_output([settings.kernel for settings in self.settings])  # type: ignore[no-any-return]

    @property
    def smoothing(self) -> float | tuple[float, ...]:
        """The smoothing at a row of weight 1, in the kernel's units."""
        return self._by_output([settings.smoothing for settings in self.settings])  # type: ignore[no-any-return]

    @property
    def gradient_smoothing(self) -> float | tuple[float, ...]:
        """That of the observed gradients, in the kernel's units."""
        return self._by_output([settings.gradient_smoothing for settings in self.settings])  # type: ignore[no-any-return]

    @property
    def metric(self) -> HostArray | tuple[HostArray, ...]:
        """The matrix A of the distance ``|A (x - y)|``. Pass it as `scale` to use it again."""
        return self._by_output([settings.metric.matrix for settings in self.settings])  # type: ignore[no-any-return]

    @property
    def scale(self) -> tuple[Any, ...]:
        """For each input, the step that the metric counts as a distance of 1."""
        counts = np.bincount(self.sources)
        squares = [(settings.metric.rows**2).sum(axis=0) for settings in self.settings]
        steps = [np.sqrt(counts / np.bincount(self.sources, each)) for each in squares]
        return self._by_output([tuple(step.tolist()) for step in steps])  # type: ignore[no-any-return]

    @property
    def noise(self) -> float | HostArray:
        """The standard deviation of the noise in a row of weight 1."""
        return self._shaped(self.noises)

    @property
    def loo_error(self) -> float | HostArray:
        """The root mean square error with each place left out in turn, or each of the `groups`."""
        return self._shaped(self.loo_errors)

    @property
    def gap_error(self) -> float | HostArray:
        """The root mean square error to expect at places spread evenly among the data."""
        return self._shaped(self.gap_errors)

    @property
    def residuals(self) -> HostArray:
        """Each row's left-out error over its standard deviation, in the shape of Y."""
        return self.all_residuals[:, 0] if self.flat else self.all_residuals

    def __repr__(self) -> str:
        names = "kernel", "smoothing", "scale", "noise", "loo_error", "gap_error", "outliers"
        return f"SplineReport({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def _shaped(self, numbers: HostArray) -> float | HostArray:
        return float(numbers[0]) if self.flat else numbers

    def _by_output(self, items: list[Any]) -> Any:
        if len(items) == 1:
            return items[0]
        owner = {j: i for i, settings in enumerate(self.settings) for j in settings.outputs}
        return tuple(items[owner[j]] for j in range(len(owner)))


def warn_of_outliers(report: SplineReport) -> None:
    """Name them to the caller of the function that calls this."""
    if len(outliers := report.outliers):
        named = ", ".join(map(str, outliers[:_NAMED])) + ", ..." * (len(outliers) > _NAMED)
        warnings.warn(
            f"left out {len(outliers):,} of the rows, whose place or value is far from all others "
            f"around it: {named}. `report.outliers` lists them; pass a number for `smoothing` to "
            "keep them",
            stacklevel=3,
        )
