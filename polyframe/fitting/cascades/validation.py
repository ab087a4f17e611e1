"""Judging members on their held-out rows, and removing the detail that those do not support."""

import numpy as np

from polyframe.backend.arrays import Array, by_rows, gather
from polyframe.fitting.cascades.encoding import Knots
from polyframe.fitting.cascades.losses import judge
from polyframe.fitting.cascades.network import Network

_PIECES, _TOLERANCE = (6, 24), 1.002
"""A profile becomes a cubic spline of so many pieces, if the loss grows by less than this."""


class Validator:
    """Members 2i and 2i + 1 are judged on fold i of the ``(folds, r, columns)`` host rows."""

    def __init__(self, network: Network, held: Array, labelled: bool) -> None:
        self._network, self._held, self._labelled = network, held, labelled

    def scores(self, parameters: list[Array], apart: bool = False) -> list[tuple[float, float]]:
        """The loss and temperature of the pairs; or, `apart`, of the even and the odd members."""
        network, backend, members = self._network, self._network.backend, parameters[0].shape[0]

        def predict(rows: Array) -> Array:
            rows = gather(backend.xp, *map(backend.asarray, (rows, np.arange(members) // 2)))
            with np.errstate(all="ignore"):
                return backend.to_numpy(network.forward(parameters, rows)[0])

        step = max(backend.chunk // (64 * members), 64)
        outputs = by_rows(np, predict, [self._held], step, backend)
        pairs = outputs[np.minimum(np.arange(2 * len(self._held)), members - 1).reshape(-1, 2)]
        folds = members // 2 if apart else None  # an odd member out has no rival
        targets = network.targets(self._held[:folds])
        kinds = [pairs[:folds, :1], pairs[:folds, 1:]] if apart else [pairs]
        with np.errstate(all="ignore"):
            return [judge(self._labelled, kind, *targets) for kind in kinds]

    def smoothed(self, layers: list[Array], heights: Array, knots: Knots) -> Array:
        """Smooth each profile as far as does no harm, for a ragged one gives wrong slopes."""
        backend = self._network.backend
        ((least, _),), heights = self.scores([*layers, heights]), backend.to_numpy(heights)
        for column, marks in enumerate(knots.marks):
            x = marks[marks < marks[0] + 1.5]  # without the padding
            for pieces in (pieces for pieces in _PIECES if 4 * pieces < len(x)):
                trial, own = heights.copy(), (..., column, slice(len(x)))
                trial[own] = heights[own] @ _onto_cubics(x - x[0], pieces)
                ((loss, _),) = self.scores([*layers, backend.asarray(trial)])
                if loss < _TOLERANCE * least:
                    heights, least = trial, min(loss, least)
                    break
        return backend.asarray(heights)


def _onto_cubics(x: Array, pieces: int) -> Array:
    """The projection of values at x onto the cubic splines with joints at its quantiles."""
    joints = np.quantile(x, np.arange(1, pieces) / pieces)
    basis = np.linalg.qr(np.c_[np.vander(x, 4), np.abs(x[:, None] - joints) ** 3])[0]
    return basis @ basis.T
