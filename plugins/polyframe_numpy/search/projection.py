"""Fewer columns with the same neighbours, for a sample that lies close to a small subspace."""

from collections.abc import Callable

import numpy as np

from polyframe.backend.arrays import HostArray, by_rows
from polyframe.backend.choice import host

_WIDTHS = (15, 23, 31, 47, 63)
_FITTED = 160
"""The principal axes come from so many rows."""
_RECALL, _COUNT, _PROBES = 0.992, 24, 48
_LEFT_OVER = 0.01
"""With more of the variance than this outside the axes, they are not worth a try."""


def projection(sample: HostArray) -> tuple[Callable[[HostArray], HostArray], HostArray] | None:
    """A map to a few principal components and the distance from their span, and the mapped sample.

    It is the narrowest under which some rows are measured to keep their nearest neighbours. The
    result is None if there is no such map.
    """
    total, n = sample.shape
    widths = [width for width in _WIDTHS if 3 * width <= n]
    if total < 8 * _FITTED or not widths:
        return None
    random = np.random.default_rng(0)
    some = sample[random.choice(total, _FITTED, replace=False)]
    origin = some.mean(axis=0)
    some = some - origin
    with host().serial():
        values, vectors = np.linalg.eigh(some @ some.T if n > _FITTED else some.T @ some)
        if values[: -widths[-1]].sum() > _LEFT_OVER * values.sum():
            return None
        axes = vectors[:, : -widths[-1] - 1 : -1]
        axes = np.linalg.qr(some.T @ axes)[0] if n > _FITTED else axes

    # Each probe's true neighbours must stay ahead of the rows that come next.
    probes = sample[random.choice(total, _PROBES, replace=False)] - origin
    turned = np.c_[axes, probes.T]

    def products(X: HostArray) -> HostArray:
        offsets = X - origin
        return np.column_stack([np.vecdot(offsets, offsets), offsets @ turned])

    found = by_rows(np, products, [sample], 2**17 // n, host())
    squares, places, inner = np.hsplit(found, [1, 1 + axes.shape[1]])
    distances = np.ascontiguousarray((squares - 2 * inner).T)
    near = np.argpartition(distances, 4 * _COUNT, axis=1)[:, : 4 * _COUNT]
    near = np.take_along_axis(near, np.take_along_axis(distances, near, axis=1).argsort(), axis=1)

    for width in widths:
        mapped = _with_rest(places[near, :width], squares[near])
        offsets = mapped - mapped[:, :1]
        kept = np.argsort(np.vecdot(offsets, offsets), axis=1)[:, :_COUNT] < _COUNT
        if kept.mean() >= _RECALL:
            mapping = _mapping(origin, np.ascontiguousarray(axes[:, :width]))
            return mapping, _with_rest(places[:, :width], squares)
    return None


def _mapping(origin: HostArray, axes: HostArray) -> Callable[[HostArray], HostArray]:
    def block(X: HostArray) -> HostArray:
        offsets = X - origin
        return _with_rest(offsets @ axes, np.vecdot(offsets, offsets)[:, None])

    return lambda X: by_rows(np, block, [X], 2**17 // len(origin), host())


def _with_rest(places: HostArray, squares: HostArray) -> HostArray:
    rest = squares - np.vecdot(places, places)[..., None]
    return np.concatenate([places, np.sqrt(np.maximum(rest, 0))], axis=-1)
