"""Narrow features in a noisy field, which the smoothing that suits the rest would erase.

A scan finds the cells whose residuals are too large for noise. A second spline, with a short kernel
that dies away, is fitted to the residuals around them.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.base import Backend
from polyframe.backend.choice import host
from polyframe.data import spreads
from polyframe.fitting.splines.probes import Prober
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.package import Package
from polyframe.storage import Floats, Nested, require, stored

_SIGNIFICANT = 5.5
"""Standard errors of a cell's mean residual."""
_AROUND, _FEWEST_AROUND = 4, 150
"""A feature is fitted on so many times its cell's sites, or at least so many."""
_MOST_SITES, _TRIAL_SITES = 3000, 500
_ORDER, _SHIFTS, _SMOOTHINGS = -6, (2.5, 4, 6, 9), (0.03, 0.2, 1.0)
"""Shifts are in spacings of the sites, and smoothings in units of the kernel's peak."""
_LEAST_GAIN = 0.1


@stored("spline-detail", package=Nested(Package, "n=e m=columns"), variance=Floats("1 m", least=0))
@dataclass(frozen=True, eq=False)
class Detail:
    """A package of m corrections, and a last output that is 1 among its centres and 0 far off.

    `variance` is the ``(1, m)`` squared error of the corrections.
    """

    package: Package
    variance: Array

    def __check__(self) -> None:
        fits = self.package.outputs == self.variance.shape[1] + 1 and not self.package.stack
        require(fits, "a detail's package does not suit its outputs")

    def values(self, places: Array) -> Array:
        """``(..., r, m)``"""
        return self.package.block_values(places)[..., :-1]

    def vjp(self, places: Array, G: Array) -> Array:
        """``(..., r, e)``"""
        xp = self.package.backend.xp
        return self.package.block_vjp(places, xp.concat([G, xp.zeros_like(G[..., :1])], axis=-1))

    def jacobian(self, places: Array) -> Array:
        """``(..., r, m * e)``"""
        return self.package.block_jacobian(places)[..., : -self.package.inputs]

    def hessian(self, places: Array) -> Array:
        """``(..., r, m * e * e)``"""
        return self.package.block_hessian(places)[..., : -(self.package.inputs**2)]

    def variances(self, places: Array) -> Array:
        """``(..., r, m)``"""
        return self.variance * self.package.block_values(places)[..., -1:] ** 2


def find_detail(
    backend: Backend, places: HostArray, residuals: HostArray, weights: HostArray, labels: HostArray
) -> Detail | None:
    """The detail in some sites' ``(k, m)`` residuals, if any; `labels` number their cells."""
    noise = spreads((residuals * np.sqrt(weights)[:, None])[:: -(-len(places) // 20_000)])
    chosen = _around_features(places, residuals / noise, weights, labels)
    if not len(chosen):
        return None
    weights = weights[chosen] / weights[chosen].mean()
    places, residuals = places[chosen], residuals[chosen]

    def solved(trial: tuple[float, ...], rows: slice, on: Backend) -> Package:
        shift, share = trial
        kernel = Kernel.classical(_ORDER, degree=-1, shift=shift)
        smoothing = share * shift**_ORDER / -_ORDER / weights[rows]
        values = np.c_[residuals[rows], np.ones(len(smoothing))]
        return Package(places[rows], values, kernel=kernel, smoothing=smoothing, backend=on)

    def error(trial: tuple[float, ...]) -> float:
        errors = solved(trial, slice(_TRIAL_SITES), host()).left_out()[0]
        return float(np.mean((errors[:, :-1] / noise) ** 2))

    spacing = Prober(places, np.random.default_rng(0)).spacing(np.arange(len(places)), 3)
    best = min(product(spacing * np.array(_SHIFTS), _SMOOTHINGS), key=error)
    if error(best) > (1 - _LEAST_GAIN) * np.mean((residuals[:_TRIAL_SITES] / noise) ** 2):
        return None

    package = solved(best, slice(None), backend)
    errors = backend.to_numpy(package.left_out()[0])[:, :-1]
    misses = residuals - backend.to_numpy(package.block_values(backend.asarray(places)))[:, :-1]
    # The mean product of a site's two errors is the noise's variance. A peak errs more than usual.
    variance = 2 * np.mean(errors * (errors - misses), axis=0, keepdims=True)
    return Detail(package, backend.asarray(np.abs(variance)))


def _around_features(
    places: HostArray, residuals: HostArray, weights: HostArray, labels: HostArray
) -> HostArray:
    """The sites near cells whose standardised residuals are significant, the worst cell's first."""
    cells = int(labels.max()) + 1
    totals = host().sum_rows(weights[:, None] * residuals, labels, cells)
    scores = np.abs(totals).max(axis=1) / np.sqrt(np.bincount(labels, weights))
    worst = np.argsort(-scores)[: np.count_nonzero(scores > _SIGNIFICANT)]
    if not len(worst):
        return worst
    sizes = np.bincount(labels)[worst]
    middles = host().sum_rows(places, labels, cells)[worst] / sizes[:, None]
    count = min(max(_AROUND * int(np.median(sizes)), _FEWEST_AROUND), _MOST_SITES, len(places))
    near = host().search(places)(middles[:_MOST_SITES], count).ravel()
    return np.asarray(near[np.sort(np.unique(near, return_index=True)[1])[:_MOST_SITES]])
