"""Approximate neighbour search by inverted lists.

The sample is split into cells by k-means, and a query screens only the cells with the nearest
centres. How many is measured on the sample itself, against the exact search.
"""

import math
from itertools import pairwise

import numpy as np

from polyframe.backend.arrays import HostArray, by_rows
from polyframe.backend.choice import host
from polyframe_numpy.search.screening import LANES, Screen

_RECALL, _COUNT, _PROBES = 0.99, 32, 256
"""The share of so many neighbours that so many probes must find. It leaves a margin over 0.98."""
_TRAINING, _STEPS = 24, 4
"""The centres are fitted to so many rows for each, in so many of Lloyd's steps."""


class InvertedLists:
    """An approximate `Search` of the float64 ``(N, n)`` sample."""

    def __init__(self, sample: HostArray) -> None:
        total = len(sample)
        random = np.random.default_rng(0)
        cells = math.isqrt(total // 2)
        centres = _centres(sample[random.choice(total, _TRAINING * cells, replace=False)], cells)
        self._centres = Screen(centres)
        homes = self._centres(sample, 1)[:, 0]

        # Each cell is laid out in a random order, and padded to whole vectors.
        sizes = np.bincount(homes, minlength=len(centres))
        padding = np.repeat(np.arange(len(centres)), -sizes % LANES)
        slots = np.r_[homes, padding]
        self._screen = Screen(sample, np.argsort(slots + random.random(len(slots)) / 2))
        self._starts = np.r_[0, np.cumsum(sizes + -sizes % LANES)].tolist()

        probes = sample[random.choice(total, _PROBES, replace=False)]
        needed = homes[self._screen(probes, _COUNT + 1)[:, 1:]]
        ranks = np.argsort(self._centres(probes, len(centres)), axis=1)
        self._visits = int(np.quantile(np.take_along_axis(ranks, needed, axis=1), _RECALL)) + 2

    def __call__(self, X: HostArray, count: int) -> HostArray:
        visits = math.ceil(self._visits * max(count / _COUNT, 1) ** 0.75)
        if 2 * visits > len(self._starts):
            return self._screen(X, count)

        def block(X: HostArray) -> HostArray:
            queries, cells = self._screen.begin(X, count), self._centres(X, visits)
            # The nearest cell goes first, since its rows rule out most of the others.
            for chosen in (cells[:, :1], cells[:, 1:]):
                order = np.argsort(chosen, axis=None)
                asked = order // chosen.shape[1]
                bounds = np.searchsorted(chosen.ravel()[order], np.arange(len(self._starts)))
                for (first, last), cell in zip(
                    pairwise(bounds), pairwise(self._starts), strict=True
                ):
                    if first < last:
                        self._screen.scan(queries, asked[first:last], *cell)
            if (short := np.isinf(queries.distances[:, -1])).any():
                queries.found[short] = self._screen(X[short], count)
            return queries.found

        step = min(max(-(-len(X) // host().workers), 256), 2**14)
        return by_rows(np, block, [X], step, host())  # type: ignore[no-any-return]


def _centres(rows: HostArray, count: int) -> HostArray:
    """Lloyd's algorithm, from the first rows. A centre that is left with no row is dropped."""
    centres = rows[:count]
    for _ in range(_STEPS):
        homes = Screen(centres)(rows, 1)[:, 0]
        ends = np.cumsum(np.unique(homes, return_counts=True)[1])[:-1]
        centres = np.array([rows[cell].mean(axis=0) for cell in np.split(np.argsort(homes), ends)])
    return centres
