"""A package's random function, as local kriging sees it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import Array, HostArray, gather, join, squared_norms
from polyframe.backend.kriging import JITTER, LEAST, MOST, trend_variances
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.observations import Covariance, Observations, covariance_matrix
from polyframe.operators.splines.tail import Tail, tail_terms


class Sites(NamedTuple):
    """``(k, n)`` places and the ``(k,)`` variances of the noise in their values."""

    places: Array
    noise: Array


class Field:
    """phi and a free constant, with wide priors for the linear and quadratic terms of the tail."""

    def __init__(self, equations: Equations) -> None:
        self.backend = equations.backend
        self.radial = equations.radial
        degree = 1 if equations.degree is None else min(equations.degree, 2)
        self.trend = trend_variances(replace(self.radial, cutoff=None), degree, diameter=1.0)

    def predict(self, X: Array, places: Array, near: Array, noise: Array) -> tuple[Array, Array]:
        """Krige ``(r, n)`` points from ``(r, c)`` rows of `places`, which have that `noise`."""
        xp = self.backend.xp
        rows, count = near.shape
        # NumPy is slow to broadcast along a short last axis.
        targets = xp.reshape(xp.tile(X, (1, count)), (rows, count, X.shape[1]))
        offsets = gather(xp, places, near) - targets
        return self.backend.kriging(self.radial, self.trend, offsets, noise)

    def bending(self, squared: HostArray) -> HostArray:
        """The variance of the mean of two values about the one midway, given the squared step."""
        backend = self.backend
        steps = backend.asarray(np.stack([0 * squared, squared, 4 * squared]))
        at_zero, near, far = backend.to_numpy(backend.radial(self.radial, steps))
        curved = sum(variance * squared**d for d, variance in enumerate(self.trend[1:], 2))
        return np.asarray(np.abs(1.5 * at_zero - 2 * near + 0.5 * far) + curved)

    def pinned(
        self, rows: Observations, noise: Array, origin: Array, jitter: float = JITTER
    ) -> tuple[Array, Array]:
        """The covariances of a stack of observations, less the value at a ``(s, 1, n)`` origin.

        They are definite, as phi itself is not. The ``(s, c, 1)`` noise is added. Also returns
        what each row observes of the constant 1.
        """
        backend, xp, n = self.backend, self.backend.xp, origin.shape[-1]
        rows = Observations(rows.places - origin, rows.directions)
        zero = Observations(xp.zeros_like(origin))
        ones = rows.is_value(backend)
        at_zero = backend.radial(self.radial, xp.zeros_like(origin[..., :1]))
        if rows.directions is None:
            to_origin = backend.radial(self.radial, squared_norms(xp, rows.places))
        else:
            to_origin = Covariance(backend, self.radial, zero)(rows)

        terms = rows.basis(backend, Tail(backend, n, len(self.trend)))[..., 1:]
        sizes = np.diff([tail_terms(n, d) for d in range(len(self.trend) + 1)]).astype(int)
        priors = [math.factorial(d) * variance for d, variance in enumerate(self.trend, 1)]
        weighted = terms * backend.asarray(np.repeat(np.array(priors), sizes))
        rounding = xp.max(xp.abs(to_origin), axis=-2, keepdims=True) + xp.abs(at_zero)
        rounding = rounding + xp.sum(terms * weighted, axis=-1, keepdims=True)
        diagonal = xp.clip(noise, max=MOST) + jitter * rounding + LEAST
        left = join(xp, [to_origin, ones, weighted], -1)
        right = join(xp, [-ones, at_zero * ones - to_origin, terms], -1)
        return covariance_matrix(backend, self.radial, rows, diagonal, left, right), ones
