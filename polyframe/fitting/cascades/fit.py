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
from polyframe.data import Dataset, read_dataset
from polyframe.data.inputs import one_of, whole
from polyframe.errors import InputError
from polyframe.fitting.cascades.batches import Batches
from polyframe.fitting.cascades.ensemble import additive_models, assemble
from polyframe.fitting.cascades.folds import can_split, units_of
from polyframe.fitting.cascades.losses import LOSSES, REGRESSION, Loss, of_classes
from polyframe.fitting.cascades.network import Network
from polyframe.fitting.cascades.recipe import Recipe, recipe
from polyframe.fitting.cascades.strays import without_stray_inputs, without_stray_targets
from polyframe.fitting.cascades.styling import styled
from polyframe.fitting.cascades.table import Table
from polyframe.fitting.cascades.trainers import TRAINERS
from polyframe.fitting.cascades.training import Progress, Training
from polyframe.fitting.model import Model
from polyframe.progress import counting
from polyframe.storage.files import Location

_BRIEF = 15
"""Fewer epochs than this ask for a quick fit, which gets no package."""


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
    groups: Any = None,
    lonlat: Any = None,
    periods: Any = None,
    validation: float | tuple[Any, Any] = 0.125,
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

    They are blended with an additive model and a package on the rows, by their errors on held-out
    rows. Those also calibrate the probabilities, or `std` and `interval`.

    After Ctrl-C it warns, and returns the best model of the epochs that were finished.

    Parameters
    ----------
    X
        ``(rows, n)`` inputs in any units, or ``(rows,)`` for one. It may be a mapped file, or a
        table with categories, dates and missing cells.
    Y
        ``(rows, m)`` targets, or ``(rows,)`` for one, whose axis results then drop; or labels.
    loss
        "squared" for the mean; "absolute" for the median, which outliers do not move; "poisson" for
        a positive mean, as of counts; or "cross-entropy" for the probabilities of labels.
    weights
        ``(rows,)``, each row's share of the loss. A row of weight 0 is left out.
    groups
        ``(rows,)`` labels of rows that belong together. Validation leaves out whole groups.
    lonlat
        Two columns, by name or position, that are degrees of longitude and latitude.
    periods
        The period of each column that repeats, such as ``{"hour": 24}``.
    validation
        The share of rows that each member holds out, to stop and calibrate on; 0 for none. Or a
        pair ``(X, Y)`` of other rows.
    widths, epochs, members
        The outputs of each hidden package, the most passes over the data, and the size of the
        ensemble. By default they follow the shape of the data. One member is one cascade, with no
        blend.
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
    >>> model = pf.fit_cascade(X, X[:, 0] * X[:, 1], widths=[8, 8], members=3)
    >>> model([[0.5, 0.8]]).round(1)
    array([0.4])
    """
    deadline = time.monotonic() + _seconds(time_limit)
    seed = whole(seed, "seed", 0)
    labelled = one_of(loss, "loss", LOSSES) == "cross-entropy"
    one_of(trainer, "trainer", TRAINERS)
    dtype = np.dtype(dtype).name if dtype in (np.float32, np.float64) else dtype
    one_of(dtype, "dtype", ("float32", "float64"))
    columns = {"weights": weights, "groups": groups, "lonlat": lonlat, "periods": periods}
    data = _read(X, Y, labels=labelled, backend=backend, **columns)
    data = without_stray_inputs(data)
    table = Table(without_stray_targets(data) if loss == "squared" else data)
    held = _read_validation(validation, table)
    plan = _plan(table, widths, epochs, members)
    units = units_of(table)
    validated = isinstance(held, Table) or (held > 0 and can_split(table, units))
    blended = validated and plan.members > 1 and trainer == "preconditioned"
    if not blended:
        plan = plan.plain(members)
    settings: dict[str, Any] = {"profiles": blended, "dtype": dtype, "seed": seed}
    with table.data.backend.scope():
        batches = Batches(table, units, held, _loss(loss, table), plan=plan, **settings)
        plan = plan.paced(batches.steps)
        training = Training(_network(batches, plan), batches, plan, trainer)
        additives = additive_models(batches) if blended else [None] * plan.folds
        reached = training.start([styled(batches.layout, own, additives) for own in plan.styles])
        identity = ""
        if checkpoint:
            digests = table.digest(), held.digest() if isinstance(held, Table) else held
            identity = repr((*digests, plan, loss, trainer, settings))
            reached = training.resume(checkpoint, identity, reached)
        stopped = False
        try:
            for _ in counting(plan.epochs - len(reached.losses), "training", progress):
                if stopped or not training.unfinished(reached):
                    break
                reached, finished = training.epoch(reached, deadline)
                if checkpoint and finished:
                    training.save(checkpoint, identity, reached)
                stopped = bool(callback and callback(_epoch(reached, plan)))
                stopped = stopped or time.monotonic() > deadline
        except KeyboardInterrupt:
            if not reached.losses:
                raise
            stopped = True
            warnings.warn(
                f"training was interrupted after epoch {len(reached.losses)}", stacklevel=2
            )
        with_package = blended and not stopped and (epochs is None or plan.epochs >= _BRIEF)
        return assemble(training, reached, additives, with_package=with_package, prune=not members)


def _epoch(progress: Progress, plan: Recipe) -> Epoch:
    validation = progress.validation[-1] if progress.validation else None
    return Epoch(len(progress.losses), plan.epochs, progress.losses[-1], validation)


def _seconds(limit: Any) -> float:
    if limit is not None and not (isinstance(limit, Real) and float(limit) > 0):
        raise InputError(f"`time_limit` is {limit!r}; it must be a positive number of seconds")
    return math.inf if limit is None else float(limit)


def _read(X: Any, Y: Any, **settings: Any) -> Dataset:
    if Y is None:
        raise InputError("`Y` is None; pass a target or a label for each row")
    return read_dataset(X, Y, missing_inputs=True, in_place=True, **settings)


def _loss(name: str, table: Table) -> Loss:
    if (classes := table.data.classes) is not None:
        if len(classes) < 2:
            raise InputError(f"`Y` has one class, {classes}; a classifier needs two or more")
        return of_classes(len(classes))
    if name == "poisson" and any((table.targets(rows)[0] < 0).any() for rows in table.in_order()):
        raise InputError("`Y` has a negative value; loss='poisson' is for counts and amounts")
    return REGRESSION[name]


def _read_validation(validation: Any, table: Table) -> float | Table:
    if isinstance(validation, tuple | list) and len(validation) == 2:
        data = table.data
        known = {"schema": data.schema, "classes": data.classes, "backend": data.backend}
        held = _read(*validation, labels=data.classes is not None, suffix=" of validation", **known)
        if (found := held.Y.shape[1]) != data.Y.shape[1]:
            raise InputError(f"`validation` has {found} outputs, and needs {data.Y.shape[1]}")
        return Table(held)
    if validation is None or (isinstance(validation, Real) and 0 <= float(validation) < 1):
        return float(validation or 0)
    raise InputError(f"`validation` is {validation!r}; pass a share below 1, or a pair (X, Y)")


def _plan(table: Table, widths: Any, epochs: Any, members: Any) -> Recipe:
    plan = recipe(table.rows, table.data.X.shape[1])
    if widths is not None:
        if not np.iterable(widths):
            raise InputError(f"`widths` is {widths!r}; pass one for each layer, such as [32, 32]")
        plan = replace(plan, widths=tuple(whole(width, "widths", 1) for width in widths))
    if epochs is not None:
        plan = replace(plan, epochs=whole(epochs, "epochs", 1))
    return plan if members is None else plan.with_members(whole(members, "members", 1, 1000))


def _network(batches: Batches, plan: Recipe) -> Network:
    layout, sizes = batches.layout, [*plan.widths, batches.scaling.start.shape[1]]
    network = Network(batches.backend, len(layout.direct), len(layout.profiles), sizes)
    held = 0 if batches.held is None else batches.held.rows.shape[1]
    network.refuse_if_too_large(plan.members, batches.size, held, np.dtype(batches.dtype).itemsize)
    return network
