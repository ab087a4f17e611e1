"""The two ways to take a step, on a state that is a list of arrays with the members first."""

from abc import ABC, abstractmethod

import numpy as np

from polyframe.backend.arrays import Array, Namespace, squared_norms
from polyframe.backend.base import Backend
from polyframe.fitting.cascades import preconditioned
from polyframe.fitting.cascades.losses import loss_and_slope
from polyframe.fitting.cascades.network import Network
from polyframe.fitting.cascades.preconditioned import Moments

_WARM_UP, _SHALLOW = 0.05, 8
_PROFILE_RATE, _FEWEST_KNOTS = 25.0, 128
"""The rises of one profile share this multiple of the rate, as if among at least so many knots."""
_DECAY, _DECAY_OF_ODDS = 0.1, 0.05
"""The pull of the values back to their start: for each unit of error, and for a classifier."""
_DAMPING = 0.2


class Trainer(ABC):
    """The state is the sum of the batches' losses, the parameters, and then a trainer's own."""

    def __init__(self, network: Network, labelled: bool, thrift: float) -> None:
        self._thrift = thrift
        self._network, self._backend, self._labelled = network, network.backend, labelled

    def start(self, parameters: list[Array], profiled: Array) -> list[Array]:
        """The first state. Members that are 0 in `profiled`, not 1, keep their profiles flat."""
        return [self._backend.xp.zeros_like(profiled), *parameters]

    def parameters(self, state: list[Array]) -> list[Array]:
        """The parameters in a state."""
        return state[1 : 1 + self._network.count]

    @abstractmethod
    def rates(self, steps: Array, total: int) -> Array:
        """The rates of some of steps 1 to `total`."""

    @abstractmethod
    def step(self, state: list[Array], rows: Array, rate: Array, number: int) -> list[Array]:
        """Learn from ``(S, r, columns)`` rows, at a rate given as a 0-D array."""

    def _errors(self, outputs: Array, rows: Array) -> tuple[Array, Array]:
        targets, weights = self._network.targets(rows)
        losses, slopes = loss_and_slope(self._backend.xp, self._labelled, outputs, targets)
        return losses * weights, slopes * weights


class Preconditioned(Trainer):
    """SOAP for the layers, and Adam for the profiles.

    Its own state is `profiled`, the starting parameters, and the moments of each parameter.
    """

    def __init__(self, network: Network, labelled: bool, thrift: float) -> None:
        super().__init__(network, labelled, thrift)
        self._compiled = self._backend.compile_step(self._update)
        self._first_moment = 2 * network.count + 2

    def start(self, parameters: list[Array], profiled: Array) -> list[Array]:
        state = [*super().start(parameters, profiled), profiled, *parameters]
        for i, values in enumerate(parameters):
            longest = 1 if self._are_heights(i) else preconditioned.LONGEST
            state += preconditioned.start(self._backend, values, longest)
        return state

    def rates(self, steps: Array, total: int) -> Array:
        """A short warm-up, then a linear decay."""
        shape = np.minimum(steps / _WARM_UP, (total + 1 - steps) / (1 - _WARM_UP)) / total
        return preconditioned.corrected(preconditioned.RATE * shape, steps)

    def step(self, state: list[Array], rows: Array, rate: Array, number: int) -> list[Array]:
        state = self._compiled(state, rows, rate)
        kept = (preconditioned.maintain(self._backend, m, number) for m in self._moments(state))
        return [*state[: self._first_moment], *(array for moments in kept for array in moments)]

    def _are_heights(self, parameter: int) -> bool:
        return bool(self._network.profiles[0]) and parameter == self._network.count - 1

    def _moments(self, state: list[Array]) -> list[Moments]:
        size = len(Moments._fields)
        return [Moments(*state[i : i + size]) for i in range(self._first_moment, len(state), size)]

    def _update(self, state: list[Array], rows: Array, rate: Array) -> list[Array]:
        backend, xp, parameters = self._backend, self._backend.xp, self.parameters(state)
        profiled, *starts = own = state[len(parameters) + 1 : self._first_moment]
        outputs, gradients = self._network.forward(parameters, rows)
        losses, slopes = self._errors(outputs, rows)
        loss = xp.sum(losses[..., 0], axis=1) / rows.shape[1]
        found = gradients(slopes / rows.shape[1])
        decay = _DECAY_OF_ODDS if self._labelled else _DECAY * xp.sqrt(loss)[:, None, None, None]
        for i, moments in enumerate(self._moments(state)):
            if self._are_heights(i):
                change, moments = _by_rises(backend, moments, found[i])
                change = change * profiled[:, None, None, None]
            else:
                change, moments = preconditioned.direction(backend, moments, found[i])
                change = change + decay * (parameters[i] - starts[i])
                if i == 0:
                    change = change + decay * self._thrift * _by_input(xp, parameters[0])
                if change.shape[1] > _SHALLOW:  # the changes of many layers add up
                    change = change * (_SHALLOW / change.shape[1])
            parameters[i] = parameters[i] - rate * change
            own += moments
        return [state[0] + loss, *parameters, *own]


