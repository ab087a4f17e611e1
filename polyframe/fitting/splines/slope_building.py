"""Choosing, solving and calibrating a spline whose gradients were observed."""

from dataclasses import replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.splines.building import Built, Job, solve
from polyframe.fitting.splines.calibration import Calibration, optimism
from polyframe.fitting.splines.outliers import gross_outliers
from polyframe.fitting.splines.part import Part
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Metric, Request, Settings
from polyframe.fitting.splines.sites import Sites
from polyframe.fitting.splines.slope_choice import SlopeChooser
from polyframe.fitting.splines.slope_likelihood import Block, Solved, Trial
from polyframe.fitting.splines.slopes import Observed
from polyframe.fitting.splines.space import Space
from polyframe.fitting.splines.validation import Findings
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.package import Package
from polyframe.storage import carried


def build_with_slopes(rows: Rows, request: Request, automatic: bool, job: Job) -> Built:
    """The one part of complete rows, whose outputs all have the same derivatives observed."""
    assert rows.slopes is not None
    backend = job.backend
    wild = gross_outliers(rows.features, rows.Y) & (automatic and job.screens)
    sites = Sites.of(rows, ~wild)
    slopes = _away_from(Observed.of(rows.slopes, rows.encoder), rows.features[wild])
    offset = np.average(sites.Y, axis=0, weights=sites.weights)

    space = Space.around(np.r_[sites.X, slopes.places], rows.encoder, request.scale)
    standard = slopes._replace(places=slopes.places - space.origin)
    standard = standard.mapped(space.start.rows / space.size)
    everything = Block.of(space(sites.X), sites.Y - offset, sites.weights, standard)
    blocks = everything.sampled(np.random.default_rng(job.seed))
    trial = SlopeChooser(blocks, space, request).best()
    settings = _in_units(trial, space, request, automatic, rows.Y.shape[1])
    package, settings = solve(sites, settings, offset, job, slopes.mapped(settings.metric.rows))

    amplitude, loo_error = _validated(blocks, trial, rows.Y.shape[1])
    amplitude = amplitude / space.size**trial.radial.order
    noise = amplitude * settings.smoothing
    findings = Findings(np.sqrt(noise), loo_error, _residuals(package, sites, amplitude))
    amplitude = amplitude * optimism(max(len(sites), len(slopes.places)), sites.X.shape[1])
    part = Part(
        carried(settings, backend.asarray),
        package,
        backend.asarray(offset[None]),
        carried(Calibration.plain(amplitude, noise), backend.asarray),
    )
    return Built(part, settings, sites, findings)


def _away_from(slopes: Observed, wild: HostArray) -> Observed:
    """Leave out the gradients of the wild rows."""
    gone = {place.tobytes() for place in wild}
    if not gone:
        return slopes
    kept = np.array([place.tobytes() not in gone for place in slopes.places])
    return Observed(*(array[kept] for array in slopes)) if kept.any() else slopes


def _in_units(
    trial: Trial, space: Space, request: Request, automatic: bool, outputs: int
) -> Settings:
    order, size = float(trial.radial.order), space.size
    kernel = request.kernel or Kernel.classical(order, 1, float(trial.radial.shift * size))
    settings = Settings(
        tuple(range(outputs)),
        kernel,
        Metric(space.start.rows * trial.stretch),
        float(trial.noise * size**order),
        automatic,
        float(trial.slope_noise * size ** (order - 2)),
    )
    given = {"smoothing": request.smoothing, "gradient_smoothing": request.gradient_smoothing}
    return replace(settings, **{name: a for name, a in given.items() if a is not None})  # type: ignore[arg-type]


def _validated(blocks: list[Block], trial: Trial, outputs: int) -> tuple[HostArray, HostArray]:
    """Each output's amplitude and error in the values, with each place left out whole."""
    squares, misses = [np.empty((0, outputs))], np.empty((0, outputs))
    for block in blocks:
        try:
            errors, variances = Solved(block, trial).left_out()
        except np.linalg.LinAlgError:
            continue
        known = np.isfinite(variances)
        squares.append(errors[known] ** 2 / variances[known, None])
        if not len(misses):  # the later blocks are thinner
            misses = errors[known & block.is_value] ** 2
    amplitude, loo_error = (
        array.mean(axis=0) if len(array) else np.full(outputs, np.nan)
        for array in (np.concatenate(squares), misses)
    )
    return amplitude, np.sqrt(loo_error)


def _residuals(package: Package, sites: Sites, amplitude: HostArray) -> HostArray:
    """Each row's standardised error, given all other values and all gradients."""
    errors, variances = map(package.backend.to_numpy, package.left_out())
    residuals = errors / np.sqrt(amplitude * variances + 1e-300)
    return np.where(sites.of_row[:, None] < 0, np.nan, residuals[sites.of_row])
