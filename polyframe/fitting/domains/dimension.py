"""Estimating the intrinsic dimension of a sample."""

import numpy as np

from polyframe.seam.arrays import Array
from polyframe.seam.backend import Backend
from polyframe.seam.choice import host

_PROBES, _MOST_ROWS, _COARSE_ROWS = 48, 50_000, 2000
_COUNTS = (16, 32, 64, 128, 256)
_JUMP = 2.5
"""A ball that grows by this much to hold twice the rows has reached another cluster."""
_GAP, _ROWS_A_DIMENSION = 3.0, 8
"""With fewer rows than this for each dimension, chance alone opens gaps in a spectrum."""


def estimate(backend: Backend, sample: Array, random: np.random.Generator) -> tuple[int, int]:
    """The dimension of distinct host rows, and how many neighbours it takes to see it.

    Noise hides the manifold from small neighbourhoods, and curvature adds directions to large
    ones. So take the first gap in the typical local spectrum, at the smallest size that has one.
    """
    (rows, n), order = sample.shape, random.choice(len(sample), min(len(sample), _MOST_ROWS), False)
    if n == 1 or rows < 5:
        return min(n, rows - 1), 0
    blind, distances = n, None
    for size in [len(order)] + [_COARSE_ROWS] * (len(order) > 4 * _COARSE_ROWS):
        some = sample[order[:size]]
        probes, most = some[:_PROBES], min(_COUNTS[-1], max(size // 2, min(size, _COUNTS[0])))
        search = backend.search(backend.asarray(some))
        nearest = backend.to_numpy(search(backend.asarray(probes), most))
        for count in [c for c in _COUNTS if c < most] + [most]:
            outer, inner = (
                np.linalg.norm(some[nearest[:, c - 1]] - probes, axis=1)
                for c in (count, count // 2)
            )
            if count > _COUNTS[0] and np.median(outer - _JUMP * inner) > 0:
                break
            spectrum = _spectrum(some[nearest[:, :count]])[: max(count // _ROWS_A_DIMENSION, 1) + 1]
            if (gaps := np.flatnonzero(spectrum[:-1] > _GAP * spectrum[1:])).size:
                return int(gaps[0]) + 1, count * rows // size if count > 16 * (
                    gaps[0] + 1
                ) or size < len(order) else 0
            if len(spectrum) == n and spectrum[-1] > spectrum[0] / 10:
                blind = 0
        if distances is None:
            distances = np.linalg.norm(some[nearest[:, 1:13]] - probes[:, None], axis=-1)
    return (min(_by_likelihood(distances), n, rows - 1) if blind else n), 0


def _spectrum(neighbours: Array) -> Array:
    """The median of the descending variances, as shares, of ``(r, c, n)`` neighbourhoods."""
    centred = neighbours - neighbours.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=(1, 2), keepdims=True)
    _, count, n = centred.shape
    values = host().eigvalsh(centred @ centred.mT if count < n else centred.mT @ centred)
    return np.maximum(np.median(values, axis=0)[::-1], 1e-12)


def _by_likelihood(distances: Array) -> int:
    """In d dimensions, the logarithms of distances within a ball lie 1 / d below its radius's."""
    spread = np.log(distances[:, -1:] / np.maximum(distances[:, :-1], 1e-6 * distances[:, -1:]))
    return max(round(1 / max(float(np.median(spread.mean(axis=1))), 1e-3)), 1)
