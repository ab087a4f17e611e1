"""From rows to the parts of a spline and its report, whichever cells and gradients were observed.

Outputs that lack the same cells are fitted on their own rows. Where many outputs each lack others,
as in a station series, they stay together: their settings are found on rows that are completed by
random draws (stochastic EM), and `Completion` then makes each spline exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.errors import InputError
from polyframe.fitting.splines.building import Built, Job, build_part, solve
from polyframe.fitting.splines.choice import choose_settings
from polyframe.fitting.splines.even import even_places
from polyframe.fitting.splines.outliers import gross_outliers
from polyframe.fitting.splines.part import Part
from polyframe.fitting.splines.report import SplineReport
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Request
from polyframe.fitting.splines.sites import Sites
from polyframe.fitting.splines.slope_building import build_with_slopes
from polyframe.fitting.splines.unobserved import Completion
from polyframe.storage import carried

_FEW_OUTPUTS = 8
"""So many outputs, or patterns of missing cells, are worth a fit each."""
_MOST_SHARED_ROWS, _FEWEST_SHARED_ROWS, _MOST_SHARED_ENTRIES = 3000, 12, 5e7
_PILOT_OUTPUTS, _PILOT_ROWS = 16, 0.85
_GAP_PLACES = 200


@dataclass(frozen=True, eq=False)
class Piece:
    """What was built, and on which rows. Its settings number the outputs as the caller does."""

    built: Built
    rows: Rows


def pieces(
    rows: Rows,
    outputs: HostArray,
    request: Request,
    automatic: bool,
    job: Job,
    counted: HostArray | None = None,
) -> Iterator[Piece]:
    """Fit some outputs, on a mask of the rows. `automatic` is as in `Settings`."""
    for batch in _batches(rows, outputs, request):
        own = rows.restricted(batch, counted)
        if not len(own):
            raise InputError(f"output {batch[0]} has no observation; drop it")
        if own.slopes is not None:
            found = [build_with_slopes(own, request, automatic, job)]
        elif own.shares is None:
            found = _complete(own, request, automatic, job)
        else:
            found = _incomplete(own, request, automatic, job)
        for built in found:
            numbered = tuple(batch[list(built.settings.outputs)].tolist())
            part = replace(built.part, settings=replace(built.part.settings, outputs=numbered))
            settings = replace(built.settings, outputs=numbered)
            yield Piece(replace(built, part=part, settings=settings), own)


def assembled(
    found: list[Piece], count: int, flat: bool, seed: int
) -> tuple[tuple[Part, ...], SplineReport]:
    """The parts and their report, for the `count` rows that the caller gave."""
    found = sorted(found, key=lambda piece: piece.built.settings.outputs)
    outputs = sum(len(piece.built.settings.outputs) for piece in found)
    noise, loo_error, gap_error = np.empty((3, outputs))
    residuals = np.full((count, outputs), np.nan)
    wild = np.zeros(count, bool)
    for piece in found:
        built, rows = piece.built, piece.rows
        own = list(built.settings.outputs)
        noise[own], loo_error[own] = built.findings.noise, built.findings.loo_error
        residuals[rows.numbers[:, None], own] = built.findings.residuals
        wild[rows.numbers[built.centres.of_row < 0]] = True
        gap_error[own] = _gap_error(piece, seed)
    report = SplineReport(
        tuple(piece.built.settings for piece in found),
        found[0].rows.encoder.sources,
        flat,
        noise,
        loo_error,
        gap_error,
        residuals,
        np.flatnonzero(wild),
    )
    return tuple(piece.built.part for piece in found), report


def _gap_error(piece: Piece, seed: int) -> HostArray:
    """As probes measured it, or else as the calibrated variance has it."""
    built, backend = piece.built, piece.built.part.operator.backend
    if built.findings.gap_error is not None:
        return built.findings.gap_error
    random = np.random.default_rng(seed)
    places = even_places(piece.rows.encoder, built.centres.X, _GAP_PLACES, random)
    exact = replace(built.part, averaged=False)  # so few places do not repay a quicker variance
    variances = backend.to_numpy(sum(exact.variances(backend.asarray(places))))
    return np.asarray(np.sqrt(variances.mean(axis=0)))


def _batches(rows: Rows, outputs: HostArray, request: Request) -> list[HostArray]:
    """Divide the outputs into those that are fitted together."""
    if rows.shares is None and rows.slopes is None:
        return [outputs]
    shares = np.ones(rows.Y.shape) if rows.shares is None else rows.shares
    patterns = shares.T[outputs]
    if rows.slopes is not None:
        if len(outputs) <= _FEW_OUTPUTS and request.kernel is None:
            return list(outputs[:, None])
        missing = np.isnan(rows.slopes.slopes[:, outputs]).swapaxes(0, 1)
        patterns = np.c_[patterns, missing.reshape(len(outputs), -1)]
    batches = _alike(outputs, patterns)
    if rows.slopes is not None or len(batches) <= _FEW_OUTPUTS or len(rows) > _MOST_SHARED_ROWS:
        return batches
    uneven = (patterns < 1).sum(axis=1)
    shared = len(outputs) * uneven**2 <= _MOST_SHARED_ENTRIES
    shared &= (patterns > 0).sum(axis=1) >= _FEWEST_SHARED_ROWS
    return [outputs[shared]] * bool(shared.any()) + _alike(outputs[~shared], patterns[~shared])


def _alike(outputs: HostArray, patterns: HostArray) -> list[HostArray]:
    groups: dict[bytes, list[int]] = {}
    for output, pattern in zip(outputs.tolist(), patterns, strict=True):
        groups.setdefault(pattern.tobytes(), []).append(output)
    return [np.array(group) for group in groups.values()]


def _complete(rows: Rows, request: Request, automatic: bool, job: Job) -> list[Built]:
    """The parts of rows whose cells all have their row's weight."""
    screens = automatic and job.screens
    is_open = None in (request.kernel, request.smoothing) or isinstance(request.scale, str)
    wild = (
        gross_outliers(rows.features, rows.Y) if screens or is_open else np.zeros(len(rows), bool)
    )
    sites = Sites.of(rows, ~wild)
    chosen = choose_settings(rows, sites, request, job.seed)
    if not screens and wild.any():
        sites = Sites.of(rows)
    built = []
    for settings, spikes in chosen:
        kept = sites.without(spikes) if screens else sites
        built.append(build_part(rows, kept, replace(settings, automatic=automatic), job))
    return built


