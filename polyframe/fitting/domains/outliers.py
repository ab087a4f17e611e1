"""Finding the sample rows that should excuse nothing near them."""

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace, by_rows
from polyframe.fitting.domains.sample import Sample

_WIDE = 128
"""With more features than this, their covariance is not estimated."""
_CORE, _RIDGE = 0.8, 0.01
_WIDENINGS = (1.0, 1.0, 2.0)
"""Each step keeps the rows within this factor of the core's squared distance."""
_ROWS = 800
_GROSS = np.log(3.0)
_NARROW, _HEAVY = 0.15, 3.0
"""The least standard deviation of the logarithms, and the z-score that a heavy tail reaches."""
_SOONEST, _LATEST = 0.65, 2.0
"""The z-scores at which doubt starts, under a heavy tail and under a light one."""
_RATE, _MOST_DOUBT = 2.0, 8.0


def remoteness(sample: Sample, occurrences: Array) -> tuple[Array, Array, Array]:
    """The ``(n,)`` centre, and ``(N,)`` logarithms of the sites' robust Mahalanobis distances.

    The third result is their `_doubts`. The covariance is that of minimum determinant, found by
    concentration steps on some sites, each drawn as often as it occurs.
    """
    backend, xp = sample.backend, sample.backend.xp
    n = sample.rows.shape[1]
    totals = xp.cumulative_sum(occurrences)
    count = min(_ROWS, round(float(totals[-1])))
    drawn = xp.searchsorted(totals, backend.asarray((np.arange(count) + 0.5) / count) * totals[-1])
    few = xp.take(sample.rows, drawn[:: -(-count // 64)], axis=0)
    centre = xp.sort(few, axis=0, stable=False)[few.shape[0] // 2, :]
    whitening = None

    def squares(X: Array) -> Array:
        offsets = X - centre if whitening is None else (X - centre) @ whitening
        return xp.vecdot(offsets, offsets)[:, None]

    for widening in _WIDENINGS if n <= _WIDE else ():
        some = xp.take(sample.rows, drawn, axis=0)
        found = squares(some)[:, 0]
        core = some[found <= widening * xp.sort(found, stable=False)[int(_CORE * count)]]
        centre = xp.mean(core, axis=0)
        core = core - centre
        covariance = core.mT @ core
        if not (variance := float(xp.linalg.trace(covariance)) / n) > 0:
            break
        ridge = _RIDGE * xp.eye(n, dtype=xp.float64, device=backend.device)
        whitening = xp.linalg.inv(xp.linalg.cholesky(covariance / variance + ridge)).mT
    found = by_rows(xp, squares, [sample.rows], backend.chunk // (4 * n), backend)[:, 0]
    logs = xp.log(found + 0.01 * xp.sort(found, stable=False)[sample.size // 2]) / 2
    return centre, logs, _doubts(xp, logs, backend.to_numpy(xp.take(logs, drawn)))


def _doubts(xp: Namespace, logs: Array, some: HostArray) -> Array:
    """``(N,)`` logarithms of the factors on the sites' slack.

    They grow with the robust z-score of `logs` among `some`. That starts sooner if the tail is
    heavy: the rim of a bounded shape is remote too, but gives no cause for doubt.
    """
    low, middle, high, top = np.quantile(some, [0.25, 0.5, 0.75, 0.99]).tolist()
    deviation = max((high - low) / 1.35, _NARROW)
    start = np.clip(_SOONEST + _HEAVY - (top - middle) / deviation, _SOONEST, _LATEST).item()
    return xp.clip(_RATE * ((logs - middle) / deviation - start), min=0.0, max=_MOST_DOUBT)


def sound_rows(sample: Sample, logs: Array) -> Array:
    """The sites' rows, without those whose `remoteness` is gross."""
    limit = gross_limit(sample.backend.to_numpy(logs), np.ones(sample.size), sample.size)
    return sample.rows if limit == np.inf else sample.rows[logs <= limit]


def gross_limit(logs: HostArray, weights: HostArray, size: int) -> float:
    """A limit for weighted logarithms, over which lie only a few that a wide gap sets apart.

    `size` is that of the whole sample. More rows than those few are part of the source.
    """
    share = min(max(0.006, 8 / size), 0.05)
    order = np.argsort(-logs)
    few = np.searchsorted(np.cumsum(weights[order]), share * weights.sum(), "right")
    top = logs[order[few::-1]]
    gaps = np.flatnonzero(np.diff(top) > _GROSS)
    return float(top[gaps[0]]) if len(gaps) else np.inf
