"""Placing the edge of a domain, by scoring sample rows as if they were fresh."""

import math

import numpy as np

from polyframe.backend.arrays import Array, HostArray, by_rows, gather
from polyframe.backend.neighbours import Search
from polyframe.fitting.domains.dependence import FOLDS
from polyframe.fitting.domains.misfits import Reference
from polyframe.fitting.domains.outliers import gross_limit
from polyframe.fitting.domains.sample import Sample
from polyframe.progress import counting

_OUTSIDE, _MOST = 12, 8192
"""The probes should have this many outside. A large sample gets more of them, up to a limit."""


def choose_probes(sample: Sample, repeats: Array, coverage: float, by_chance: bool) -> Array:
    """The sites to score. If rows coincide by chance, a site is drawn as often as it occurs."""
    xp = sample.backend.xp
    count = max(math.ceil(_OUTSIDE / min(1 - coverage, 0.01)), min(sample.size // 10, _MOST))
    if not by_chance:
        return sample.evenly(count)
    given = int(xp.sum(repeats))
    count = min(count, given)
    steps = sample.backend.asarray((np.arange(count) + 0.5) * given / count)
    return xp.searchsorted(xp.cumulative_sum(repeats), steps)


def left_out_misfits(
    sample: Sample,
    reference: Reference,
    probes: Array,
    *,
    count: int,
    folds: Array | None,
    left_out: float,
    progress: bool,
) -> HostArray:
    """The ``(r, 2)`` misfits of the `probes` among `count` neighbours of other folds."""
    backend, xp = sample.backend, sample.backend.xp

    def scored(sites: Array, search: Search) -> HostArray:
        def block(sites: Array) -> Array:
            X = xp.take(sample.rows, sites[:, 0], axis=0)
            return reference.misfits(reference.hulls(X, search(X, count + 1), left_out))

        step = max(2 * backend.chunk // (sample.rows.shape[1] + count**2), 600)
        return backend.to_numpy(by_rows(xp, block, [sites[:, None]], step, backend))  # type: ignore[no-any-return]

    def among(rest: Array) -> Search:
        search = backend.search(xp.take(sample.rows, rest, axis=0))
        return lambda X, count: gather(xp, rest, search(X, min(count, rest.shape[0])))

    found = []
    if folds is None:
        lots = 1 + probes.shape[0] * math.prod(sample.rows.shape) // 2**35
        for lot in counting(lots, "scoring left-out rows", progress):
            found.append(scored(probes[lot::lots], sample.search))
        return np.concatenate(found)

    for fold in counting(FOLDS, "scoring left-out rows", progress):
        held = probes[xp.take(folds, probes) == fold]
        if held.shape[0]:
            found.append(scored(held, among(xp.nonzero(folds != fold)[0])))
    return np.concatenate(found)


def edges(misfits: HostArray, coverage: float, size: int) -> tuple[float, float]:
    """Limits for both kinds of misfit, within which lies the share `coverage` of fresh points.

    This is conformal prediction: a fresh score is as likely to fall in any gap between the
    left-out ones. Both kinds refuse equally many. Gross outliers do not count.
    """
    limits = [gross_limit(column, size) for column in misfits.T]
    misfits = misfits[np.all(misfits <= limits, axis=1)]
    outside = (1 - coverage) * (len(misfits) + 1)
    apart = np.array([_exceeded_by(column, outside / 2) for column in misfits.T])
    partly, wholly = apart + _exceeded_by(np.max(misfits - apart, axis=1), outside)
    return float(partly), float(wholly)


def _exceeded_by(logs: HostArray, gaps: float) -> float:
    """The value over which lie so many of the gaps between the sorted logarithms.

    Past the largest, the tail is taken to be exponential.
    """
    top = np.sort(logs)[::-1]
    if gaps >= 1:
        return float(np.interp(gaps - 1, np.arange(len(top)), top)) + 1e-9
    tail = top[: max(len(top) // 10, 3)]
    return float(top[0] - np.log(max(gaps, 0.1)) * np.median(tail - tail[-1])) + 1e-9