def _by_input(xp: Namespace, values: Array) -> Array:
    """The slope of a group lasso on each input's two centres, which mutes the unneeded ones."""
    n, squares = values.shape[-2] // 2, squared_norms(xp, values) + 1e-30
    squares = squares[..., 1 : n + 1, :] + squares[..., n + 1 :, :]
    pulls = 1 / (xp.sqrt(squares / xp.mean(squares, axis=-2, keepdims=True)) + 0.1)
    return values * xp.concat([xp.zeros_like(pulls[..., :1, :]), pulls, pulls], axis=-2)


def _by_rises(backend: Backend, moments: Moments, gradient: Array) -> tuple[Array, Moments]:
    """Step in the rises from knot to knot, not in the heights, so that neighbours move together."""
    xp = backend.xp
    gradient = xp.cumulative_sum(xp.mean(gradient, axis=-1, keepdims=True) - gradient, axis=-1)
    rises, moments = preconditioned.direction(backend, moments, gradient)
    heights = xp.cumulative_sum(rises, axis=-1) - rises
    share = _PROFILE_RATE / max(rises.shape[-1], _FEWEST_KNOTS)
    return share * (heights - xp.mean(heights, axis=-1, keepdims=True)), moments


class GaussNewton(Trainer):
    """The papers' method: the least change of the values that, if linear, would fit the batch.

    Each row has one residual, the square root of its loss, so several outputs share one cascade.
    """

    def rates(self, steps: Array, total: int) -> Array:
        return (total + 1 - steps) / total

    def step(self, state: list[Array], rows: Array, rate: Array, number: int) -> list[Array]:
        backend, xp, network = self._backend, self._backend.xp, self._network
        (*inputs, X), backward = network.through(
            self.parameters(state), rows[..., : network.inputs]
        )
        losses, slopes = self._errors(X, rows)
        residual = xp.sqrt(xp.abs(losses) + 1e-30)  # a sure class's loss may round below zero
        bases = [backend.polytope_basis(X) for X in inputs]
        by_output = backward(slopes / (2 * residual))[0][1:]
        system = _DAMPING * xp.eye(rows.shape[1], dtype=xp.float64, device=backend.device)
        for factors in zip(bases, by_output, strict=True):
            H, G = (xp.astype(factor, xp.float64) for factor in factors)
            system = system + (H @ H.mT) * (G @ G.mT)
        q = rate * xp.astype(backend.cholesky(system)(xp.astype(residual, xp.float64)), X.dtype)
        changes = [backend.matmul(H.mT, G * q) for H, G in zip(bases, by_output, strict=True)]
        pairs = zip(self.parameters(state), network.grouped(changes), strict=True)
        return [
            state[0] + xp.mean(losses[..., 0], axis=1),
            *(old - change for old, change in pairs),
        ]


TRAINERS: dict[str, type[Trainer]] = {"preconditioned": Preconditioned, "gauss-newton": GaussNewton}
