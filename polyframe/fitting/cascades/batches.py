"""Dealing a table's rows to the members of an ensemble."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import host
from polyframe.fitting.cascades.encoding import Knots, Squashing
from polyframe.fitting.cascades.recipe import FEWEST_STEPS, Recipe
from polyframe.fitting.cascades.table import Table

_BUFFER, _SAMPLE = 2**26, 2**22
"""Cells that are on the backend at once, and from which the scaling is found."""
_RUN = 64
"""Consecutive rows that are read together from a larger table."""
_MOST_HELD, _FEWEST_HELD = 10_000, 4


class Batches:
    """Encodes rows as `Network` takes them. Members 2i and 2i + 1 hold out the same fold.

    Attributes
    ----------
    held
        ``(folds, r, columns)`` validation rows on the host, or None.
    size, steps
        The rows in a batch, and the batches in an epoch.
    """

    def __init__(
        self,
        backend: Backend,
        table: Table,
        validation: float | Table,
        *,
        plan: Recipe,
        profiles: bool,
        dtype: str,
        seed: int,
    ) -> None:
        self._backend, self._table, self._dtype, self._seed = backend, table, dtype, seed
        self._members, rows, random = plan.members, table.rows, np.random.default_rng(seed)
        folds, size = -(-plan.members // 2), plan.batch
        share = 0.0 if isinstance(validation, Table) else validation
        held_rows, self._barred = _folds(table, share, folds, random)
        validated = isinstance(validation, Table) or held_rows.size

        count = min(rows, max(_SAMPLE // table.inputs, 1000), 100_000)
        sample = table.take(np.sort(random.choice(rows, count, replace=False)))[0]
        self.squashing = Squashing.fitted(sample, table.high - table.low, plan.length(rows))
        self.knots = Knots.fitted(self.squashing(np, sample)) if profiles and validated else None

        self.held = None
        if isinstance(validation, Table):
            held = self._encode(validation, np.arange(validation.rows))
            self.held = np.broadcast_to(held, (folds, *held.shape))
        elif validated:
            self.held = np.stack([self._encode(table, fold) for fold in held_rows])
        self._buffers = -(-rows * self._encode(table, np.arange(1)).size // _BUFFER)
        each = (rows - max(map(len, self._barred))) // self._buffers
        self._each = max(round(each / size), FEWEST_STEPS)
        self.size = min(size, max(each // self._each, 32), each)
        self.steps = self._each * self._buffers

    def epoch(self, number: int) -> Iterator[tuple[Array, Array]]:
        """Lots of rows on the backend, each with its ``(members, batches, size)`` order."""
        random = np.random.default_rng([self._seed, number])
        if self._buffers == 1:
            yield self._whole, self._order(random, np.arange(self._table.rows))
            return
        for runs in np.array_split(random.permutation(-(-self._table.rows // _RUN)), self._buffers):
            rows = (np.sort(runs)[:, None] * _RUN + np.arange(_RUN)).ravel()
            rows = rows[rows < self._table.rows]
            yield self._backend.asarray(self._encode(self._table, rows)), self._order(random, rows)

    @cached_property
    def _whole(self) -> Array:
        return self._backend.asarray(self._encode(self._table, np.arange(self._table.rows)))

    def _order(self, random: np.random.Generator, rows: Array) -> Array:
        free = [np.flatnonzero(~np.isin(rows, fold, kind="table")) for fold in self._barred]
        orders = (random.permutation(free[member // 2]) for member in range(self._members))
        shape = self._each, self.size
        return self._backend.asarray(np.stack([np.resize(order, shape) for order in orders]))

    def _encode(self, source: Table, rows: Array) -> Array:
        table = self._table

        def encode(part: Array) -> Array:
            X, Y, weights = source.take(part)
            columns = [self.squashing(np, X)]
            if self.knots is not None:
                columns += self.knots.locate(np, columns[0])[:2]
            if table.classes is None:
                Y = (Y - table.mean) / np.where(table.spread > 0, table.spread, 1)
            return np.hstack([*columns, Y, weights / source.mean_weight], dtype=self._dtype)

        encoded, done = np.empty((len(rows), encode(rows[:1]).size), self._dtype), 0
        for part in host().map(encode, source.parts(rows)):
            encoded[done : (done := done + len(part))] = part
        return encoded


def _folds(
    table: Table, share: float, folds: int, random: np.random.Generator
) -> tuple[Array, list[Array]]:
    """The ``(folds, r)`` rows to validate on, and for each fold the rows not to train on.

    A held row's copies would give its target away. A row with very many is never held out.
    """

    def draw(rows: int) -> Array:
        count = min(round(share * rows), _MOST_HELD, max(rows - 1, 0))
        count *= count >= _FEWEST_HELD or share > 0.1
        return np.resize(random.choice(rows, min(folds * count, rows), False), (folds, count))

    if not share or (originals := table.originals()) is None:
        return (held := draw(table.rows)), list(held)
    copies = np.bincount(originals)
    (free,) = np.nonzero((copies > 0) & (copies < table.rows / 20))
    held = free[draw(len(free))]
    return held, [np.flatnonzero(np.isin(originals, fold)) for fold in held]
