"""More changes that should cost a fit little or nothing, beside those that the tests apply."""

from dataclasses import dataclass, replace

import numpy as np

from tests.harmless import Table


@dataclass(frozen=True)
class Case(Table):
    """A table whose first output is ``gain * clean + offset``, with an offset for each query."""

    weights: np.ndarray | None = None
    gain: float = 1.0
    offset: np.ndarray | float = 0.0

    def rows(self, index):
        weights = None if self.weights is None else self.weights[index]
        return replace(super().rows(index), weights=weights)


def tiny_units(case, random):
    return case.mapped(lambda X: 1e-9 * X)


def columns_reversed(case, random):
    return case.mapped(lambda X: X[:, ::-1].copy())


def in_float32(case, random):
    return case.mapped(lambda X: X.astype(np.float32))


def sorted_rows(case, random):
    key = case.X if case.Y is None else case.Y.reshape(len(case.Y), -1)
    return case.rows(np.argsort(key[:, 0]))


def column_given_twice(case, random):
    """Celsius beside Fahrenheit."""
    return case.mapped(lambda X: np.c_[X, 1.8 * X[:, 0] + 32])


def skewed_input(case, random):
    """A concentration in place of its logarithm."""
    middle, spread = np.median(case.queries[:, 0]), case.queries[:, 0].std()
    return case.mapped(
        lambda X: np.c_[np.exp(np.clip((X[:, 0] - middle) / spread, -9, 9)), X[:, 1:]]
    )


def ties(case, random):
    """Inputs written with few digits."""
    step = case.queries.std(axis=0) / 100 + 1e-300
    return case.mapped(lambda X: np.round(X / step) * step)


def rare_flag(case, random):
    """A column that is 0 in all but three rows."""
    flag = np.zeros(len(case.X))
    flag[random.choice(len(flag), 3, replace=False)] = 1
    return replace(case, X=np.c_[case.X, flag], queries=np.pad(case.queries, ((0, 0), (0, 1))))


def stuck_logger(case, random):
    """One row, written again until it is half of the table."""
    rows = len(case.X)
    return case.rows(np.r_[:rows, np.full(rows, random.integers(rows))])


def values_in_other_units(case, random):
    offset = 1e6 * case.offset + 1e11
    return replace(case, Y=1e6 * case.Y + 1e11, gain=1e6 * case.gain, offset=offset)


def _added(case, amounts):
    """Add to the first output."""
    Y = case.Y.copy()
    Y.reshape(len(Y), -1)[:, 0] += case.gain * amounts
    return replace(case, Y=Y)


def step_in_values(case, random):
    """A cliff along the first input. Only the queries well away from it are judged."""
    low, edge, high = np.quantile(case.queries[:, 0], [0.35, 0.5, 0.65])
    asked = case.queries[:, 0]
    heights = np.where((asked < low) | (asked > high), asked > edge, np.nan)
    stepped = _added(case, 1.0 * (case.X[:, 0] > edge))
    return replace(stepped, offset=case.offset + case.gain * heights)


def steep_trend(case, random):
    """A regional gradient, ten times the signal."""
    middle, spread = np.median(case.queries[:, 0]), case.queries[:, 0].std()
    trend = [10 * np.clip((X[:, 0] - middle) / spread, -9, 9) for X in (case.X, case.queries)]
    return replace(_added(case, trend[0]), offset=case.offset + case.gain * trend[1])


def level_shifts_between_tracks(case, random):
    """Each of 30 strips was measured with a bias of its own, 2% of the signal."""
    strips = np.argsort(np.argsort(case.X[:, 0])) * 30 // len(case.X)
    return _added(case, random.normal(0, 0.02, 30)[strips])


def _weighted(case, weights):
    return replace(case, weights=weights * (1 if case.weights is None else case.weights))


def survey_weights(case, random):
    """Each row stands for about a million people."""
    return _weighted(case, 1e6 * random.uniform(0.8, 1.2, len(case.X)))


def heavy_weights(case, random):
    """Three rows weigh a thousand times as much as the others."""
    weights = np.ones(len(case.X))
    weights[random.choice(len(weights), 3, replace=False)] = 1000
    return _weighted(case, weights)


def junk_of_weight_zero(case, random):
    rows = len(case.X)
    longer = case.rows(np.r_[:rows, : rows // 10])
    longer.X[rows:], longer.Y[rows:] = np.nan, -999
    return _weighted(longer, 1.0 * (np.arange(len(longer.X)) < rows))


CHANGES = [
    tiny_units,
    columns_reversed,
    in_float32,
    sorted_rows,
    column_given_twice,
    skewed_input,
    ties,
    rare_flag,
    stuck_logger,
]
VALUE_CHANGES = [
    values_in_other_units,
    step_in_values,
    steep_trend,
    level_shifts_between_tracks,
    survey_weights,
    heavy_weights,
    junk_of_weight_zero,
]
