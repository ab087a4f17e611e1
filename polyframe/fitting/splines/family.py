"""The family of random functions among which `fit_spline` chooses.

With m = |(x - y) A|^2 + shift^2 and h = order / 2, the generalised covariance is a multiple of m^h,
and each row has independent noise. Here the inputs are standardised, and A keeps their total
variance at 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.radial import Radial

SMOOTHNESS, SHIFT, NOISE, SCALARS = range(4)
"""A vector of parameters starts with h, the log shift and the log noise. The metric follows."""


@dataclass(frozen=True, eq=False)
class Member:
    """One random function.

    Attributes
    ----------
    power
        h, half the kernel's order.
    noise
        The variance of the noise at a weight of 1, in the units of `covariance`.
    root
        A: the ``(n, n)`` symmetric matrix, or the ``(n,)`` diagonal.
    """

    power: float
    degree: int
    shift: float
    noise: float
    root: HostArray

    def mapped(self, X: HostArray) -> HostArray:
        """The places X A, between which distances are plain."""
        return X * self.root if self.root.ndim == 1 else X @ self.root

    @property
    def unit(self) -> float:
        """The factor from `covariance` to the kernel of `Kernel.classical`."""
        return float((1 + self.shift**2) ** self.power)

    @property
    def smoothing(self) -> float:
        """The noise, in the units of that kernel."""
        return self.noise * self.unit

    @property
    def radial(self) -> Radial:
        """That kernel."""
        return Radial(2 * self.power, degree=self.degree, shift=self.shift)

    def covariance(self, squared: HostArray) -> "Covariance":
        """The kernel at these squared distances, which are overwritten."""
        return Covariance(self, squared)


class Covariance:
    """(-1)^(j+1) u^j (u^(h-j) - 1) / (2 (h - j)) and its derivatives, for u = m / (1 + shift^2).

    j is the whole number nearest h that the tail's degree allows.
    """

    def __init__(self, member: Member, squared: HostArray) -> None:
        self._member = member
        self._whole = int(np.clip(round(member.power), 0, np.clip(member.degree, 0, 2)))
        self._excess = member.power - self._whole
        if abs(self._excess) < 1e-5:  # the logarithmic kernel is the limit
            self._excess = 1e-5
        self._half = 0.5 if self._whole == 1 else -0.5

        squared += member.shift**2 + 1e-100
        squared *= 1 / (1 + member.shift**2)
        self._u = squared
        self._log = np.log(squared)
        self._rise = np.expm1(self._excess * self._log)

    def _times_whole_power(self, array: HostArray) -> HostArray:
        for _ in range(self._whole):
            array *= self._u
        return array

    def values(self) -> HostArray:
        """A new array of the covariances."""
        return self._times_whole_power(self._rise * (self._half / self._excess))

    def by_power(self) -> HostArray:
        """The derivative by h."""
        change = self._rise + 1
        change *= self._log
        change -= self._rise * (1 / self._excess)
        change *= self._half / self._excess
        return self._times_whole_power(change)

    def by_squared(self) -> HostArray:
        """The derivative by the squared distance."""
        change = self._rise * (1 + self._whole / self._excess)
        change += 1
        change *= self._half / (1 + self._member.shift**2)
        change /= self._u
        return self._times_whole_power(change)

    def by_log_shift(self, by_squared: HostArray) -> HostArray:
        """The derivative by the logarithm of the shift."""
        change = 1 - self._u
        change *= by_squared
        change *= 2 * self._member.shift**2
        return change


@dataclass(frozen=True, eq=False)
class Family:
    """Maps a vector of parameters to a `Member`.

    The metric's parameters are the entries of a symmetric B, diagonal first, and A is exp(B),
    normalised.

    Attributes
    ----------
    ties
        ``(n,)``, the parameter of each entry on B's diagonal; None if B is zero.
    turned
        The inputs between which B has entries off its diagonal.
    spacing
        The distance between neighbouring rows.
    flat_noise
        The least noise of a kernel whose shift spans many of them. None if the kernel is given,
        and so is taken as it is.
    """

    inputs: int
    degree: int
    ties: HostArray | None
    turned: tuple[int, ...]
    spacing: float
    flat_noise: float | None

    @property
    def scales(self) -> int:
        """The number of parameters on B's diagonal."""
        return 0 if self.ties is None else int(self.ties.max()) + 1

    @property
    def size(self) -> int:
        """The number of parameters."""
        return SCALARS + self.scales + math.comb(len(self.turned), 2)

    @cached_property
    def pairs(self) -> tuple[HostArray, HostArray]:
        """The row and column of each entry of B that may vary."""
        diagonal = np.arange(0 if self.ties is None else self.inputs)
        rows, columns = np.array(self.turned, int)[np.array(np.triu_indices(len(self.turned), 1))]
        return np.r_[diagonal, rows], np.r_[diagonal, columns]

    @cached_property
    def _sources(self) -> HostArray:
        """The parameter that gives each of those entries."""
        diagonal = np.empty(0, int) if self.ties is None else SCALARS + self.ties
        return np.asarray(np.r_[diagonal, np.arange(SCALARS + self.scales, self.size)])

    def member(self, parameters: HostArray) -> Member:
        """The random function that has these parameters."""
        power, log_shift, log_noise = self._scalars(parameters[:SCALARS]).tolist()
        if len(self.turned) > 1:
            logs, axes = self._spectrum(parameters)
            root = axes * np.exp(logs) @ axes.T
        elif self.ties is None:
            root = np.ones(self.inputs)
        else:
            root = np.exp(_normalised(parameters[self._sources]))
        return Member(power, self.degree, math.exp(log_shift), math.exp(log_noise), root)

    def smoothness(self, power: float) -> float:
        """The first parameter, for this h."""
        return -math.log(max(self.degree, 0) + 1 - power)

    def noisier(self, parameters: HostArray, weight: float) -> list[HostArray]:
        """The same with several noises that matter at this weight.

        A descent cannot leave a noise that is too small to matter.
        """
        member = self.member(parameters)
        squared = (self.spacing * np.arange(3.0)) ** 2
        bending = abs(member.covariance(squared).values() @ [1.5, -2, 0.5]) + 1e-300
        changes = np.log(weight * bending / member.noise * np.array([0.1, 1, 10]))
        return list(parameters + np.outer(changes, np.arange(self.size) == NOISE))

    def pull_back(
        self, parameters: HostArray, gradient: HostArray, hessian: HostArray
    ) -> tuple[HostArray, HostArray]:
        """Turn derivatives by a member's h, log shift, log noise and A A' into ones by these."""
        jacobian = np.zeros((len(gradient), self.size))
        scalars, step = parameters[:SCALARS], 1e-6
        moved = self._scalars(scalars[:, None] + step * np.eye(SCALARS, SCALARS + 1))
        jacobian[:SCALARS, :SCALARS] = (moved[:, :-1] - moved[:, -1:]) / step
        if self.ties is not None:
            chosen = self._sources[:, None] == np.arange(self.size)
            jacobian[SCALARS:] = self._metric_jacobian(parameters) @ chosen
        return gradient @ jacobian, jacobian.T @ hessian @ jacobian

    def _metric_jacobian(self, parameters: HostArray) -> HostArray:
        """The derivatives of the entries of A A' by those of B."""
        rows, columns = self.pairs
        if len(self.turned) > 1:
            # The derivative of a matrix exponential, by the Daleckii-Krein formula.
            logs, axes = self._spectrum(parameters)
            gaps = logs[:, None] - logs + 1e-100
            divided = 2 * np.exp(logs[:, None] + logs) * np.sinh(gaps) / gaps
            outer = axes[rows, :, None] * axes[columns, None, :]
            outer = (outer + outer.mT).reshape(len(rows), -1) / 2
            block = (outer * divided.ravel()) @ outer.T * (1 + (rows != columns))
            entries = (axes * np.exp(2 * logs) @ axes.T)[rows, columns]
        else:
            entries = np.exp(2 * _normalised(parameters[self._sources]))
            block = np.diag(2 * entries)
        return np.asarray(block - np.outer(entries, block[: self.inputs].sum(axis=0) / self.inputs))

    def _scalars(self, scalars: HostArray) -> HostArray:
        smoothness, log_shift, log_noise = scalars
        # As h nears its limit, the kernel's next polynomial term grows without bound.
        power = max(self.degree, 0) + 1 - np.exp(-smoothness)
        if self.flat_noise is None:
            return np.array([power, log_shift, log_noise])
        # At a low order a tiny shift would be noise in disguise: a spike at each row.
        shift = np.exp(log_shift) + self.spacing * np.clip(0.5 - 2 * power, 0, 0.5)
        # A negative order has a peak, against which rounding sets the least noise.
        peak = np.minimum(power, 0) * np.log(shift**2 / (1 + shift**2))
        flatness = (shift**2 / (shift**2 + (4 * self.spacing) ** 2 + 1e-300)) ** 4
        noise = np.exp(log_noise) + self.flat_noise * flatness
        return np.array([power, np.log(shift), np.log(noise) + peak])

    def _spectrum(self, parameters: HostArray) -> tuple[HostArray, HostArray]:
        matrix = np.zeros((self.inputs, self.inputs))
        matrix[self.pairs] = parameters[self._sources]
        logs, axes = np.linalg.eigh(matrix, UPLO="U")
        return _normalised(logs), axes


def _normalised(logs: HostArray) -> HostArray:
    """Shift the logarithms of A's eigenvalues so that their mean square is 1."""
    logs = logs - logs.max()
    return np.asarray(logs - np.log(np.exp(2 * logs).sum() / len(logs)) / 2)
