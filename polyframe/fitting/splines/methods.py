"""One package, a patchwork or least squares: the ways to fit a spline to distinct points."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.fitting.splines import gaps
from polyframe.fitting.splines.curve import Curve
from polyframe.fitting.splines.least_squares import Sums, fit_on_centres, normal_sums, on_centres
from polyframe.fitting.splines.patches import MOST_INPUTS, divide
from polyframe.fitting.splines.points import Points
from polyframe.fitting.splines.scales import choose_scales
from polyframe.fitting.splines.smoothing import Trial, Validation
from polyframe.operators.base import RandomFunction
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.package import Package
from polyframe.operators.splines.patchwork import Patches, Patchwork
from polyframe.operators.splines.system import refuse_if_too_large
from polyframe.progress import counting

_DENSE = 3000
"""Up to this many points get one package. Past half, its smoothing is chosen on patches."""


Fitted = tuple[RandomFunction, float, Validation]
"""An operator, its smoothing, and how well it predicts."""


@dataclass(frozen=True)
class Fitter:
    """The settings of one call. A smoothing of None is to be chosen."""

    backend: Backend
    kernel: Kernel
    smoothing: float | None
    random: np.random.Generator
    progress: bool

    def scales(self, points: Points, rule: str) -> Array:
        """Choose what to divide each input by, on a sample."""
        sample = points.sample(min(150 * points.X.shape[1], 1000), self.random)
        return choose_scales(rule, Trial(self.backend, self.kernel, sample), points.spread)

    def distinct(self, points: Points) -> Points:
        """Merge near repeats, if the spline is to have a centre at each point."""
        method = self._method(points)
        if method == self._package:
            advice = "leave `smoothing` at 'auto', which fits on fewer centres"
            centres = self.backend.asarray(points.X)
            refuse_if_too_large(
                Equations(self.backend, self.kernel, centres, centres[:1, :1]), advice
            )
        return points if method == self._least_squares else points.without_near_repeats()

    def spline(self, points: Points) -> Fitted:
        """Fit by the method that suits the number of points and of inputs."""
        return self._method(points)(points)

    def growth(self, points: Points, smoothing: float, found: Validation) -> gaps.Growth:
        """How errors grow in gaps. In many inputs, all points are about equally far apart."""
        if points.X.shape[1] > MOST_INPUTS:
            return gaps.Growth.none(points.Y.shape[1])
        sample = points.sample(gaps.ROWS, self.random)
        return gaps.growth(Trial(self.backend, self.kernel, sample), smoothing, found)

    def _method(self, points: Points) -> Callable[[Points], Fitted]:
        few_inputs = points.X.shape[1] <= MOST_INPUTS
        if len(points) <= (_DENSE // 2 if few_inputs and self.smoothing is None else _DENSE):
            return self._package
        if few_inputs:
            return self._patchwork
        return self._package if self.smoothing == 0 else self._least_squares

    def by_least_squares(
        self, sample: Points, rows: int, total: Callable[[Package], Sums]
    ) -> Fitted:
        """Fit `rows` points that `total` sums over, on centres from a sample of them."""
        size = int(np.clip(math.sqrt(2e12 / rows), 500, min(_DENSE, 0.9 * rows)))
        trial = Trial(self.backend, self.kernel, sample.sample(size, self.random))
        centres = on_centres(trial)
        probes = sample[np.arange(0, len(sample), -(-len(sample) // 1000))]
        return fit_on_centres(trial, centres, total(centres), probes, self.smoothing)

    def _least_squares(self, points: Points) -> Fitted:
        return self.by_least_squares(
            points, len(points), partial(normal_sums, points=points, track=self._track)
        )

    def _track(self, total: int) -> Iterable[int]:
        return counting(total, "fitting", self.progress)

    def _smoothing(self, trial: Trial) -> float:
        return trial.best_smoothing()[0] if self.smoothing is None else self.smoothing

    def _package(self, points: Points) -> Fitted:
        return self._solve(points, self._smoothing(Trial(self.backend, self.kernel, points)))

    def _solve(self, points: Points, smoothing: float) -> Fitted:
        diagonal = smoothing / points.weights[:, 0]
        package = Package(
            points.X,
            points.Y,
            kernel=self.kernel,
            smoothing=diagonal,
            method="dense",
            backend=self.backend,
        )
        columns = self.random.choice(len(points), 500, False) if len(points) > _DENSE else None
        trial = Trial(self.backend, self.kernel, points)
        return package, smoothing, trial.validate(smoothing, columns, package.solver)

    def _patchwork(self, points: Points) -> Fitted:
        """Noisy data wants more smoothing than a patch can span, so it is averaged in bins first.

        The bins follow from the smoothing and the smoothing from the bins, until they agree.
        """
        fine, order, width = Curve.through(points), self.kernel.order, self.smoothing or 0.0
        used = fine.binned(width, order)
        for rounds_left in reversed(range(5)):
            curve = fine if used is fine.points else Curve.through(used)
            if len(used) <= _DENSE // 2:
                trial = Trial(self.backend, self.kernel, used)
            else:
                cells, patches, inside = divide(curve)
                trial = self._sample(curve.points, patches, inside)
            smoothing = self._smoothing(trial)
            width = max(smoothing, width / 30)  # bins that are too coarse hide the noise
            following = fine.binned(width, order)
            if not rounds_left or 0.7 < len(following) / len(used) < 2:
                break
            used = following
        if len(used) <= _DENSE // 2 or len(points) <= _DENSE:
            operator, _, found = self._solve(used, smoothing)
        else:
            found = trial.validate(smoothing)
            parts = (
                curve.points.X,
                curve.points.Y,
                smoothing / curve.points.weights,
                found.amplitude[None],
            )
            arrays = map(self.backend.asarray, parts)
            operator = Patchwork(self.backend, self.kernel, cells, patches, self._track, *arrays)
        if len(used) < len(points):
            found = self._on_rows(operator, points, found, found.freedom * len(used) / len(points))
        return operator, smoothing, found

    def _sample(self, points: Points, patches: Patches, inside: Array) -> Trial:
        """Some of the patches, each judged on the points in its own cell."""
        (occupied,) = np.nonzero(inside.any(axis=1))
        occupied = occupied[
            patches.sizes[occupied] == np.bincount(patches.sizes[occupied]).argmax()
        ]
        size = patches.sizes[occupied[0]]
        count = min(len(occupied), int((6e6 if self.smoothing is None else 1.5e6) / size**2))
        leaves = self.random.choice(occupied, count, replace=False)
        return Trial(
            self.backend, self.kernel, points[patches.stack(leaves)], inside[leaves, :size, None]
        )

    def _on_rows(
        self, operator: RandomFunction, points: Points, found: Validation, freedom: float
    ) -> Validation:
        """Carry a validation on bins over to their rows, by generalised cross-validation."""
        rows = points.sample(100_000, self.random)
        squares = rows.weights * (operator(rows.X) - rows.Y) ** 2
        error = squares.sum(axis=0) / rows.weights.sum() / (1 - freedom) ** 2
        noise = squares.mean(axis=0) / (1 - freedom)
        return replace(found, squared_error=error, noise=noise, freedom=freedom)
