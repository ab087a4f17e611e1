"""A stronger U than `Contrasts`, for smooth kernels, many inputs and gradients.

A group of nearby rows is conditioned together on a few hundred earlier ones, so that one Cholesky
factor serves them all: the block Vecchia approximation.
"""

import array_api_extra as xpx
import numpy as np

from polyframe.backend.arrays import Array, HostArray, gather, join
from polyframe.backend.kriging import JITTER
from polyframe.backend.ordering import coarse_to_fine
from polyframe.errors import FactorisationError
from polyframe.operators.splines.iterative.field import Field
from polyframe.operators.splines.observations import Observations
from polyframe.operators.splines.sources import picking

_ASKED = 64
"""The neighbours that each member proposes."""


class Blocks:
    """U, for groups of `size` observations, each given `count` others. `noise` is ``(k,)``."""

    def __init__(
        self, field: Field, observations: Observations, noise: Array, size: int, count: int
    ) -> None:
        backend, xp, k = field.backend, field.backend.xp, noise.shape[0]
        self._field, self._size = field, size
        order = _grouped(backend.to_numpy(observations.places), size)
        earlier = backend.earlier_search(gather(xp, observations.places, backend.asarray(order)))
        groups, width = -(-k // size), count + size
        step = size * max(2 * backend.chunk // width**2, 1)

        def factor(start: int) -> tuple[HostArray, Array]:
            near = backend.to_numpy(earlier(start, min(start + step, k), _ASKED))
            table = _table(near, start, size, count)
            columns = order[np.where(table < 0, table[:, count, None], table)]
            rows = backend.asarray(columns)
            own = xp.where(backend.asarray(table < 0), np.inf, gather(xp, noise, rows))
            return columns, self._contrasts(observations.take(backend, rows), own[..., None])

        columns = np.empty((groups, width), np.int64)
        self._entries = xp.empty((groups, size, width), dtype=xp.float64, device=backend.device)
        starts = range(0, k, step)
        for start, (some, entries) in zip(starts, backend.map(factor, starts), strict=True):
            span = slice(start // size, start // size + len(some))
            columns[span] = some
            self._entries = xpx.at(self._entries, (span, ...)).set(entries, xp=xp)
        self._pick = picking(backend, backend.asarray(columns.ravel()), k)

    def times(self, V: Array) -> Array:
        """U times ``(k, m)``."""
        xp, m = self._field.backend.xp, V.shape[1]
        picked = xp.reshape(self._pick.times(V), (self._entries.shape[0], -1, m))
        return xp.reshape(self._each(self._entries, picked), (-1, m))

    def transposed_times(self, V: Array) -> Array:
        """U' times a matrix."""
        xp, m = self._field.backend.xp, V.shape[1]
        spread = self._each(self._entries.mT, xp.reshape(V, (-1, self._size, m)))
        return self._pick.transposed_times(xp.reshape(spread, (-1, m)))

    def _each(self, left: Array, right: Array) -> Array:
        """The products of two stacks, shared among the workers."""
        backend, groups = self._field.backend, left.shape[0]
        step = -(-groups // backend.workers)
        parts = [(slice(start, min(start + step, groups)), ...) for start in range(0, groups, step)]
        return backend.xp.concat(list(backend.map(lambda part: left[part] @ right[part], parts)))

    def _contrasts(self, rows: Observations, noise: Array, jitter: float = JITTER) -> Array:
        """The ``(s, size, width)`` rows of U for a stack of groups, which follow their neighbours.

        With Q the precision under a free constant, and E the group's columns of the identity,
        U' U is Q E inv(E' Q E) E' Q.
        """
        backend, xp, size = self._field.backend, self._field.backend.xp, self._size
        width = noise.shape[1]
        origin = xp.mean(rows.places[:, -size:, :], axis=1, keepdims=True)
        eye = xp.eye(width, size, k=size - width, dtype=xp.float64, device=backend.device)
        try:
            matrix, ones = self._field.pinned(rows, noise, origin, jitter)
            solved = backend.cholesky(matrix)(join(xp, [eye, ones], -1))
            Q, mean = solved[..., :-1], solved[..., -1:]
            ridge = 1e3 * jitter * Q[:, -size:, :] * eye[-size:, :]
            Q = Q - mean * (ones.mT @ Q) / (ones.mT @ mean + 1e-300)
            return backend.cholesky(Q[:, -size:, :] + ridge)(Q.mT, half=True)
        except FactorisationError:
            if jitter > 1e-5:
                raise
        return self._contrasts(rows, noise, 100 * jitter)


def _grouped(places: HostArray, size: int) -> HostArray:
    """An order from coarse to fine, in which each run of `size` rows lies close together."""
    distinct, place = np.unique(places, axis=0, return_inverse=True)
    order = np.argsort(np.argsort(coarse_to_fine(distinct))[place], kind="stable")

    def halve(start: int, stop: int) -> None:
        if stop - start <= size:
            return
        rows = order[start:stop]
        widest = places[rows[:: 1 + len(rows) // 256]].std(axis=0).argmax()
        half = size * (-(-len(rows) // size) // 2)
        rows[:] = rows[np.argpartition(places[rows, widest], half)]
        halve(start, start + half)
        halve(start + half, stop)

    start = size
    while start < len(places):
        halve(start, min(2 * start, len(places)))
        start *= 2
    return order


def _table(near: HostArray, start: int, size: int, count: int) -> HostArray:
    """For each group from row `start` on: its neighbours, and then its members. -1 is for none.

    The members take turns to name their next nearest row from before the group.
    """
    rows = np.arange(start, start + len(near))
    members = np.append(rows, np.full(-len(near) % size, -1)).reshape(-1, size)
    never = 2**31 - 1
    near = np.concatenate([near, np.full((members.size - len(near), near.shape[1]), never)])
    named = near.reshape(len(members), size, -1).mT.reshape(len(members), -1)
    keys = np.sort(named << 32 | np.arange(named.shape[1]), axis=1)
    named, turn = keys >> 32, keys & never
    new = (named < members[:, :1]) & (np.diff(named, axis=1, prepend=-1) > 0)
    keys = np.sort(np.where(new, turn, never) << 32 | named, axis=1)[:, :count]
    return np.concatenate([np.where(keys >> 32 < never, keys & never, -1), members], axis=1)
