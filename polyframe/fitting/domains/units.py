"""Deciding whether a sample's columns share one unit."""

from collections.abc import Callable

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.choice import host

_SMALL, _WIDE, _ROWS, _PROBES = 0.1, 32, 4000, 400
_VISIBLE = 0.03
"""Noise of this share of the spacing adds no dimension, and an offset from it is still scored."""


def spreads(sample: Array) -> Array:
    """Each column's standard deviation without its extremes, or else its range, or else 1."""
    some = sample[:: -(-len(sample) // 50_000)]
    low, high = np.quantile(some, [0.02, 0.98], axis=0, method="nearest")
    extent = np.ptp(sample, axis=0)
    return np.where(high > low, np.clip(some, low, high).std(axis=0), np.where(extent, extent, 1.0))


def automatic(sample: Array, random: np.random.Generator) -> Array:
    """What to divide each column by: its spread, if plain distances would overlook some.

    A small column is fine if neighbours agree on it, or if it is Gaussian noise of the size that
    all such columns have. Many columns of one range, such as pixels, share a unit.
    """
    extent, scales = np.ptp(sample, axis=0), np.ones(sample.shape[1])
    if np.count_nonzero(extent) >= _WIDE and extent.max() <= 3 * np.median(extent[extent > 0]):
        return scales
    spread = spreads(sample)
    small = (extent > 0) & (spread < _SMALL * np.max(spread * (extent > 0)))
    if not small.any():
        return scales
    some = sample[random.choice(len(sample), min(len(sample), _ROWS), replace=False)]
    large = some[:, ~small]
    pairs = host().search(large)(large[:_PROBES], 2)
    differences = some[pairs[:, 1]] - some[pairs[:, 0]]
    roughness = np.sqrt(np.mean(differences**2, axis=0) / 2)
    overlooked = small & ((roughness > 0.5 * spread) | (roughness == 0))
    if not overlooked.any():
        return scales
    if not _is_noise(some[:, overlooked], roughness[overlooked]):
        return spread
    # It may be a measurement in small units, so it is enlarged until a departure from it shows.
    visible = _VISIBLE * np.median(np.linalg.norm(differences[:, ~small], axis=1))
    noise = np.linalg.norm(roughness[overlooked])
    return np.where(overlooked, noise / max(visible, noise), scales)


def _is_noise(cells: Array, sizes: Array) -> bool:
    chance, quantiles = len(cells) ** -0.5, np.quantile(cells, [0.025, 0.25, 0.75, 0.975], axis=0)
    tails, body = quantiles[3] - quantiles[0], quantiles[2] - quantiles[1]
    gaussian = np.median(np.abs(2.906 * body / np.maximum(tails, 1e-300) - 1)) < 0.1 + 2 * chance
    return bool(gaussian and sizes.max() < (1.4 + 4 * chance) * sizes.min())


RULES: dict[str, Callable[[Array, np.random.Generator], Array]] = {
    "auto": automatic,
    "none": lambda sample, _: np.ones(sample.shape[1]),
    "spread": lambda sample, _: spreads(sample),
}
