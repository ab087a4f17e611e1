"""From the kernel's variance to an honest one, by a model of the left-out errors.

The variance of a new measurement is ``local * (noise + amplitude * growth * variance)``. `growth`
follows the errors in gaps: a field that is smoother than its kernel errs more there than single
left-out sites imply, and a rougher one less. `local` follows the errors of the nearest sites.
"""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace
from polyframe.fitting.splines.newton import Loss, minimise
from polyframe.storage import Floats, Maybe, Nested, require, stored

NEIGHBOURS = 24
"""So many sites give the local factor."""
_CALMEST = 0.01
_PIECE, _MOST_PIECES = np.log(5.0), 6
_FREEDOM = 40.0
"""Of the Student t distribution that the errors are fitted by."""
_GAP_SAY = 0.3
"""Errors in gaps overlap, so each counts as this much of an observation."""


@stored("growth", starts=Floats("J"), ends=Floats("J"), slopes=Floats("J m|1", finite=False))
@dataclass(frozen=True, eq=False)
class Growth:
    """A function that is piecewise linear in the logarithm of the variance, and starts at 0.

    Piece j has the ``(J, m)`` `slopes` from `starts` to `ends`, both ``(J,)``. Outside, it is flat.
    """

    starts: Array
    ends: Array
    slopes: Array

    def pieces(self, xp: Namespace, variance: Array) -> Array:
        """``(..., r, J)``, how much of each piece lies under each ``(..., r, 1)`` variance."""
        logs = xp.log(variance + 1e-300)
        return xp.minimum(xp.maximum(logs, self.starts), self.ends) - self.starts

    def __call__(self, xp: Namespace, variance: Array) -> Array:
        return self.pieces(xp, variance) @ self.slopes


@stored(
    "spline-roughness",
    misfits=Floats("k 1", least=0),
    power=Floats("1 1"),
    fading=Nested(Growth),
)
@dataclass(frozen=True, eq=False)
class Roughness:
    """The local factor: a power of the mean squared misfit of the nearest centres.

    Attributes
    ----------
    misfits
        ``(k, 1)``, the size of each centre's standardised left-out error. Their mean is 1.
    power, fading
        The power at the data's own spacing, and how it changes in gaps.
    """

    misfits: Array
    power: Array
    fading: Growth

    def __check__(self) -> None:
        require(self.fading.slopes.shape[1] == 1, "one local factor serves all outputs")

    def __call__(self, xp: Namespace, local: Array, variance: Array) -> Array:
        """The ``(..., r, 1)`` factor, given `log_local` and the kernel's variance."""
        return xp.exp((self.power + self.fading(xp, variance)) * local)


def log_local(xp: Namespace, misfits: Array, shares: Array) -> Array:
    """``(..., 1)``, the logarithm of the mean square of ``(..., c)`` misfits with these shares."""
    total = xp.sum(shares * misfits**2, axis=-1, keepdims=True)
    return xp.log(total / xp.sum(shares, axis=-1, keepdims=True) + _CALMEST)


def tapered(xp: Namespace, squared: Array) -> Array:
    """Shares that fall to zero at the farthest neighbour, so that the factor is continuous."""
    return 1 + 1e-9 - squared / (xp.max(squared, axis=-1, keepdims=True) + 1e-300)


