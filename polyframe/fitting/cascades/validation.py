"""Judging members on their held-out rows, and removing the detail that those do not support."""

import numpy as np

from polyframe.backend.arrays import Array, HostArray, by_rows
from polyframe.fitting.cascades.batches import Batches, Held
from polyframe.fitting.cascades.layout import Profile
from polyframe.fitting.cascades.network import Network, Parameters

_SHARPNESS = (1.25, 1.0, 0.8, 0.6)
"""A classifier is judged at the best of these, for the blend will mend its confidence."""
_PIECES, _TOLERANCE, _LARGE_CHANCE = (6, 24), 1.002, 0.04
"""A profile becomes a cubic spline of so many pieces, if the loss grows by less than this factor
and one standard error, which counts half beyond this share."""
_JUMP = 6.0
"""A rise so many times the usual one is a step, which smoothing keeps."""


class Validator:
    """Member i of a style is judged on the rows that fold i holds."""

    def __init__(self, network: Network, batches: Batches, held: Held) -> None:
        self._network, self._batches, self.held = network, batches, held

    def scores(self, parameters: Parameters) -> HostArray:
        """``(folds, r, k)``, each member's on its own rows."""
        backend, rows = self._network.backend, self.held.rows
        members = parameters.gains.shape[0]

        def predict(rows: Array) -> Array:
            rows = backend.xp.broadcast_to(rows, (members, *rows.shape[1:]))
            with np.errstate(all="ignore"):
                return self._network.scores(parameters, rows)

        step = max(backend.chunk // (64 * members), 64)
        return np.asarray(backend.to_numpy(by_rows(backend.xp, predict, [rows], step, backend)))

    def loss(self, scores: HostArray) -> float:
        """That of the first ``(R, k)`` pooled scores. Several outputs have a geometric mean."""
        loss, start = self._batches.loss, self._batches.scaling.start
        targets, weights = self.held.targets[: len(scores)], self.held.weights[: len(scores)]
        found = []
        for sharpness in (1.0,) if loss.dispersed else _SHARPNESS:
            with np.errstate(all="ignore"):
                losses, _ = loss.errors(np, start + sharpness * (scores - start), targets)
                means = np.abs(weights.T @ losses) / weights.sum()
                found.append(np.exp(np.log(means + 1e-30).mean()))
        return float(min(found))

    def judge(self, parameters: Parameters) -> float:
        """The loss of one style's members."""
        return self.loss(self.held.pooled(self.scores(parameters)))

    def smoothed(self, parameters: Parameters) -> Parameters:
        """Smooth each profile as far as does no harm, for a ragged one gives wrong slopes."""
        backend = self._network.backend
        ragged = self.held.pooled(self.scores(parameters))
        least = self.loss(ragged)
        heights = backend.to_numpy(parameters.heights)
        for i, profile in enumerate(self._batches.layout.profiles.values()):
            own = (..., i, slice(len(profile.places)))
            for pieces in _PIECES if profile.ranks is not None else ():
                if 4 * pieces >= len(profile.places):
                    break
                trial = heights.copy()
                trial[own] = profile.smoothed(heights[own], pieces, _jumps(heights[own], profile))
                smooth = parameters._replace(heights=backend.asarray(trial))
                scores = self.held.pooled(self.scores(smooth))
                chance = self._standard_error(ragged, scores)
                chance = min(chance, (chance + _LARGE_CHANCE) / 2)
                if (loss := self.loss(scores)) < (_TOLERANCE + chance) * least:
                    heights, least = trial, min(loss, least)
                    break
        return parameters._replace(heights=backend.asarray(heights))

    def _standard_error(self, first: HostArray, second: HostArray) -> float:
        """That of the difference between two sets of scores' losses, as a share of the first."""
        held, errors = self.held, self._batches.loss.errors
        before, after = (held.weights * errors(np, s, held.targets)[0] for s in (first, second))
        changes = np.mean((after - before) / (before.mean(axis=0) + 1e-300), axis=1)
        return float(changes.std() / np.sqrt(len(changes)))


def _jumps(heights: HostArray, profile: Profile) -> list[int]:
    """The knots after which ``(S, c, knots)`` heights rise far more than is usual."""
    rises = np.linalg.norm(np.diff(heights), axis=1).mean(axis=0)[1:-1]
    spacing = np.diff(profile.places[1:-1])
    usual = np.median(rises) * np.maximum(spacing / np.median(spacing), 1)
    return list(1 + np.flatnonzero(rises > _JUMP * usual))
