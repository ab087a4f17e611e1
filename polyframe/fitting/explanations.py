"""What each of the caller's columns does to a function, found from the function's values.

So it serves any model, and categories, missing cells and steps need no special care.
"""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import permutations
from typing import TypeAlias

import numpy as np

from polyframe.backend.arrays import Array, HostArray, by_rows, gather
from polyframe.operators.base import Function

Shortcut: TypeAlias = Callable[[Array, Array], Array]

_SAMPLED = 128
"""Training rows that a model keeps, to stand for its data."""
_EVALUATIONS = 64
"""Of the function, for each explained row. Two orders of many columns need more."""
_SHUFFLES = 1024
"""Pairs of rows, at most, that exchange a column to measure its importance."""


def sample_rows(X: HostArray) -> HostArray:
    """A few of the training rows, in the form that `Schema.read` gives, for an `Explainer`."""
    rows = np.random.default_rng(0).choice(len(X), min(len(X), _SAMPLED), replace=False)
    return np.asarray(X[np.sort(rows)], float)


class Explainer:
    """Shapley values and Sobol's total effects of a function, given a sample of its inputs.

    The Shapley values come from walks from a central row to the query, one column at a time. Each
    order of the columns is also walked backwards (antithetic sampling), which is exact unless three
    or more columns interact. A function that can estimate them more quickly gives that `shortcut`,
    which maps ``(r, n)`` rows and the central row to ``(r, m, n)``.
    """

    def __init__(self, function: Function, sample: Array, shortcut: Shortcut | None) -> None:
        self._shortcut = shortcut
        self._function = function
        self._backend = backend = function.backend
        self._sample = sample
        self._block = max(4 * backend.chunk // function.block_width, 1)
        self._centre = backend.asarray(_central_row(backend.to_numpy(sample), function))
        self._turns = _turns(function.inputs)

    @cached_property
    def baseline(self) -> Array:
        """``(m,)``, the mean of the function over the sample."""
        return self._backend.xp.mean(self._values(self._sample), axis=0)

    def contributions(self, X: Array) -> Array:
        """Map ``(..., r, n)`` to ``(..., r, m * n)``. Each column's have mean 0 in the sample."""
        xp = self._backend.xp
        rows = xp.reshape(xp.astype(X, xp.float64), (math.prod(X.shape[:-1]), X.shape[-1]))
        found = self._shapley(rows) - self._mean_shapley
        return xp.astype(xp.reshape(found, (*X.shape[:-1], found.shape[-1])), X.dtype)

    @cached_property
    def importances(self) -> HostArray:
        """``(n,)`` shares of the root mean square changes as each column comes from another row."""
        backend, xp = self._backend, self._backend.xp
        rows, n = self._sample.shape
        pairs = np.arange(rows * max(min(_SHUFFLES, 16 * _SHUFFLES // n) // rows, 1))
        first, second = pairs % rows, (pairs + 1 + pairs // rows + rows // 2) % rows
        own, other = (gather(xp, self._sample, backend.asarray(i)) for i in (first, second))
        before = self._values(own)
        columns = xp.arange(n, device=backend.device)
        changes = []
        for j in range(n):
            after = self._values(xp.where(columns == j, other, own))
            changes.append(xp.mean((after - before) ** 2, axis=0))
        squares = backend.to_numpy(xp.stack(changes))
        totals = squares.sum(axis=0)  # outputs have an equal say, whatever their units
        sizes: HostArray = np.sqrt(np.sum(squares / np.where(totals > 0, totals, 1), axis=1))
        return sizes / (sizes.sum() or 1.0)

    @cached_property
    def _mean_shapley(self) -> Array:
        return self._backend.xp.mean(self._shapley(self._sample), axis=0)

    def _values(self, X: Array) -> Array:
        return by_rows(self._backend.xp, self._function.block_values, [X], self._block)

    def _shapley(self, X: Array) -> Array:
        """Map ``(r, n)`` to ``(r, m * n)``, which add up to the change from the central row."""
        if self._shortcut is not None:
            step = self._block // (4 * self._function.outputs)
            return by_rows(self._backend.xp, self._completed, [X], step, self._backend)
        orders, n = self._turns.shape
        return by_rows(self._backend.xp, self._walked, [X], self._block // (orders * (n + 1)))

    def _completed(self, X: Array) -> Array:
        """The shortcut's estimates, with what they miss shared out in proportion to their sizes."""
        assert self._shortcut is not None
        xp = self._backend.xp
        found = self._shortcut(X, self._centre)
        values = self._function.block_values(xp.concat([self._centre[None, :], X]))
        missed = values[1:, :] - values[:1, :] - xp.sum(found, axis=-1)
        sizes = xp.abs(found) + 1e-300
        found = found + missed[..., None] * (sizes / xp.sum(sizes, axis=-1, keepdims=True))
        return xp.reshape(found, (X.shape[0], found.shape[1] * found.shape[2]))

    def _walked(self, X: Array) -> Array:
        backend, xp = self._backend, self._backend.xp
        rows, m = X.shape[0], self._function.outputs
        orders, n = self._turns.shape
        turns = backend.asarray(self._turns)

        def visit(stops: Array) -> Array:
            """The ``(r, stops, m)`` values, once so many columns of each order are the query's."""
            moved = gather(xp, turns, stops[:, 0] // (n + 1)) < stops % (n + 1)
            mixed = xp.where(moved, X[:, None, :], self._centre)
            found = self._function.block_values(xp.reshape(mixed, (rows * stops.shape[0], n)))
            return xp.reshape(found, (rows, stops.shape[0], m))

        stops = xp.arange(orders * (n + 1), device=backend.device)[:, None]
        values = by_rows(xp, visit, [stops], self._block).mT
        before = backend.asarray((self._turns + (n + 1) * np.arange(orders)[:, None]).ravel())
        steps = xp.take(values, before + 1, axis=-1) - xp.take(values, before, axis=-1)
        return xp.reshape(xp.mean(xp.reshape(steps, (rows, m, orders, n)), axis=2), (rows, m * n))


def _turns(n: int) -> HostArray:
    """``(orders, n)``: when each column moves. All orders if they are few, else reversed pairs."""
    if n <= 3:
        return np.array(list(permutations(range(n))))
    random = np.random.default_rng(0)
    forward = np.array([random.permutation(n) for _ in range(max(_EVALUATIONS // (2 * n + 2), 1))])
    return np.concatenate([forward, n - 1 - forward])


def _central_row(sample: HostArray, function: Function) -> HostArray:
    """The median of each column, or a category's commonest level."""
    ordered = np.sort(sample, axis=0)  # NaN sorts last
    known = np.count_nonzero(~np.isnan(sample), axis=0)
    row: HostArray = ordered[known // 2, np.arange(sample.shape[1])]
    for j in function.schema.categories:
        levels, counts = np.unique(sample[:, j], return_counts=True)
        row[j] = levels[counts.argmax()]
    return row
