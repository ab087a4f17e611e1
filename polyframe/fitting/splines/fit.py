"""Fitting a spline to scattered data."""

import warnings
from typing import Any

import numpy as np

from polyframe.backend.base import Backend
from polyframe.data import Dataset, read_dataset
from polyframe.fitting.explanations import sample_rows
from polyframe.fitting.splines.building import Built, build_part
from polyframe.fitting.splines.choice import choose_settings
from polyframe.fitting.splines.model import SplineModel
from polyframe.fitting.splines.outliers import gross_outliers
from polyframe.fitting.splines.report import SplineReport
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Request
from polyframe.fitting.splines.sites import Sites
from polyframe.operators.splines.kernel import Kernel
from polyframe.storage import carried

_GAP_PLACES = 200
_NAMED = 10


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
        ``(rows, m)`` values, or ``(rows,)`` for one output, whose axis results then drop.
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
        ``(rows,)``. A row of weight 2 counts as two rows, and one of weight 0 is left out.
    groups
        ``(rows,)`` labels of rows that belong together, such as a survey's lines. Validation
        leaves out whole groups.
    lonlat
        The two columns, by name or position, that are longitude and latitude in degrees.
    periods
        The period of each column that wraps around, by name or position: ``{"hour": 24}``.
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
    data = read_dataset(
        X, Y, weights=weights, groups=groups, lonlat=lonlat, periods=periods, backend=backend
    )
    rows = Rows.of(data)
    request = Request.read(kernel, smoothing, scale, rows.encoder)
    wild = gross_outliers(rows.features, rows.Y)
    sites = Sites.of(rows, ~wild)
    chosen = choose_settings(rows, sites, request, seed)
    if request.smoothing is not None and wild.any():
        sites = Sites.of(rows)
    with data.backend.scope():
        built = [build_part(rows, sites, each, data.backend, seed, progress) for each in chosen]
        model = _model(data, rows, built, seed)

    if len(outliers := model.report.outliers):
        named = ", ".join(map(str, outliers[:_NAMED])) + ", ..." * (len(outliers) > _NAMED)
        warnings.warn(
            f"left out {len(outliers):,} of {data.rows:,} rows, whose place or value is far from "
            f"all others around it: {named}. `report.outliers` lists them; pass a number for "
            "`smoothing` to keep them",
            stacklevel=2,
        )
    return model


def _model(data: Dataset, rows: Rows, built: list[Built], seed: int) -> SplineModel:
    """Put the parts together, with their report."""
    backend, outputs = data.backend, rows.Y.shape[1]
    noise, loo_error, gap_error = np.empty((3, outputs))
    residuals = np.full((data.rows, outputs), np.nan)
    wild = np.zeros(len(rows), bool)
    for each in built:
        own = list(each.settings.outputs)
        noise[own], loo_error[own] = each.findings.noise, each.findings.loo_error
        residuals[rows.numbers[:, None], own] = each.findings.residuals
        wild |= each.centres.of_row < 0
        places = rows.even_places(each.centres.X, np.random.default_rng(seed))[:_GAP_PLACES]
        variances = backend.to_numpy(sum(each.part.variances(backend.asarray(places))))
        gap_error[own] = np.sqrt(variances.mean(axis=0))
    report = SplineReport(
        tuple(each.settings for each in built),
        rows.encoder.sources,
        data.flat,
        noise,
        loo_error,
        gap_error,
        residuals,
        rows.numbers[wild],
    )
    return SplineModel(
        carried(rows.encoder, backend.asarray),
        tuple(each.part for each in built),
        rows=rows,
        schema=data.schema,
        flat=data.flat,
        single=data.single,
        report=report,
        sample=backend.asarray(sample_rows(rows.X)),
    )
