"""Kernel sums of fixed weights, at any points."""

from threading import Lock

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.multipole.accuracy import Sample, largest
from polyframe.backend.multipole.costs import Work
from polyframe.backend.multipole.cube import Cube
from polyframe.backend.multipole.pairs import direct_sum, shaped, with_dipoles
from polyframe.backend.multipole.passes import Field, Passes
from polyframe.backend.multipole.steps import Summing
from polyframe.backend.multipole.tree import Anywhere, Tree, cheapest_tree, inverse
from polyframe.backend.radial import Radial

_SAMPLE, _MARGIN = 128, 4
"""The sample's error must be so many times under that allowed, for it is not the largest."""
_ROWS = 10**6
"""The trees are shaped for so many values of queries, or for as many as the centres have."""
_GROWTH = 8
_SHELLS = 6
"""Around the centres' cube lie others, each `_GROWTH` times as wide, with a tree of their own."""


class FastExpansion:
    """Maps ``(r, n)`` points to ``phi(X, centres) @ weights``, by the fast multipole method.

    Its polynomials are made when they are first needed, and checked on a sample. They do not
    depend on the queries. Threads may share it.

    Parameters
    ----------
    radial
        phi, without a stack.
    centres, weights
        ``(k, n)`` and ``(k, m)``, not `tracked`; n is at most `MAX_INPUTS`.
    error
        The ``(m,)`` errors allowed in the values. Derivatives get the same relative accuracy.
        Errors within the direct sum's own rounding are always allowed.
    dipoles
        ``(k, m, n)``; each adds ``mu . grad_c phi(x, c)``.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> centres = np.random.default_rng(0).random((2000, 1))
    >>> plain = pf.Backend("plain", np, "cpu")
    >>> sums = FastExpansion(plain, Radial(1), centres, np.ones((2000, 1)), error=1e-6)
    >>> sums(np.linspace(-1, 2, 50)[:, None], derivative=1).shape
    (50, 1, 1)
    """

    def __init__(
        self,
        backend: Summing,
        radial: Radial,
        centres: Array,
        weights: Array,
        error: HostArray | float,
        dipoles: Array | None = None,
    ) -> None:
        xp = backend.xp
        self._backend, self._radial = backend, radial
        self._centres = xp.astype(centres, xp.float64, copy=False)
        self._weights = with_dipoles(backend, weights, dipoles)
        self._error = np.broadcast_to(np.ravel(error), weights.shape[1:])
        self._cube = Cube.around(backend.to_numpy(self._centres))
        n, m = centres.shape[1], weights.shape[1]
        self._rows = max(_ROWS // m, centres.shape[0])
        sweeps = 1 if dipoles is None else 2
        self._work = Work(backend, radial, n, m, self._relative_error(), uses=1, sweeps=sweeps)
        self._building = Lock()
        self._shells: dict[int, _Shell] = {}

    def pays(self, rows: int) -> bool:
        """Whether so many rows are answered sooner than by the direct sum, set-up included."""
        return self._work.beats_direct(self._centres.shape[0], rows, shaped_for=self._rows)

    def __call__(self, X: Array, derivative: int = 0) -> Array:
        """The ``(r, m)`` sums, or their ``(r, m, n)`` or ``(r, m, n, n)`` derivatives."""
        backend, xp = self._backend, self._backend.xp
        double = xp.astype(X, xp.float64, copy=False)
        points = backend.to_numpy(double)
        inside = self._cube.holds(points)
        if inside.all() and len(points):
            sums, order = self._in_shell(0, double, points, derivative)
        else:
            parts, orders = [], []
            for shell, rows in self._by_shell(points, inside):
                own = xp.take(double, backend.asarray(rows), axis=0)
                part, order = self._in_shell(shell, own, points[rows], derivative)
                parts.append(part)
                orders.append(rows[order])
            sums, order = xp.concat(parts), np.concatenate(orders)
        sums = xp.take(sums, backend.asarray(inverse(order)), axis=0)
        return shaped(backend, sums, X.shape[1], derivative, X.dtype)

    def _by_shell(self, points: HostArray, inside: HostArray) -> list[tuple[int | None, HostArray]]:
        """Group the rows by the smallest cube that holds them. None is for the direct sum."""
        groups: list[tuple[int | None, HostArray]] = []
        if inside.any():
            groups.append((0, np.flatnonzero(inside)))
        left, few = np.flatnonzero(~inside), []
        for shell in range(1, _SHELLS):
            held = self._cube.grown(_GROWTH**shell).holds(points[left])
            if held.any() and self.pays(int(held.sum())):
                groups.append((shell, left[held]))
            else:
                few.append(left[held])
            left = left[~held]
        return [*groups, (None, np.concatenate([*few, left]))]

    def _in_shell(
        self, number: int | None, X: Array, points: HostArray, derivative: int
    ) -> tuple[Array, HostArray]:
        """The sums in some order of the rows, and that order."""
        backend = self._backend
        if number is not None:
            with self._building:
                if number not in self._shells:
                    self._shells[number] = self._shell(number)
                shell = self._shells[number]
                field = shell.field(derivative)
            if field is not None:
                placement = shell.passes.tree.place(points)
                X = backend.xp.take(X, backend.asarray(placement.order), axis=0)
                return shell.passes.sums(field, X, placement, derivative), placement.order
        sums = direct_sum(backend, self._radial, self._centres, self._weights, X, derivative)
        return sums, np.arange(len(points))

    def _shell(self, number: int) -> "_Shell":
        backend = self._backend
        cubes = [self._cube, *(self._cube.grown(_GROWTH**i) for i in range(1, number + 1))]
        targets = Anywhere(self._rows, cubes[-2] if number else None)
        tree = cheapest_tree(
            backend.to_numpy(self._centres), targets, cubes[-1], self._work.costs()
        )
        passes = Passes(backend, self._radial, self._centres, tree)
        return _Shell(passes, passes.sort(self._weights), self._error)

    def _relative_error(self) -> float:
        """The error allowed, over the size of the sums at a few centres."""
        backend, step = self._backend, -(-self._centres.shape[0] // 8)
        X = self._centres[::step, :]
        sums = direct_sum(backend, self._radial, self._centres, self._weights, X, 0)
        sizes = np.fmax(largest(backend.to_numpy(sums)), self._error) + 1e-300
        return float((self._error / sizes).min())


class _Shell:
    """One tree, and its field for each derivative."""

    def __init__(self, passes: Passes, weights: Array, error: HostArray) -> None:
        self.passes = passes
        self._weights, self._error = weights, error
        self._sample = Sample(passes, _corners(passes.tree), _MARGIN)
        self._values = self._sample.exact(weights, 0)
        self._fields: dict[int, Field | None] = {}

    def field(self, derivative: int) -> Field | None:
        if derivative not in self._fields:
            exact, allowed = self._values, self._error
            if derivative:
                exact = self._sample.exact(self._weights, derivative)
                spread = np.ptp(self._values, axis=(0, 2)) + self._error + 1e-300
                gentlest = self.passes.tree.cube.side**-derivative
                allowed = self._error * np.maximum(largest(exact) / spread, gentlest)
            self._fields[derivative] = self._sample.checked_field(
                self._weights, {derivative: exact}, {derivative: allowed}
            )
        return self._fields[derivative]


def _corners(tree: Tree) -> HostArray:
    """Points at the edges of leaves of every size, where polynomials are least accurate."""
    random = np.random.default_rng(0)
    levels = [level for level in tree.levels if len(level.target_middles)]
    points = []
    for level in levels:
        middles = random.choice(level.target_middles, -(-_SAMPLE // len(levels)))
        places = 0.499 * np.cos(np.pi * random.random(middles.shape))
        points.append(middles + level.width * places)
    return np.concatenate(points)
