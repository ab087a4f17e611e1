"""The features of a table's columns: the plain ones, and those that suit a cascade."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace, gather
from polyframe.data import Schema
from polyframe.fitting.cascades.table import Table
from polyframe.fitting.encoders import PlainEncoder
from polyframe.storage import Floats, Many, Nested, Number, Row, Whole, require, stored

_DAY = 86_400.0
_CALENDAR = (_DAY, 7 * _DAY, 365.2425 * _DAY)
_FEW_LEVELS = 32
"""A category with more has too few rows of some levels to learn from them directly."""
_STATISTICS, _CROSS_FOLDS = 3, 5


@stored(
    "table-encoder",
    plain=Nested(PlainEncoder, "n"),
    cycles=Many(Row((Whole(), Number(above=0)))),
    looked_up=Many(Whole()),
    entries=Floats("entries", empty=True),
)
@dataclass(frozen=True, eq=False)
class TableEncoder:
    """An `Encoder`: the `plain` features, cosines and sines of dates, and numbers for categories.

    Attributes
    ----------
    cycles
        Pairs of a column of dates and a period: the day, the week or the year.
    looked_up
        The category that each further feature is a function of. One of few levels gets its level's
        number; one of many, its levels' target statistics and the logarithm of their counts.
    entries
        Those functions one after another, at each level, then an unseen one, then a gap.
    """

    plain: PlainEncoder
    cycles: tuple[tuple[int, float], ...]
    looked_up: tuple[int, ...]
    entries: Array

    def __check__(self) -> None:
        schema = self.plain.schema
        require(all(j < schema.inputs for j, _ in self.cycles), "a date is past the last column")
        require(set(self.looked_up) <= set(schema.categories), "only categories are looked up")
        require(self.entries.shape == (self._starts[-1],), "the entries do not suit the levels")

    @cached_property
    def sources(self) -> HostArray:
        """``(e,)``, the caller's column that each feature comes from."""
        dates = [j for j, _ in self.cycles]
        return np.array([*self.plain.sources, *dates * 2, *self.looked_up], np.int64)

    def encode(self, xp: Namespace, X: Array) -> Array:
        """Map float64 ``(..., r, n)`` to ``(..., r, e)``."""
        parts = [self.plain.encode(xp, X)]
        if self.cycles:
            angle, _ = self._angles(xp, X)
            parts += [xp.where(xp.isnan(angle), 0.0, wave(angle)) for wave in (xp.cos, xp.sin)]
        if self.looked_up:
            starts = xp.asarray(self._starts, device=X.device)
            cells = xp.take(X, xp.asarray(self.looked_up, device=X.device), axis=-1)
            gap = xp.isnan(cells)
            places = starts[:-1] + xp.astype(xp.where(gap, 0.0, cells), xp.int64)
            parts.append(gather(xp, self.entries, xp.where(gap, starts[1:] - 1, places)))
        return xp.concat(parts, axis=-1) if len(parts) > 1 else parts[0]

    def pull_back(self, xp: Namespace, X: Array, G: Array) -> Array:
        """Turn ``(..., r, m, e)`` derivatives by the features into ``(..., r, m, n)`` by X."""
        first, count = self.plain.features, len(self.cycles)
        result = self.plain.pull_back(xp, X, G[..., :first])
        if not self.cycles:
            return result
        angle, speed = self._angles(xp, X[..., None, :])
        by_cosine = G[..., first : first + count]
        by_sine = G[..., first + count : first + 2 * count]
        by_angle = by_sine * xp.cos(angle) - by_cosine * xp.sin(angle)
        by_date = xp.where(xp.isnan(angle), 0.0, by_angle * speed)
        dates = np.equal.outer([j for j, _ in self.cycles], np.arange(X.shape[-1]))
        return result + by_date @ xp.asarray(dates.astype(float), device=X.device)

    @cached_property
    def _starts(self) -> HostArray:
        columns = self.plain.schema.columns
        return np.cumsum([0, *(len(columns[j].levels) + 2 for j in self.looked_up)])

    def _angles(self, xp: Namespace, X: Array) -> tuple[Array, Array]:
        """The phase of each cycle, and its derivative."""
        columns, periods = zip(*self.cycles, strict=True)
        period = xp.asarray(periods, dtype=xp.float64, device=X.device)
        seconds = xp.take(X, xp.asarray(columns, device=X.device), axis=-1)
        seconds = xp.where(xp.isinf(seconds), math.nan, seconds)
        speed = 2 * math.pi / period
        return xp.remainder(seconds, period) * speed, speed


class Roles(NamedTuple):
    """What each of e features is.

    Attributes
    ----------
    blocks
        Integers from 0, equal for features that matter together, such as a category's.
    steps
        For a flag or a one-hot feature, the factor that scales it; NaN for a number.
    levels
        Whether it is the number of a level, which has no order.
    """

    blocks: HostArray
    steps: HostArray
    levels: HostArray


