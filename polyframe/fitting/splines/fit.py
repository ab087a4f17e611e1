"""Fitting a spline to scattered data."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from polyframe.backend.base import Backend
from polyframe.backend.choice import host
from polyframe.data import Dataset, read_dataset
from polyframe.data.frames import is_lazy
from polyframe.fitting.splines.assembly import assembled, pieces
from polyframe.fitting.splines.bounds import Bounds
from polyframe.fitting.splines.building import Job
from polyframe.fitting.splines.model import SplineModel
from polyframe.fitting.splines.refits import Fitted
from polyframe.fitting.splines.report import warn_of_outliers
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Request
from polyframe.fitting.splines.slopes import Slopes
from polyframe.operators.splines.kernel import Kernel

_SERIAL_ROWS = 700
"""On so few, the threads of NumPy's BLAS and of SciPy's would only wait for each other."""


def fit_spline(
    X: Any,
    Y: Any,
    *,
    smoothing: float | str = "auto",
    scale: Any = "auto",
    kernel: Kernel | str | None = None,
    weights: Any = None,
    groups: Any = None,
    lonlat: Any = None,
    periods: Any = None,
    gradients: Any = None,
    gradient_smoothing: float | str | None = None,
    bounds: Any = None,
    backend: str | Backend | None = None,
    seed: int = 0,
    progress: bool = True,
) -> SplineModel:
    """Fit a smooth function to scattered points, with nothing to tune.

    This is kriging, or Gaussian process regression, with a covariance learned from the data.

    Parameters
    ----------
    X
        ``(rows, n)`` places, or ``(rows,)`` for one input. Repeats are averaged.
    Y
        ``(rows, m)`` values, or ``(rows,)`` for one output, whose axis results then drop. With
        several outputs, NaN is a cell that was not observed.
    smoothing
        A number, as for `Package`; 0 interpolates. With "auto" it is chosen, and isolated wild
        rows are left out with a warning.
    scale
        What to divide each input by: ``(n,)`` numbers, "none", "spread" (its standard deviation)
        or "learned". "auto" also learns a rotation. A matrix is used as `report.metric` is.
    kernel
        "auto" chooses it. So does None if the smoothing is "auto"; with a number for the
        smoothing, None is the thin-plate spline.
    weights
        ``(rows,)``, or ``(rows, m)`` for each cell. A row of weight 2 counts as two rows, and one
        of weight 0 is left out.
    groups
        ``(rows,)`` labels of rows that belong together, such as a survey's lines. Validation
        leaves out whole groups.
    lonlat
        The two columns, by name or position, that are longitude and latitude in degrees.
    periods
        The period of each column that wraps around, by name or position: ``{"hour": 24}``.
    gradients
        Observed derivatives by the inputs, NaN where there is none: ``(rows, n)`` or
        ``(rows, m, n)`` at the rows of X, or a tuple ``(places, slopes)``. With them, a number for
        the smoothing makes the default kernel ``Kernel.classical(3)``.
    gradient_smoothing
        Theirs: a number, or "auto". None follows `smoothing`: "auto" if that is, and else 0.
    bounds
        ``(low, high)``, which values, intervals and draws never pass. Each is None, a number, or
        one for each output. A dictionary gives a pair for some outputs, by name.
    backend
        A name such as ``"torch:cuda"``. By default, the library that holds the data.
    seed
        Fixes the samples on which settings are chosen.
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
    read = {"weights": weights, "groups": groups, "lonlat": lonlat, "periods": periods}
    read |= {"backend": backend, "missing_outputs": True}
    blocks = None
    if is_lazy(X) and gradients is None:
        from polyframe.data.blocks import read_blocks

        blocks = read_blocks(X, Y, **read)
    data = read_dataset(X, Y, missing_levels=True, **read) if blocks is None else blocks.heading()
    limits = None
    if bounds is not None:
        limits = Bounds.read(bounds, data)
        limits.check(data)

    def fit(data: Dataset) -> Fitted:
        rows = Rows.of(data)
        request = Request.read(kernel, smoothing, scale, rows.encoder)
        if gradients is not None:
            request = request.with_gradients(kernel, gradient_smoothing)
            rows = replace(rows, slopes=Slopes.read(gradients, X, data))
        adapts = request.kernel is None and not request.smoothing
        job = Job(data.backend, seed, progress, adapts=adapts)
        automatic = request.smoothing is None
        with host().serial() if len(rows) <= _SERIAL_ROWS else nullcontext():
            found = list(pieces(rows, np.arange(data.Y.shape[1]), request, automatic, job))
            return Fitted(rows, *assembled(found, data.rows, data.flat, seed))

    with data.backend.scope():
        if blocks is None:
            fitted = fit(data)
        else:
            from polyframe.fitting.splines.cluster.fit import fit_blocks

            fitted = fit_blocks(blocks, fit, limits, np.array_equal(smoothing, 0), seed)
        model = SplineModel(fitted, schema=data.schema, single=data.single, bounds=limits)
    warn_of_outliers(model.report)
    return model
