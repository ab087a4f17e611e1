"""Fitting again with the settings that a spline has: for other values, or with more rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.base import Backend
from polyframe.backend.choice import host
from polyframe.data import Dataset, Schema, frames, read_dataset
from polyframe.errors import InputError
from polyframe.fitting.splines.assembly import Piece, assembled, pieces
from polyframe.fitting.splines.building import Job, solve
from polyframe.fitting.splines.part import Part
from polyframe.fitting.splines.report import SplineReport
from polyframe.fitting.splines.reuse import after_centres, can_reuse
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Request
from polyframe.fitting.splines.sites import Sites
from polyframe.fitting.splines.slopes import Slopes

_GROWTH = 0.05
"""The calibration of `std` stands until the rows have grown by this share."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """What a `SplineModel` holds. The last `unvalidated` rows came after its calibration."""

    rows: Rows
    parts: tuple[Part, ...]
    report: SplineReport
    unvalidated: int = 0

    @property
    def backend(self) -> Backend:
        """That of the parts."""
        return self.parts[0].operator.backend

    @property
    def count(self) -> int:
        """How many rows the caller has given, those of weight 0 included."""
        return len(self.report.all_residuals)

    @property
    def places(self) -> HostArray:
        """X without the outliers, whose positions may be strays."""
        outliers = self.report.outliers
        if self.rows.averaged or not len(outliers):
            return self.rows.X
        return np.asarray(self.rows.X[~np.isin(self.rows.numbers, outliers)])


def read_values(
    fitted: Fitted, schema: Schema, Y: Any, weights: Any, gradients: Any
) -> tuple[Dataset, Rows]:
    """Check other values for the same rows. Columns with the outputs' names are matched by them."""
    rows, count = fitted.rows, fitted.count
    if rows.averaged:
        raise InputError(
            "the model was fitted on Dask, and keeps only the means of cells; call fit_spline "
            "again, with the report's `kernel`, `smoothing` and `metric` to keep its settings"
        )
    places = np.zeros((count, rows.X.shape[1]))
    places[rows.numbers] = rows.X
    known = np.zeros(count)
    known[rows.numbers] = rows.weights
    given = known if weights is None else weights
    names = schema.output_names
    same_names = bool(names) and set(names or ()) == set(frames.column_names(Y) or ())
    by_name = replace(Schema.numeric(schema.inputs), output_names=names) if same_names else None
    data = read_dataset(places, Y, weights=given, schema=by_name, missing_outputs=True)
    numbers = np.arange(count) if data.kept is None else data.kept
    if not known[numbers].all():
        row = numbers[known[numbers].argmin()]
        raise InputError(
            f"row {row} had weight 0, so the model lacks its place; add it by `update`"
        )
    if len(fitted.parts) > 1 and data.Y.shape[1] != rows.Y.shape[1]:
        raise InputError(
            f"the outputs have different settings, so `Y` needs {rows.Y.shape[1]} columns again"
        )
    if rows.slopes is not None and gradients is None:
        raise InputError("this model was fitted with `gradients`; pass those of the new values too")

    own = np.searchsorted(rows.numbers, numbers)
    data = replace(
        data, X=rows.X[own], schema=replace(rows.encoder.schema, output_names=data.output_names)
    )
    groups = None if rows.groups is None else rows.groups[own]
    found = replace(Rows.of(data, rows.encoder), groups=groups, rounding=rows.rounding)
    if weights is None and rows.cell_weights is not None and found.Y.shape == rows.Y.shape:
        Y = np.where(rows.cell_weights > 0, found.Y, np.nan)
        found = replace(found, Y=Y, cell_weights=rows.cell_weights)
    return data, _with_slopes(found, gradients, None, data)


def read_rows(
    fitted: Fitted, schema: Schema, X: Any, Y: Any, weights: Any, gradients: Any
) -> tuple[Dataset, Rows]:
    """Check more rows."""
    outputs = fitted.rows.Y.shape[1]
    is_one_row = not hasattr(Y, "keys") and np.ndim(Y) < 1 + (outputs > 1)
    Y = [Y] if is_one_row else Y
    data = read_dataset(
        X,
        Y,
        weights=weights,
        schema=schema,
        backend=host(),
        missing_levels=True,
        missing_outputs=True,
    )
    if data.Y.shape[1] != outputs:
        raise InputError(f"`Y` has {data.Y.shape[1]} columns, and the model {outputs} outputs")
    for j in schema.categories:
        if (data.X[:, j] == len(schema.columns[j].levels)).any():
            column = frames.title("X", schema.names, j)
            raise InputError(f"{column} has a level that the model lacks; fit all the rows again")
    return data, _with_slopes(Rows.of(data, fitted.rows.encoder), gradients, X, data)


