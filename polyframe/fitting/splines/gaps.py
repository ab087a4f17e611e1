"""How the error grows in gaps.

Leaving out single points calibrates `std` only at the data's own spacing. A field that is smoother
than the kernel errs far more in a gap than that implies, and a rougher one less. So whole
neighbourhoods are left out too, and the amplitude is made a function of the kernel's variance.
"""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, Namespace
from polyframe.backend.choice import host
from polyframe.fitting.splines.smoothing import Trial, Validation
from polyframe.storage import (
    Floats,
    stored,
)

ROWS = 400
_BLOCKS, _FEWEST = 32, 8
_BIN = np.log(6.0)


@stored("growth", starts=Floats("J"), ends=Floats("J"), slopes=Floats("J m", finite=False))
@dataclass(frozen=True, eq=False)
class Growth:
    """The logarithm of a factor on the amplitude: piecewise linear in that of the variance.

    Piece j has the ``(J, m)`` `slopes` from `starts` to `ends`, both ``(J,)``. Outside, it is flat.
    """

    starts: Array
    ends: Array
    slopes: Array

    def __call__(self, xp: Namespace, variance: Array) -> Array:
        logs = xp.log(variance + 1e-300)
        return xp.exp(
            (xp.minimum(xp.maximum(logs, self.starts), self.ends) - self.starts) @ self.slopes
        )

    @classmethod
    def none(cls, outputs: int) -> "Growth":
        """A factor of 1."""
        return cls(np.zeros(1), np.zeros(1), np.zeros((1, outputs)))


def growth(trial: Trial, smoothing: float, found: Validation) -> Growth:
    """Measure it on a sample of the points, for variances above those that `found` has seen."""
    (k, m), amplitude = trial.points.Y.shape, found.amplitude + 1e-290
    if k < 4 * _FEWEST or not found.variance > 0:
        return Growth.none(m)
    rows, variances, squares = _left_out(trial, smoothing)
    noise = found.noise / trial.points.weights[rows]
    knots, levels = [np.log(found.variance)], [amplitude]
    bins = np.floor((np.log(variances[:, 0]) - knots[0]) / _BIN - 0.3)
    for inside in (bins == number for number in np.unique(bins[bins >= 0])):
        if (distinct := len(np.unique(rows[inside]))) < _FEWEST:
            continue
        place, own = np.log(variances[inside]).mean(), variances[inside].mean()
        level = np.mean(squares[inside] - noise[inside], axis=0) / own
        doubt = 2 * np.sqrt(2 / distinct) * noise[inside].mean(axis=0) / own
        # The amplitude changes only as far as the noise cannot explain, and `std` goes on rising.
        least = levels[-1] * np.exp(0.75 * (knots[-1] - place))
        levels.append(np.maximum(np.clip(levels[-1], level - doubt, level + doubt), least))
        knots.append(place)
    if len(knots) == 1:
        return Growth.none(m)
    slopes = np.diff(np.log(levels), axis=0) / np.diff(knots)[:, None]
    return Growth(np.array(knots[:-1]), np.array(knots[1:]), slopes)


def _left_out(trial: Trial, smoothing: float) -> tuple[Array, Array, Array]:
    """Rows in blocks of many sizes, with their variances and squared errors without the block.

    If G maps values to coefficients, a block's covariance is the inverse of its part of G.
    """
    points, unit = trial.points, float(trial.unit[0, 0])
    smoothing, k = smoothing + 1e-10 * unit, len(points)
    G = trial.backend.to_numpy(trial.system(smoothing).inverse())
    nearest = host().search(points.X)(points.X[:: -(-k // _BLOCKS)], k // 4)
    coefficients, found = G @ points.Y, []
    for size in sorted({max(k // share, 2) for share in (4, 10, 30, 100)}):
        rows = nearest[:, :size]
        # The ridge bounds the variance where a block alone fixes a term of the polynomial.
        covariance = np.linalg.inv(G[rows[..., None], rows[:, None]] + 1e-4 / unit * np.eye(size))
        variances = covariance.diagonal(0, 1, 2)[..., None] - smoothing / points.weights[rows]
        kept = ((variances > 0) & (variances < 10 * unit))[..., 0]
        found.append((rows[kept], variances[kept], (covariance @ coefficients[rows])[kept] ** 2))
    rows, variances, squares = map(np.concatenate, zip(*found, strict=True))
    return rows, variances, squares
