"""Solving and calibrating a spline whose settings are known."""

from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.base import Backend
from polyframe.errors import FactorisationError
from polyframe.fitting.splines.bins import anchor_labels, bin_labels, coarse_labels
from polyframe.fitting.splines.outliers import screened_bins
from polyframe.fitting.splines.part import Part
from polyframe.fitting.splines.reuse import after_centres, reused
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Settings
from polyframe.fitting.splines.sites import Sites
from polyframe.fitting.splines.slopes import Observed
from polyframe.fitting.splines.validation import Findings, Validator
from polyframe.operators.splines.package import Package
from polyframe.storage import carried

_FEWEST_BINS, _BIN_LOSS = 1500, 0.01
_FEW_BINS = 4000
_QUIET = 1e-4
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
    earlier
        A package with the same settings, whose factorisation may serve again.
    """

    backend: Backend
    seed: int = 0
    progress: bool = True
    screens: bool = True
    earlier: Package | None = None


def build_part(rows: Rows, sites: Sites, settings: Settings, job: Job) -> Built:
    """Fit the outputs of `settings`, given the `sites` of the rows with all outputs."""
    backend = job.backend
    sites = after_centres(sites.outputs(settings.outputs), settings, job.earlier)
    random = np.random.default_rng(job.seed)
    sites, centres, labels = _binned(sites, settings, settings.automatic and job.screens, random)
    validator = Validator(centres, settings, random)
    if labels is None and settings.automatic and job.screens:
        validator = validator.without_outliers()

    centres = validator.sites
    offset = np.average(centres.Y, axis=0, weights=centres.weights)
    package, settings = solve(centres, settings, offset, job)
    validator.settings = settings
    if labels is not None:
        # A bin's mean is not the value at its centre, so average what the spline leaves over.
        left = replace(sites, Y=sites.Y - package(settings.metric(sites.X))).merged(labels).Y
        validator.sites = centres = replace(centres, Y=left + package(validator.places))
        package = package.with_values(centres.Y - offset)
    calibration, findings = validator.validate(package, rows, None if labels is None else sites)
    part = Part(
        carried(settings, backend.asarray),
        package,
        backend.asarray(offset[None]),
        carried(calibration, backend.asarray),
    )
    return Built(part, settings, centres, findings)


def _binned(
    sites: Sites, settings: Settings, screens: bool, random: np.random.Generator
) -> tuple[Sites, Sites, HostArray | None]:
    """The sites that count, the centres, and each site's centre if those are bins."""
    radial, places = settings.radial, settings.metric(sites.X)
    if not settings.smoothing:
        return sites, sites, None
    labels = bin_labels(places, sites.weights, radial, settings.smoothing, _FEWEST_BINS, _BIN_LOSS)
    coarse = None
    # One site can stand for a coarse cell only if its noise is slight beside the kernel.
    signal = np.ptp(radial(np, np.array([0, settings.kernel.shift**2], float)))
    is_quiet = settings.smoothing < _QUIET * signal * sites.weights.mean()
    if is_quiet and (labels is None or labels.max() > _FEW_BINS):
        coarse = coarse_labels(places, settings.kernel.shift)
    if coarse is not None and (labels is None or coarse.max() < labels.max()):
        labels = coarse
    elif labels is None and (labels := anchor_labels(places, random)) is None:
        return sites, sites, None
    is_coarse = labels is coarse

    if screens:
        kriging = Validator(sites, settings, random).kriging
        bins, labels, wild, _ = screened_bins(sites, labels, places, kriging, random)
        sites = sites.without(wild)
    else:
        bins = sites.merged(labels)
    return sites, sites.represented(bins, labels) if is_coarse else bins, labels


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
