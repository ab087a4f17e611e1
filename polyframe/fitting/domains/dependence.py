"""Which rows must be left out together, so that one of them looks like a fresh point."""

import numpy as np

from polyframe.backend.arrays import Array, HostArray, gather
from polyframe.errors import InputError
from polyframe.fitting.domains.sample import Sample

FOLDS = 10
_STRETCHES = 4
"""A series is cut into few folds, so that most of each is far in time from the others."""
_PROBES, _STEPS = 96, 2048
_LAGS = (1, 8, 32)
_SHORTEST_RUN = 200
"""A series may jump, but on average only after so many rows."""


def folds_of_groups(sample: Sample, groups: HostArray, random: np.random.Generator) -> Array:
    """``(N,)``, the fold of each site, with each group in one fold."""
    backend = sample.backend
    dealt = random.permutation(groups.max() + 1) % FOLDS
    folds = dealt[groups[backend.to_numpy(sample.sources)]]
    if sample.size - np.bincount(folds).max() < 3:
        raise InputError(
            "`groups` puts nearly all distinct rows in one group, so it cannot be left out; pass "
            "more groups, or none"
        )
    return backend.asarray(folds)


def folds_of_series(sample: Sample) -> Array | None:
    """``(N,)`` folds for blocked cross-validation if the rows are a series, or else None.

    In a series, the distance between rows grows with their lag (the variogram), and seldom jumps.
    So it does along a curve that is listed in order, whose fresh points lie between its rows. But
    that is smooth, and never comes back to where it has been.
    """
    backend, xp, size = sample.backend, sample.backend.xp, sample.size
    if size < 4 * _LAGS[-1]:
        return None
    in_order = xp.argsort(sample.sources, stable=False)

    def apart(count: int, *lags: int) -> HostArray:
        starts = np.linspace(0, size - max(lags) - 1, min(count, size - max(lags))).astype(int)
        sites = gather(xp, in_order, backend.asarray(starts[:, None] + [0, *lags]))
        return backend.to_numpy(sample.distances(sites[:, 0], sites[:, 1:]))  # type: ignore[no-any-return]

    step, near, far, unrelated = np.median(apart(_PROBES, *_LAGS, size // 3), axis=0)
    if step > 0.65 * near:
        return None
    steps = apart(_STEPS, 1)
    jumps = steps > max(0.7 * unrelated, 2 * np.quantile(steps, 0.9))
    if jumps.mean() > 1 / _SHORTEST_RUN:
        return None

    times = xp.argsort(in_order, stable=False)
    folds = times * _STRETCHES // size
    return folds if far < 2.4 * near or _returns(sample, times) else None


def _returns(sample: Sample, times: Array) -> bool:
    """Whether the rows of a middle stretch lie nearest to others than those just past its ends."""
    backend, xp = sample.backend, sample.backend.xp
    phases = xp.abs(xp.astype(times, xp.float64) / sample.size - 0.5)
    (held,), (rest,) = xp.nonzero(phases < 0.05), xp.nonzero(phases >= 0.05)
    held = held[:: -(-held.shape[0] // _PROBES)]
    nearest = backend.search(xp.take(sample.rows, rest, axis=0))(
        xp.take(sample.rows, held, axis=0), 1
    )
    found = backend.to_numpy(xp.take(phases, xp.take(rest, nearest[:, 0])))
    return bool(np.mean(found > 0.075) > 0.5)


def repeats_by_chance(sample: Sample) -> bool:
    """Whether fresh points would coincide with rows, as counts and categories do.

    If not, equal rows are copies of one observation. Rows that coincide by chance lie on a
    lattice, on which many of them are exactly equally far from their nearest neighbours.
    """
    backend, xp = sample.backend, sample.backend.xp
    (repeated,) = xp.nonzero(sample.counts > _copies(sample))
    if sample.jitter or repeated.shape[0] < 3:
        return False
    probes = repeated[:: -(-repeated.shape[0] // _PROBES)]
    steps = backend.to_numpy(sample.distances(probes, sample.nearest(probes, 2)[:, 1:]))
    ties = np.isclose(steps, steps.T, rtol=1e-5, atol=0).sum(axis=1)
    return bool(np.median(ties) >= 3)


def repeats(sample: Sample, by_chance: bool) -> Array:
    """``(N,)``, how many independent rows each site stands for. The usual copies stand for one."""
    xp, counts = sample.backend.xp, sample.counts
    if by_chance:
        return counts / _copies(sample)
    return xp.clip(counts / xp.sort(counts, stable=False)[sample.size // 2], min=1.0)


def _copies(sample: Sample) -> int:
    """How many times the whole table was given."""
    if float(sample.backend.xp.min(sample.counts)) == 1:
        return 1
    return int(np.gcd.reduce(sample.backend.to_numpy(sample.counts).astype(np.int64)))
