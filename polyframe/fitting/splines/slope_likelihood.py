"""The restricted likelihood (REML) of values and derivatives together, in blocks of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.backend.radial import Radial
from polyframe.fitting.splines.sampling import neighbourhoods
from polyframe.fitting.splines.slopes import Observed
from polyframe.operators.splines.observations import Covariance, Observations
from polyframe.operators.splines.tail import Tail

_ONE_BLOCK, _BLOCK, _BLOCKS = 500, 200, 6
_JITTER = 1e-14
"""Noise that rounding calls for, as a share of the largest covariance for each row of a block."""


@dataclass(frozen=True, eq=False)
class Trial:
    """A random function, whose places are the features times the ``(e,)`` `stretch`.

    `noise` is that of a value of weight 1, and `slope_noise` that of a derivative by those places.
    """

    radial: Radial
    stretch: HostArray
    noise: float
    slope_noise: float


@dataclass(frozen=True, eq=False)
class Block:
    """k observations at ``(k, e)`` places, of ``(k, m)`` Y with ``(k,)`` weights.

    Each is the derivative along its unit direction, or a value if that is zero.
    """

    places: HostArray
    directions: HostArray
    Y: HostArray
    weights: HostArray

    @classmethod
    def of(cls, X: HostArray, Y: HostArray, weights: HostArray, slopes: Observed) -> "Block":
        """All values, and the derivatives that were observed."""
        place, axis = np.nonzero(~np.isnan(slopes.slopes[:, 0]))
        return cls(
            np.r_[X, slopes.places[place]],
            np.r_[np.zeros_like(X), np.eye(X.shape[1])[axis]],
            np.r_[Y, slopes.slopes[place, :, axis]],
            np.r_[weights, slopes.weights[place, axis]],
        )

    def sampled(self, random: np.random.Generator) -> list["Block"]:
        """Itself, if it is small. Else neighbourhoods of all sizes, the first at full density."""
        if len(self.Y) <= _ONE_BLOCK:
            return [self]
        size = min(max(_BLOCK, 15 * self.places.shape[1]), _ONE_BLOCK)
        chosen = neighbourhoods(self.places, size, _BLOCKS, True, random)
        arrays = self.places, self.directions, self.Y, self.weights
        return [Block(*(array[rows] for array in arrays)) for rows in chosen]

    @cached_property
    def is_value(self) -> HostArray:
        """``(k,)``"""
        return np.asarray(~self.directions.any(axis=1))

    def factors(self, trial: Trial) -> HostArray:
        """``(k,)``, each observation over what it is by the trial's places."""
        return np.asarray(self.directions @ trial.stretch + self.is_value)

    def covariance(self, trial: Trial) -> HostArray:
        """``(k, k)``, by the trial's places, with the noise."""
        places = (self.places - self.places.mean(axis=0)) * trial.stretch
        observed = Observations(places, self.directions)
        matrix = Covariance(host(), trial.radial, observed)(observed)
        rounding = _JITTER * len(matrix) * np.abs(matrix).max(axis=1)
        noise = np.where(self.is_value, trial.noise, trial.slope_noise) / self.weights
        return np.asarray(matrix + np.diag(noise + rounding))


class Solved:
    """One block under one trial. Raises `LinAlgError` if rounding defeats it.

    Attributes
    ----------
    freedom
        The observations, less the terms of the tail that they fix.
    determinant
        The logarithm of that of the covariance, on what the tail leaves.
    energy
        ``(m,)``, the generalised sum of squares.
    """

    def __init__(self, block: Block, trial: Trial) -> None:
        from scipy.linalg import qr, solve_triangular

        self._block = block
        self._factors = block.factors(trial)
        self._matrix = block.covariance(trial)
        # Values and derivatives have unlike sizes, which must not meet in the projection.
        self._scale = np.sqrt(np.abs(self._matrix).max(axis=1))
        units = (self._factors * self._scale)[:, None]

        tail = Tail(host(), block.places.shape[1], max(trial.radial.degree, 0))
        observed = Observations(block.places - block.places.mean(axis=0), block.directions)
        terms = observed.basis(host(), tail)
        basis, sizes, _ = np.linalg.svd(terms, full_matrices=False)
        basis = basis[:, sizes > 1e-9 * sizes[0]]
        axes, triangle = qr(basis / units)
        contrasts = axes[:, basis.shape[1] :]

        scaled = self._matrix / np.outer(self._scale, self._scale)
        lower = np.linalg.cholesky(contrasts.T @ scaled @ contrasts)
        self._root = solve_triangular(lower, contrasts.T, lower=True) / self._scale
        self._whitened = self._root @ (block.Y / self._factors[:, None])
        self.freedom = len(lower)
        diagonals = (lower.diagonal(), np.abs(triangle.diagonal()), units)
        self.determinant = 2 * sum(np.log(diagonal).sum() for diagonal in diagonals)
        self.energy = (self._whitened**2).sum(axis=0)

    @cached_property
    def _inverse(self) -> HostArray:
        return np.asarray(self._root.T @ self._root)

    @cached_property
    def _coefficients(self) -> HostArray:
        return np.asarray(self._root.T @ self._whitened)

    def changes(self, other: Trial) -> tuple[float, HostArray, HostArray]:
        """To first order, how `determinant` and `energy` differ under a nearby trial.

        The third result is the whitened ``(freedom, m)`` change, whose products give the average
        information.
        """
        ratios = self._block.factors(other) / self._factors
        change = self._block.covariance(other) * np.outer(ratios, ratios) - self._matrix
        moved = change @ self._coefficients
        energy = -(self._coefficients * moved).sum(axis=0)
        return float(np.vdot(self._inverse, change)), energy, self._root @ moved

    def left_out(self) -> tuple[HostArray, HostArray]:
        """Each observation's ``(k, m)`` error and ``(k,)`` variance, without any at its place.

        Both are by the trial's places. The variance is infinite where the others cannot tell.
        """
        errors, variances = np.zeros_like(self._coefficients), np.full(len(self._scale), np.inf)
        labels = np.unique(self._block.places, axis=0, return_inverse=True)[1].ravel()
        for label in range(labels.max() + 1):
            (own,) = np.nonzero(labels == label)
            scales = np.outer(self._scale[own], self._scale[own])
            precision = self._inverse[np.ix_(own, own)] * scales
            if np.linalg.eigvalsh(precision)[0] > 1e-9:
                conditional = np.linalg.inv(precision) * scales
                errors[own] = conditional @ self._coefficients[own]
                variances[own] = conditional.diagonal()
        return errors, variances
