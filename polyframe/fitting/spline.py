"""Fitting a spline to scattered data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyframe.errors import InputError
from polyframe.fitting.curve import Curve
from polyframe.fitting.least_squares import fit_on_centres
from polyframe.fitting.model import Report, Scaling, SplineModel, column_names
from polyframe.fitting.patches import MOST_INPUTS, divide
from polyframe.fitting.points import Points
from polyframe.fitting.progress import counting
from polyframe.fitting.scales import RULES, choose_scales
from polyframe.fitting.smoothing import Trial, Validation
from polyframe.inputs import is_single, per_row, read, table
from polyframe.operators.base import RandomFunction
from polyframe.operators.kernel import Kernel
from polyframe.operators.package import Package
from polyframe.operators.patchwork import Patches, Patchwork
from polyframe.seam.arrays import Array
from polyframe.seam.backend import Backend
from polyframe.seam.choice import choose, host

_DENSE = 3000
"""Up to this many points get one package."""


def fit_spline(
    X: Any,
    Y: Any,
    *,
    smoothing: float | str = "auto",
    scale: Any = "auto",
    kernel: Kernel | None = None,
    weights: Any = None,
    backend: str | Backend | None = None,
    seed: int = 0,
    progress: bool = True,
) -> SplineModel:
    """Fit a smooth function to scattered points, with nothing to tune.

    Parameters
    ----------
    X
        ``(rows, n)`` places, or ``(rows,)`` for one input. Repeats are averaged.
    Y
        ``(rows, m)`` values, or ``(rows,)`` for one output, whose axis results then drop.
    smoothing
        A number, as for `Package`; 0 interpolates. "auto" minimises the leave-one-out error.
    scale
        What to divide each input by: ``(n,)`` numbers, "none", "spread" (its standard deviation)
        or "learned". "auto" takes the simplest of those that is not clearly worse.
    kernel
        By default ``Kernel.classical(2)``, the thin-plate spline.
    weights
        ``(rows,)``. A row of weight 2 counts as two rows, and one of weight 0 is left out.
    backend
        A name such as ``"torch:cuda"``. By default, the library that holds the data.
    seed
        Fixes the samples on which settings are chosen for large data.
    progress
        Show a bar for long fits, if standard error is a terminal.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> random = np.random.default_rng(0)
    >>> X = random.random((500, 2))
    >>> model = pf.fit_spline(X, np.sin(3 * X[:, 0]) + X[:, 1] + random.normal(0, 0.1, 500))
    >>> model([[0.5, 0.3]]).round(1), round(model.report.noise, 2)
    (array([1.3]), 0.1)
    """
    backend, kernel = choose(backend, X, Y), Kernel.classical() if kernel is None else kernel
    if not isinstance(kernel, Kernel):
        raise InputError(f"`kernel` is {kernel!r}; pass a Kernel, such as Kernel.classical(2)")
    names, flat = column_names(X), read(Y, "Y")[0].ndim == 1
    points, offset, single = _read_points(X, Y, weights)
    fit = _Fit(backend, kernel, _read_smoothing(smoothing), np.random.default_rng(seed), progress)
    with backend.scope():
        if fit.has_centre_at_each(points):
            points = points.without_near_repeats()
        scales = fit.scales(points, scale)
        points = replace(points, X=points.X / scales)
        operator, chosen, found = fit.spline(points)

    # The scatter of repeated rows about their means is evidence of the noise too.
    scatter = points.scatter + np.zeros_like(found.amplitude)
    variance = (found.noise * len(points) + scatter) / (len(points) + points.absorbed)
    noise, error = np.sqrt([variance, found.squared_error + scatter / points.weights.sum()])
    report = Report(
        smoothing=chosen,
        scale=tuple(scales.tolist()),
        noise=float(noise[0]) if flat else noise,
        loo_error=float(error[0]) if flat else error,
    )
    before, after = (
        Scaling(backend.asarray(shift[None]), backend.asarray(factor[None]))
        for shift, factor in ((0 * scales, scales), (offset, np.ones_like(offset)))
    )
    return SplineModel(
        operator,
        amplitude=backend.asarray(found.amplitude[None]),
        inputs=before,
        outputs=after,
        flat=flat,
        single=single,
        report=report,
        feature_names=names,
    )


def _read_points(X: Any, Y: Any, weights: Any) -> tuple[Points, Array, bool]:
    """The distinct points with centred values, the values' mean, and whether all was float32."""
    X, Y = table(X, "X", host()), table(Y, "Y", host())
    if len(X) != len(Y):
        raise InputError(f"`X` has {len(X)} rows and `Y` {len(Y)}; they must agree")
    weights = per_row(1.0 if weights is None else weights, "weights", len(X), host())
    weights, single = np.broadcast_to(weights, (len(X), 1)), is_single(host(), X, Y)
    if weights.min() < 0 or weights.max() == 0:
        raise InputError("`weights` must not be negative, nor all zero")
    points = Points(np.asarray(X, float), np.asarray(Y, float), weights)
    points = points[np.flatnonzero(weights)].without_repeats()
    offset = np.average(points.Y, axis=0, weights=points.weights[:, 0])
    return replace(points, Y=points.Y - offset), offset, single


