"""Changes to a table that leave what it says unchanged, for the tests of every ``fit_*``.

Each maps a `Table` and a random generator to the changed table. `CHANGES` suit any fit, and
`VALUE_CHANGES` those that have values. Judge a fit of the changed table on its own `queries`, and
on its first output.
"""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Table:
    """Rows X with values Y (None for a domain or an embedding), and fresh rows to judge on."""

    X: np.ndarray
    Y: np.ndarray | None
    queries: np.ndarray

    def mapped(self, function):
        return replace(self, X=function(self.X), queries=function(self.queries))

    def rows(self, index):
        return replace(self, X=self.X[index], Y=None if self.Y is None else self.Y[index])


def other_units(table, random):
    return table.mapped(lambda X: np.c_[1000 * X[:, 0], X[:, 1:]])


def far_origin(table, random):
    return table.mapped(lambda X: X + 1e5 * table.X.std(axis=0))


def turned(table, random):
    rotation = np.array([[1, 1], [-1, 1]]) / np.sqrt(2)
    return table.mapped(lambda X: np.c_[X[:, :2] @ rotation, X[:, 2:]])


def shuffled(table, random):
    return table.rows(random.permutation(len(table.X)))


def one_row_fewer(table, random):
    return table.rows(slice(1, None))


def missing_code_in_a_position(table, random):
    X = table.X.copy()
    X[random.integers(len(X)), 0] = -9999
    return replace(table, X=X)


def null_island(table, random):
    """Map coordinates in metres, with one row at (0, 0)."""
    table = table.mapped(lambda X: 1000 * X + 4e5)
    table.X[random.integers(len(table.X))] = 0
    return table


def appended_through_float32(table, random):
    twice = table.rows(np.tile(np.arange(len(table.X)), 2))
    for array in (twice.X, twice.Y):
        if array is not None:
            array[len(table.X) :] = array[len(table.X) :].astype(np.float32)
    return twice


def _jittered(table, random, times):
    repeated = table.rows(np.tile(np.arange(len(table.X)), times))
    return replace(repeated, X=repeated.X + random.normal(0, 1e-6, repeated.X.shape))


def read_twice(table, random):
    return _jittered(table, random, 2)


def read_three_times(table, random):
    return _jittered(table, random, 3)


def read_twelve_times(table, random):
    return _jittered(table, random, 12)


def constant_but_for_rounding(table, random):
    column = 14.62 + np.spacing(14.62) * random.integers(-2, 3, len(table.X))
    asked = np.full(len(table.queries), float(np.float32(14.62)))
    return replace(table, X=np.c_[table.X, column], queries=np.c_[table.queries, asked])


def irrelevant_input(table, random):
    """Harmless only to a fit that has values: it changes the dimension of a domain."""
    return table.mapped(lambda X: np.c_[X, random.random(len(X))])


def missing_code_in_values(table, random):
    Y = table.Y.copy()
    Y[random.choice(len(Y), max(len(Y) // 200, 1), replace=False)] = -999
    return replace(table, Y=Y)


def noisier_second_output(table, random):
    noise = random.normal(0, 3 * table.Y.std(), len(table.Y))
    return replace(table, Y=np.c_[table.Y, table.Y + noise])


def unrelated_second_output(table, random):
    last = table.X[:, -1]
    return replace(table, Y=np.c_[table.Y, np.sin(8 * last / last.std())])


CHANGES = [
    other_units,
    far_origin,
    turned,
    shuffled,
    one_row_fewer,
    missing_code_in_a_position,
    null_island,
    appended_through_float32,
    read_twice,
    read_three_times,
    read_twelve_times,
    constant_but_for_rounding,
]
VALUE_CHANGES = [
    irrelevant_input,
    missing_code_in_values,
    noisier_second_output,
    unrelated_second_output,
]
