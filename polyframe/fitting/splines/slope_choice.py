"""Choosing the random function when gradients are observed as well as values.

The likelihood is that of both together, so values that are all zero, as on a scanned surface, are
no obstacle. The metric is diagonal, since a derivative along one axis may be missing.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.radial import Radial
from polyframe.fitting.splines.newton import Loss, minimise
from polyframe.fitting.splines.settings import Request
from polyframe.fitting.splines.slope_likelihood import Block, Solved, Trial
from polyframe.fitting.splines.space import Space

_ORDER, _SHIFT, _NOISE, _SLOPE_NOISE, _SCALARS = range(5)
_LOW = -4.0, -9.0, -36.0, -36.0
_HIGH = 3.8, 3.5, 10.0, 10.0
_WIDEST = 7.0
_STEP = 3e-3
_STARTS = [(3, -4, -14, -6), (3, -1, -8, -3), (1, 0.5, -20, -20), (1, 0, -4, -2), (2, -2, -2, 2)]


@dataclass(frozen=True, eq=False)
class SlopeChooser:
    """For blocks in the standardised `space`, and a request whose numbers are in the caller's."""

    blocks: list[Block]
    space: Space
    request: Request

    def best(self) -> Trial:
        """The likeliest trial, under weak priors."""
        low = np.r_[_LOW, np.full(self._scales, -_WIDEST)]
        high = np.r_[_HIGH, np.full(self._scales, _WIDEST)]
        request = self.request
        given = request.kernel, request.kernel, request.smoothing, request.gradient_smoothing
        fixed = np.flatnonzero([setting is not None for setting in given])
        low[fixed] = high[fixed] = 0
        starts = [np.r_[scalars, self._first_scales] for scalars in _STARTS]
        free = np.flatnonzero(low < high)
        if not len(free):
            return self._trial(low)
        found = minimise(lambda point: self._loss(point, free), starts, low, high, tolerance=0.3)
        return self._trial(found[0])

    @cached_property
    def _scales(self) -> int:
        return 0 if self.space.ties is None else int(self.space.ties.max()) + 1

    @cached_property
    def _first_scales(self) -> HostArray:
        """The logarithm of each scale that would make the derivatives alike in size."""
        ties = self.space.ties
        if ties is None or self.space.is_map:
            return np.zeros(self._scales)
        squares = sum((block.Y**2).sum(axis=1) @ block.directions for block in self.blocks)
        counts = sum(block.directions.sum(axis=0) for block in self.blocks)
        sizes = np.bincount(ties, squares) / np.maximum(np.bincount(ties, counts), 1)
        seen = sizes > 1e-6 * sizes.max()
        sizes = np.where(
            np.bincount(ties, counts) > 0, sizes, sizes[seen].mean() if seen.any() else 1
        )
        logs = np.log(sizes + 1e-6 * sizes.max() + 1e-300) / 4
        return np.asarray(logs - logs.mean())

    def _trial(self, point: HostArray) -> Trial:
        """The stretch has a geometric mean of 1, so the space's size is the unit of distance."""
        space, request, kernel = self.space, self.request, self.request.kernel
        logs = np.zeros(len(space.varied)) if space.ties is None else point[_SCALARS + space.ties]
        stretch = np.exp(logs - logs.mean())
        # The parameters are relative to the data's size under that stretch.
        size = math.sqrt(np.mean(stretch**2))
        radial = Radial(point[_ORDER], degree=1, shift=size * math.exp(point[_SHIFT]))
        if kernel is not None:
            degree = 1 if kernel.degree is None else kernel.degree
            radial = Radial(kernel.order, degree=degree, shift=kernel.shift / space.size)
        level = math.hypot(size, radial.shift) ** radial.order
        noise = level * math.exp(point[_NOISE])
        slope_noise = level * math.exp(point[_SLOPE_NOISE]) / size**2
        if request.smoothing is not None:
            noise = request.smoothing / space.size**radial.order
        if request.gradient_smoothing is not None:
            slope_noise = request.gradient_smoothing / space.size ** (radial.order - 2)
        return Trial(radial, stretch, noise, slope_noise)

    def _loss(self, point: HostArray, free: HostArray) -> Loss:
        """The negative log of the likelihood and the priors, each output at its best amplitude."""
        try:
            solved = [Solved(block, self._trial(point)) for block in self.blocks]
        except np.linalg.LinAlgError:
            return Loss(math.inf, lambda: (point, point))
        freedom = sum(each.freedom for each in solved)
        energy = sum(each.energy for each in solved) + np.full(1, 1e-100)
        outputs = len(energy)
        deviance = (
            outputs * sum(each.determinant for each in solved) + freedom * np.log(energy).sum()
        )
        offsets = point - np.r_[3.0, np.zeros(len(point) - 1)]
        widths = np.r_[2.0, 30, 100, 100, np.full(self._scales, 0.25 if self.space.is_map else 1.0)]

        def derivatives() -> tuple[HostArray, HostArray]:
            """By forward differences of the covariances, with the average information matrix."""
            gradient, hessian = np.zeros(len(point)), np.zeros((len(point),) * 2)
            trials = [self._trial(point + _STEP * np.eye(len(point))[j]) for j in free]
            changes = [[each.changes(trial) for each in solved] for trial in trials]
            by_determinant = np.array([sum(change[0] for change in row) for row in changes]) / _STEP
            by_energy = np.array([sum(change[1] for change in row) for row in changes]) / _STEP
            by_energy /= energy
            whitened = np.array([np.vstack([change[2] for change in row]) for row in changes])
            whitened = (whitened / (_STEP * np.sqrt(energy))).reshape(len(free), -1)
            gradient[free] = (outputs * by_determinant + freedom * by_energy.sum(axis=1)) / 2
            information = whitened @ whitened.T - by_energy @ by_energy.T
            hessian[np.ix_(free, free)] = freedom * information / 2
            curvature = 2 / (widths**2 + offsets**2)
            return gradient + curvature * offsets, hessian + np.diag(curvature)

        return Loss(float(deviance / 2 + np.log1p((offsets / widths) ** 2).sum()), derivatives)