class Features:
    """Fits a `TableEncoder`, and encodes the training rows without giving their targets away.

    The target statistics are each level's means of the ``(rows, k)`` `signals`, or zero without
    those. A training row's come from other rows (cross-fitting).
    """

    def __init__(
        self, table: Table, sample: HostArray, units: HostArray | None, signals: HostArray | None
    ) -> None:
        schema = table.data.schema
        self._crossed: dict[int, HostArray] = {}
        plain = PlainEncoder.fitted(schema, sample)
        cycles = tuple(_cycles(schema, sample))
        looked_up: list[int] = []
        entries: list[HostArray] = []
        for j in schema.categories:
            levels = len(schema.columns[j].levels)
            if levels > _FEW_LEVELS:
                for whole, crossed in _statistics(table, j, units, signals):
                    self._crossed[plain.features + 2 * len(cycles) + len(entries)] = crossed
                    entries.append(whole)
            elif levels > 2:
                entries.append(np.arange(levels + 2.0))
            looked_up += [j] * (len(entries) - len(looked_up))
        self.encoder = TableEncoder(plain, cycles, tuple(looked_up), np.concatenate([[], *entries]))

    def of_training(self, X: HostArray, rows: HostArray) -> HostArray:
        """The features of the table's `rows`, whose inputs are X."""
        features: HostArray = self.encoder.encode(np, X)
        for place, crossed in self._crossed.items():
            features[:, place] = crossed[rows]
        return features

    @property
    def with_statistics(self) -> HostArray:
        """``(e,)``, whether each feature is of a category that has target statistics."""
        sources = self.encoder.sources
        return np.isin(sources, sources[list(self._crossed)])

    def roles(self) -> Roles:
        """Describe the features."""
        encoder, plain = self.encoder, self.encoder.plain
        schema, flags = plain.schema, sum(column.missing for _, column in plain.schema.special)
        circles = plain.blocks.max() + 1 + np.tile(np.arange(len(encoder.cycles)), 2)
        blocks = np.r_[
            plain.blocks, circles, len(encoder.sources) + np.arange(len(encoder.looked_up))
        ]
        steps = np.full(len(blocks), np.nan)
        levels = np.zeros(len(blocks), bool)
        steps[plain.features - flags : plain.features] = 2.0
        for j in schema.categories:
            (own,) = np.nonzero(plain.sources[: plain.features - flags] == j)
            steps[own] = (8**0.5, 0.0) if len(own) == 2 else 2.0  # of two, one says it all
            if 2 < len(schema.columns[j].levels) <= _FEW_LEVELS:
                place = len(blocks) - len(encoder.looked_up) + encoder.looked_up.index(j)
                blocks[place], steps[place], levels[place] = blocks[own[0]], 1.0, True
        return Roles(np.unique(blocks, return_inverse=True)[1], steps, levels)


def _cycles(schema: Schema, sample: HostArray) -> list[tuple[int, float]]:
    """The calendar's periods that a column of dates passes through twice, at several phases."""
    found = []
    for j, column in schema.special:
        if column.kind == "datetime" and not column.period:
            seconds = sample[~np.isnan(sample[:, j]), j]
            for period in _CALENDAR if len(seconds) else ():
                if np.ptp(seconds) >= 2 * period and len(np.unique(seconds % period)) > 2:
                    found.append((j, period))
    return found


def _statistics(
    table: Table, j: int, units: HostArray | None, signals: HostArray | None
) -> list[tuple[HostArray, HostArray]]:
    """Features of a category, each as its entries, and as cross-fitted for each training row."""
    levels = len(table.data.schema.columns[j].levels)
    cells = np.concatenate([table.take(rows).X[:, j] for rows in table.in_order()])
    codes = np.nan_to_num(cells, nan=levels + 1).astype(np.int64)
    _, weights = table.targets(np.arange(table.rows))
    signals = np.zeros_like(weights) if signals is None else signals
    signals = signals[:, np.argsort(-signals.var(axis=0), kind="stable")[:_STATISTICS]]
    signals = np.clip(signals, *np.quantile(signals, [0.002, 0.998], axis=0))
    signals = signals - np.average(signals, axis=0, weights=weights[:, 0])
    draws = np.random.default_rng(0).permutation(table.rows) % _CROSS_FOLDS
    fold = draws if units is None else np.where(units < 0, draws, draws[units])

    def tabulate(used: HostArray) -> HostArray:
        counts = np.bincount(codes, used, levels + 2)
        means = [_shrunk_means(codes, signal, used, counts) for signal in signals.T]
        return np.array([*means, np.log1p(counts * weights.sum() / max(used.sum(), 1e-300))])

    parts = np.array([tabulate(weights[:, 0] * (fold != i)) for i in range(_CROSS_FOLDS)])
    return list(zip(tabulate(weights[:, 0]), parts[fold, :, codes].T, strict=True))


def _shrunk_means(
    codes: HostArray, signal: HostArray, weights: HostArray, counts: HostArray
) -> HostArray:
    """Each level's mean, shrunk as a random effect whose variance is found by moments."""
    sums = np.bincount(codes, weights * signal, len(counts))
    squares = weights * signal**2
    products = np.sum(sums**2) - weights @ squares  # of pairs of rows that share a level
    pairs = np.sum(counts**2) - weights @ weights
    variance = squares.sum() / max(weights.sum(), 1e-300)
    share = np.clip(products / max(pairs * variance, 1e-300), 0.01, 0.9)
    return np.asarray(sums / (counts + (1 - share) / share))