def _read_smoothing(smoothing: Any) -> float | None:
    if isinstance(smoothing, str):
        if smoothing == "auto":
            return None
    elif (number := read(smoothing, "smoothing")[0]).ndim == 0 and 0 <= float(number) < math.inf:
        return float(number)
    raise InputError(
        f"`smoothing` is {smoothing!r}; pass 'auto', or one number that is not negative"
    )


_Fitted = tuple[RandomFunction, float, Validation]
"""An operator, its smoothing, and how well it predicts."""


@dataclass(frozen=True)
class _Fit:
    """The settings of one call. A smoothing of None is to be chosen."""

    backend: Backend
    kernel: Kernel
    smoothing: float | None
    random: np.random.Generator
    progress: bool

    def scales(self, points: Points, scale: Any) -> Array:
        n = points.X.shape[1]
        if not isinstance(scale, str | None):
            scales = per_row(scale, "scale", n, host())[:, 0] * np.ones(n)
            if scales.min() <= 0:
                raise InputError("`scale` must be positive")
            return scales
        if scale is not None and scale not in RULES:
            raise InputError(f"`scale` is {scale!r}; pass {n} numbers or one of {', '.join(RULES)}")
        trial = Trial(self.backend, self.kernel, points.sample(min(150 * n, 1000), self.random))
        return choose_scales(scale or "none", trial, points.spread)

    def has_centre_at_each(self, points: Points) -> bool:
        """Whether the spline is centred on all the points, rather than fitted by least squares."""
        return len(points) <= _DENSE or points.X.shape[1] <= MOST_INPUTS or self.smoothing == 0

    def spline(self, points: Points) -> _Fitted:
        if len(points) > _DENSE and points.X.shape[1] <= MOST_INPUTS:
            return self._patchwork(points)
        if not self.has_centre_at_each(points):
            size = int(np.clip(math.sqrt(2e12 / len(points)), 500, min(_DENSE, 0.9 * len(points))))
            trial = Trial(self.backend, self.kernel, points.sample(size, self.random))
            package, smoothing, found = fit_on_centres(trial, points, self.smoothing, self._track)
            return package, smoothing, found
        return self._package(points)

    def _track(self, total: int) -> Iterable[int]:
        return counting(total, "fitting", self.progress)

    def _smoothing(self, trial: Trial) -> float:
        return trial.best_smoothing()[0] if self.smoothing is None else self.smoothing

    def _package(self, points: Points) -> _Fitted:
        trial = Trial(self.backend, self.kernel, points)
        smoothing = self._smoothing(trial)
        columns = (
            self.random.choice(len(points), 500, replace=False) if len(points) > _DENSE else None
        )
        return self._solve(points, smoothing), smoothing, trial.validate(smoothing, columns)

    def _solve(self, points: Points, smoothing: float) -> RandomFunction:
        diagonal = smoothing / points.weights[:, 0]
        return Package(
            points.X, points.Y, kernel=self.kernel, smoothing=diagonal, backend=self.backend
        )

    def _patchwork(self, points: Points) -> _Fitted:
        """Noisy data wants more smoothing than a patch can span, so it is averaged in bins first.

        The bins follow from the smoothing and the smoothing from the bins, until they agree.
        """
        fine, order, width = Curve.through(points), self.kernel.order, self.smoothing or 0.0
        used = fine.binned(width, order)
        for rounds_left in reversed(range(5)):
            curve = fine if used is fine.points else Curve.through(used)
            if dense := len(used) <= _DENSE // 2:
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
        found = trial.validate(smoothing)
        if dense:
            operator = self._solve(used, smoothing)
        else:
            parts = (
                curve.points.X,
                curve.points.Y,
                smoothing / curve.points.weights,
                found.amplitude[None],
            )
            arrays = map(self.backend.asarray, parts)
            operator = Patchwork(
                self.backend, self.kernel, cells, patches, *arrays, track=self._track
            )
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
        return Validation(error, found.amplitude, squares.mean(axis=0) / (1 - freedom), freedom)
