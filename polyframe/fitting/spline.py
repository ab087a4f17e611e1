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
        scales = fit.scales(points, scale)
        points = replace(points, X=points.X / scales)
        operator, points, chosen, found = fit.spline(points)

    # The scatter of repeated rows about their means is evidence of the noise too.
    scatter = points.scatter + np.zeros_like(found.amplitude)
    variance = (found.amplitude * chosen * len(points) + scatter) / (len(points) + points.absorbed)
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
    """The distinct points with their values centred, the values' mean, and whether it was float32."""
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


_Fitted = tuple[RandomFunction, Points, float, Validation]
"""An operator, the points that it was fitted to, its smoothing, and how well it predicts."""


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
        spread = np.array([column.std() * (np.ptp(column) > 0) for column in points.X.T])
        trial = Trial(self.backend, self.kernel, points.sample(min(150 * n, 1000), self.random))
        return choose_scales(scale or "none", trial, spread)

    def spline(self, points: Points) -> _Fitted:
        many, n = len(points) > _DENSE, points.X.shape[1]
        if many and n <= MOST_INPUTS:
            return self._patchwork(Curve.through(points))
        if many and self.smoothing != 0:
            size = int(np.clip(math.sqrt(2e12 / len(points)), 500, min(_DENSE, 0.9 * len(points))))
            trial = Trial(self.backend, self.kernel, points.sample(size, self.random))
            package, smoothing, found = fit_on_centres(trial, points, self.smoothing, self._track)
            return package, points, smoothing, found
        return self._package(points.without_near_repeats(self.random))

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
        found, diagonal = trial.validate(smoothing, columns), smoothing / points.weights[:, 0]
        package = Package(
            points.X, points.Y, kernel=self.kernel, smoothing=diagonal, backend=self.backend
        )
        return package, points, smoothing, found

    def _patchwork(self, fine: Curve) -> _Fitted:
        """Noisy data wants more smoothing than a patch can span, so it is averaged in bins first.

        The bins follow from the smoothing and the smoothing from the bins, until they agree.
        """
        backend, order = self.backend, self.kernel.order
        points = fine.points.without_near_repeats(self.random)  # fast in the curve's order
        curve = fine = fine if points is fine.points else Curve.through(points)
        smoothing = self.smoothing or 0.0
        for attempt in range(5):
            if smoothing and len(binned := fine.binned(smoothing, order)) < 0.7 * len(curve.points):
                curve = Curve.through(binned)
            elif attempt:
                break
            if len(curve.points) <= _DENSE // 2:
                operator, _, smoothing, found = self._package(curve.points)
                return operator, *self._unbinned(points, curve.points, smoothing, found)
            cells, patches, inside = divide(curve)
            trial = self._sample(curve.points, patches, inside)
            smoothing = self._smoothing(trial)
        found, used = trial.validate(smoothing), curve.points
        arrays = map(
            backend.asarray, (used.X, used.Y, smoothing / used.weights, found.amplitude[None])
        )
        operator = Patchwork(backend, self.kernel, cells, patches, *arrays, track=self._track)
        return operator, *self._unbinned(points, used, smoothing, found)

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

    @staticmethod
    def _unbinned(
        points: Points, binned: Points, smoothing: float, found: Validation
    ) -> tuple[Points, float, Validation]:
        """Add the noise that the bins averaged away to the error of their means."""
        hidden = found.amplitude * smoothing * (len(points) - len(binned)) / points.weights.sum()
        return points, smoothing, replace(found, squared_error=found.squared_error + hidden)
