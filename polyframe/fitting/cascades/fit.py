"""Fitting a cascade to a table."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from polyframe.errors import InputError, PolyframeError
from polyframe.fitting.cascades import preconditioned
from polyframe.fitting.cascades.trainer import Trainer
from polyframe.fitting.model import Model, Report, Scaling, column_names
from polyframe.fitting.progress import counting
from polyframe.inputs import examples, is_single, read, whole
from polyframe.operators.cascade import Cascade
from polyframe.operators.kernel import Kernel
from polyframe.operators.package import Package
from polyframe.seam import polytope
from polyframe.seam.arrays import Array
from polyframe.seam.backend import Backend
from polyframe.seam.choice import choose

_BATCH, _RATE = 512, 0.06


def fit_cascade(
    X: Any,
    Y: Any,
    *,
    widths: Sequence[int] = (32, 32, 32, 32),
    epochs: int = 40,
    dtype: str = "float32",
    backend: str | Backend | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Model:
    """Train a cascade by least squares.

    Parameters
    ----------
    X
        ``(rows, n)`` inputs in any units, or ``(rows,)`` for one.
    Y
        ``(rows, m)`` targets, or ``(rows,)`` for one, whose axis results then drop.
    widths
        The number of outputs of each hidden package.
    epochs
        Passes over the data.
    dtype
        ``"float32"`` or ``"float64"``, the precision of training.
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
    backend = choose(backend, X, Y)
    xp, names, flat = backend.xp, column_names(X), read(Y, "Y")[0].ndim == 1
    widths, epochs = [whole(w, "widths", 1) for w in widths], whole(epochs, "epochs", 1)
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise InputError(f"`dtype` is {dtype!r}; it must be 'float32' or 'float64'")
    kind, random = getattr(xp, np.dtype(dtype).name), np.random.default_rng(seed)
    with backend.scope():
        X, Y = examples(X, Y, backend)
        # Inputs get a mean square norm of 1, the size of a layer's cross-polytope.
        inputs, outputs = _standardise(backend, X, X.shape[1]), _standardise(backend, Y, 1)
        start = _initial_values(random, [X.shape[1], *widths, Y.shape[1]])
        trainer = Trainer(backend, [xp.astype(backend.asarray(v), kind) for v in start])
        scaled = xp.astype(inputs(X), kind), xp.astype(outputs(Y), kind)
        history = _train(backend, trainer, *scaled, epochs, random, progress)
        cascade = as_cascade(backend, trainer.layers)
    return Model(
        cascade,
        inputs=inputs,
        outputs=outputs,
        flat=flat,
        single=is_single(backend, X, Y),
        report=Report(history),
        feature_names=names,
    )


def as_cascade(backend: Backend, layers: Sequence[Array]) -> Cascade:
    """The cascade whose cross-polytope packages have these ``(2n + 1, m)`` values."""
    kernel, latest, packages = Kernel(b=polytope.B, c=polytope.C), {}, []
    for values in layers:
        n = values.shape[0] // 2
        if n not in latest:
            centres = backend.xp.astype(backend.asarray(polytope.centres(n)), values.dtype)
            latest[n] = Package(centres, values, kernel=kernel, backend=backend)
        packages.append(latest[n].with_values(values))
    return Cascade(packages)


def _standardise(backend: Backend, X: Array, columns: int) -> Scaling:
    """Give each column zero mean, and a variance of 1 / columns."""
    xp = backend.xp
    X = xp.astype(X, xp.float64, copy=False)
    constant = xp.all(X[:1, :] == X, axis=0, keepdims=True)
    spread = xp.std(X, axis=0, keepdims=True) * math.sqrt(columns)
    mean = xp.mean(X, axis=0, keepdims=True)
    return Scaling(
        xp.where(constant, X[:1, :], mean), xp.where(constant, xp.ones_like(spread), spread)
    )


def _initial_values(random: np.random.Generator, sizes: list[int]) -> list[Array]:
    """Start each hidden layer near an isometry, which lets deep cascades train; the last at 0."""
    layers = []
    for depth, (n, m) in enumerate(pairwise(sizes[:-1])):
        values = polytope.centres(n)
        if depth == 0 or n != m:
            rotation = np.linalg.qr(random.standard_normal((max(n, m), min(n, m))))[0]
            values = values @ (rotation if n >= m else rotation.T)
            values += random.standard_normal(values.shape) * 0.1 / math.sqrt(m)
        layers.append(values)
    return [*layers, np.zeros((2 * sizes[-2] + 1, sizes[-1]))]


def _train(
    backend: Backend,
    trainer: Trainer,
    X: Array,
    Y: Array,
    epochs: int,
    random: np.random.Generator,
    progress: bool,
) -> tuple[float, ...]:
    xp, rows = backend.xp, X.shape[0]
    batches = max(rows // _BATCH, min(rows // 16, 16), 1)
    size, steps, history = rows // batches, epochs * batches, []
    for epoch in counting(epochs, "training", progress):
        order = backend.asarray(random.permutation(rows))
        step = np.arange(1, batches + 1) + epoch * batches
        # A short warm-up, then a linear decay.
        schedule = _RATE * np.minimum(step / (0.05 * steps), (steps + 1 - step) / (0.95 * steps))
        rates = xp.astype(backend.asarray(preconditioned.corrected(schedule, step)), X.dtype)
        for batch in range(batches):
            chosen = order[batch * size : (batch + 1) * size]
            trainer.step(xp.take(X, chosen, axis=0), xp.take(Y, chosen, axis=0), rates[batch])
        history.append(trainer.take_loss() / batches)
        if not math.isfinite(history[-1]):
            raise PolyframeError(f"training diverged in epoch {epoch + 1}; use fewer `widths`")
    return tuple(history)
