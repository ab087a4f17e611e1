"""What training minimises, and the links from a model's scores to its predictions.

Scores are ``(..., r, k)``. Targets are k scaled values, or one class number.
"""

from typing import NamedTuple, Protocol

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace
from polyframe.errors import InputError

LINKS = ("identity", "exp", "logistic", "softmax")
_LARGEST_EXPONENT = 30.0


class Scaling(NamedTuple):
    """Targets are ``(Y - centre) / spread``; predictions, ``link(scores * scale + offset)``.

    `start` is the best constant score. Each is a ``(1, k)`` row, or broadcasts to one.
    """

    centre: HostArray
    spread: HostArray
    scale: HostArray
    offset: HostArray
    start: HostArray


class Loss(Protocol):
    """A measure of error.

    Attributes
    ----------
    link
        One of `LINKS`.
    dispersed
        Whether the size of the errors is unknown, as in regression. A label's chance implies it.
    """

    link: str
    dispersed: bool

    def scaling(self, Y: HostArray, weights: HostArray) -> Scaling:
        """Choose the units of training from a sample of rows."""

    def errors(self, xp: Namespace, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each score's loss, or one a row if they cannot be told apart; and the slopes."""

    def curvature(self, xp: Namespace, scores: Array, targets: Array) -> Array:
        """Positive weights for a Newton step in each score."""


class Squared:
    """Least squares, which gives the mean."""

    link = "identity"
    dispersed = True

    def scaling(self, Y: HostArray, weights: HostArray) -> Scaling:
        mean = Y[:1] + _mean(Y - Y[:1], weights)  # exact for a constant
        return _linear(mean, np.sqrt(_mean((Y - mean) ** 2, weights)))

    def errors(self, xp: Namespace, scores: Array, targets: Array) -> tuple[Array, Array]:
        residual = scores - targets
        return residual * residual, 2 * residual

    def curvature(self, xp: Namespace, scores: Array, targets: Array) -> Array:
        return xp.full_like(scores, 2.0)


class Absolute:
    """Least absolute deviations, which give the median. The corner is slightly rounded."""

    link = "identity"
    dispersed = True
    _CORNER = 0.01

    def scaling(self, Y: HostArray, weights: HostArray) -> Scaling:
        def quantile(values: HostArray, level: float) -> HostArray:
            how = {"weights": weights[:, 0], "method": "inverted_cdf", "keepdims": True}
            return np.asarray(np.quantile(values, level, axis=0, **how))  # type: ignore[call-overload]

        median = quantile(Y, 0.5)
        deviations = np.abs(Y - median)
        usual = quantile(deviations, 0.9) / 1.64
        return _linear(median, np.where(usual > 0, usual, deviations.max(axis=0)))

    def errors(self, xp: Namespace, scores: Array, targets: Array) -> tuple[Array, Array]:
        residual = scores - targets
        size = xp.sqrt(residual * residual + self._CORNER**2)
        return size - self._CORNER, residual / size

    def curvature(self, xp: Namespace, scores: Array, targets: Array) -> Array:
        """Those of iteratively reweighted least squares, kept from singling out a few rows."""
        return 1 / xp.sqrt((scores - targets) ** 2 + 0.1**2)


class Poisson:
    """Poisson's deviance, which gives the mean of counts, or of any amounts, by its logarithm."""

    link = "exp"
    dispersed = True

    def scaling(self, Y: HostArray, weights: HostArray) -> Scaling:
        mean = _mean(Y, weights)
        if not (mean > 0).all():
            raise InputError("loss='poisson' needs a value above 0 in each column of `Y`")
        zero = np.zeros_like(mean)
        return Scaling(zero, mean, zero + 1, np.log(mean), zero)

    def errors(self, xp: Namespace, scores: Array, targets: Array) -> tuple[Array, Array]:
        excess = _exp(xp, scores) - targets
        return 2 * (excess + targets * (xp.log(targets + 1e-30) - scores)), 2 * excess

    def curvature(self, xp: Namespace, scores: Array, targets: Array) -> Array:
        return 2 * _exp(xp, scores)


class Spread(Poisson):
    """The Laplace likelihood of errors' sizes, which gives their mean by its logarithm."""

    def errors(self, xp: Namespace, scores: Array, targets: Array) -> tuple[Array, Array]:
        ratio = targets * _exp(xp, -scores)
        return scores + ratio, 1 - ratio

    def curvature(self, xp: Namespace, scores: Array, targets: Array) -> Array:
        return xp.ones_like(scores)


class Logistic:
    """The cross-entropy of two classes. The one score is the second's log odds."""

    link = "logistic"
    dispersed = False

    def scaling(self, Y: HostArray, weights: HostArray) -> Scaling:
        return _of_labels(np.diff(_log_shares(Y, weights, 2)))

    def errors(self, xp: Namespace, scores: Array, targets: Array) -> tuple[Array, Array]:
        sign = 1 - 2 * targets
        losses = xp.logaddexp(xp.zeros_like(scores), sign * scores)
        return losses, sign * xp.exp(sign * scores - losses)

    def curvature(self, xp: Namespace, scores: Array, targets: Array) -> Array:
        return (1 - xp.tanh(scores / 2) ** 2) / 4


class CrossEntropy:
    """That of three or more classes, with a score for each."""

    link = "softmax"
    dispersed = False

    def __init__(self, classes: int) -> None:
        self._classes = classes

    def scaling(self, Y: HostArray, weights: HostArray) -> Scaling:
        shares = _log_shares(Y, weights, self._classes)
        return _of_labels(shares - shares.mean())

    def errors(self, xp: Namespace, scores: Array, targets: Array) -> tuple[Array, Array]:
        numbers = xp.arange(self._classes, dtype=scores.dtype, device=scores.device)
        right = xp.astype(numbers == targets, scores.dtype)
        chances = _softmax(xp, scores)
        return -xp.log(xp.sum(chances * right, axis=-1, keepdims=True) + 1e-30), chances - right

    def curvature(self, xp: Namespace, scores: Array, targets: Array) -> Array:
        """More than the Hessian's diagonal, because all the scores move at once."""
        chances = _softmax(xp, scores)
        return 1.5 * chances * (1 - chances)


REGRESSION: dict[str, Loss] = {"squared": Squared(), "absolute": Absolute(), "poisson": Poisson()}
LOSSES = (*REGRESSION, "cross-entropy")


def of_classes(classes: int) -> Loss:
    """The cross-entropy of so many classes."""
    return Logistic() if classes == 2 else CrossEntropy(classes)


def linked(xp: Namespace, link: str, scores: Array) -> Array:
    """The predictions that scores stand for."""
    if link == "identity":
        return scores
    if link == "exp":
        return xp.exp(xp.clip(scores, -700.0, 700.0))
    if link == "logistic":
        scores = xp.concat([xp.zeros_like(scores), scores], axis=-1)
    return _softmax(xp, scores)


def unlinked(xp: Namespace, link: str, predictions: Array, G: Array) -> Array:
    """Turn a gradient G by the predictions into one by the scores."""
    if link == "identity":
        return G
    if link == "exp":
        return G * predictions
    G = predictions * (G - xp.sum(G * predictions, axis=-1, keepdims=True))
    return G[..., 1:] if link == "logistic" else G


def _softmax(xp: Namespace, scores: Array) -> Array:
    powers = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return powers / xp.sum(powers, axis=-1, keepdims=True)


def _exp(xp: Namespace, scores: Array) -> Array:
    return xp.exp(xp.clip(scores, max=_LARGEST_EXPONENT))


def _mean(Y: HostArray, weights: HostArray) -> HostArray:
    return np.asarray(weights.T @ Y / weights.sum())


def _linear(centre: HostArray, spread: HostArray) -> Scaling:
    return Scaling(centre, np.where(spread > 0, spread, 1), spread, centre, np.zeros_like(centre))


def _log_shares(Y: HostArray, weights: HostArray, classes: int) -> HostArray:
    counts = np.bincount(Y[:, 0].astype(int), weights[:, 0] / weights.mean(), classes)
    return np.asarray(np.log(counts + 0.5)[None])


def _of_labels(start: HostArray) -> Scaling:
    zero = np.zeros((1, 1))
    return Scaling(zero, zero + 1, zero + 1, zero, start)
