"""The two ways to take a step."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace, squared_norms
from polyframe.backend.base import Backend
from polyframe.fitting.cascades import preconditioned
from polyframe.fitting.cascades.losses import Loss
from polyframe.fitting.cascades.network import Network, Parameters
from polyframe.fitting.cascades.preconditioned import Moments
from polyframe.fitting.cascades.recipe import Style
from polyframe.fitting.cascades.trees import leaves, rebuilt

_WARM_UP, _SHALLOW = 0.05, 8
_PROFILE_RATE, _FEWEST_KNOTS = 10.0, 128
"""The rises of one profile share this multiple of the rate, as if among at least so many knots."""
_DECAY, _DECAY_OF_ODDS = 0.1, 0.05
"""The pull of the values back to their start: for each unit of error, and for a classifier."""
_DAMPING = 0.2
_LARGEST_LOSS = 100.0
"""A batch counts for no more, so that one far row does not pass for divergence."""


class State(NamedTuple):
    """What a step changes. Each array has the members on its first axis.

    Attributes
    ----------
    loss
        The sum of the batches' losses so far in this epoch.
    starts
        The values before training.
    moments, profile_moments
        The optimiser's memory of the values, and of the heights if they are learned.
    """

    loss: Array
    parameters: Parameters
    starts: list[Array]
    moments: list[Moments]
    profile_moments: Moments | None


class Trainer(Protocol):
    """An optimiser for the members of one style."""

    def start(self, parameters: Parameters) -> State:
        """The first state."""

    def rates(self, steps: HostArray, total: int) -> HostArray:
        """The rates of some of steps 1 to `total`."""

    def step(self, state: State, rows: Array, noise: Array, rate: Array, number: int) -> State:
        """Learn from ``(S, r, columns)`` rows, at a rate given as a 0-D array.

        `noise` is ``(r, inputs)``, with rows of length 1, for a style that jitters its inputs.
        """


class Preconditioned:
    """SOAP for the layers, and Adam for the profiles."""

    def __init__(self, network: Network, loss: Loss, style: Style, group_lasso: float) -> None:
        self._network, self._backend = network, network.backend
        self._loss, self._style, self._group_lasso = loss, style, group_lasso
        self._compiled = self._backend.compile_step(self._flat_update)

    def start(self, parameters: Parameters) -> State:
        moments = [preconditioned.start(self._backend, values) for values in parameters.values]
        profile_moments = None
        if self._style.learns_profiles and parameters.heights is not None:
            profile_moments = preconditioned.start(self._backend, parameters.heights, longest=1)
        loss = _no_loss(self._backend, parameters)
        self._structure = State(loss, parameters, parameters.values, moments, profile_moments)
        return self._structure

    def rates(self, steps: HostArray, total: int) -> HostArray:
        """A short warm-up, then a linear decay."""
        shape = np.minimum(steps / _WARM_UP, (total + 1 - steps) / (1 - _WARM_UP)) / total
        return np.asarray(preconditioned.corrected(preconditioned.RATE * shape, steps))

    def step(self, state: State, rows: Array, noise: Array, rate: Array, number: int) -> State:
        state = rebuilt(state, self._compiled(leaves(state), rows, noise, rate))
        moments = [preconditioned.maintain(self._backend, own, number) for own in state.moments]
        return state._replace(moments=moments)

    def _flat_update(self, arrays: list[Array], *batch: Array) -> list[Array]:
        return leaves(self._update(rebuilt(self._structure, arrays), *batch))

    def _update(self, state: State, rows: Array, noise: Array, rate: Array) -> State:
        backend, xp, network, style = self._backend, self._backend.xp, self._network, self._style
        old, profile_moments = state.parameters, state.profile_moments
        X, by_heights = network.enter(old, rows)
        if style.jitter:
            X = X + noise * (style.jitter * style.length)
        (*_, scores), backward = network.through(old.values, X)
        losses, slopes = _errors(network, self._loss, scores, rows)
        by_output = xp.mean(losses, axis=1, keepdims=True)
        by_output = xp.where(by_output < _LARGEST_LOSS, by_output, _LARGEST_LOSS)
        if by_output.shape[-1] > 1:  # a noisy output must not drown a precise one
            worst = xp.max(by_output, axis=-1, keepdims=True) + 1e-30
            slopes = slopes / xp.sqrt(xp.abs(by_output) / worst + 1e-4)
        (by_input, *_), by_layer = backward(slopes / rows.shape[1], profile_moments is not None)

        decay = style.decay * _DECAY_OF_ODDS
        if self._loss.dispersed:
            error = xp.exp(xp.mean(xp.log(xp.abs(by_output) + 1e-12), axis=-1, keepdims=True) / 2)
            decay = style.decay * _DECAY * xp.clip(error, max=1.0)[..., None]
        values, moments = [], []
        for i, gradient in enumerate(network.grouped(by_layer)):
            change, own = preconditioned.direction(backend, state.moments[i], gradient)
            change = change + decay * (old.values[i] - state.starts[i])
            if i == 0 and network.depth > 1:
                change = change + decay * self._group_lasso * _by_input(xp, old.values[0])
            if change.shape[1] > _SHALLOW:  # the changes of many layers add up
                change = change * (_SHALLOW / change.shape[1])
            values.append(old.values[i] - rate * change)
            moments.append(own)
        heights = old.heights
        if profile_moments is not None:
            change, profile_moments = _by_rises(backend, profile_moments, by_heights(by_input))
            heights = heights - rate * change
        loss = state.loss + xp.mean(by_output, axis=(1, 2))
        return State(
            loss, Parameters(values, old.gains, heights), state.starts, moments, profile_moments
        )


class GaussNewton:
    """The papers' method: the least change of the values that, if linear, would fit the batch.

    Each row has one residual, the square root of its loss, so several outputs share one cascade.
    """

    def __init__(self, network: Network, loss: Loss, style: Style, group_lasso: float) -> None:
        self._network, self._backend, self._loss = network, network.backend, loss

    def start(self, parameters: Parameters) -> State:
        return State(_no_loss(self._backend, parameters), parameters, [], [], None)

    def rates(self, steps: HostArray, total: int) -> HostArray:
        return np.asarray((total + 1 - steps) / total)

    def step(self, state: State, rows: Array, noise: Array, rate: Array, number: int) -> State:
        backend, xp, network, old = self._backend, self._backend.xp, self._network, state.parameters
        (*inputs, scores), backward = network.through(old.values, network.enter(old, rows)[0])
        losses, slopes = _errors(network, self._loss, scores, rows)
        slopes = slopes / losses.shape[-1]
        losses = xp.mean(losses, axis=-1, keepdims=True)
        residual = xp.sqrt(xp.abs(losses) + 1e-30)  # a sure class's loss may round below zero
        bases = [backend.polytope_basis(X) for X in inputs]
        by_output = backward(slopes / (2 * residual), False)[0][1:]
        system = _DAMPING * xp.eye(rows.shape[1], dtype=xp.float64, device=backend.device)
        for factors in zip(bases, by_output, strict=True):
            H, G = (xp.astype(factor, xp.float64) for factor in factors)
            system = system + (H @ H.mT) * (G @ G.mT)
        solved = backend.cholesky(system)(xp.astype(residual, xp.float64))
        q = rate * xp.astype(solved, scores.dtype)
        changes = [backend.matmul(H.mT, G * q) for H, G in zip(bases, by_output, strict=True)]
        pairs = zip(old.values, network.grouped(changes), strict=True)
        new = old._replace(values=[values - change for values, change in pairs])
        return state._replace(loss=state.loss + xp.mean(losses[..., 0], axis=1), parameters=new)


TRAINERS: dict[str, Callable[[Network, Loss, Style, float], Trainer]] = {
    "preconditioned": Preconditioned,
    "gauss-newton": GaussNewton,
}


def _no_loss(backend: Backend, parameters: Parameters) -> Array:
    return backend.xp.zeros_like(parameters.values[0][:, 0, 0, 0])


def _errors(network: Network, loss: Loss, scores: Array, rows: Array) -> tuple[Array, Array]:
    targets, weights = network.targets(rows)
    losses, slopes = loss.errors(network.backend.xp, scores, targets)
    return losses * weights, slopes * weights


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
