"""Integrated gradients, which are the Aumann-Shapley values along a straight path.

The path is between two rows' inputs to the cascades, so it passes no step and no other level.
"""

from collections.abc import Callable, Iterator

import numpy as np

from polyframe.backend.arrays import Array, Namespace

_NODES, _LINK_NODES = 4, 12
_STEP = 1e-5


def integrated(
    xp: Namespace,
    linearised: Callable[[Array], Callable[[Array], Array]],
    start: Array,
    end: Array,
    weights: Array,
) -> Array:
    """Each input's ``(r, k, width)`` part in the change of a weighted sum of s functions.

    `start` and `end` are their ``(s, ·, width)`` inputs, and `weights` is ``(s, 1, k)``.
    `linearised` maps inputs to the pull-back there.
    """
    change, (members, _, k) = end - start, weights.shape
    eye = xp.eye(k, dtype=weights.dtype, device=weights.device)
    total = 0.0
    for place, weight in _quadrature(_NODES):
        pull_back = linearised(start + place * change)
        shape = (members, end.shape[1], k)
        slopes = (pull_back(xp.broadcast_to(weights * own, shape)) for own in xp.unstack(eye))
        total = total + weight * xp.stack([xp.sum(own * change, axis=0) for own in slopes], axis=1)
    return total


def through_link(
    xp: Namespace, link: Callable[[Array], Array], start: Array, parts: Array
) -> Array:
    """Turn ``(r, k, n)`` parts of a change of scores, from `start`, into the predictions' parts."""
    nudges, change = _STEP * parts.mT, xp.sum(parts, axis=-1)[:, None, :]
    total = 0.0
    for place, weight in _quadrature(_LINK_NODES):
        scores = start + place * change
        total = total + weight * (link(scores + nudges) - link(scores - nudges))
    return xp.matrix_transpose(total) / (2 * _STEP)


def _quadrature(count: int) -> Iterator[tuple[float, float]]:
    """Gauss and Legendre's nodes and weights on [0, 1]."""
    places, weights = np.polynomial.legendre.leggauss(count)
    return zip(((places + 1) / 2).tolist(), (weights / 2).tolist(), strict=True)