def _incomplete(rows: Rows, request: Request, automatic: bool, job: Job) -> list[Built]:
    """The parts of many outputs whose cells are missing, or weighted, each in its own way."""
    backend, missing = job.backend, np.isnan(rows.Y)
    drawn = replace(rows, Y=_drawn(rows, request, automatic, job), cell_weights=None)
    found = []
    for built in _complete(drawn, request, automatic, job):
        own, part = list(built.settings.outputs), built.part
        cells = replace(rows, Y=rows.Y[:, own], cell_weights=rows.weights_by_cell()[:, own])
        offset = backend.to_numpy(part.offset)
        exact = Completion(part.package, built.settings.smoothing, cells, built.centres, offset)
        package = part.package.with_values(exact.values)
        part = replace(
            part, operator=package, unobserved=carried(exact.unobserved, backend.asarray)
        )
        residuals = np.where(missing[:, own], np.nan, built.findings.residuals)
        found.append(
            replace(built, part=part, findings=replace(built.findings, residuals=residuals))
        )
    return found


def _drawn(rows: Rows, request: Request, automatic: bool, job: Job) -> HostArray:
    """Y as it might have been with every cell observed at its row's weight."""
    missing, offset = np.isnan(rows.Y), np.nanmean(rows.Y, axis=0)
    level = replace(rows, Y=np.where(missing, offset, rows.Y), cell_weights=None)
    wild = gross_outliers(level.features, level.Y) & (automatic and job.screens)
    sites = Sites.of(level, ~wild)

    pilot = _most_complete(rows, ~wild)
    settings = choose_settings(pilot, Sites.of(pilot), request, job.seed, shared=True)[0].settings
    smooth = replace(sites, Y=np.zeros((len(sites), 1)))
    package, settings = solve(smooth, replace(settings, automatic=automatic), offset[:1] * 0, job)
    exact = Completion(package, settings.smoothing, rows, sites, offset)
    random = np.random.default_rng(job.seed)
    errors = exact.unobserved.drawn(len(sites), 1, random)[:, 0] * np.sqrt(exact.amplitude)
    at_sites = (exact.values + errors + offset)[sites.of_row]
    moved = level.Y + (exact.moves + errors)[sites.of_row]
    return np.where(wild[:, None], level.Y, np.where(missing, at_sites, moved))


def _most_complete(rows: Rows, counted: HostArray) -> Rows:
    """The best observed outputs, on the rows that have them all."""
    seen = ~np.isnan(rows.Y) & counted[:, None]
    order = np.argsort(-seen.sum(axis=0), kind="stable")[:_PILOT_OUTPUTS]
    common = np.logical_and.accumulate(seen[:, order], axis=1)
    count = np.count_nonzero(common.sum(axis=0) >= _PILOT_ROWS * common[:, 0].sum())
    chosen = rows.restricted(order[:count], common[:, count - 1])
    return replace(chosen, weights=chosen.weights_by_cell().mean(axis=1), cell_weights=None)
