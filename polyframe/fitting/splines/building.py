"""Solving and calibrating a spline whose settings are known."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.base import Backend
from polyframe.backend.choice import host
from polyframe.errors import FactorisationError
from polyframe.fitting.splines.bins import anchor_labels, bin_labels
from polyframe.fitting.splines.conditioning import QUIET, Conditioning
from polyframe.fitting.splines.detail import Detail, find_detail
from polyframe.fitting.splines.outliers import screened_bins
from polyframe.fitting.splines.part import Part
from polyframe.fitting.splines.probes import FEW_INPUTS
from polyframe.fitting.splines.reuse import after_centres, reused
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Settings
from polyframe.fitting.splines.sites import Sites
from polyframe.fitting.splines.slopes import Observed
from polyframe.fitting.splines.thinning import Thinning
from polyframe.fitting.splines.validation import Findings, Validator
from polyframe.operators.splines.package import Package
from polyframe.storage import carried

_FEWEST_BINS, _BIN_LOSS = 1500, 0.01
_FEW = 4000
"""So many centres are always factorised."""
_ATTEMPTS = 5


@dataclass(frozen=True, eq=False)
class Built:
    """A `Part`, with its `settings` on the host and what validation found.

    `centres` are the sites that it was solved on; their `of_row` says which rows each holds.
    """

    part: Part
    settings: Settings
    centres: Sites
    findings: Findings


@dataclass(frozen=True)
class Job:
    """How to build.

    Attributes
    ----------
    screens
        Whether to leave out wild rows.
    adapts
        Whether the kernel and the smoothing may change, to suit the solver.
    earlier
        A package with the same settings, whose factorisation may serve again.
    """

    backend: Backend
    seed: int = 0
    progress: bool = True
    screens: bool = True
    adapts: bool = False
    earlier: Package | None = None


class _Solved(NamedTuple):
    """A package of the validator's sites. If those are cells, they hold the `unbinned` ones."""

    validator: Validator
    package: Package
    offset: HostArray
    unbinned: Sites | None = None
    detail: Detail | None = None


def build_part(rows: Rows, sites: Sites, settings: Settings, job: Job) -> Built:
    """Fit the outputs of `settings`, given the `sites` of the rows with all outputs."""
    backend = job.backend
    sites = after_centres(sites.outputs(settings.outputs), settings, job.earlier)
    validator, package, offset, unbinned, detail = _on_fewest(sites, settings, job)
    if detail:
        Y = rows.Y.copy()
        Y[:, settings.outputs] -= _on_host(detail, settings.metric(rows.features))
        rows = replace(rows, Y=Y)
    calibration, findings = validator.validate(package, rows, unbinned)
    part = Part(
        carried(validator.settings, backend.asarray),
        package,
        backend.asarray(offset[None]),
        carried(calibration, backend.asarray),
        detail=detail,
        averaged=unbinned is not None,
    )
    return Built(part, validator.settings, validator.sites, findings)


def _on_fewest(sites: Sites, settings: Settings, job: Job) -> _Solved:
    """Solve on the means of cells, or on some of the sites, if that loses nothing; else on all."""
    random = np.random.default_rng(job.seed)
    everyone = Validator(sites, settings, random)
    places, labels = everyone.places, None
    if settings.smoothing:
        arguments = settings.radial, settings.smoothing, _FEWEST_BINS, _BIN_LOSS
        labels = bin_labels(places, sites.weights, *arguments)
        if (labels is None or labels.max() > _FEW) and (found := _thinned(everyone, job)):
            return found
        labels = anchor_labels(places, random) if labels is None else labels

    screens = settings.automatic and job.screens
    if labels is None:
        return _solved(everyone.without_outliers() if screens else everyone, job)
    if screens:
        bins, labels, wild, _ = screened_bins(sites, labels, places, everyone.kriging, random)
        sites = sites.without(wild)
    else:
        bins = sites.merged(labels)
    found = _with_cell_means(_solved(Validator(bins, settings, random), job), sites, labels)
    return _with_detail(found, sites, labels, job) if settings.automatic else found


