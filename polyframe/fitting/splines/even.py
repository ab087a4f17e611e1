"""Places that lie evenly among the data, where a user is likely to ask."""

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.encoders import PlainEncoder

_CELLS = 2**19
_HULL_INPUTS, _HULL_FACES, _HULL_SAMPLE = 3, 32, 2000


def even_places(
    encoder: PlainEncoder, features: HostArray, count: int, random: np.random.Generator
) -> HostArray:
    """The features of about `count` such places, among the ``(k, e)`` given.

    A few numbers fill their convex hull. More are mixtures of two rows, with the data's covariance.
    A place stays on its circle or sphere, and keeps the categories and flags of one row.
    """
    count = min(count, 16 + _CELLS // features.shape[1])
    first, second = features[random.integers(len(features), size=(2, count))]
    shares = random.random((count, 1))
    places = first.copy()

    sizes = np.bincount(encoder.blocks)[encoder.blocks]
    categories = np.isin(encoder.sources, encoder.schema.categories)
    for block in np.unique(encoder.blocks[(sizes > 1) & ~categories]):
        axes = encoder.blocks == block
        chords = (first + shares * (second - first))[:, axes]
        radius, reached = (np.linalg.norm(a, axis=1) for a in (first[:, axes], chords))
        places[:, axes] = chords * (radius / (reached + 1e-300))[:, None]

    some = features[:: -(-len(features) // _HULL_SAMPLE)]
    low, high, mean = some.min(axis=0), some.max(axis=0), some.mean(axis=0)
    numbers = (sizes == 1) & ~((some == low) | (some == high)).all(axis=0)
    mixed = mean + np.sqrt(shares) * (first - mean) + np.sqrt(1 - shares) * (second - mean)
    places[:, numbers] = np.clip(mixed, low, high)[:, numbers]
    if 0 < numbers.sum() <= _HULL_INPUTS:
        inside = _in_hull(some[:, numbers], 3 * count, random)[:count]
        places[: len(inside), numbers] = inside
    return np.asarray(places)


def _in_hull(points: HostArray, tries: int, random: np.random.Generator) -> HostArray:
    """Uniform draws in a polytope just around the points, by rejection from their principal box."""
    mean, spread = points.mean(axis=0), points.std(axis=0)
    whitened, sizes, axes = np.linalg.svd((points - mean) / spread, full_matrices=False)
    drawn = random.uniform(whitened.min(axis=0), whitened.max(axis=0), (tries, len(sizes)))
    normals = random.normal(size=(len(sizes), _HULL_FACES))
    normals = np.c_[normals, sizes[:, None] * axes]
    reach, heights = whitened @ normals, drawn @ normals
    inside = ((heights >= reach.min(axis=0)) & (heights <= reach.max(axis=0))).all(axis=1)
    return np.asarray(mean + (drawn[inside] * sizes) @ axes * spread)
