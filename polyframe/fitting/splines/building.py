"""Solving and calibrating a spline whose settings are known."""

from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.base import Backend
from polyframe.errors import FactorisationError
from polyframe.fitting.splines.bins import bin_labels
from polyframe.fitting.splines.part import Part
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Settings
from polyframe.fitting.splines.sites import Sites
from polyframe.fitting.splines.validation import Findings, Validator
from polyframe.operators.splines.package import Package
from polyframe.storage import carried

_FEWEST_BINS, _BIN_LOSS = 1500, 0.01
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


def build_part(
    rows: Rows, sites: Sites, settings: Settings, backend: Backend, seed: int, progress: bool
) -> Built:
    """Fit the outputs of `settings`, given the `sites` of the rows with all outputs."""
    sites = sites.outputs(settings.outputs)
    random = np.random.default_rng(seed)
    radial, places = settings.radial, settings.metric(sites.X)
    labels = bin_labels(places, sites.weights, radial, settings.smoothing, _FEWEST_BINS, _BIN_LOSS)
    validator = Validator(sites if labels is None else sites.merged(labels), settings, random)
    if settings.automatic and labels is None:
        validator = validator.without_outliers()

    centres = validator.sites
    offset = np.average(centres.Y, axis=0, weights=centres.weights)
    package, settings = _solve(validator, offset, backend, progress)
    validator.settings = settings
    calibration, findings = validator.validate(package, rows, None if labels is None else sites)
    part = Part(
        carried(settings, backend.asarray),
        package,
        backend.asarray(offset[None]),
        carried(calibration, backend.asarray),
    )
    return Built(part, settings, centres, findings)


def _solve(
    validator: Validator, offset: HostArray, backend: Backend, progress: bool
) -> tuple[Package, Settings]:
    """The package. If the smoothing is automatic, it is raised as far as rounding demands."""
    settings, centres, places = validator.settings, validator.sites, validator.places
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            package = Package(
                places,
                centres.Y - offset,
                kernel=settings.kernel,
                smoothing=settings.smoothing / centres.weights,
                backend=backend,
                progress=progress,
            )
        except FactorisationError as failure:
            if not (settings.automatic and attempts_left):
                raise FactorisationError(
                    "no spline through these points can be computed accurately: some lie too "
                    "close together for how far others lie away. Check `X` for stray coordinates, "
                    "or pass more `smoothing`, or a `kernel` of lower order"
                ) from failure
            size = np.abs(settings.radial(np, np.array([0, validator.diameter**2]))).max()
            least = 1e-13 * size * centres.weights.mean()
            settings = replace(settings, smoothing=float(max(100 * settings.smoothing, least)))
        else:
            break
    return package, settings
