"""Placing the edge of a domain, by scoring each row as if it were fresh."""

import math

import numpy as np

from polyframe.fitting.domains.sample import Sample
from polyframe.fitting.progress import counting
from polyframe.operators.calibrated import CalibratedDomain, misfits, ratios
from polyframe.operators.finders import Nearest
from polyframe.operators.neighbourhoods import Neighbourhoods
from polyframe.seam.arrays import Array, by_rows
from polyframe.seam.backend import Backend
from polyframe.seam.choice import host

_CEILINGS = np.array([3.0, 1.25])
"""A row's misfits count as at most so many times its neighbours', or it would excuse itself."""
_STRAY = 10.0
"""A row this many times farther from its neighbours than they are from theirs is an outlier."""


def calibrate(
    backend: Backend,
    sample: Sample,
    scale: Array,
    dim: int,
    count: int,
    coverage: float,
    progress: bool,
) -> CalibratedDomain:
    """The domain with `count` neighbours that contains a share `coverage` of fresh points."""
    xp, points = backend.xp, backend.asarray(sample.rows / scale)
    finder = Nearest(backend, points, count)

    def measure(near: Neighbourhoods) -> Array:
        rows = xp.astype(near.rows, xp.float64)
        return xp.concat([misfits(near, dim), rows, near.weights[..., 0]], axis=1)

    found = finder.of_sample(measure, lambda total: counting(total, "calibrating", progress))
    own, rows, weights = np.hsplit(backend.to_numpy(found), [2, 2 + count])
    rows, median = rows.astype(int), np.median(own, axis=0)

    def relative_to(usual: Array) -> Array:
        def block(own: Array, rows: Array, weights: Array) -> Array:
            return ratios(np, own, usual, rows, weights)

        return by_rows(np, block, [own, rows, weights], 4096, host().map)

    def steadied(misfit: Array, ceiling: Array) -> Array:
        """One neighbourhood's misfit is partly chance: draw it up to a tenth to the median."""
        misfit = np.minimum(misfit, ceiling)
        return misfit * np.exp(-0.1 * np.tanh(2 * np.log(misfit / median)))

    ceilings = _CEILINGS * own / relative_to(own)
    relative = relative_to(usual := steadied(own, ceilings))
    (kept,) = np.nonzero(relative[:, 1] < _STRAY)
    limits = np.quantile(relative[kept], 0.98, axis=0)
    scores = np.hypot(*(relative / limits).T)

    # A row still shapes its neighbours' misfits, as a fresh point would not. Remove it from those
    # too, for rows spread over the higher scores; the rest move like the next of them in rank.
    ranked = kept[np.argsort(scores[kept])]
    upper = ranked[int(len(kept) * max(coverage - 0.15, 0)) :]
    size = min(len(upper), 8 + 2**22 // (count**2 * points.shape[1]), 2000)
    some = upper[np.linspace(0, len(upper) - 1, size).astype(int)]
    pairs = backend.asarray(np.c_[rows[some].ravel(), some.repeat(count)])
    without = backend.to_numpy(finder.without(pairs, lambda near: misfits(near, dim)))
    without = steadied(without, ceilings[rows[some].ravel()])
    fresh = ratios(
        np, own[some], without, np.arange(size * count).reshape(size, count), weights[some]
    )
    factors = np.hypot(*(fresh / limits).T) / scores[some]
    scores[upper] *= factors[np.arange(len(upper)) * size // len(upper)]
    scores[ranked[: -len(upper)]] *= np.median(factors)
    # A fresh score is as likely to fall in any of the gaps between these.
    rank = min(math.ceil(coverage * (len(kept) + 1)), len(kept)) - 1
    edge = np.sort(scores[kept])[rank] * (1 + 1e-9)

    repeats = np.bincount(sample.places)
    outlying = np.where(repeats > repeats.min(), -1, scores / edge) * (scores > edge)
    domain = CalibratedDomain(
        backend,
        sample=points,
        scale=backend.asarray(scale),
        tolerances=backend.asarray(usual * limits * edge),
        outlying=backend.asarray(outlying[:, None]),
        dim=dim,
        neighbours=count,
        single=sample.single,
        feature_names=sample.names,
    )
    domain._finder = finder
    return domain
