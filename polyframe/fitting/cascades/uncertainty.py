"""How far a regression may err: a noise that varies by row, and intervals by conformal prediction.

The size of the held-out errors is an additive model of the features and of the prediction. The
errors over that size give the intervals' quantiles. Away from the data, both grow.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace, squared_norms
from polyframe.fitting.cascades.additive import Additive, Basis
from polyframe.fitting.cascades.batches import Batches
from polyframe.fitting.cascades.encoding import Knots, Seen
from polyframe.fitting.cascades.features import Roles
from polyframe.fitting.cascades.layout import Layout
from polyframe.fitting.cascades.losses import Spread
from polyframe.storage import Floats, Maybe, Nested, Number, require, stored

_PIECES, _RAMPS = 32, 5
_LANDMARKS, _LEVELS = 256, 400
_WILD = 10.0
"""An error of more than so many times the usual size counts as that, except for the quantiles."""
_LEAST_SHARE = 0.01
_CHOICES, _PRIOR_ROWS = 3, 30
"""The settings that held rows choose, and the weight, in rows, of normal quantiles."""
_CROSS_FOLDS, _SHRINKAGES = 4, np.linspace(0, 1, 5)


@stored(
    "cascade-uncertainty",
    size=Nested(Additive, "n=f k=m p K"),
    knots=Maybe(Nested(Knots, "n=f p K")),
    limits=Floats("2 m"),
    unit=Floats("1 m", least=0),
    share=Floats("1 m", least=0, most=1),
    disagreement=Floats("1 m", least=0),
    gains=Floats("n", least=0),
    landmarks=Floats("landmarks n"),
    reach=Number(least=0),
    signal=Floats("1 m", least=0),
    levels=Floats("levels", above=0, most=1, host=True),
    quantiles=Floats("levels m", host=True),
)
@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The variances of m outputs, in the caller's units.

    Attributes
    ----------
    knots, size, limits, unit
        The usual error is ``unit * exp(size)``, a function of the features and the scores. Its
        exponent is kept within the limits.
    share
        That of the usual squared error which is the model's own. The rest is noise.
    disagreement
        The members' variance, over the usual squared error, that the training rows stay below.
    gains, landmarks, reach
        Training rows' features times the gains lie within reach of one of the landmarks.
    signal
        The variance one row's length beyond that.
    levels, quantiles
        Those of the held-out errors over their usual size.
    """

    knots: Knots | None
    size: Additive
    limits: Array
    unit: Array
    share: Array
    disagreement: Array
    gains: Array
    landmarks: Array
    reach: float
    signal: Array
    levels: HostArray
    quantiles: HostArray

    def __check__(self) -> None:
        features, m = self.size.linear.shape
        require(features == len(self.gains) + m, "the noise does not suit the features")
        require((self.knots is None) == (self.size.heights is None), "the noise lacks its knots")

    def variances(
        self, xp: Namespace, Z: Array, scores: Array, spread: Array
    ) -> tuple[Array, Array]:
        """The function's and the noise's, given ``(..., 1, r, ·)`` features and scores.

        `spread` is the variance of the members' predictions.
        """
        size = self.size(xp, Seen.of(xp, _covariates(xp, Z, scores), self.knots))
        size = xp.minimum(xp.maximum(size, self.limits[0, :]), self.limits[1, :])
        usual = (self.unit * xp.exp(size)) ** 2
        beyond = xp.clip(_distance(xp, Z * self.gains, self.landmarks) - self.reach, min=0.0)
        unusual = xp.clip(spread - self.disagreement * usual, min=0.0) + self.signal * beyond**2
        return self.share * usual + unusual, (1 - self.share) * usual

    def bounds(self, coverage: float) -> HostArray:
        """``(2, m)``, the ends of an interval in standard deviations. Far tails are exponential."""
        wanted = np.array([1 - coverage, 1 + coverage]) / 2
        found = np.array([np.interp(wanted, self.levels, own) for own in self.quantiles.T]).T
        further = np.log(np.maximum(self.levels[0] / wanted[0], 1))
        return np.asarray(found + further * np.array([[-1.0], [1.0]]))


class Errors(NamedTuple):
    """What is known of the R held-out rows. All are host arrays, in the caller's units.

    Attributes
    ----------
    Z, scores
        Their features, and the blend's scores when they were left out.
    left_out, fitted
        Their targets less that prediction, and less the final model's.
    spread
        The variance of the final members' predictions.
    units
        Equal for rows that must be left out together.
    """

    Z: HostArray
    scores: HostArray
    left_out: HostArray
    fitted: HostArray
    spread: HostArray
    weights: HostArray
    units: HostArray


