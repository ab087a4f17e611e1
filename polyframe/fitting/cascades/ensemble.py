"""Before the cascades train, the additive models; after, the package, the blend and the noise."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray, by_rows
from polyframe.errors import InputError
from polyframe.fitting.cascades.additive import Additive, Basis
from polyframe.fitting.cascades.batches import Batches, Held
from polyframe.fitting.cascades.blend import blend
from polyframe.fitting.cascades.encoding import Inputs
from polyframe.fitting.cascades.losses import linked
from polyframe.fitting.cascades.model import CascadeModel
from polyframe.fitting.cascades.neighbours import MOST_INPUTS, MOST_SCORES, Neighbours, RowPackage
from polyframe.fitting.cascades.network import Parameters
from polyframe.fitting.cascades.report import CascadeReport
from polyframe.fitting.cascades.styling import relevance
from polyframe.fitting.cascades.training import Progress, Run, Training
from polyframe.fitting.cascades.trees import mapped
from polyframe.fitting.cascades.uncertainty import Errors, calibrated
from polyframe.fitting.cascades.validation import Validator
from polyframe.fitting.explanations import sample_rows
from polyframe.operators.cascades.cascade import Cascade
from polyframe.operators.cascades.layer import Layer
from polyframe.storage import carried

_MOST_CALIBRATED = 12_000


class Blend(NamedTuple):
    """The parts of a model. `weights` is ``(parts, 1, k)``: each run's, then the others'.

    `scores` are the blend's on the first held rows, when those were left out.
    """

    names: list[str]
    weights: HostArray
    additive: Additive | None = None
    package: RowPackage | None = None
    scores: HostArray | None = None


def additive_models(batches: Batches) -> Sequence[Additive | None]:
    """One for each fold, on the host; or None for each, if the table is too wide."""
    backend, table, start = batches.backend, batches.table, batches.scaling.start
    pieces = 24 if len(batches.layout.profiles) <= 20 else 8
    basis = Basis(batches.layout, start.shape[1], pieces)
    if not basis.suffices(table.rows):
        return [None] * len(batches.folds)
    rows = table.some(basis.most_rows, np.random.default_rng(batches.seed))
    seen, Y, weights = batches.seen(table, rows)
    F = basis.design(backend, seen)

    def fit(barred: HostArray) -> Additive:
        free = backend.asarray(1.0 * ~np.isin(rows, barred)[:, None])
        return basis.fit(backend, batches.loss, F, Y, weights * free, start)

    if not len(batches.folds[0].barred):
        return [fit(batches.folds[0].barred)] * len(batches.folds)
    return list(backend.map(fit, [fold.barred for fold in batches.folds]))


def assemble(
    training: Training,
    progress: Progress,
    additives: Sequence[Additive | None],
    *,
    with_package: bool,
    prune: bool,
) -> CascadeModel:
    """Make the model of the best epochs. With `prune`, it leaves out styles of no weight."""
    batches, validator, plan = training.batches, training.validator, training.plan
    runs = sorted((run for run in progress.runs if run.epoch), key=lambda run: run.loss)
    if not runs:
        raise InputError("the loss on `validation` is never finite; check it for huge values")
    names = [plan.styles[run.style].name for run in runs]
    parts = Blend(names, np.ones((1, 1, batches.scaling.start.shape[1])))
    if validator:
        for i, run in enumerate(runs):
            if run.learns_profiles:
                runs[i] = replace(run, best=validator.smoothed(run.best))
        parts = _blended(training, validator, names, runs, additives, with_package)
    weights = parts.weights.mean(axis=(1, 2)).tolist()
    totals = dict.fromkeys(parts.names, 0.0)
    for name, weight in zip(parts.names, weights, strict=True):
        totals[name] += weight
    history, validation = tuple(progress.losses), tuple(progress.validation)
    report = CascadeReport(history, validation, runs[0].epoch, tuple(totals.items()))
    kept = [i for i in range(len(runs)) if weights[i] or not prune] or [0]
    make = partial(_model, training, [runs[i].best for i in kept], parts.weights[kept], parts)
    model = make(report=report, uncertainty=None)
    if validator is None or parts.scores is None or not batches.loss.dispersed:
        return model

    errors, signal = _errors(model, batches, validator.held, parts.scores)
    gates = relevance(batches.layout, additives[0])
    uncertainty, noise = calibrated(batches, errors, gates, signal)
    report = replace(report, noise=float(noise[0]) if batches.table.data.flat else noise)
    return make(report=report, uncertainty=carried(uncertainty, batches.backend.asarray))


def _blended(
    training: Training,
    validator: Validator,
    names: list[str],
    runs: list[Run],
    additives: Sequence[Additive | None],
    with_package: bool,
) -> Blend:
    batches, network, held = training.batches, training.network, validator.held
    backend, start = batches.backend, batches.scaling.start
    scores = [held.pooled(validator.scores(run.best)) for run in runs]
    fitted = [own for own in additives if own is not None]
    seen_by_fold = cache(lambda i: batches.seen(held.table, held.numbers[i])[0])
    if fitted:
        found = []
        for i, own in enumerate(fitted):
            found.append(
                backend.to_numpy(carried(own, backend.asarray)(backend.xp, seen_by_fold(i)))[0]
            )
        names, scores = [*names, "additive"], [*scores, held.pooled(found)]

    package = None
    if with_package and network.inputs <= MOST_INPUTS and network.outputs <= MOST_SCORES:
        rival = min(map(validator.loss, scores))
        neighbours = Neighbours(training, validator, runs, additives, seen_by_fold, rival)
        if trial := neighbours.validated():
            _, settings, left_out = trial
            parts = np.array([*(part[: len(left_out)] for part in scores), left_out])
            weights = blend(batches.loss, parts, start, held)
            if weights[-1].any():
                names, package = [*names, "package"], neighbours.package(settings, weights[-1])
    if package is None:
        parts = np.array(scores)
        alone = len(parts) == 1 and batches.loss.dispersed
        weights = np.ones_like(parts[:, :1]) if alone else blend(batches.loss, parts, start, held)

    additive = None
    if fitted and (weight := weights[len(runs)]).any():
        additive = Additive.mean(fitted, weight)
        additive = replace(additive, constant=additive.constant - start * weight)
    return Blend(
        names, weights, additive, package, start + np.sum(weights * (parts - start), axis=0)
    )


def _model(
    training: Training, runs: list[Parameters], weights: HostArray, parts: Blend, **others: Any
) -> CascadeModel:
    batches, backend, folds = training.batches, training.batches.backend, training.plan.folds
    xp, data, scaling, layout = backend.xp, batches.table.data, batches.scaling, batches.layout
    values, gains, heights = mapped(lambda *arrays: xp.concat(arrays), *runs)
    layers = training.network.layers(values)
    gains, heights = mapped(lambda array: xp.astype(array, xp.float64), [gains, heights])
    sample = batches.table.take(batches.table.some(1000, np.random.default_rng(0))).X

    def placed(record: Any) -> Any:
        return record and carried(record, backend.asarray)

    return CascadeModel(
        Cascade(Layer(backend, xp.asarray(own, copy=True)) for own in layers),
        encoder=placed(batches.encoder),
        squashing=placed(batches.squashing),
        knots=placed(layout.knots),
        member_inputs=Inputs(backend.asarray(layout.direct), gains, heights),
        shares=backend.asarray(np.repeat(weights / folds, folds, axis=0)),
        constant=backend.asarray(scaling.start * (1 - weights.sum(axis=0))),
        additive=placed(parts.additive),
        package=parts.package,
        link=batches.loss.link,
        scale=backend.asarray(scaling.scale),
        offset=backend.asarray(scaling.offset),
        classes=data.classes,
        sample=backend.asarray(sample_rows(sample)),
        schema=data.schema,
        flat=data.flat,
        single=data.single,
        **others,
    )


def _errors(
    model: CascadeModel, batches: Batches, held: Held, scores: HostArray
) -> tuple[Errors, HostArray]:
    """The errors on some held rows, and the variance of the predictions there."""
    backend, xp, scaling = batches.backend, batches.backend.xp, batches.scaling
    every = slice(None, None, -(-len(scores) // _MOST_CALIBRATED))
    rows, scores = np.concatenate(held.numbers)[: len(scores)][every], scores[every]
    X, Y, weights = held.table.take(rows)

    def predictions(scores: HostArray) -> HostArray:
        return np.asarray(linked(np, batches.loss.link, scores * scaling.scale + scaling.offset))

    def evaluate(X: Any) -> Any:
        return xp.concat(model.block_parts(X)[1:], axis=-1)

    found = by_rows(
        xp, evaluate, [backend.asarray(X)], 4 * backend.chunk // model.block_width, backend
    )
    final, spread = np.split(backend.to_numpy(found)[0], 2, axis=1)
    left_out = Y - predictions(scores)
    fitted = Y - predictions(final)
    if held.shared:  # no member was trained on these rows, so the members' spread must tell
        fitted = left_out * np.maximum(
            1 - spread.mean(axis=0) / (np.mean(left_out**2, axis=0) + 1e-300), 0
        )
    Z = batches.squashed(held.table, rows)[0]
    signal = predictions(scores).var(axis=0, keepdims=True)
    units = rows if held.shared or batches.units is None else batches.units[rows]
    return Errors(Z, scores, left_out, fitted, spread, weights, units), signal
