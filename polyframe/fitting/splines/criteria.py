"""What the choice of a random function minimises, in nats, over its vector of parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.fitting.splines.family import Family, Member
from polyframe.fitting.splines.likelihood import Blocks, Solved
from polyframe.fitting.splines.newton import Loss
from polyframe.fitting.splines.probes import Kriging, Probes
from polyframe.fitting.splines.sites import Sites

Criterion = Callable[[Family, HostArray, HostArray], Loss]
"""Maps a family, its parameters, and the mask of those that are free."""

_RESOLVED = 1e-6
"""Errors under this share of the values' spread are as good as none."""
_STEP = 1e-3
_PROBED_OUTPUTS = 8


def _failed() -> tuple[HostArray, HostArray]:
    raise AssertionError("an infinite loss has no derivatives")


FAILED = Loss(np.inf, _failed)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The negative restricted log likelihood of the blocks."""

    blocks: Blocks

    def __call__(self, family: Family, parameters: HostArray, free: HostArray) -> Loss:
        try:
            solved = Solved(self.blocks, family.member(parameters))
        except np.linalg.LinAlgError:
            return FAILED
        return Loss(
            float(solved.deviance().sum()),
            lambda: family.pull_back(parameters, *solved.deviance_derivatives(family.pairs)),
        )


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """The logarithm of the blocks' squared leave-one-out errors."""

    blocks: Blocks

    def __call__(self, family: Family, parameters: HostArray, free: HostArray) -> Loss:
        blocks = self.blocks
        try:
            solved = Solved(blocks, family.member(parameters))
        except np.linalg.LinAlgError:
            return FAILED
        counts = blocks.say.max(axis=0) * blocks.weights.size / 2
        squares = solved.squared_errors().sum(axis=0) + _RESOLVED**2 * blocks.weights.sum()
        factors = np.broadcast_to(counts / squares, blocks.say.shape)
        return Loss(
            float(counts @ np.log(squares)),
            lambda: family.pull_back(parameters, *solved.error_derivatives(factors, family.pairs)),
        )


class _Problems:
    """Some probes, gathered once, and the share of a mean error that each stands for."""

    def __init__(self, sites: Sites, probes: Probes, shares: HostArray) -> None:
        self._offsets = probes.offsets(sites.X)
        self._noise = probes.noise(sites.weights)
        self._changes = probes.offsets(sites.Y[:, :: -(-sites.Y.shape[1] // _PROBED_OUTPUTS)])
        self.shares = np.repeat(shares, self._changes.shape[2]) / self._changes.shape[2]

    def errors(self, member: Member) -> HostArray:
        """Those of all outputs, in one row."""
        shape = self._offsets.shape
        mapped = member.mapped(self._offsets.reshape(-1, shape[2])).reshape(shape)
        weights = Kriging.of(member).shares(mapped, self._noise)[0]
        return np.asarray(np.einsum("rc,rcm->rm", weights, self._changes).ravel())


class ProbeErrors:
    """The logarithm of the mean squared error of probes, summed over terms that each have a say.

    `kinds` are probes with the shares of a mean that they stand for. Each of the `terms` has a say,
    and the numbers of the kinds whose means it adds up.
    """

    def __init__(
        self,
        sites: Sites,
        kinds: list[tuple[Probes, HostArray]],
        terms: list[tuple[float, tuple[int, ...]]],
    ) -> None:
        present = [number for number, (probes, _) in enumerate(kinds) if len(probes)]
        self._problems = [_Problems(sites, *kinds[number]) for number in present]
        self._says = np.array([say for say, _ in terms])
        self._shares = np.concatenate(
            [
                np.outer([number in pooled for _, pooled in terms], problems.shares)
                for number, problems in zip(present, self._problems, strict=True)
            ],
            axis=1,
        )

    def errors(self, member: Member) -> HostArray:
        """Those of all probes."""
        return np.concatenate([problems.errors(member) for problems in self._problems])

    def size(self, member: Member) -> float:
        """The largest root mean square error of any term."""
        return float(np.sqrt(np.max(self._shares @ self.errors(member) ** 2)))

    def __call__(self, family: Family, parameters: HostArray, free: HostArray) -> Loss:
        errors = self.errors(family.member(parameters))
        sizes = self._shares @ errors**2 + _RESOLVED**2
        value = float(self._says @ np.log(sizes) / 2)

        def derivatives() -> tuple[HostArray, HostArray]:
            """By forward differences, for the Gauss-Newton method."""
            slopes = np.zeros((len(parameters), len(errors)))
            moved = [family.member(parameters + step) for step in _STEP * np.eye(len(free))[free]]
            slopes[free] = (np.array(list(host().map(self.errors, moved))) - errors) / _STEP
            weighted = slopes * (self._says / sizes @ self._shares)
            return weighted @ errors, weighted @ slopes.T

        return Loss(value, derivatives) if np.isfinite(value) else FAILED