def _thinned(everyone: Validator, job: Job) -> _Solved | None:
    sites, settings = everyone.sites, everyone.settings
    if len(sites) <= _FEW or everyone.places.shape[1] > FEW_INPUTS:
        return None
    if Conditioning(sites, everyone.prober).error(settings) > QUIET:
        return None
    thinning = Thinning(sites, everyone.prober, settings)
    for centres, labels, own in thinning.candidates(job.adapts and job.earlier is None):
        found = _solved(Validator(centres, own, np.random.default_rng(job.seed)), job)
        if len(centres) <= _FEW:  # only noise needs this, and only dense solves repeat cheaply
            found = _with_cell_means(found, sites, labels)
        misses = sites.Y - found.offset - found.package(everyone.places)
        if thinning.suffices(misses):
            return found._replace(unbinned=sites)
    return None


def _solved(validator: Validator, job: Job) -> _Solved:
    centres, settings = validator.sites, validator.settings
    if job.adapts and len(centres) > _FEW and validator.places.shape[1] <= FEW_INPUTS:
        settings = Conditioning(centres, validator.prober).solvable(settings)
    offset = np.average(centres.Y, axis=0, weights=centres.weights)
    package, settings = solve(centres, settings, offset, job)
    return _Solved(validator.with_settings(settings), package, offset)


def _with_cell_means(found: _Solved, sites: Sites, labels: HostArray) -> _Solved:
    """A cell's mean is not the value at its centre, so average what the spline leaves over."""
    validator, package, offset, *_ = found
    left = sites.weights[:, None] * (sites.Y - package(validator.settings.metric(sites.X)))
    means = host().sum_rows(left, labels, len(validator.sites)) / validator.sites.weights[:, None]
    validator.sites = replace(validator.sites, Y=means + package(validator.places))
    return _Solved(validator, package.with_values(validator.sites.Y - offset), offset, sites)


def _with_detail(found: _Solved, sites: Sites, labels: HostArray, job: Job) -> _Solved:
    """Fit any narrow features that the spline leaves, and then the spline again without them."""
    places = found.validator.settings.metric(sites.X)
    residuals = sites.Y - found.offset - found.package(places)
    detail = find_detail(job.backend, places, residuals, sites.weights, labels)
    if detail is None:
        return found
    rest = replace(sites, Y=sites.Y - _on_host(detail, places))
    return _with_cell_means(found, rest, labels)._replace(detail=detail)


def _on_host(detail: Detail, places: HostArray) -> HostArray:
    return np.asarray(detail.package(places)[:, :-1])


def solve(
    centres: Sites, settings: Settings, offset: HostArray, job: Job, slopes: Observed | None = None
) -> tuple[Package, Settings]:
    """The package. If the smoothing is automatic, it is raised as far as rounding demands."""
    places, values = settings.metric(centres.X), centres.Y - offset
    for attempts_left in reversed(range(_ATTEMPTS)):
        smoothing = settings.smoothing / centres.weights
        try:
            package = None if slopes else reused(job.earlier, places, values, smoothing)
            package = package or Package(
                places,
                values,
                kernel=settings.kernel,
                smoothing=smoothing,
                gradients=(slopes.places, slopes.slopes) if slopes else None,
                gradient_smoothing=settings.gradient_smoothing / slopes.weights if slopes else 0.0,
                backend=job.backend,
                progress=job.progress,
            )
        except FactorisationError as failure:
            if not (settings.automatic and attempts_left):
                raise FactorisationError(
                    "no spline through these points can be computed accurately: some lie too "
                    "close together for how far others lie away. Check `X` for stray coordinates, "
                    "or pass more `smoothing`, or a `kernel` of lower order"
                ) from failure
            squared = np.sum(np.ptp(places, axis=0) ** 2) or 1.0
            least = 1e-13 * np.abs(settings.radial(np, np.array([0, squared]))).max()
            raised = max(100 * settings.smoothing, least * centres.weights.mean())
            settings = replace(settings, smoothing=float(raised))
            if slopes:
                raised = max(100 * settings.gradient_smoothing, least / squared)
                settings = replace(settings, gradient_smoothing=float(raised))
        else:
            break
    assert package is not None
    return package, settings
