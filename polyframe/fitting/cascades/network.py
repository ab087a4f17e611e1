"""The parameters of a stack of S cascades, and their gradients."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from polyframe.backend import polytope
from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.memory import require_memory

_DEEP = 16
"""Past this many layers, each starts as a random rotation."""
CHANNELS = 2
"""The outputs of each profile."""


class Network:
    """Profiles, then layers. Every parameter has the members on its first axis.

    After the first, the layers of one shape are one ``(S, count, 2n + 1, m)`` parameter. The last
    parameter, if there are profiles, is their ``(S, CHANNELS, p, K)`` heights at the knots.

    A row of data holds the n squashed inputs, then for each profile the knot below and the share
    of the way to the next, then the targets and the weight.
    """

    def __init__(
        self, backend: Backend, inputs: int, profiles: tuple[int, int], sizes: Sequence[int]
    ) -> None:
        self.backend, self.inputs, self.profiles = backend, inputs, profiles
        self._shapes = list(pairwise([inputs + CHANNELS * profiles[0], *sizes]))
        later = list(enumerate(self._shapes))[1:]
        self._groups = [[0]] + [
            [i for i, shape in later if shape == kind] for kind in dict.fromkeys(self._shapes[1:])
        ]
        self.depth, self.outputs = len(sizes), sizes[-1]
        self.count = len(self._groups) + bool(profiles[0])

    def refuse_if_too_large(self, members: int, batch: int, held: int, itemsize: int) -> None:
        """Training holds about 20 copies of each parameter, and each layer's inputs.

        Validation holds a few copies of the outputs for the `held` rows.
        """
        needed = members * itemsize * sum((2 * n + 1) * (20 * m + batch) for n, m in self._shapes)
        needed += members * itemsize * 6 * (held + batch) * self.outputs
        work = f"training on {self.inputs:,} inputs for {self.outputs:,} outputs or classes"
        require_memory(self.backend, needed, work, "use fewer, smaller `widths` or fewer `members`")

    def initial(self, random: np.random.Generator) -> list[Array]:
        """One member's host parameters. Hidden layers are near isometries, so depth is no bar."""
        layers = []
        for depth, (n, m) in enumerate(self._shapes[:-1]):
            values = polytope.centres(n)
            if depth == 0 or n != m:
                # The inputs come first, and keep their lengths even if the profiles have no room.
                sizes = [n] if depth or n <= m else [self.inputs, n - self.inputs]
                values = values @ np.concatenate([_isometry(random, size, m) for size in sizes])
                values += random.standard_normal(values.shape) * 0.1 / math.sqrt(m)
            elif self.depth > _DEEP:  # so many near-identities would draw each row to a centre
                values = values @ _isometry(random, n, n)
            layers.append(values)
        n, m = self._shapes[-1]
        layers.append(np.zeros((2 * n + 1, m)))
        heights = [np.zeros((CHANNELS, *self.profiles))] if self.profiles[0] else []
        return [*(np.stack([layers[i] for i in group]) for group in self._groups), *heights]

    def layers(self, parameters: Sequence[Array]) -> list[Array]:
        """The ``(S, 2n + 1, m)`` values, first layer to last."""
        pairs = zip(self._groups, parameters, strict=False)
        found = {i: stack[:, j, ...] for group, stack in pairs for j, i in enumerate(group)}
        return [found[i] for i in range(len(found))]

    def grouped(self, layers: Sequence[Array]) -> list[Array]:
        """The inverse of `layers`."""
        return [self.backend.xp.stack([layers[i] for i in group], axis=1) for group in self._groups]

    def targets(self, rows: Array) -> tuple[Array, Array]:
        """The targets and the weights in rows of data."""
        return rows[..., self.inputs + 2 * self.profiles[0] : -1], rows[..., -1:]

    def forward(
        self, parameters: Sequence[Array], rows: Array
    ) -> tuple[Array, Callable[[Array], list[Array]]]:
        """The outputs for ``(S, r, columns)`` rows, and the map from G to each gradient."""
        X = rows[..., : self.inputs]
        if self.profiles[0]:
            X, by_heights = self._with_profiles(parameters[-1], rows)
        (*_, outputs), backward = self.through(parameters, X)

        def gradients(G: Array) -> list[Array]:
            (G, *_), by_values = backward(G)
            return self.grouped(by_values) + ([by_heights(G)] if self.profiles[0] else [])

        return outputs, gradients

    def through(
        self, parameters: Sequence[Array], X: Array
    ) -> tuple[list[Array], Callable[[Array], tuple[list[Array], list[Array]]]]:
        """X and each layer's output, and the map from G to the gradients by them and the values.

        That by X is found only if there are profiles.
        """
        stages, pulls = [X], []
        for values in self.layers(parameters):
            X, pull_back = self.backend.polytope_layer(X, values)
            stages.append(X)
            pulls.append(pull_back)

        def backward(G: Array) -> tuple[list[Array], list[Array]]:
            by_stage, by_values = [G], []
            for depth in reversed(range(self.depth)):
                G, found = pulls[depth](G, by_input=bool(depth or self.profiles[0]))
                by_stage.append(G)
                by_values.append(found)
            return by_stage[::-1], by_values[::-1]

        return stages, backward

    def _with_profiles(self, heights: Array, rows: Array) -> tuple[Array, Callable[[Array], Array]]:
        xp, n, (p, _) = self.backend.xp, self.inputs, self.profiles
        columns, (S, r, _) = rows.mT, rows.shape
        knots = xp.astype(columns[:, n : n + p, :], xp.int64)
        shares = columns[:, n + p : n + 2 * p, :]
        found, pull_back = self.backend.interpolate(heights, knots, shares)
        X = xp.concat([columns[:, :n, :], xp.reshape(found, (S, CHANNELS * p, r))], axis=1).mT
        return X, lambda G: pull_back(xp.reshape(G.mT[:, n:, :], (S, CHANNELS, p, r)))


def _isometry(random: np.random.Generator, n: int, m: int) -> Array:
    rotation = np.linalg.qr(random.standard_normal((max(n, m), min(n, m))))[0]
    return rotation if n >= m else rotation.T
