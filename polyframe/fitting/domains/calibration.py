"""Placing the edge of a domain, by scoring each row as if it were fresh."""

import math

import numpy as np

from polyframe.backend.arrays import Array, by_rows
from polyframe.backend.choice import host
from polyframe.backend.memory import require_memory
from polyframe.data import Schema
from polyframe.fitting.domains.sample import Sample
from polyframe.operators.manifolds.calibrated import CalibratedDomain, misfits, ratios
from polyframe.operators.manifolds.finders import Measure, Nearest
from polyframe.operators.manifolds.neighbourhoods import Neighbourhoods
from polyframe.progress import counting

_CEILINGS = np.array([3.0, 1.25])
"""A row's misfits count as at most so many times its neighbours', or it would excuse itself."""
_STRAY = 10.0
"""A row this many times farther from its neighbours than they are from theirs is an outlier."""
_APART = 5.0
"""A neighbourhood this many times wider than those of most of its rows reaches across a gap."""


def survey(finder: Nearest, count: int, progress: bool) -> Array:
    """Each sample row itself and then its nearest, `count` in all if there are so many."""
    backend, (rows, n) = finder.backend, finder.sample.shape
    work = f"holding {count:,} neighbours of each of {rows:,} rows"
    require_memory(host(), 32 * rows * count, work, "use fewer rows, or fewer `neighbours`")
    step, found = 2**13 + 2**20 // n, np.empty((rows, min(count, rows)), np.int64)
    for lot in counting(-(-rows // step), "finding neighbours", progress):
        part = slice(lot * step, min((lot + 1) * step, rows))
        found[part] = backend.to_numpy(finder.search(finder.sample[part, :], found.shape[1]))
    return found


def measured(finder: Nearest, own: Array, rows: Array, measure: Measure) -> Array:
    """`Nearest.among`, for ``(r,)`` and ``(r, c)`` row numbers on the host."""
    backend = finder.backend
    own, rows = backend.asarray(own[:, None]), backend.asarray(rows)
    return backend.to_numpy(finder.among(own, rows, measure))


def calibrate(
    finder: Nearest, nearest: Array, sample: Sample, scale: Array, dim: int, coverage: float
) -> CalibratedDomain:
    """The domain that contains a share `coverage` of fresh points.

    `nearest` is a `survey` of at least two rows more than the finder's count.
    """
    backend, count, (total, n) = finder.backend, finder.count, sample.rows.shape

    def measure(near: Neighbourhoods) -> Array:
        return backend.xp.concat([misfits(near, dim), near.radius, near.weights], axis=1)

    rows = nearest[:, 1 : count + 1]
    own, radii, weights = np.hsplit(measured(finder, np.arange(total), rows, measure), [2, 3])
    median = np.median(own, axis=0)

    def relative_to(usual: Array) -> Array:
        logs = np.log(usual)

        def block(own: Array, rows: Array, weights: Array) -> Array:
            return ratios(np, own, logs, rows, weights)

        return by_rows(np, block, [own, rows, weights], 8192, host())

    def steadied(misfit: Array, ceiling: Array) -> Array:
        """One neighbourhood's misfit is partly chance: draw it up to a tenth to the median."""
        misfit = np.minimum(misfit, ceiling)
        return misfit * np.exp(-0.1 * np.tanh(2 * np.log(misfit / median)))

    ceilings = _CEILINGS * own / relative_to(own)
    # A few stray rows together would excuse each other, so they answer to most of their neighbours.
    apart = np.count_nonzero(_APART * radii[rows, 0] < radii, axis=1) > count / 2
    ceilings[apart] = _CEILINGS * np.median(own[rows[apart]], axis=1)
    relative = relative_to(usual := steadied(own, ceilings))
    (kept,) = np.nonzero(relative[:, 1] < _STRAY)
    limits = np.quantile(relative[kept], 0.98, axis=0)
    scores = np.hypot(*(relative / limits).T)

    # A row still shapes its neighbours' misfits, as a fresh point would not. Remove it from those
    # too, for rows spread over the higher scores; the rest move like the next of them in rank.
    ranked = kept[np.argsort(scores[kept])]
    upper = ranked[int(len(kept) * max(coverage - 0.15, 0)) :]
    size = min(len(upper), 8 + 2**22 // (count**2 * n), 100 + total // (2 * count), 2000)
    some = upper[np.linspace(0, len(upper) - 1, size).astype(int)]
    neighbours = rows[some].ravel()
    theirs, spare = rows[neighbours], nearest[neighbours, min(count + 1, total - 1), None]
    theirs = np.where(theirs == some.repeat(count)[:, None], spare, theirs)
    without = measured(finder, neighbours, theirs, lambda near: misfits(near, dim))
    logs = np.log(steadied(without, ceilings[neighbours]))
    fresh = ratios(np, own[some], logs, np.arange(size * count).reshape(size, count), weights[some])
    factors = np.hypot(*(fresh / limits).T) / scores[some]
    scores[upper] *= factors[np.arange(len(upper)) * size // len(upper)]
    scores[ranked[: -len(upper)]] *= np.median(factors)
    # A fresh score is as likely to fall in any of the gaps between these.
    rank = min(math.ceil(coverage * (len(kept) + 1)), len(kept)) - 1
    edge = np.sort(scores[kept])[rank] * (1 + 1e-9)

    repeats = np.bincount(sample.places)
    outlying = np.where(repeats > repeats.min(), -1, scores / edge) * (scores > edge)
    return CalibratedDomain(
        finder,
        scale=backend.asarray(scale),
        tolerances=backend.asarray(usual * limits * edge),
        outlying=backend.asarray(outlying[:, None]),
        dim=dim,
        single=sample.single,
        schema=Schema.numeric(n, sample.names),
    )
