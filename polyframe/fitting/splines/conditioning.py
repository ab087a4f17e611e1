"""Keeping a chosen kernel within what the iterative solver can compute.

Two things defeat it. A shift of many spacings leaves the nearest centres too little to say, so the
preconditioner fails. A high order on many centres makes the condition number pass float64's digits.
"""

from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.splines.probes import Kriging, Prober
from polyframe.fitting.splines.settings import Settings
from polyframe.fitting.splines.sites import Sites
from polyframe.operators.splines.kernel import Kernel

QUIET = 1e-2
"""Data is quiet if its left-out errors are under this share of its spread."""
MOST_FLAT = {1: 100_000, 2: 20_000, 3: 6000}
"""By the number of inputs, the most centres that a kernel can have whatever its shift."""
SHIFT_RANKS = {1: 5, 2: 5, 3: 2}
SHIFT_REACH = 1.5
"""On more, the shift is at most so many times the distance to the neighbour of that rank."""
_WORST_CONDITION, _SLIGHT = 5e14, 1e-4
_ORDERS, _SHIFTS = (3.0, 2.5, 2.0, 1.0), (1.0, 0.5, 0.0)
_SMOOTHINGS = (1e-3, 0.3, 30.0, 3000.0)
"""In units of a centre's variance given its neighbours."""
_PROBES, _NEIGHBOURS = 600, 28


class Conditioning:
    """Judges settings by the leave-one-out errors of a sample of the centres."""

    def __init__(self, centres: Sites, prober: Prober) -> None:
        self._centres, self._prober = centres, prober
        self._inputs = min(prober.places.shape[1], 3)
        self._diameter = float(np.linalg.norm(np.ptp(prober.places, axis=0))) or 1.0
        self._some = np.arange(0, len(centres), -(-len(centres) // _PROBES))
        self._probes = prober.single(self._some, _NEIGHBOURS)

    def error(self, settings: Settings) -> float:
        """The root mean square error of the worst output, over its spread."""
        return relative_size(self._left_out(settings)[0], self._centres.Y)

    def solvable(self, settings: Settings) -> Settings:
        """The settings, unless the solver would fail on them; then the `smoothest`."""
        is_flat = settings.kernel.shift > 1.3 * self._largest_shift
        stalls = is_flat and len(self._centres) > MOST_FLAT[self._inputs]
        stalls = stalls and (self._is_slight(settings) or self.error(settings) < QUIET)
        is_singular = self._condition(settings, self._variance(settings)) > _WORST_CONDITION
        return self.smoothest(settings) if stalls or is_singular else settings

    def smoothest(self, settings: Settings) -> Settings:
        """The settings with the kernel and smoothing that err least, of those that solve quickly.

        A smoothing of zero stays.
        """
        trials = []
        for order, share in product(_ORDERS, _SHIFTS):
            kernel = Kernel.classical(order, shift=share * self._largest_shift)
            exact = replace(settings, kernel=kernel, smoothing=0.0)
            variance = self._variance(exact)
            for factor in _SMOOTHINGS if settings.smoothing else (0.0,):
                smoothing = factor * variance * float(self._centres.weights.mean())
                trial = replace(exact, smoothing=smoothing)
                trials.append((self._condition(trial, variance), trial))
        limit = max(_WORST_CONDITION, min(condition for condition, _ in trials))
        return min((trial for condition, trial in trials if condition <= limit), key=self.error)

    @cached_property
    def _largest_shift(self) -> float:
        return SHIFT_REACH * self._prober.spacing(self._some, SHIFT_RANKS[self._inputs])

    def _is_slight(self, settings: Settings) -> bool:
        """Whether the noise is next to nothing beside the kernel's change over its shift."""
        signal = np.ptp(settings.radial(np, np.array([0.0, settings.kernel.shift**2])))
        return bool(settings.smoothing < _SLIGHT * signal * self._centres.weights.mean())

    def _variance(self, settings: Settings) -> float:
        """That of the function at a usual centre, given the others."""
        return float(np.median(self._left_out(settings)[1]))

    def _condition(self, settings: Settings, variance: float) -> float:
        """About the condition number: a bound on the largest eigenvalue, over a usual small one."""
        phi = settings.radial(np, np.linspace(0, self._diameter, 9) ** 2)
        noise = settings.smoothing / self._centres.weights.mean()
        return float(len(self._centres) * np.ptp(phi) / (variance + noise + 1e-300))

    def _left_out(self, settings: Settings) -> tuple[HostArray, HostArray]:
        kriging = Kriging(settings.radial, settings.smoothing, self._diameter)
        centres = self._centres
        return kriging.errors(self._probes, self._prober.places, centres.Y, centres.weights)


def relative_size(errors: HostArray, Y: HostArray) -> float:
    """The largest root mean square among the columns of errors, each over the spread of Y's."""
    spread = Y[:: -(-len(Y) // 20_000)].std(axis=0) + 1e-300
    return float(np.max(np.sqrt(np.mean(errors**2, axis=0)) / spread))
