"""Fitting a cascade to a table."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from polyframe.backend.base import Backend
from polyframe.backend.choice import choose
from polyframe.data import Schema
from polyframe.data.frames import by_name, column_names
from polyframe.data.inputs import one_of, whole
from polyframe.errors import InputError
from polyframe.fitting.cascades.batches import Batches
from polyframe.fitting.cascades.losses import LOSSES
from polyframe.fitting.cascades.model import CascadeModel
from polyframe.fitting.cascades.network import Network
from polyframe.fitting.cascades.recipe import Recipe, recipe
from polyframe.fitting.cascades.report import CascadeReport
from polyframe.fitting.cascades.table import Table
from polyframe.fitting.cascades.trainers import TRAINERS
from polyframe.fitting.cascades.training import Progress, Training
from polyframe.fitting.model import Model
from polyframe.operators.cascades.cascade import Cascade
from polyframe.operators.cascades.layer import Layer
from polyframe.progress import counting
from polyframe.storage import (
    carried,
)
from polyframe.storage.files import Location


@dataclass(frozen=True)
class Epoch:
    """What a callback is told: an epoch's number from 1, the most there will be, its losses."""

    number: int
    epochs: int
    loss: float
    validation: float | None


def fit_cascade(
    X: Any,
    Y: Any,
    *,
    loss: str = "squared",
    weights: Any = None,
    validation: float | tuple[Any, Any] = 0.1,
    widths: Sequence[int] | None = None,
    epochs: int | None = None,
    members: int | None = None,
    trainer: str = "preconditioned",
    callback: Callable[[Epoch], object] | None = None,
    time_limit: float | None = None,
    checkpoint: Location | None = None,
    dtype: Any = "float32",
    backend: str | Backend | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Model:
    """Train an ensemble of cascades for regression or classification, with nothing to tune.

    After Ctrl-C it warns, and returns the best model of the epochs that were finished.

    Parameters
    ----------
    X
        ``(rows, n)`` inputs in any units, or ``(rows,)`` for one. It may be a mapped file.
    Y
        ``(rows, m)`` targets, or ``(rows,)`` for one, whose axis results then drop; or labels.
    loss
        "squared", or "cross-entropy" for labels; the model then gives probabilities.
    weights
        ``(rows,)``, each row's share of the loss. A row of weight 0 is left out.
    validation
        The share of rows that each member holds out, to stop and calibrate on; 0 for none. Or a
        pair ``(X, Y)`` of other rows.
    widths, epochs, members
        The outputs of each hidden package, the most passes over the data, and the size of the
        ensemble. By default they follow the shape of the data.
    trainer
        "preconditioned", or the papers' "gauss-newton".
    callback
        Called with an `Epoch` after each one. If it returns True, training stops.
    time_limit
        Seconds after which training stops.
    checkpoint
        A file that is written after each epoch. If it exists, training goes on from it.
    dtype
        "float32" or "float64", the precision of training.
    backend
        A name such as ``"torch:cuda"``. By default, the library that holds the data.
    seed
        Fixes the starting values and the order of the rows, on every backend alike.
    progress
        Show a bar, if standard error is a terminal.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> X = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    >>> model = pf.fit_cascade(X, X[:, 0] * X[:, 1], widths=[8, 8])
    >>> model([[0.5, 0.8]]).round(1)
    array([0.4])
    """
    deadline = time.monotonic() + _seconds(time_limit)
    backend, names, seed = choose(backend, X, Y), column_names(X), whole(seed, "seed", 0)
    labelled = one_of(loss, "loss", LOSSES) == "cross-entropy"
    one_of(trainer, "trainer", TRAINERS)
    dtype = np.dtype(dtype).name if dtype in (np.float32, np.float64) else dtype
    one_of(dtype, "dtype", ("float32", "float64"))
    table = Table(X, Y, weights, labelled)
    if labelled and table.outputs < 2:
        raise InputError(f"`Y` has one class, {table.classes}; a classifier needs two or more")
    held = _read_validation(validation, table, names)
    plan = _plan(table, widths, epochs, members)
    with backend.scope():
        profiles = plan.members > 1 and trainer == "preconditioned"
        settings: dict[str, Any] = {"dtype": dtype, "seed": seed}
        batches = Batches(backend, table, held, plan=plan, profiles=profiles, **settings)
        shape = (0, 0) if batches.knots is None else batches.knots.marks.shape
        network = Network(backend, table.inputs, shape, [*plan.widths, table.outputs])
        judged = 0 if batches.held is None else batches.held.shape[1]
        network.refuse_if_too_large(plan.members, batches.size, judged, np.dtype(dtype).itemsize)
        stepper = TRAINERS[trainer](network, labelled, plan.thrift)
        training = Training(network, stepper, batches, labelled, plan.epochs)
        identity, reached = "", None
        if checkpoint:
            data = table.digest(), held.digest() if isinstance(held, Table) else held
            identity = repr((*data, plan, loss, trainer, settings))
            reached = training.resume(checkpoint, identity)
        reached = reached or training.start(plan.members, **settings)
        try:
            for _ in counting(plan.epochs - len(reached.losses), "training", progress):
                if training.is_over(reached):
                    break
                reached, finished = training.epoch(reached, deadline)
                if checkpoint and finished:
                    training.save(checkpoint, identity, reached)
                last = reached.validation[-1] if reached.validation else None
                epoch = Epoch(len(reached.losses), plan.epochs, reached.losses[-1], last)
                if (callback and callback(epoch)) or time.monotonic() > deadline:
                    break
        except KeyboardInterrupt:
            if not reached.losses:
                raise
            warnings.warn(
                f"training was interrupted after epoch {len(reached.losses)}", stacklevel=2
            )
        return _model(backend, training, reached, batches, table, names)


def _seconds(limit: Any) -> float:
    if limit is not None and not (isinstance(limit, Real) and float(limit) > 0):
        raise InputError(f"`time_limit` is {limit!r}; it must be a positive number of seconds")
    return math.inf if limit is None else float(limit)


def _read_validation(validation: Any, table: Table, names: Any) -> float | Table:
    if isinstance(validation, tuple | list) and len(validation) == 2:
        X, Y = validation
        held = Table(by_name(X, names), Y, None, table.classes is not None, " of validation")
        held.adopt(table)
        return held
    if validation is None or (isinstance(validation, Real) and 0 <= float(validation) < 1):
        return float(validation or 0)
    raise InputError(f"`validation` is {validation!r}; pass a share below 1, or a pair (X, Y)")


def _plan(table: Table, widths: Any, epochs: Any, members: Any) -> Recipe:
    plan = recipe(table.rows, table.inputs)
    if widths is not None:
        if not np.iterable(widths):
            raise InputError(f"`widths` is {widths!r}; pass one for each layer, such as [32, 32]")
        plan = replace(plan, widths=tuple(whole(width, "widths", 1) for width in widths))
    return replace(
        plan,
        epochs=plan.epochs if epochs is None else whole(epochs, "epochs", 1),
        members=plan.members if members is None else whole(members, "members", 1, 1000),
    )


def _model(
    backend: Backend,
    training: Training,
    reached: Progress,
    batches: Batches,
    table: Table,
    names: Any,
) -> Model:
    xp, (layers, heights, epoch, temperature) = backend.xp, training.result(reached)
    offset, scale = table.mean, table.spread
    if table.classes is not None:
        offset, scale = np.zeros((1, 1)), np.full((1, 1), 1 / temperature)
    return CascadeModel(
        Cascade(Layer(backend, xp.asarray(values, copy=True)) for values in layers),
        squashing=carried(batches.squashing, backend.asarray),
        knots=None if heights is None else carried(batches.knots, backend.asarray),
        heights=None if heights is None else xp.astype(heights, xp.float64),
        scale=backend.asarray(scale),
        offset=backend.asarray(offset),
        classes=table.classes,
        flat=table.flat,
        single=table.single,
        report=CascadeReport(tuple(reached.losses), tuple(reached.validation), epoch),
        schema=Schema.numeric(table.inputs, names),
    )
