"""The spline of those outputs that share their settings."""

import math
from dataclasses import dataclass
from functools import cached_property

from polyframe.backend.arrays import Array, gather
from polyframe.backend.neighbours import Search
from polyframe.errors import InputError
from polyframe.fitting.splines.calibration import NEIGHBOURS, Calibration, log_local, tapered
from polyframe.fitting.splines.detail import Detail
from polyframe.fitting.splines.settings import Settings
from polyframe.fitting.splines.unobserved import Unobserved
from polyframe.fitting.splines.variances import Variance, quickest_variance
from polyframe.operators.base import RandomFunction
from polyframe.operators.splines.package import Package
from polyframe.storage import Flag, Floats, Maybe, Nested, require, stored

_CACHES = "_centres", "_variance"
_AGREEMENT = 0.9, 1.4
"""The range of a quicker variance over the exact one. An iterative package's is about as wide."""


@stored(
    "spline-part",
    settings=Nested(Settings, "e"),
    operator=Nested(RandomFunction, "n=e m k"),
    offset=Floats("1 m"),
    calibration=Nested(Calibration, "m k"),
    unobserved=Maybe(Nested(Unobserved, "m k"), default=None),
    detail=Maybe(Nested(Detail, "e m"), default=None),
    averaged=Flag(default=False),
)
@dataclass(frozen=True, eq=False)
class Part:
    """``operator(settings.metric(features)) + offset`` and any `detail`, with calibrated variances.

    Each method takes float64 or float32 ``(..., r, e)`` features on the operator's backend. If the
    centres stand for cells of `averaged` rows, a quicker variance may stand in for the operator's.
    """

    settings: Settings
    operator: RandomFunction
    offset: Array
    calibration: Calibration
    unobserved: Unobserved | None = None
    detail: Detail | None = None
    averaged: bool = False

    def __check__(self) -> None:
        require(len(self.settings.outputs) == self.operator.outputs, "a part's outputs differ")
        require(not self.operator.stack, "a part's operator is a stack")
        require(not self.unobserved or isinstance(self.operator, Package), "it needs a package")

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in _CACHES}

    @property
    def block_width(self) -> int:
        """Temporary elements for each row."""
        uneven = math.prod(self.unobserved.centres.shape) if self.unobserved else 0
        return self.operator.block_width + uneven // 4

    def values(self, features: Array) -> Array:
        """``(..., r, m)``"""
        places = self.settings.metric(features)
        values = self.operator.block_values(places) + self.offset
        return values + self.detail.values(places) if self.detail else values

    def vjp(self, features: Array, G: Array) -> Array:
        """``(..., r, e)``, for float64 ``(..., r, m)`` G."""
        metric = self.settings.metric
        places = metric(features)
        gradient = self.operator.block_vjp(places, G)
        return metric.pull_back(gradient + self.detail.vjp(places, G) if self.detail else gradient)

    def jacobian(self, features: Array) -> Array:
        """``(..., r, m, e)``"""
        xp, metric = self.operator.backend.xp, self.settings.metric
        places = metric(features)
        J = self.operator.block_jacobian(places)
        if self.detail:
            J = J + self.detail.jacobian(places)
        shape = (*J.shape[:-1], self.operator.outputs, self.operator.inputs)
        return metric.pull_back(xp.reshape(J, shape))

    def hessian(self, features: Array) -> Array:
        """``(..., r, m, e, e)``"""
        xp, metric, e = self.operator.backend.xp, self.settings.metric, self.operator.inputs
        places = metric(features)
        H = self.operator.block_hessian(places)
        if self.detail:
            H = H + self.detail.hessian(places)
        H = xp.reshape(H, (*H.shape[:-1], self.operator.outputs, e, e))
        return metric.pull_back(metric.pull_back(H).mT)

    def variances(self, features: Array) -> tuple[Array, Array]:
        """``(..., r, m)``, those of the function and of the noise in a row of weight 1."""
        places = self.settings.metric(features)
        variance = self._variance(places)
        amplitude, noise = self.amplitudes(places, variance)
        if self.unobserved is not None:
            variance = variance + self.unobserved.variance(self.package, places)
        variance = amplitude * variance
        return variance + self.detail.variances(places) if self.detail else variance, noise

    def amplitudes(self, places: Array, variance: Array) -> tuple[Array, Array]:
        """``(..., r, m)``: the factor on the kernel's variance, and the variance of the noise."""
        xp, calibration = self.operator.backend.xp, self.calibration
        amplitude = calibration.amplitude * xp.exp(calibration.growth(xp, variance))
        local = self.local_factor(places, variance)
        return amplitude * local, calibration.noise * local

    @property
    def package(self) -> Package:
        """The operator. Only a file of format 1 can hold another kind."""
        if not isinstance(self.operator, Package):
            raise InputError(
                "this model was saved as a patchwork, which cannot do that; fit it again"
            )
        return self.operator

    def local_factor(self, places: Array, variance: Array) -> Array:
        """``(..., r, 1)``, how much rougher than usual the data is around the metric's places."""
        backend, xp = self.operator.backend, self.operator.backend.xp
        roughness = self.calibration.roughness
        if roughness is None or 0 in places.shape:
            return xp.ones_like(variance)
        centres, search = self._centres
        flat = xp.reshape(backend.detach(places), (-1, places.shape[-1]))
        flat = xp.where(xp.abs(flat) < 1e150, flat, 0.0)
        near = search(flat, min(NEIGHBOURS, centres.shape[0]))
        near = xp.reshape(near, (*places.shape[:-1], near.shape[-1]))
        squared = xp.sum((gather(xp, centres, near) - places[..., None, :]) ** 2, axis=-1)
        local = log_local(xp, gather(xp, roughness.misfits[:, 0], near), tapered(xp, squared))
        return roughness(xp, local, variance)

    @cached_property
    def _variance(self) -> Variance:
        backend = self.operator.backend

        def agree(_places: Array, exact: Array, rough: Array) -> bool:
            ratios = backend.to_numpy(rough) / (backend.to_numpy(exact) + 1e-300)
            return bool(_AGREEMENT[0] < ratios.min() and ratios.max() < _AGREEMENT[1])

        if self.averaged and isinstance(self.operator, Package):
            return quickest_variance(self.operator, agree)
        return self.operator.block_variance

    @cached_property
    def _centres(self) -> tuple[Array, Search]:
        centres = self.operator.centres  # type: ignore[attr-defined]
        centres = self.operator.backend.asarray(centres)
        return centres, self.operator.backend.search(centres)