def with_values(fitted: Fitted, rows: Rows, flat: bool) -> Fitted:
    """The fit of other values at the same places."""
    return _refitted(fitted, rows, fitted.count, flat, screens=True)


def updated(fitted: Fitted, more: Rows, count: int) -> Fitted:
    """The fit with more rows, of which the caller gave `count`. Earlier outliers stay out."""
    rows, report = fitted.rows.joined(more, fitted.count), fitted.report
    counted = ~np.isin(rows.numbers, report.outliers) if len(report.outliers) else None
    unvalidated = fitted.unvalidated + len(more)
    is_plain = rows.shares is None and rows.slopes is None
    if is_plain and unvalidated <= _GROWTH * len(rows):
        sites = Sites.of(rows, counted)
        parts = [_extended(fitted, index, sites) for index in range(len(fitted.parts))]
        if all(parts):
            residuals = np.r_[report.all_residuals, _surprises(fitted, more, count)]
            report = replace(report, all_residuals=residuals)
            return Fitted(rows, tuple(filter(None, parts)), report, unvalidated)
    found = _refitted(fitted, rows, fitted.count + count, report.flat, False, counted)
    return replace(found, report=replace(found.report, outliers=report.outliers))


def _with_slopes(rows: Rows, gradients: Any, X: Any, data: Dataset) -> Rows:
    return rows if gradients is None else replace(rows, slopes=Slopes.read(gradients, X, data))


def _refitted(
    fitted: Fitted,
    rows: Rows,
    count: int,
    flat: bool,
    screens: bool,
    counted: HostArray | None = None,
) -> Fitted:
    found: list[Piece] = []
    for part, settings in zip(fitted.parts, fitted.report.settings, strict=True):
        outputs = (
            np.array(settings.outputs) if len(fitted.parts) > 1 else np.arange(rows.Y.shape[1])
        )
        job = Job(fitted.backend, screens=screens, adapts=settings.automatic, earlier=part.package)
        request = Request.repeating(settings)
        found += pieces(rows, outputs, request, settings.automatic, job, counted)
    return Fitted(rows, *assembled(found, count, flat, seed=0))


def _extended(fitted: Fitted, index: int, sites: Sites) -> Part | None:
    """A part on more sites with its calibration as it was; None unless it has all the others."""
    part, settings, backend = fitted.parts[index], fitted.report.settings[index], fitted.backend
    sites = after_centres(sites.outputs(settings.outputs), settings, part.package)
    places = settings.metric(sites.X)
    if not can_reuse(part.package, places, settings.smoothing / sites.weights):
        return None
    offset = np.average(sites.Y, axis=0, weights=sites.weights)
    package, raised = solve(sites, settings, offset, Job(backend, earlier=part.package))
    if raised is not settings:
        return None

    calibration = part.calibration
    if (roughness := calibration.roughness) is not None:
        misfits = backend.to_numpy(roughness.misfits)
        k = len(misfits)
        if k < len(places):  # each new centre is taken to be as rough as its nearest
            nearest = [((places[:k] - place) ** 2).sum(axis=1).argmin() for place in places[k:]]
            misfits = backend.asarray(np.r_[misfits, misfits[nearest]])
            calibration = replace(calibration, roughness=replace(roughness, misfits=misfits))
    return replace(
        part, operator=package, offset=backend.asarray(offset[None]), calibration=calibration
    )


def _surprises(fitted: Fitted, more: Rows, count: int) -> HostArray:
    """``(count, m)``, the new rows' standardised errors under the fit that did not have them."""
    backend = fitted.backend
    features = backend.asarray(more.features)
    residuals = np.full((count, more.Y.shape[1]), np.nan)
    for part in fitted.parts if len(more) else ():
        own = list(part.settings.outputs)
        errors = more.Y[:, own] - backend.to_numpy(part.values(features))
        function, noise = map(backend.to_numpy, part.variances(features))
        variances = function + noise / more.weights[:, None] + 1e-300
        residuals[more.numbers[:, None], own] = errors / np.sqrt(variances)
    return residuals
