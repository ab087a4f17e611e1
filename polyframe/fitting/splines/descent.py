"""Descending a criterion within the bounds and the weak priors of the parameters."""

import math
from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.splines.criteria import Criterion
from polyframe.fitting.splines.family import NOISE, SCALARS, SHIFT, SMOOTHNESS, Family, Member
from polyframe.fitting.splines.newton import Loss, minimise

_LOWEST_POWER, _NEAREST_LIMIT = -3.0, 0.02
_WIDEST = 7.0
"""The largest size of a parameter of the metric."""


@dataclass(frozen=True, eq=False)
class Point:
    """A family's parameters, and the loss there with the priors."""

    family: Family
    parameters: HostArray
    loss: float = math.inf

    @property
    def member(self) -> Member:
        """Their random function."""
        return self.family.member(self.parameters)

    def within(self, family: Family) -> HostArray:
        """The nearest parameters of a family that has another degree, or more of the metric."""
        parameters = np.r_[self.parameters, np.zeros(family.size - self.family.size)]
        if family.degree != self.family.degree:
            parameters[SMOOTHNESS] = family.smoothness(min(self.member.power, family.degree + 0.8))
        return np.asarray(parameters)


@dataclass(frozen=True)
class Descent:
    """The limits of the search.

    Attributes
    ----------
    power, shift, noise
        Each is fixed, unless it is None.
    least_noise
        Under it, rounding would defeat the solver.
    width
        That of the heavy-tailed prior on each scale of the metric.
    """

    power: float | None
    shift: float | None
    noise: float | None
    least_noise: float
    largest_shift: float
    width: float

    def __call__(
        self, criterion: Criterion, family: Family, starts: list[HostArray], tolerance: float = 0.5
    ) -> Point:
        """Descend from the best of the starts."""
        low, high = self._bounds(family)
        free = low < high

        def loss(parameters: HostArray) -> Loss:
            found = criterion(family, parameters, free)
            value, gradient, curvature = self._prior(family, parameters)

            def derivatives() -> tuple[HostArray, HostArray]:
                own = found.derivatives()
                return own[0] + gradient, own[1] + np.diag(curvature)

            return Loss(found.value + value, derivatives)

        return Point(family, *minimise(loss, starts, low, high, tolerance=tolerance))

    def judged(self, criterion: Criterion, point: Point) -> Point:
        """The same point, with its loss under a criterion."""
        value = criterion(point.family, point.parameters, np.empty(0, bool)).value
        return replace(point, loss=value + self._prior(point.family, point.parameters)[0])

    def _bounds(self, family: Family) -> tuple[HostArray, HostArray]:
        low, high = np.full(family.size, -_WIDEST), np.full(family.size, _WIDEST)
        low[:SCALARS] = family.smoothness(_LOWEST_POWER), -14, math.log(self.least_noise)
        high[:SCALARS] = -math.log(_NEAREST_LIMIT), math.log(self.largest_shift), 14
        if self.power is not None:
            low[SMOOTHNESS] = high[SMOOTHNESS] = family.smoothness(self.power)
        if self.shift is not None:
            low[SHIFT] = high[SHIFT] = math.log(self.shift + 1e-30)
        if self.noise is not None:
            low[NOISE] = high[NOISE] = math.log(self.noise)
        return low, high

    def _prior(self, family: Family, parameters: HostArray) -> tuple[float, HostArray, HostArray]:
        """The negative log of Student t priors, with its gradient and a bound on its curvature."""
        centres, widths = np.zeros(family.size), np.full(family.size, self.width)
        centres[SMOOTHNESS] = 0.5
        widths[:SCALARS] = 2.0, 30.0, 100.0
        widths[SCALARS + family.scales :] = min(self.width, 0.5)
        tails = np.where(np.arange(family.size) < SCALARS, 1, max(self.width, 1))
        offsets = parameters - centres
        curvature = 2 * tails / (widths**2 + offsets**2)
        return float(tails @ np.log1p((offsets / widths) ** 2)), curvature * offsets, curvature
