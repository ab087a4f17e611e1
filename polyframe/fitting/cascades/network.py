"""The parameters of a stack of S cascades, and their gradients."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from polyframe.backend import polytope
from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.base import Backend
from polyframe.backend.memory import require_memory

_DEEP = 16
"""Past this many layers, each starts as a random rotation."""
CHANNELS = 2
"""The outputs of each profile."""


class Parameters(NamedTuple):
    """Each has the members on its first axis.

    Attributes
    ----------
    values
        The first layer's; then for each other shape, the ``(S, count, 2n + 1, m)`` of its layers.
    gains, heights
        As in `Inputs`.
    """

    values: list[Array]
    gains: Array
    heights: Array | None


class Network:
    """Gains and profiles, then layers.

    A row of data holds the direct features, then for each profile the knot below and the share of
    the way to the next, then the targets and the weight.
    """

    def __init__(self, backend: Backend, direct: int, profiles: int, sizes: Sequence[int]) -> None:
        self.backend = backend
        self.direct, self.profiles = direct, profiles
        self.inputs = direct + CHANNELS * profiles
        self.depth, self.outputs = len(sizes), sizes[-1]
        self._shapes = list(pairwise([self.inputs, *sizes]))
        later = list(enumerate(self._shapes))[1:]
        self._groups = [[0]] + [
            [i for i, shape in later if shape == kind] for kind in dict.fromkeys(self._shapes[1:])
        ]

    def refuse_if_too_large(self, members: int, batch: int, held: int, itemsize: int) -> None:
        """Training holds about 20 copies of each parameter, and each layer's inputs.

        Validation holds a few copies of the outputs for the `held` rows.
        """
        needed = members * itemsize * sum((2 * n + 1) * (20 * m + batch) for n, m in self._shapes)
        needed += members * itemsize * 6 * (held + batch) * self.outputs
        work = f"training on {self.inputs:,} inputs for {self.outputs:,} outputs or classes"
        require_memory(self.backend, needed, work, "use fewer, smaller `widths` or fewer `members`")

    def initial(self, random: np.random.Generator, scores: HostArray) -> list[HostArray]:
        """One member's values, which give these constant scores.

        Hidden layers are near isometries, so depth is no bar.
        """
        layers = []
        for depth, (n, m) in enumerate(self._shapes[:-1]):
            if depth == 0 or n != m:
                # The features come first, and keep their lengths even if the rest have no room.
                sizes = [n] if depth or n <= m else [n - self.profiles, self.profiles]
                turn = np.concatenate([_isometry(random, size, m) for size in sizes if size])
                values = np.concatenate([np.zeros((1, m)), turn, -turn])
                values += random.standard_normal(values.shape) * 0.1 / math.sqrt(m)
            elif self.depth > _DEEP:  # so many near-identities would draw each row to a centre
                values = polytope.centres(n) @ _isometry(random, n, n)
            else:
                values = polytope.centres(n)
            layers.append(values)
        n, m = self._shapes[-1]
        layers.append(np.zeros((2 * n + 1, m)) + scores)
        return [np.stack([layers[i] for i in group]) for group in self._groups]

    def layers(self, values: Sequence[Array]) -> list[Array]:
        """The ``(S, 2n + 1, m)`` values, first layer to last."""
        pairs = zip(self._groups, values, strict=True)
        found = {i: stack[:, j, ...] for group, stack in pairs for j, i in enumerate(group)}
        return [found[i] for i in range(len(found))]

    def grouped(self, layers: Sequence[Array]) -> list[Array]:
        """The inverse of `layers`."""
        return [self.backend.xp.stack([layers[i] for i in group], axis=1) for group in self._groups]

    def targets(self, rows: Array) -> tuple[Array, Array]:
        """The targets and the weights in rows of data."""
        return rows[..., self.direct + 2 * self.profiles : -1], rows[..., -1:]

    def enter(self, parameters: Parameters, rows: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The first layer's inputs for ``(S, r, columns)`` rows, and the map of G to heights."""
        xp, d, p = self.backend.xp, self.direct, self.profiles
        direct = rows[..., :d] * parameters.gains
        if parameters.heights is None:
            return direct, lambda G: None
        S, r, _ = rows.shape
        knots = xp.astype(rows.mT[:, d : d + p, :], xp.int64)
        shares = rows.mT[:, d + p : d + 2 * p, :]
        found, pull_back = self.backend.interpolate(parameters.heights, knots, shares)
        X = xp.concat([direct.mT, xp.reshape(found, (S, CHANNELS * p, r))], axis=1).mT
        return X, lambda G: pull_back(xp.reshape(G.mT[:, d:, :], (S, CHANNELS, p, r)))

    def scores(self, parameters: Parameters, rows: Array) -> Array:
        """The ``(S, r, outputs)`` of the last layer."""
        return self.through(parameters.values, self.enter(parameters, rows)[0])[0][-1]

    def through(
        self, values: Sequence[Array], X: Array
    ) -> tuple[list[Array], Callable[[Array, bool], tuple[list[Array], list[Array]]]]:
        """X and each layer's output, and the map from G to the gradients by them and the layers.

        That map is also told whether the gradient by X is wanted.
        """
        stages, pulls = [X], []
        for own in self.layers(values):
            X, pull_back = self.backend.polytope_layer(X, own)
            stages.append(X)
            pulls.append(pull_back)

        def backward(G: Array, by_input: bool) -> tuple[list[Array], list[Array]]:
            by_stage, by_layer = [G], []
            for depth in reversed(range(self.depth)):
                G, found = pulls[depth](G, by_input=by_input or depth > 0)
                by_stage.append(G)
                by_layer.append(found)
            return by_stage[::-1], by_layer[::-1]

        return stages, backward


def _isometry(random: np.random.Generator, n: int, m: int) -> HostArray:
    rotation = np.linalg.qr(random.standard_normal((max(n, m), min(n, m))))[0]
    return rotation if n >= m else rotation.T
