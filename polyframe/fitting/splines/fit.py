"""Fitting a spline to scattered data."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_dask_array

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import choose, host
from polyframe.data import Schema
from polyframe.data.frames import column_names, same_order
from polyframe.data.inputs import examples, is_single, read, read_scale, row_weights
from polyframe.errors import FactorisationError, InputError
from polyframe.fitting.explanations import sample_rows
from polyframe.fitting.splines.methods import Fitter
from polyframe.fitting.splines.model import SplineModel
from polyframe.fitting.splines.points import Points
from polyframe.fitting.splines.report import SplineReport
from polyframe.fitting.splines.scales import RULES
from polyframe.operators.splines.kernel import Kernel
from polyframe.storage import (
    carried,
)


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
        ``(rows, n)`` places, or ``(rows,)`` for one input. Repeats are averaged. It may be a
        Dask array.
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
    same_order(X=X, Y=Y, weights=weights)
    flat = (Y if is_dask_array(Y) else read(Y, "Y")[0]).ndim == 1
    names, blocks = column_names(X), None
    smoothing_given = _read_smoothing(smoothing)
    if is_dask_array(X) and smoothing_given != 0:  # an interpolant holds every row anyway
        from polyframe.fitting.splines.blocks import Blocks

        blocks = Blocks(X, Y, weights)
        X, Y, weights = blocks.sample(seed)
    points, offset, single = _read_points(X, Y, weights)
    sample = sample_rows(points.X)
    scale = read_scale(scale, points.X.shape[1], RULES)
    fit = Fitter(backend, kernel, smoothing_given, np.random.default_rng(seed), progress)
    with backend.scope():
        points = fit.distinct(points)
        scales = fit.scales(points, scale) if isinstance(scale, str) else scale
        points = replace(points, X=points.X / scales)
        try:
            if blocks is None or blocks.rows == len(X):
                operator, chosen, found = fit.spline(points)
            else:
                total = partial(blocks.total, scales=scales, offset=offset)
                operator, chosen, found = fit.by_least_squares(points, blocks.rows, total)
                points = replace(points, scatter=0.0, absorbed=0)  # the sums merged no rows
            growth = carried(fit.growth(points, chosen, found), backend.asarray)
        except FactorisationError as failure:
            raise FactorisationError(
                "no spline through these points can be computed accurately: some lie too close "
                "together for how far others lie away. Check `X` for stray coordinates, or pass "
                "more `smoothing`, or a `kernel` of lower order"
            ) from failure

    # The scatter of repeated rows about their means is evidence of the noise too.
    scatter = points.scatter + np.zeros_like(found.amplitude)
    variance = (found.noise * len(points) + scatter) / (len(points) + points.absorbed)
    noise, error = np.sqrt([variance, found.squared_error + scatter / points.weights.sum()])
    report = SplineReport(
        smoothing=chosen,
        scale=tuple(scales.tolist()),
        noise=float(noise[0]) if flat else noise,
        loo_error=float(error[0]) if flat else error,
    )
    return SplineModel(
        operator,
        amplitude=backend.asarray(found.amplitude[None]),
        growth=growth,
        scale=backend.asarray(scales[None]),
        offset=backend.asarray(offset[None]),
        flat=flat,
        single=single,
        report=report,
        sample=backend.asarray(sample),
        schema=Schema.numeric(operator.inputs, names),
    )


def _read_points(X: Any, Y: Any, weights: Any) -> tuple[Points, Array, bool]:
    """The distinct points with centred values, the values' mean, and whether all was float32."""
    X, Y = examples(X, Y, host())
    weights, single = row_weights(weights, len(X)), is_single(host(), X, Y)
    points = Points(np.asarray(X, float), np.asarray(Y, float), weights)
    points = points[np.flatnonzero(weights)].without_repeats()
    offset = np.average(points.Y, axis=0, weights=points.weights[:, 0])
    if X.dtype == np.float32:
        points = points.flattened(float(np.finfo(np.float32).eps))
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
