"""A generalised additive model: a penalised spline of each feature, summed.

Each feature has a smooth and a rough part, whose variances maximise the marginal likelihood by
MacKay's update (automatic relevance determination). So an irrelevant feature drops out. The rough
part's rises have heavy tails, so a step in one place does not make it rough in others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace, gather
from polyframe.backend.base import Backend
from polyframe.fitting.cascades.encoding import Seen, scattered
from polyframe.fitting.cascades.layout import Layout, Profile
from polyframe.fitting.cascades.losses import Loss
from polyframe.storage import Floats, Maybe, carried, stored

_STEPS, _LONGEST_STEP = 7, 4.0
_POOLING = 0.3
"""Degrees of freedom with which each variance is drawn to the geometric mean of them all."""
_WAVES = 8
_WORK, _MOST_ROWS, _FEWEST_ROWS = 5e9, 20_000, 2000
"""The multiplications of one Gram matrix, which limit the rows that are used."""


@stored(
    "additive-model",
    constant=Floats("1 k"),
    linear=Floats("n k"),
    heights=Maybe(Floats("1 k p K")),
)
@dataclass(frozen=True, eq=False)
class Additive:
    """k scores: a constant, a linear function of the features, and the sum of their profiles."""

    constant: Array
    linear: Array
    heights: Array | None

    @classmethod
    def mean(cls, models: Sequence["Additive"], factor: HostArray | float = 1.0) -> "Additive":
        """The mean of some host models, times a number or a ``(1, k)`` row."""
        constant = np.mean([model.constant for model in models], axis=0) * factor
        linear = np.mean([model.linear for model in models], axis=0) * factor
        tables = [model.heights for model in models if model.heights is not None]
        heights = np.mean(tables, axis=0) * np.reshape(factor, (-1, 1, 1)) if tables else None
        return cls(constant, linear, heights)

    def trainable(self, backend: Backend) -> "Additive":
        """The same model, with each array passed through `Backend.trainable`."""
        heights = None if self.heights is None else backend.trainable(self.heights)
        return Additive(backend.trainable(self.constant), backend.trainable(self.linear), heights)

    def __call__(self, xp: Namespace, seen: Seen) -> Array:
        """Map ``(..., 1, r, e)`` features to ``(..., 1, r, k)``."""
        scores = seen.Z @ self.linear + self.constant
        if self.heights is None:
            return scores
        return scores + xp.sum(seen.read(xp, self.heights)[0], axis=-2).mT

    def pull_back(self, xp: Namespace, seen: Seen, G: Array) -> Array:
        """Turn a gradient by the scores into one by the features."""
        result = G @ self.linear.mT
        if self.heights is None:
            return result
        _, rise = seen.read(xp, self.heights)
        return result + seen.by_features(xp, xp.sum(G.mT[..., None, :] * rise, axis=-3))

    def terms(self, xp: Namespace, seen: Seen) -> Array:
        """Map ``(1, r, e)`` features to the ``(r, k, e)`` term of each."""
        terms = seen.Z[0, :, None, :] * self.linear.mT
        if self.heights is None or seen.knots is None:
            return terms
        profiles = xp.permute_dims(seen.read(xp, self.heights)[0][0, ...], (2, 0, 1))
        return terms + scattered(xp, profiles, seen.knots.columns, terms.shape[-1])


class Basis:
    """The q functions that an additive model of k scores is a combination of.

    Attributes
    ----------
    most_rows
        How many rows it can afford to be fitted on.
    """

    def __init__(self, layout: Layout, scores: int, pieces: int) -> None:
        self._layout = layout
        tabled = layout.blocks[[j for j, own in layout.profiles.items() if own.ranks is None]]
        self._lines = layout.direct[~np.isin(layout.blocks[layout.direct], tabled)]
        groups = [np.unique(layout.blocks[self._lines], return_inverse=True)[1]]
        self._curves = []
        ramps = [np.zeros(len(self._lines), bool)]
        for profile in layout.profiles.values():
            kinds = _curves(profile, pieces)
            ramps.append(np.repeat([False, False, True], [len(part) for part in kinds]))
            parts = [profile.centred(part) for part in kinds if len(part)]
            first = max(group.max(initial=-1) for group in groups) + 1
            groups.append(first + np.repeat(np.arange(len(parts)), [len(part) for part in parts]))
            self._curves.append(np.concatenate(parts))
        self._groups = np.concatenate(groups)
        self._ramps = np.concatenate(ramps)
        size = len(self._groups) + 1
        affordable = min(int(_WORK / (scores * size**2)), _MOST_ROWS)
        self.most_rows = affordable if affordable >= size else 0

    def suffices(self, rows: int) -> bool:
        """Whether it can afford enough of so many rows to be worth fitting."""
        return self.most_rows >= min(rows, _FEWEST_ROWS)

    def design(self, backend: Backend, seen: Seen) -> Array:
        """The float32 ``(r, q + 1)`` functions at ``(1, r, e)`` features. The last is constant."""
        xp = backend.xp
        Z = seen.Z[0, ...]
        columns = [xp.take(Z, backend.asarray(self._lines), axis=1)]
        for i, curves in enumerate(self._curves):
            table = backend.asarray(np.c_[curves, curves[:, -1]].T.copy())
            knot, share = seen.knot[0, i, :], seen.share[0, i, :, None]
            columns.append(
                gather(xp, table, knot) * (1 - share) + gather(xp, table, knot + 1) * share
            )
        columns.append(xp.ones_like(Z[:, :1]))
        return xp.concat([xp.astype(part, xp.float32) for part in columns], axis=1)

    def fit(
        self, backend: Backend, loss: Loss, F: Array, Y: Array, weights: Array, start: HostArray
    ) -> Additive:
        """Fit targets Y on the `design` F by Newton's method, from the constant scores `start`."""
        xp, groups = backend.xp, self._groups
        Y, weights = (xp.astype(array, xp.float32) for array in (Y, weights))
        rows = float(xp.sum(xp.astype(weights > 0, xp.float32)))
        weights = weights * (rows / float(xp.sum(weights)))
        k, count = start.shape[1], groups.max() + 1
        members = np.equal.outer(groups, np.arange(count)).astype(float)
        coefficients = np.c_[np.zeros((k, len(groups))), start.T]
        variances = np.full((k, count), (1.0 if loss.dispersed else 3.0) / count)
        freedom = np.zeros((k, 1))
        stretches = np.ones((k, len(groups)))  # of each variance, over its group's
        grams = last = None
        for _ in range(_STEPS):
            scores = _scores(backend, F, coefficients)
            losses, slopes = loss.errors(xp, scores, Y)
            curvature = loss.curvature(xp, scores, Y) + 1e-6
            dispersion = np.ones((k, 1))
            if loss.dispersed:  # Pearson's estimate
                total = backend.to_numpy(xp.sum(weights * slopes**2 / curvature, axis=0))
                dispersion = total[:, None] / np.maximum(rows - freedom, 1) + 1e-7
            penalty = dispersion * np.c_[1 / (variances[:, groups] * stretches), np.full(k, 1e-3)]
            gradient = backend.to_numpy(backend.matmul((slopes * weights).mT, F))
            gradient = gradient + penalty * coefficients
            if 2 * F.shape[0] < F.shape[1]:
                step, spreads = _newton_by_rows(backend, F, curvature * weights, penalty, gradient)
            else:
                if last is None or xp.any(curvature != last):
                    grams, last = _grams(backend, F, curvature * weights), curvature
                step, spreads = _newton(backend, grams, penalty, gradient)
            moves = backend.largest(xp.abs(_scores(backend, F, step)))
            coefficients = coefficients - step * min(1, _LONGEST_STEP / max(moves, 1e-30))

            determined = np.maximum(1 - penalty * spreads, 0)[:, :-1]
            squares = coefficients[:, :-1] ** 2
            freedom = determined.sum(axis=1, keepdims=True)
            if losses.shape[-1] < k:  # classes share their variances
                determined, squares = determined.sum(axis=0), squares.sum(axis=0)
            stretches = np.where(
                self._ramps, (squares / variances[:, groups] + 1) / (determined + 1), 1
            )
            usual = np.exp(np.log(variances).mean(axis=1, keepdims=True))
            totals = (squares / stretches) @ members + _POOLING * usual
            variances = totals / (determined @ members + _POOLING) + 1e-12
        return self._model(coefficients)

    def fitted(
        self,
        backend: Backend,
        loss: Loss,
        Z: HostArray,
        Y: HostArray,
        weights: HostArray,
        start: HostArray,
    ) -> Additive:
        """Like `fit`, on as many host rows as it can afford. If too few, the model is constant."""
        if not self.suffices(len(Z)):
            return self._model(np.c_[np.zeros((start.shape[1], len(self._groups))), start.T])
        every = slice(None, None, -(-len(Z) // self.most_rows))
        Z, Y, weights = (backend.asarray(array[every]) for array in (Z, Y, weights))
        knots = self._layout.knots and carried(self._layout.knots, backend.asarray)
        F = self.design(backend, Seen.of(backend.xp, Z[None, ...], knots))
        return self.fit(backend, loss, F, Y, weights, start)

    def _model(self, coefficients: HostArray) -> Additive:
        sizes = [len(self._lines), *map(len, self._curves)]
        lines, *curves, constant = np.split(coefficients, np.cumsum(sizes), axis=1)
        linear = np.zeros((len(self._layout.blocks), len(coefficients)))
        linear[self._lines] = lines.T
        heights = [own @ basis for own, basis in zip(curves, self._curves, strict=True)]
        return Additive(constant.T, linear, self._layout.table(heights)[None] if heights else None)


def _curves(profile: Profile, pieces: int) -> tuple[HostArray, HostArray, HostArray]:
    """A profile's functions, in groups that share a variance: a line, waves and ramps.

    Cosines of the rank whose amplitudes fall as 1 / j^2 make a cubic spline. Ramps between
    quantiles make a random walk. A category has only a flag for each level.
    """
    places = profile.places
    if profile.ranks is None:
        nothing = np.empty((0, len(places)))
        return np.eye(len(places))[profile.mass > 0], nothing, nothing
    j = np.arange(2, min(_WAVES, pieces, len(places) - 3) + 1)[:, None]
    waves = np.r_[[12**0.5 * profile.ranks], 8**0.5 * np.cos(np.pi * j * profile.ranks) / j**2]
    if len(places) > 2 * _WAVES:  # the ranks themselves are not quite smooth
        waves = profile.smoothed(waves, len(waves) - 2)
    # A common value, such as zero or a code, may stand apart from its neighbours.
    common = np.flatnonzero(profile.mass > 2 / pieces)
    ends = np.r_[np.linspace(1, len(places) - 2, pieces + 1), common - 1, common, common + 1]
    ends = places[np.unique(np.clip(np.rint(ends).astype(int), 1, len(places) - 2))][:, None]
    ramps = np.clip((places - ends[:-1]) / np.diff(ends, axis=0), 0, 1)
    return places[None], waves, ramps * 2 / len(ramps) ** 0.5


def _scores(backend: Backend, F: Array, coefficients: HostArray) -> Array:
    return backend.matmul(F, backend.asarray(coefficients.T.astype(np.float32, order="C")))


def _grams(backend: Backend, F: Array, weights: Array) -> Array:
    """``(k, q, q)``, the float64 ``F' diag(weights) F`` for each column of weights."""
    xp, grams = backend.xp, []
    for root in xp.unstack(xp.sqrt(weights), axis=1):
        weighted = F * root[:, None]
        grams.append(xp.astype(backend.matmul(weighted.mT, weighted), xp.float64))
    return xp.stack(grams)


def _newton(
    backend: Backend, gram: Array, penalty: HostArray, gradient: HostArray
) -> tuple[HostArray, HostArray]:
    """For each score, the inverse Hessian times the gradient, and its diagonal."""
    xp = backend.xp
    eye = xp.eye(gram.shape[-1], dtype=xp.float64, device=backend.device)
    rounding = 2e-5 * xp.linalg.diagonal(gram)  # of a product in float32
    factor = backend.cholesky(gram + eye * (backend.asarray(penalty) + rounding)[:, None, :])
    step = factor(backend.asarray(gradient)[..., None])[..., 0]
    half = factor(xp.broadcast_to(eye, gram.shape), half=True)
    return backend.to_numpy(step), backend.to_numpy(xp.sum(half * half, axis=-2))


def _newton_by_rows(
    backend: Backend, F: Array, weights: Array, penalty: HostArray, gradient: HostArray
) -> tuple[HostArray, HostArray]:
    """`_newton` by Woodbury's identity, for far fewer rows than functions."""
    xp, roots = backend.xp, penalty**-0.5
    scaled = xp.astype(xp.sqrt(weights).mT[..., None] * F, xp.float64)
    scaled = scaled * backend.asarray(roots)[:, None, :]
    eye = xp.eye(F.shape[0], dtype=xp.float64, device=backend.device)
    half = backend.to_numpy(backend.cholesky(eye + scaled @ scaled.mT)(scaled, half=True))
    pull = (roots * gradient)[..., None]
    step = roots * (pull - half.mT @ (half @ pull))[..., 0]
    return step, (1 - np.sum(half**2, axis=1)) / penalty
