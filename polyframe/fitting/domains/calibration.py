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
_FAVOUR = 5.0
"""A doubted row is this many times likelier to be a probe, since the edge runs among those."""
_LOT = 2**35
"""The products of a probe's cell and a row's that make one step of the progress bar."""


def choose_probes(
    sample: Sample, occurrences: Array, doubts: Array, coverage: float
) -> tuple[Array, Array]:
    """The sites to score, by systematic importance sampling, and the rows that each stands for."""
    xp = sample.backend.xp
    count = max(math.ceil(_OUTSIDE / min(1 - coverage, 0.01)), min(sample.size // 10, _MOST))
    favour = 1 + (_FAVOUR - 1) * xp.clip(doubts / 2, max=1.0)
    rates = xp.ones_like(favour)
    if float(xp.sum(occurrences)) > count:
        rates = xp.clip(favour * (count / xp.sum(occurrences * favour)), max=1.0)
    totals = xp.cumulative_sum(occurrences * rates)
    steps = xp.arange(round(float(totals[-1])), dtype=xp.float64, device=sample.backend.device)
    sites = xp.clip(xp.searchsorted(totals, steps + 0.5), max=sample.size - 1)
    return sites, 1 / xp.take(rates, sites)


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
    """The ``(r, 4)`` misfits of the `probes`, each among `count` neighbours of other folds."""
    backend, xp = sample.backend, sample.backend.xp
    step = max(2 * backend.chunk // (sample.rows.shape[1] + count**2), 600)

    def scored(sites: Array, search: Search) -> Array:
        def block(sites: Array) -> Array:
            X = xp.take(sample.rows, sites[:, 0], axis=0)
            return reference.misfits(reference.rebuild(X, search(X, count + 1), left_out))

        return by_rows(xp, block, [sites[:, None]], step, backend)

    def among(rest: Array) -> Search:
        search = backend.search(xp.take(sample.rows, rest, axis=0))
        return lambda X, count: gather(xp, rest, search(X, min(count, rest.shape[0])))

    if folds is None:
        lots = 1 + probes.shape[0] * math.prod(sample.rows.shape) // _LOT
        lot_of = np.arange(probes.shape[0]) * lots // probes.shape[0]
    else:
        lots, lot_of = FOLDS, backend.to_numpy(xp.take(folds, probes))
    found = np.empty((probes.shape[0], 4))
    for lot in counting(lots, "scoring left-out rows", progress):
        if (chosen := lot_of == lot).any():
            search = sample.search if folds is None else among(xp.nonzero(folds != lot)[0])
            found[chosen] = backend.to_numpy(scored(probes[backend.asarray(chosen)], search))
    return found


def edges(misfits: HostArray, weights: HostArray, coverage: float, size: int) -> HostArray:
    """``(4,)`` limits of the misfits, within which lies the share `coverage` of fresh points.

    This is weighted conformal prediction: a fresh score is as likely to fall in any gap between
    the left-out ones. The first three kinds refuse equally many, and the last only what no row
    comes near. Gross outliers do not count.
    """
    sound = np.all(misfits <= [gross_limit(kind, weights, size) for kind in misfits.T], axis=1)
    misfits, distances, weights = misfits[sound, :3], misfits[sound, 3], weights[sound]
    outside = (1 - coverage) * (weights.sum() + weights.mean())
    apart = np.array([_exceeded_by(kind, weights, outside / 3) for kind in misfits.T])
    together = apart + _exceeded_by(np.max(misfits - apart, axis=1), weights, outside)
    return np.append(together, _exceeded_by(distances, weights, 0.0))


def _exceeded_by(logs: HostArray, weights: HostArray, outside: float) -> float:
    """The value that leaves this much of the logarithms' weight `outside`.

    Past the largest, the tail is taken to be exponential, and is followed for a factor of 10.
    """
    order = np.argsort(-logs)
    top, totals = logs[order], np.cumsum(weights[order])
    if outside >= totals[0]:
        return float(np.interp(outside, totals, top)) + 1e-9
    tail = top[: max(len(top) // 10, 3)]
    rarity = -np.log(max(outside / totals[0], 0.1))
    return float(top[0] + rarity * np.median(tail - tail[-1])) + 1e-9