def calibrated(
    batches: Batches, errors: Errors, relevance: HostArray, signal: HostArray
) -> tuple[Uncertainty, HostArray]:
    """The uncertainty on the host, and each output's root mean square noise."""
    sizes = np.abs(errors.left_out)
    unit = np.quantile(sizes, 0.9, axis=0, keepdims=True)
    unit = np.where(unit > 0, unit, sizes.max(axis=0))
    divisor = np.where(unit > 0, unit, 1.0)
    W = _covariates(np, errors.Z, errors.scores)
    sizes = np.minimum(sizes / divisor, 3 * _WILD) + 1e-3
    knots, size, exponents = _size_model(batches, W, sizes, errors.units)
    limits = np.array([exponents.min(axis=0), exponents.max(axis=0) + 1])
    usual = divisor * np.exp(exponents)

    def mean(values: HostArray) -> HostArray:
        return np.asarray(errors.weights.T @ values / errors.weights.sum())

    ratios = errors.left_out / usual
    taming = np.minimum(_WILD / np.maximum(np.abs(ratios), 1e-300), 1)
    squares = mean((ratios * taming) ** 2) + 1e-300
    # For a Gaussian process, the mean product of a row's two errors is the noise's variance.
    noisy = mean(ratios * errors.fitted / usual * taming**2) / squares
    share = np.clip(1 - noisy, _LEAST_SHARE, 1 - _LEAST_SHARE)
    # The same rows chose the epoch and the blend, so their errors are a little too small.
    count = len(np.unique(errors.units))
    optimism = np.sqrt((count + _CHOICES) / max(count - _CHOICES, count / 2))
    ratios = ratios / np.sqrt(squares)
    unit, usual = (size * np.sqrt(squares) * optimism for size in (unit, usual))

    rows = len(ratios)
    levels = np.linspace(1, rows, min(rows, _LEVELS)) / (rows + 1)
    normal = np.array([[NormalDist().inv_cdf(level)] for level in levels])
    quantiles = np.quantile(ratios, levels, axis=0, method="weibull")
    quantiles += (normal - quantiles) * _PRIOR_ROWS / (count + _PRIOR_ROWS)
    disagreement = np.quantile(errors.spread / (usual**2 + 1e-300), 0.95, axis=0, keepdims=True)
    gains, landmarks, reach = _landmarks(batches, relevance)
    found = Uncertainty(
        knots,
        size,
        limits,
        unit,
        share,
        disagreement,
        gains,
        landmarks,
        reach,
        signal,
        levels,
        quantiles,
    )
    return found, np.sqrt(mean((1 - share) * usual**2) * (unit > 0))[0]


def _covariates(xp: Namespace, Z: Array, scores: Array) -> Array:
    return xp.concat([Z, xp.asinh(scores)], axis=-1)


def _size_model(
    batches: Batches, W: HostArray, sizes: HostArray, units: HostArray
) -> tuple[Knots | None, Additive, HostArray]:
    """An additive model of the logarithm of the errors' mean size, and its cross-validated values.

    It is shrunk to a constant as far as those values say, for dependent rows fool the likelihood.
    """
    (blocks, steps, levels), m = batches.roles, sizes.shape[1]
    roles = Roles(
        np.r_[blocks, blocks.max() + 1 + np.arange(m)],
        np.r_[steps, np.full(m, np.nan)],
        np.r_[levels, np.zeros(m, bool)],
    )
    layout = Layout.fitted(W, np.ptp(W, axis=0) > 1e-6, roles, _PIECES)
    basis = Basis(layout, m, _RAMPS)
    start = np.log(sizes.mean(axis=0, keepdims=True))
    seen = Seen.of(np, W[None], layout.knots)
    folds = np.unique(units, return_inverse=True)[1] % _CROSS_FOLDS
    models, departures = [], np.zeros_like(sizes)
    for fold in range(folds.max() + 1):
        used = (folds != fold) | (folds.max() == 0)
        data = W[used], sizes[used], np.ones((used.sum(), 1))
        models.append(basis.fitted(batches.backend, Spread(), *data, start))
        departures[folds == fold] = (models[-1](np, seen)[0] - start)[folds == fold]
    trials = _SHRINKAGES[:, None, None] * departures
    losses = np.log(np.mean(sizes * np.exp(-trials), axis=1)) + trials.mean(axis=1)
    factor = _SHRINKAGES[losses.argmin(axis=0)][None]
    model = Additive.mean(models, factor)
    model = replace(model, constant=model.constant + (1 - factor) * start)
    return layout.knots, model, start + factor * departures


def _landmarks(batches: Batches, relevance: HostArray) -> tuple[HostArray, HostArray, float]:
    """Gains that give rows a length of 1, some rows, and the distance of most others from those."""
    random = np.random.default_rng(0)
    rows = random.permutation(batches.table.some(4 * _LANDMARKS, random))
    Z = batches.squashed(batches.table, rows)[0]
    gains = np.sqrt(relevance) * ~batches.roles.levels
    gains = gains / max(np.linalg.norm(Z.std(axis=0) * gains), 1.0)
    count = min(_LANDMARKS, (len(rows) + 1) // 2)
    distances = _distance(np, Z[count - 1 :] * gains, Z[:count] * gains)
    return gains, Z[:count] * gains, float(np.quantile(distances, 0.98))


def _distance(xp: Namespace, X: Array, landmarks: Array) -> Array:
    """``(..., r, 1)``, from each row to the nearest landmark."""
    nearest = xp.min(squared_norms(xp, landmarks).mT - 2 * X @ landmarks.mT, axis=-1, keepdims=True)
    return xp.sqrt(xp.clip(nearest + squared_norms(xp, X), min=1e-30))
