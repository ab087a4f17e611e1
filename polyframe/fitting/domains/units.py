"""Deciding whether a sample's columns share one unit."""

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.data import spreads
from polyframe.fitting.domains.gaps import flags
from polyframe.fitting.domains.sample import Sample
from polyframe.fitting.encoders import PlainEncoder

RULES = ("auto", "none", "spread")

_SMALL, _UNSEEN = 1 / 3, 0.1
"""Under these shares of the largest spread, distances may overlook a column, and surely do."""
_FLAG = 0.05
"""The size of a gap's mark, in spreads. It sets rows apart on a thin manifold, and nowhere else."""
_WIDE, _ROWS, _PROBES = 32, 1000, 250
_CLIPPED = 0.824
"""What clipping a tenth at each end leaves of a Gaussian's standard deviation."""
_FEW_ROWS = 128
_VISIBLE = 0.03
"""Noise of this share of the spacing adds no dimension, and an offset from it is still scored."""


def divisors(
    scale: str | HostArray, encoder: PlainEncoder, sample: Sample, random: np.random.Generator
) -> HostArray:
    """What to divide each feature by, given one of the `RULES` or a number for each column."""
    backend, xp = sample.backend, sample.backend.xp
    if not isinstance(scale, str):
        firsts = np.unique(encoder.blocks, return_index=True)[1]
        return np.where(flags(encoder), 1 / _FLAG, scale[encoder.sources[firsts[encoder.blocks]]])
    ends = backend.to_numpy(sample.ends)

    def rows(count: int) -> HostArray:
        return backend.to_numpy(xp.take(sample.rows, sample.evenly(count), axis=0))  # type: ignore[no-any-return]

    plain = scale == "auto" and encoder.is_identity
    if scale == "none" or (plain and _share_a_range(rows(_FEW_ROWS), ends)):
        return np.ones(encoder.features)
    some = rows(_ROWS)
    if not encoder.is_identity:
        return np.where(flags(encoder), 1 / _FLAG, encoder.spreads(np.r_[some, ends]))
    spread = _of_the_bulk(some, spreads(np.r_[some, ends]))
    return spread if scale == "spread" else _automatic(some, spread, ends[1] - ends[0], random)


def _of_the_bulk(some: HostArray, spread: HostArray) -> HostArray:
    """Spreads with a tenth clipped at each end, under which a long tail stands out."""
    low, high = np.sort(some, axis=0)[[len(some) // 10, -1 - len(some) // 10]]
    bulk = np.clip(some, low, high).std(axis=0) / _CLIPPED
    return np.where(bulk > 0.1 * spread, bulk, spread)


def _share_a_range(some: HostArray, ends: HostArray) -> bool:
    """Many columns of one range share a unit, as pixels do, unless they mix flags and numbers."""
    extents = (ends[1] - ends[0])[ends[1] > ends[0]]
    if len(extents) < _WIDE or extents.max() > 3 * np.median(extents):
        return False
    low, high = some == ends[0], some == ends[1]
    graded = ~np.all(low | high, axis=0)
    flags = ~graded & low.any(axis=0) & ~low.all(axis=0)
    return bool(not graded.any() or flags.sum() < len(extents) / 4)


def _automatic(
    some: HostArray, spread: HostArray, extent: HostArray, random: np.random.Generator
) -> HostArray:
    """The columns' spreads, if plain distances would overlook some, or else ones.

    A small column is fine if neighbours agree on it, if it differs as much between them as the
    other columns of a thin manifold do, or if it is Gaussian noise like all such columns.
    """
    scales = np.ones(len(spread))
    sizes = spread * (extent > 0) / np.max(spread * (extent > 0))
    small = (extent > 0) & (sizes < _SMALL)
    if not small.any():
        return scales
    some = random.permutation(some)
    seen = sizes >= _UNSEEN
    large = some[:, seen]
    pairs = host().search(large)(large[:_PROBES], 2)
    differences = some[pairs[:, 1]] - some[pairs[:, 0]]
    roughness = np.sqrt(np.mean(differences**2, axis=0) / 2)
    overlooked = small & ((roughness > 0.25 * spread) | (roughness == 0))
    thin = seen.mean() > 0.5 and np.median(roughness[seen] / spread[seen]) < 0.1
    if not overlooked.any() or (thin and 3 * roughness[overlooked].min() > np.median(roughness)):
        return scales
    independent = np.all(roughness[overlooked] > 0.75 * spread[overlooked])
    if not (independent and is_noise(some[:, overlooked], roughness[overlooked])):
        return spread
    # It may be a measurement in small units, so it is enlarged until a departure from it shows.
    visible = _VISIBLE * np.median(np.linalg.norm(differences[:, ~small], axis=1))
    noise = np.linalg.norm(roughness[overlooked])
    return np.where(overlooked, noise / max(visible, noise), scales)


def is_noise(cells: HostArray, sizes: HostArray) -> bool:
    """Whether columns of `cells` are Gaussian and uncorrelated, and their `sizes` alike."""
    chance, quantiles = len(cells) ** -0.5, np.quantile(cells, [0.025, 0.25, 0.75, 0.975], axis=0)
    tails, body = quantiles[3] - quantiles[0], quantiles[2] - quantiles[1]
    gaussian = np.median(np.abs(2.906 * body / np.maximum(tails, 1e-300) - 1)) < 0.1 + 2 * chance
    if not (gaussian and sizes.max() < (1.4 + 4 * chance) * sizes.min()):
        return False
    some = cells[:, :_WIDE]
    correlations = np.corrcoef(some.T) - np.eye(some.shape[1])
    return bool(np.sqrt(np.mean(correlations**2)) < 3 * chance)
