"""Training the values of a cascade of cross-polytope layers."""

import math
from collections.abc import Sequence

from polyframe.fitting.cascades import preconditioned
from polyframe.fitting.cascades.preconditioned import State
from polyframe.seam.arrays import Array
from polyframe.seam.backend import Backend


def gradients(
    backend: Backend, layers: Sequence[Array], X: Array, Y: Array
) -> tuple[Array, list[Array]]:
    """The mean squared error, and its gradient by each layer's ``(2n + 1, m)`` values."""
    inputs, bases = [], []
    for values in layers:
        inputs.append(X)
        bases.append(backend.polytope_basis(X))
        X = backend.matmul(bases[-1], values)
    residual = X - Y
    G, found = residual * (2 / math.prod(Y.shape)), []
    for i in reversed(range(len(layers))):
        found.append(backend.matmul(bases[i].mT, G))
        if i:
            G = backend.polytope_gradient(inputs[i], backend.matmul(G, layers[i].mT))
    return backend.xp.mean(residual**2), found[::-1]


class Trainer:
    """Holds the layers' values on the backend. Layers of one shape are updated as one stack."""

    def __init__(self, backend: Backend, layers: Sequence[Array]) -> None:
        xp, shapes = backend.xp, [tuple(layer.shape) for layer in layers]
        self._backend, self._steps = backend, 0
        self._groups = [[i for i, s in enumerate(shapes) if s == t] for t in dict.fromkeys(shapes)]
        states = [
            preconditioned.start(backend, xp.stack([layers[i] for i in g])) for g in self._groups
        ]
        self._state = self._pack(xp.zeros((), dtype=layers[0].dtype, device=backend.device), states)
        self._compiled = backend.compile_step(self._step)

    @property
    def layers(self) -> list[Array]:
        """The current values, first layer to last."""
        return self._layers(self._unpack(self._state))

    def step(self, X: Array, Y: Array, rate: Array) -> None:
        """Learn from one batch, at a rate given as a 0-D array."""
        self._state = self._compiled(self._state, X, Y, rate)
        if self._steps % preconditioned.REFRESH == 0:
            states = [preconditioned.refresh(self._backend, s) for s in self._unpack(self._state)]
            self._state = self._pack(self._state[0], states)
        self._steps += 1

    def take_loss(self) -> float:
        """Read back and reset the sum of the batches' errors."""
        total = float(self._state[0])
        self._state = [self._backend.xp.zeros_like(self._state[0]), *self._state[1:]]
        return total

    def _step(self, packed: list[Array], X: Array, Y: Array, rate: Array) -> list[Array]:
        backend, states = self._backend, self._unpack(packed)
        loss, found = gradients(backend, self._layers(states), X, Y)
        updated = [
            preconditioned.update(backend, state, backend.xp.stack([found[i] for i in group]), rate)
            for state, group in zip(states, self._groups, strict=True)
        ]
        return self._pack(packed[0] + loss, updated)

    def _layers(self, states: list[State]) -> list[Array]:
        pairs = zip(self._groups, states, strict=True)
        found = {i: state.values[j, ...] for group, state in pairs for j, i in enumerate(group)}
        return [found[i] for i in range(len(found))]

    @staticmethod
    def _pack(loss: Array, states: list[State]) -> list[Array]:
        return [loss, *(array for state in states for array in state)]

    @staticmethod
    def _unpack(packed: list[Array]) -> list[State]:
        size = len(State._fields)
        return [State(*packed[i : i + size]) for i in range(1, len(packed), size)]
