"""The preconditioned update: Adam in the eigenbases of a gradient's two Gram matrices (SOAP)."""

from typing import NamedTuple

from polyframe.seam.arrays import Array
from polyframe.seam.backend import Backend

REFRESH = 20
"""Steps between two updates of the eigenbases."""

_MOMENTUM, _MEMORY = 0.9, 0.95


class State(NamedTuple):
    """``(s, a, b)`` parameters with their running moments; `left` is a x a, and `right` b x b."""

    values: Array
    momentum: Array
    variance: Array
    left_gram: Array
    right_gram: Array
    left: Array
    right: Array


def start(backend: Backend, values: Array) -> State:
    """The state before the first step."""
    xp, (count, *sizes) = backend.xp, values.shape
    zeros = [xp.zeros((count, n, n), dtype=values.dtype, device=backend.device) for n in sizes]
    eyes = [z + xp.eye(z.shape[-1], dtype=z.dtype, device=backend.device) for z in zeros]
    return State(values, xp.zeros_like(values), xp.zeros_like(values), *zeros, *eyes)


def corrected(rate: Array, step: Array) -> Array:
    """Scale the rates of steps 1, 2, ... to undo the moments' start at zero."""
    return rate * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)


def update(backend: Backend, state: State, gradient: Array, rate: Array) -> State:
    """Take one step."""
    xp, product, left, right = backend.xp, backend.matmul, state.left, state.right
    momentum = _MOMENTUM * state.momentum + (1 - _MOMENTUM) * gradient
    rotated = product(product(left.mT, gradient), right)
    variance = _MEMORY * state.variance + (1 - _MEMORY) * rotated**2
    direction = product(product(left.mT, momentum), right) / (xp.sqrt(variance) + 1e-12)
    return State(
        state.values - rate * product(product(left, direction), right.mT),
        momentum,
        variance,
        _MEMORY * state.left_gram + product(gradient, gradient.mT),
        _MEMORY * state.right_gram + product(gradient.mT, gradient),
        left,
        right,
    )


def refresh(backend: Backend, state: State) -> State:
    """Recompute the eigenbases. The variances keep their places in the order of eigenvalues."""
    xp = backend.xp
    left, right = (
        xp.astype(backend.eigh(xp.astype(gram, xp.float64))[1], gram.dtype)
        for gram in (state.left_gram, state.right_gram)
    )
    return state._replace(left=left, right=right)
