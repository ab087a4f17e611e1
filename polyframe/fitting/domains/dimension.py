"""Estimating the intrinsic dimension of a sample."""

from collections.abc import Iterator

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import host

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
    fine = _Probes(backend, sample[order])
    spectra = []
    for count, spectrum in fine.spectra():
        if dim := _gap(spectrum):
            return dim, count * rows // len(order) if count > 16 * dim else 0
        spectra.append(spectrum)
    if len(order) > 4 * _COARSE_ROWS:  # dense data may need neighbourhoods of thousands
        for count, spectrum in _Probes(backend, sample[order[:_COARSE_ROWS]]).spectra():
            if dim := _gap(spectrum):
                return dim, count * rows // _COARSE_ROWS
            spectra.append(spectrum)
    if any(len(spectrum) == n and spectrum[-1] > spectrum[0] / 10 for spectrum in spectra):
        return n, 0
    return min(fine.likeliest(), n, rows - 1), 0


class _Probes:
    """The first of some shuffled rows, and their neighbours among all."""

    def __init__(self, backend: Backend, rows: Array) -> None:
        self._rows = rows
        self._most = min(_COUNTS[-1], max(len(rows) // 2, min(len(rows), _COUNTS[0])))
        search = backend.search(backend.asarray(rows))
        self._nearest = backend.to_numpy(search(backend.asarray(rows[:_PROBES]), self._most))

    def spectra(self) -> Iterator[tuple[int, Array]]:
        """Ever larger counts of neighbours, with as much of their spectrum as can be trusted."""
        for count in [c for c in _COUNTS if c < self._most] + [self._most]:
            outer, inner = self._distances([count - 1, count // 2 - 1]).T
            if count > _COUNTS[0] and np.median(outer - _JUMP * inner) > 0:
                return
            # Larger neighbourhoods cost more, and vary less.
            spectrum = _spectrum(self._rows[self._nearest[: 64 * _PROBES // count, :count]])
            yield count, spectrum[: max(count // _ROWS_A_DIMENSION, 1) + 1]

    def likeliest(self) -> int:
        """In d dimensions, the logarithms of distances in a ball lie 1 / d below its radius's."""
        distances = self._distances(slice(1, 13))
        spread = np.log(distances[:, -1:] / np.maximum(distances[:, :-1], 1e-6 * distances[:, -1:]))
        return max(round(1 / max(float(np.median(spread.mean(axis=1))), 1e-3)), 1)

    def _distances(self, ranks: list[int] | slice) -> Array:
        offsets = self._rows[self._nearest[:, ranks]] - self._rows[:_PROBES, None]
        return np.linalg.norm(offsets, axis=-1)


def _gap(spectrum: Array) -> int:
    """How many variances come before the first gap; 0 if there is none."""
    return int(next(iter(1 + np.flatnonzero(spectrum[:-1] > _GAP * spectrum[1:])), 0))


def _spectrum(neighbours: Array) -> Array:
    """The median of the descending variances, as shares, of ``(r, c, n)`` neighbourhoods."""
    centred = neighbours - neighbours.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=(1, 2), keepdims=True)
    _, count, n = centred.shape
    values = host().eigvalsh(centred @ centred.mT if count < n else centred.mT @ centred)
    return np.maximum(np.median(values, axis=0)[::-1], 1e-12)
