"""Encoding a table's rows, and dealing them to the members of an ensemble."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.choice import host
from polyframe.data import is_constant
from polyframe.fitting.cascades.additive import Basis
from polyframe.fitting.cascades.encoding import Seen, Squashing
from polyframe.fitting.cascades.features import Features
from polyframe.fitting.cascades.folds import Fold, split
from polyframe.fitting.cascades.layout import Layout
from polyframe.fitting.cascades.losses import Loss
from polyframe.fitting.cascades.recipe import FEWEST_STEPS, Recipe
from polyframe.fitting.cascades.table import Table
from polyframe.storage import carried

_BUFFER, _SAMPLE = 2**26, 2**22
"""Cells that are on the backend at once, and from which the scaling is found."""
_RUN = 64
"""Consecutive rows that are read together from a larger table."""
_MOST_PIECES = 512
_ADJUSTING_ROWS, _ADJUSTING_PIECES, _ADJUSTING_RAMPS = 5000, 64, 9


class Lot(NamedTuple):
    """Encoded rows on the backend, and the places of those that each fold may train on."""

    rows: Array
    free: list[HostArray]


@dataclass(frozen=True, eq=False)
class Held:
    """The R rows that are validated on, fold after fold. Folds that share their rows count once.

    Attributes
    ----------
    table, numbers
        Where they come from, and each fold's rows there.
    rows
        ``(folds, r, columns)`` on the backend, padded to one length.
    targets, weights
        Host arrays of R rows.
    """

    table: Table
    numbers: list[HostArray]
    shared: bool
    rows: Array
    targets: HostArray
    weights: HostArray

    def pooled(self, scores: list[HostArray] | HostArray) -> HostArray:
        """Join the scores that the first few folds give their own rows; float64 ``(R, k)``."""
        own = [found[: len(rows)] for found, rows in zip(scores, self.numbers, strict=False)]
        return np.asarray(np.mean(own, axis=0) if self.shared else np.concatenate(own), float)


class Batches:
    """Learns how to encode a table's rows as `Network` takes them, and splits them into folds.

    Attributes
    ----------
    constant_loss
        That of predicting a constant, or 1 if that is more.
    held
        The validation rows, or None.
    size, steps
        The rows in a batch, and the batches in an epoch.
    """

    def __init__(
        self,
        table: Table,
        units: HostArray | None,
        validation: float | Table,
        loss: Loss,
        *,
        plan: Recipe,
        profiles: bool,
        dtype: str,
        seed: int,
    ) -> None:
        self.backend, self.table, self.loss = table.data.backend, table, loss
        self.units, self.dtype, self.seed = units, dtype, seed
        random = np.random.default_rng(seed)
        share = 0.0 if isinstance(validation, Table) else validation
        self.folds: list[Fold] = split(table, units, share, plan.folds, random)
        validated = isinstance(validation, Table) or len(self.folds[0].held) > 0
        self._learn_targets(random)
        pieces = _MOST_PIECES if profiles else 0
        self._learn_features(pieces, None)
        if self._features.with_statistics.any():
            self._learn_features(pieces, self._unexplained())
        self.held = self._held(validation) if validated else None

        cells = table.rows * self.encode(table, np.arange(1)).size
        self._buffers = -(-cells // _BUFFER)
        each = (table.rows - max(len(fold.barred) for fold in self.folds)) // self._buffers
        self._each = max(round(each / plan.batch), min(each // 32, FEWEST_STEPS), 2)
        self.size = max(min(plan.batch, max(each // self._each, 32), each), 1)
        self.steps = self._each * self._buffers

    def epoch(self, number: int) -> Iterator[Lot]:
        """The table, in as many lots as memory demands."""
        if self._buffers == 1:
            yield self._whole
            return
        rows = self.table.rows
        runs = np.random.default_rng([self.seed, number]).permutation(-(-rows // _RUN))
        for own in np.array_split(runs, self._buffers):
            numbers = (np.sort(own)[:, None] * _RUN + np.arange(_RUN)).ravel()
            yield self._lot(numbers[numbers < rows])

    def order(self, lot: Lot, random: np.random.Generator) -> Array:
        """``(folds, batches, size)`` places in a lot, shuffled."""
        orders = [np.resize(random.permutation(free), (self._each, self.size)) for free in lot.free]
        return self.backend.asarray(np.stack(orders))

    def encode(self, source: Table, rows: HostArray) -> HostArray:
        """Rows as `Network` takes them."""

        def encode(part: HostArray) -> HostArray:
            Z, Y, weights = self.squashed(source, part)
            columns = [Z[:, self.layout.direct]]
            if self.layout.knots is not None:
                columns += self.layout.knots.locate(np, Z)
            return np.hstack([*columns, Y, weights], dtype=self.dtype)

        encoded = np.empty((len(rows), encode(rows[:1]).size), self.dtype)
        done = 0
        for part in host().map(encode, source.parts(rows)):
            encoded[done : (done := done + len(part))] = part
        return encoded

    def squashed(self, source: Table, rows: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        """The float64 squashed features of some rows, their scaled targets, and their weights."""
        X, Y, weights = source.take(rows)
        own = source is self.table
        features = self._features.of_training(X, rows) if own else self.encoder.encode(np, X)
        return (
            self.squashing(np, features),
            (Y - self.scaling.centre) / self.scaling.spread,
            weights,
        )

    def seen(self, source: Table, rows: HostArray) -> tuple[Seen, Array, Array]:
        """The same on the backend, with the ``(1, r, e)`` features located among the knots."""
        Z, Y, weights = map(self.backend.asarray, self.squashed(source, rows))
        knots = self.layout.knots and carried(self.layout.knots, self.backend.asarray)
        return Seen.of(self.backend.xp, Z[None, ...], knots), Y, weights

    @cached_property
    def _whole(self) -> Lot:
        return self._lot(np.arange(self.table.rows))

    def _lot(self, numbers: HostArray) -> Lot:
        barred = (np.isin(numbers, fold.barred, kind="table") for fold in self.folds)
        rows = self.backend.asarray(self.encode(self.table, numbers))
        return Lot(rows, [np.flatnonzero(~own) for own in barred])

    def _learn_targets(self, random: np.random.Generator) -> None:
        data = self.table.data
        outputs = data.Y.shape[1] if data.classes is None else len(data.classes)
        Y, weights = self.table.targets(self.table.some(_SAMPLE // (4 * outputs) + 1, random))
        self.scaling = scaling = self.loss.scaling(Y, weights)
        scores = scaling.start + np.zeros_like(weights)
        losses, _ = self.loss.errors(np, scores, (Y - scaling.centre) / scaling.spread)
        self.constant_loss = max(float(np.mean(losses * weights)), 1.0)

    def _learn_features(self, pieces: int, signals: HostArray | None) -> None:
        table, random = self.table, np.random.default_rng(self.seed)
        rows = table.some(min(max(_SAMPLE // table.data.X.shape[1], 1000), 100_000), random)
        X = table.take(rows).X
        self._features = Features(table, X, self.units, signals)
        self.encoder = self._features.encoder
        self.roles = self._features.roles()
        sample = self._features.of_training(X, rows)
        reach = sample
        if len(rows) < table.rows:
            reach = np.r_[sample, self.encoder.encode(np, table.extremes())]
        span = np.where(is_constant(reach), 0.0, np.ptp(reach, axis=0))
        self.squashing = Squashing.fitted(sample, span, self.roles.steps)
        Z = self.squashing(np, sample)
        self.layout = Layout.fitted(Z, self.squashing.gain > 0, self.roles, pieces)

    def _unexplained(self) -> HostArray:
        """``(rows, k)``, what an additive model leaves for the categories of many levels.

        Their target statistics are then free of the other columns' effects.
        """
        backend, table, start = self.backend, self.table, self.scaling.start
        random = np.random.default_rng(self.seed)
        Z, Y, weights = self.squashed(table, table.some(_ADJUSTING_ROWS, random))
        others = (self.squashing.gain > 0) & ~self._features.with_statistics
        layout = Layout.fitted(Z, others, self.roles, _ADJUSTING_PIECES)
        basis = Basis(layout, start.shape[1], _ADJUSTING_RAMPS)
        additive = basis.fitted(backend, self.loss, Z, Y, weights, start)
        residuals = []
        for rows in table.in_order():
            Z, Y, _ = self.squashed(table, rows)
            scores = additive(np, Seen.of(np, Z[None], layout.knots))[0]
            residuals.append(-self.loss.errors(np, scores, Y)[1])
        return np.concatenate(residuals)

    def _held(self, validation: float | Table) -> Held:
        shared = isinstance(validation, Table)
        source = validation if isinstance(validation, Table) else self.table
        numbers = [np.arange(source.rows)] if shared else [fold.held for fold in self.folds]
        longest = max(map(len, numbers))
        rows = np.stack([self.encode(source, np.resize(own, longest)) for own in numbers])
        Y, weights = source.targets(np.concatenate(numbers))
        targets = (Y - self.scaling.centre) / self.scaling.spread
        numbers = numbers * len(self.folds) if shared else numbers
        return Held(source, numbers, shared, self.backend.asarray(rows), targets, weights)
