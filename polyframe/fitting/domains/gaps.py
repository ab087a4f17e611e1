"""Filling missing cells with what the rest of their row predicts."""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace
from polyframe.fitting.encoders import PlainEncoder
from polyframe.storage import Floats, stored

_WIDEST, _CELLS = 512, 2**19
"""The most features whose covariance is estimated, and the cells that it is estimated from."""
_RIDGE, _CLIP = 0.05, 5.0
_ROUNDS, _STEPS = 2, 6


@stored("gap-filler", centre=Floats("e"), spread=Floats("e", above=0), precision=Floats("e e"))
@dataclass(frozen=True, eq=False)
class Filler:
    """The conditional mean of a Gaussian, whose standardised features have this `precision`."""

    centre: Array
    spread: Array
    precision: Array

    @classmethod
    def fitted(cls, encoder: PlainEncoder, X: HostArray) -> "Filler | None":
        """Estimate it on the host, by filling and refitting in turn. None if there is no need."""
        if not flags(encoder).any() or encoder.features > _WIDEST:
            return None
        X = X[:: -(-len(X) * encoder.features // _CELLS)]
        Z = encoder.encode(np, X)
        centre, spread = np.median(Z, axis=0), encoder.spreads(Z)
        for _ in range(_ROUNDS):
            standard = np.clip((Z - centre) / spread, -_CLIP, _CLIP) * ~flags(encoder)
            centre = centre + standard.mean(axis=0) * spread
            covariance = np.cov(standard.T, bias=True) + _RIDGE * np.eye(len(centre))
            filler = cls(centre, spread, np.linalg.inv(covariance))
            Z = filler.filled(np, encoder, X, Z)
        return filler

    def filled(self, xp: Namespace, encoder: PlainEncoder, X: Array, Z: Array) -> Array:
        """The ``(r, e)`` features Z of X, with its gaps filled by conjugate gradients."""
        gappy = np.isin(encoder.sources, encoder.sources[flags(encoder)]) & ~flags(encoder)
        sources, gappy = (xp.asarray(a, device=X.device) for a in (encoder.sources, gappy))
        gaps = xp.take(xp.isnan(X), sources, axis=1) & gappy
        free = xp.astype(gaps, xp.float64)
        found = xp.clip((Z - self.centre) / self.spread, min=-_CLIP, max=_CLIP) * (1 - free)

        direction = residual = -(found @ self.precision) * free
        size = xp.vecdot(residual, residual)[:, None]
        for _ in range(_STEPS):
            product = (direction @ self.precision) * free
            step = size / (xp.vecdot(direction, product)[:, None] + 1e-30)
            found = found + step * direction
            residual = residual - step * product
            before, size = size, xp.vecdot(residual, residual)[:, None]
            direction = residual + size / (before + 1e-30) * direction
        return xp.where(gaps, self.centre + self.spread * found, Z)


def flags(encoder: PlainEncoder) -> HostArray:
    """``(e,)``, whether each feature marks a gap."""
    count = sum(column.missing for _, column in encoder.schema.special)
    return np.arange(encoder.features) >= encoder.features - count


def features(xp: Namespace, encoder: PlainEncoder, filler: Filler | None, X: Array) -> Array:
    """The float64 ``(r, e)`` features of ``(r, n)`` rows."""
    Z = xp.astype(encoder.encode(xp, X), xp.float64, copy=False)
    return Z if filler is None else filler.filled(xp, encoder, X, Z)
