"""What the choice of a random function minimises, in nats, over its vector of parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.splines.family import Family
from polyframe.fitting.splines.likelihood import Blocks, Solved
from polyframe.fitting.splines.newton import Loss
from polyframe.fitting.splines.probes import Kriging, Probes
from polyframe.fitting.splines.sites import Sites

Criterion = Callable[[Family, HostArray, HostArray], Loss]
"""Maps a family, its parameters, and the mask of those that are free."""

_RESOLVED = 1e-6
"""Errors under this share of the values' spread are as good as none."""
_POWER = 1.5
"""Of the errors in `ProbeErrors`. Under 2, so that a few large ones do not decide."""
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


class ProbeErrors:
    """The logarithm of the mean error of each kind of probe, weighted by the say of that kind."""

    def __init__(self, sites: Sites, kinds: list[tuple[Probes, float]]) -> None:
        Y = sites.Y[:, :: -(-sites.Y.shape[1] // _PROBED_OUTPUTS)]
        kinds = [(probes, say) for probes, say in kinds if len(probes)]
        self.says = [say for _, say in kinds]
        self._problems = [
            (probes.offsets(sites.X), probes.noise(sites.weights), probes.offsets(Y))
            for probes, _ in kinds
        ]

    def errors(self, family: Family, parameters: HostArray) -> list[HostArray]:
        """The errors of each kind, over all outputs."""
        member = family.member(parameters)
        kriging = Kriging(member.radial, member.smoothing, 4.0)
        found = []
        for offsets, noise, changes in self._problems:
            mapped = member.mapped(offsets.reshape(-1, offsets.shape[2])).reshape(offsets.shape)
            shares = kriging.shares(mapped, noise)[0]
            found.append(np.einsum("rc,rcm->rm", shares, changes).ravel())
        return found

    def __call__(self, family: Family, parameters: HostArray, free: HostArray) -> Loss:
        errors = self.errors(family, parameters)
        sizes = [np.mean(np.abs(e) ** _POWER) + _RESOLVED**_POWER for e in errors]
        value = float(np.dot(self.says, np.log(sizes)) / _POWER)

        def derivatives() -> tuple[HostArray, HostArray]:
            """By forward differences, and iteratively reweighted least squares."""
            steps = _STEP * np.eye(len(parameters))[free]
            moved = [self.errors(family, parameters + step) for step in steps]
            gradient, hessian = np.zeros(len(free)), np.zeros((len(free),) * 2)
            for kind, (e, size, say) in enumerate(zip(errors, sizes, self.says, strict=True)):
                slopes = (np.array([each[kind] for each in moved]) - e) / _STEP
                factor = say / (size * len(e))
                gradient[free] += factor * slopes @ (np.sign(e) * np.abs(e) ** (_POWER - 1))
                weights = (np.abs(e) + 0.3 * size ** (1 / _POWER)) ** (_POWER - 2)
                hessian[np.ix_(free, free)] += factor * (_POWER - 1) * (slopes * weights) @ slopes.T
            return gradient, hessian

        return Loss(value, derivatives) if np.isfinite(value) else FAILED
