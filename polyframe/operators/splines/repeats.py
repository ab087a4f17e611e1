"""Centres that coincide."""

import math

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.base import Backend
from polyframe.errors import InputError


class Repeats:
    """The unsmoothed centres that repeat an earlier unsmoothed one.

    Such a row makes the system singular. If its values agree with the earlier row's, smoothing it
    changes nothing: the spline already passes through it, so its coefficient is zero.

    Attributes
    ----------
    mask
        Broadcasts to ``(..., k, 1)``: 1 at each repeat and 0 elsewhere.
    """

    def __init__(self, backend: Backend, centres: Array, smoothing: Array) -> None:
        self._backend = backend
        points, smoothed = (backend.to_numpy(backend.detach(a)) for a in (centres, smoothing))
        own = np.arange(points.shape[-2])[:, None]
        suspected = not smoothed.all() and _may_repeat(points)
        self._twin = _twins(points, smoothed) if suspected else own
        repeated = self._twin != own
        self._any = bool(repeated.any())
        self.mask = backend.asarray(repeated.astype(float) if self._any else np.zeros((1, 1)))

    def shared(self) -> Array:
        """Like `mask`, in booleans, and also true at each row that is repeated."""
        marked = self._twin != np.arange(self._twin.shape[-2])[:, None]
        *member, row, column = np.nonzero(marked)
        marked[(*member, self._twin[(*member, row, column)], column)] = True
        return self._backend.asarray(marked)

    def check(self, values: Array, name: str = "centres", run: int = 1) -> None:
        """Raise if coinciding centres have different ``(..., k, m)`` values.

        Each of the caller's rows, in the argument of that `name`, is a `run` of rows here.
        """
        if not self._any:
            return
        host = self._backend.to_numpy(self._backend.detach(values))
        host, twin = np.broadcast_arrays(host, self._twin)
        differing = np.argwhere(host != np.take_along_axis(host, twin, axis=-2))
        if len(differing):
            *member, row, _ = cell = tuple(differing[0].tolist())
            setting = "smoothing" if name == "centres" else "gradient_smoothing"
            raise InputError(
                f"rows {twin[cell] // run} and {row // run} of `{name}`"
                f"{f' in stack member {tuple(member)}' if member else ''} coincide but their "
                f"values differ; pass {setting} > 0, or average them"
            )


def _may_repeat(points: HostArray) -> bool:
    """A quick test. Equal rows have equal keys, and the factors keep a lattice's rows apart."""
    keys = np.sort(
        points[..., 0] + points[..., -1] / math.pi + points[..., points.shape[-1] // 2] / math.e
    )
    return bool(np.any(keys[..., 1:] == keys[..., :-1]))


def _twins(points: HostArray, smoothed: HostArray) -> HostArray:
    """``(..., k, 1)``: the earlier row that each repeats, or else its own."""
    keys = np.concatenate([points, np.broadcast_to(smoothed, (*points.shape[:-1], 1))], -1)
    order = np.lexsort(np.moveaxis(keys, -1, 0))[..., None]
    ranked = np.take_along_axis(keys, order, axis=-2)
    same = np.all(ranked[..., 1:, :] == ranked[..., :-1, :], axis=-1, keepdims=True)
    same &= ranked[..., 1:, -1:] == 0
    twins, before = np.empty_like(order), np.where(same, order[..., :-1, :], order[..., 1:, :])
    np.put_along_axis(twins, order, np.concatenate([order[..., :1, :], before], -2), -2)
    return twins
