"""Estimating the intrinsic dimension of a sample, and the size of its neighbourhoods."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray, by_rows, gather
from polyframe.data.inputs import whole
from polyframe.fitting.domains.sample import Sample

_PROBES, _MOST_ROWS, _COARSE_ROWS = 48, 50_000, 2000
_COUNTS = (16, 32, 64, 128, 256)
_JUMP = 2.5
"""A ball that grows by this much to hold twice the rows has reached another cluster."""
_GAP, _ROWS_A_DIMENSION = 3.0, 8
"""With fewer rows than this for each dimension, chance alone opens gaps in a spectrum."""
_STARK, _COMPONENT = 30.0, 0.1
"""If most probes have so wide a gap, and this share has none, those lie on another component."""


def sizes(
    sample: Sample, dim: Any, neighbours: Any, random: np.random.Generator
) -> tuple[int, int]:
    """Check or choose the dimension, and the number of neighbours."""
    most = sample.size - 1
    if dim is not None:
        dim = whole(dim, "dim", 1, min(sample.rows.shape[1], most - 1))
    if neighbours is not None:
        most = whole(neighbours, "neighbours", 1 + (dim or 1), most)
    found, needed = estimate(sample, random) if None in (dim, neighbours) else (dim, 0)
    dim = dim or min(found, most - 1)
    usual = max(8 + 2 * dim, min(needed // 2, 128))
    return dim, most if neighbours else min(usual, max(sample.size // 4, dim + 2), most)


def estimate(sample: Sample, random: np.random.Generator) -> tuple[int, int]:
    """The highest dimension of the sample's components, and how many neighbours it takes to see it.

    Noise hides the manifold from small neighbourhoods, and curvature adds directions to large
    ones. So take the first gap in the typical local spectrum, at the smallest size that has one.
    """
    rows, n = sample.rows.shape
    if n == 1 or rows < 5:
        return min(n, rows - 1), 0
    fine = _thinned(sample, _MOST_ROWS, random)
    probes = _Probes(fine, random.choice(fine.size, min(_PROBES, fine.size), replace=False))
    dim, count, level = probes.first_gap()
    if dim:
        return dim, count * rows // fine.size if count > 16 * dim else 0
    if fine.size > 4 * _COARSE_ROWS:  # dense data may need neighbourhoods of thousands
        coarse = _thinned(sample, _COARSE_ROWS, random)
        dim, count, also = _Probes(coarse, random.choice(coarse.size, _PROBES, False)).first_gap()
        if dim:
            return dim, count * rows // _COARSE_ROWS
        level |= also
    return (n if level else _likeliest(fine)), 0


def _likeliest(sample: Sample) -> int:
    return max(min(round(sample.local_dimension), sample.rows.shape[1], sample.size - 1), 1)


def _thinned(sample: Sample, most: int, random: np.random.Generator) -> Sample:
    if sample.size <= most:
        return sample
    return sample.subset(sample.backend.asarray(random.choice(sample.size, most, replace=False)))


class _Probes:
    """Some sites, and their neighbours among all."""

    def __init__(self, sample: Sample, sites: HostArray) -> None:
        self._sample = sample
        self._sites = sites
        self._most = min(_COUNTS[-1], max(sample.size // 2, min(sample.size, _COUNTS[0])))

    def first_gap(self) -> tuple[int, int, bool]:
        """The dimension or 0, the neighbours that show it, and whether a spectrum was level."""
        n, level = self._sample.rows.shape[1], False
        for count, spectra in self._spectra():
            spectrum = np.median(spectra, axis=0)
            if dim := int(next(iter(1 + np.flatnonzero(spectrum[:-1] > _GAP * spectrum[1:])), 0)):
                return max(dim, self._of_others(spectra, dim)), count, False
            level |= len(spectrum) == n and spectrum[-1] > spectrum[0] / 10
        return 0, 0, level

    def _of_others(self, spectra: HostArray, dim: int) -> int:
        """The dimension at the probes that plainly lack the others' gap, if they are many."""
        gaps = spectra[:, dim - 1] / spectra[:, dim]
        (lacking,) = np.nonzero(gaps < _GAP)
        if np.median(gaps) < _STARK or len(lacking) < max(_COMPONENT * len(gaps), 3):
            return 0
        others = _Probes(self._sample, self._sites[lacking])
        found, _, level = others.first_gap()
        return found or (self._sample.rows.shape[1] if level else 0)

    def _spectra(self) -> Iterator[tuple[int, HostArray]]:
        """Ever larger counts of neighbours, with as much of their spectra as can be trusted."""
        backend = self._sample.backend
        for count in [c for c in _COUNTS if c < self._most] + [self._most]:
            # Larger neighbourhoods cost more, and vary less.
            sites = backend.asarray(self._sites[: 32 * _PROBES // count])
            nearest = self._sample.nearest(sites, count)
            ranks = backend.asarray(np.array([count - 1, count // 2 - 1]))
            outer, inner = self._distances(sites, backend.xp.take(nearest, ranks, axis=1)).T
            if count > _COUNTS[0] and np.median(outer - _JUMP * inner) > 0:
                return
            yield count, self._variances(nearest)[:, : max(count // _ROWS_A_DIMENSION, 1) + 1]

    def _variances(self, nearest: Array) -> HostArray:
        """The descending variances, as shares, of ``(r, c)`` neighbourhoods."""
        backend, xp = self._sample.backend, self._sample.backend.xp
        count, n = nearest.shape[1], self._sample.rows.shape[1]
        side = min(count, n)
        shares = xp.full((1, count), 1 / count, dtype=xp.float64, device=backend.device)

        def block(nearest: Array) -> Array:
            centred = gather(xp, self._sample.rows, nearest)
            centred -= shares @ centred
            products = centred @ centred.mT if count < n else centred.mT @ centred
            return xp.reshape(products / xp.linalg.trace(products)[:, None, None], (-1, side**2))

        products = by_rows(xp, block, [nearest], backend.chunk // (2 * count * n), backend)
        products = xp.reshape(products, (-1, side, side))
        variances: HostArray = backend.to_numpy(backend.eigvalsh(products))
        return np.maximum(variances[:, ::-1], 1e-12)

    def _distances(self, sites: Array, others: Array) -> HostArray:
        return self._sample.backend.to_numpy(self._sample.distances(sites, others))  # type: ignore[no-any-return]