@stored(
    "spline-calibration",
    amplitude=Floats("1 m", least=0, finite=False),
    noise=Floats("1 m", least=0, finite=False),
    growth=Nested(Growth, "m"),
    roughness=Maybe(Nested(Roughness, "k")),
)
@dataclass(frozen=True, eq=False)
class Calibration:
    """The ``(1, m)`` amplitude and noise variance of some outputs, and the factors on them."""

    amplitude: Array
    noise: Array
    growth: Growth
    roughness: Roughness | None

    @classmethod
    def plain(cls, amplitude: HostArray, noise: HostArray) -> "Calibration":
        """With no factors."""
        flat = Growth(np.zeros(1), np.zeros(1), np.zeros((1, 1)))
        return cls(amplitude[None], noise[None], flat, None)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Left-out errors, as ``(r,)`` arrays.

    Attributes
    ----------
    squares
        The squared errors over the amplitude, averaged over the outputs.
    variance, noise
        The kernel's variance of the function, and of the noise.
    local
        `log_local` of the sites that remained.
    """

    squares: HostArray
    variance: HostArray
    noise: HostArray
    local: HostArray


def calibrate(
    plain: Calibration, misfits: HostArray, single: Evidence, gaps: list[Evidence]
) -> Calibration:
    """Fit the factors to the errors of single sites and of gaps, by penalised likelihood."""
    both = [single, *gaps]
    squares, variance, noise, local = (
        np.concatenate([getattr(part, name) for part in both])
        for name in ("squares", "variance", "noise", "local")
    )
    say = np.where(np.arange(len(squares)) < len(single.squares), 1, _GAP_SAY)
    first, last = np.log([np.median(single.variance), np.quantile(variance, 0.98)])
    last = max(last, first + 1)
    count = min(int((last - first) / _PIECE) + 1, _MOST_PIECES)
    knots = np.linspace(first, last, count + 1)
    pieces = Growth(knots[:-1], knots[1:], None).pieces(np, variance[:, None])
    depth = pieces.sum(axis=1) / (last - first)
    # The parameters: a level, the local factor's power near the sites and far off, the slopes.
    fixed = np.c_[np.ones(len(squares)), local * (1 - depth), local * depth]
    precisions = np.r_[0, 10, 10, np.full(count, 10.0)]

    def predicted(parameters: HostArray) -> tuple[HostArray, HostArray]:
        """Each error's variance, and the derivatives of its logarithm."""
        function = variance * np.exp(pieces @ parameters[3:])
        total = function + noise
        slopes = np.c_[fixed, pieces * (function / total)[:, None]]
        return total * np.exp(fixed @ parameters[:3]), slopes

    def loss(parameters: HostArray) -> Loss:
        total, slopes = predicted(parameters)
        ratios = squares / total
        value = say @ (np.log(total) + (_FREEDOM + 1) * np.log1p(ratios / _FREEDOM))
        pulls = say * (1 - (_FREEDOM + 1) * ratios / (_FREEDOM + ratios))
        gradient = pulls @ slopes / 2 + precisions * parameters
        hessian = slopes.T * say @ slopes / 2.1 + np.diag(precisions)
        return Loss((value + precisions @ parameters**2) / 2, lambda: (gradient, hessian))

    low = np.r_[-10, 0, 0, np.full(count, -0.7)]
    high = np.r_[10, 1.2, 1.2, np.full(count, 3.0)]
    found = minimise(loss, [np.zeros(count + 3)], low, high, tolerance=0.1)[0]

    # The t distribution gave the shape. The level makes a normal interval hold its 95%.
    ratios = squares / predicted(found)[0]
    rough, outputs = local >= np.quantile(local, 0.75), plain.amplitude.shape[1]
    usual, needed = (_normal_level(ratios[k], say[k], outputs) for k in (slice(None), rough))
    # Wide intervals in the calm parts must not pay for narrow ones in the rough.
    level = np.exp(found[0]) * max(usual, usual**0.3 * needed**0.7)
    growth = Growth(knots[:-1], knots[1:], found[3:, None].copy())
    change = np.full((1, 1), (found[2] - found[1]) / (last - first))
    fading = Growth(knots[:1], knots[-1:], change)
    roughness = Roughness(misfits[:, None], found[None, 1:2], fading) if found[1:3].any() else None
    return Calibration(plain.amplitude * level, plain.noise * level, growth, roughness)


def optimism(sites: int, inputs: int) -> float:
    """The factor by which tuning the settings on left-out errors flatters their variance.

    It has the form of Akaike's final prediction error.
    """
    tuned = min(2 * inputs + 2, 0.55 * sites)
    return (sites + tuned) / (sites - tuned)


def _normal_level(ratios: HostArray, say: HostArray, outputs: int) -> float:
    """The variance of the normal distribution that matches the ratios' 95% quantile.

    Few ratios, or those that pool several outputs, are matched in the mean instead.
    """
    mean = np.average(np.minimum(ratios, 30), weights=say)
    tail = np.quantile(ratios, 0.95, weights=say, method="inverted_cdf") / 1.96**2
    trust = say.sum() / (say.sum() + 300) * (outputs == 1)
    return float(trust * tail + (1 - trust) * mean)
