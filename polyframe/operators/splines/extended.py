"""Solving for more centres with the factorisation of the earlier ones, by a Schur complement.

With the earlier system M, the covariances B of its rows with the new ones, and theirs C,

    [ M   B ] [ z      ]   [ earlier rows ]
    [ B'  C ] [ Lambda ] = [ new values   ]

needs only ``inv(M) B`` and the small matrix ``C - B' inv(M) B``.
"""

from typing import TypeGuard

from polyframe.backend.arrays import Array, join
from polyframe.backend.sums import Pairwise
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.system import System


def can_extend(solver: object, rows: int) -> TypeGuard[System]:
    """Whether a Schur complement serves for so many rows in all, and is the quicker way."""
    if not isinstance(solver, System):
        return False
    equations = (solver.base if isinstance(solver, Extended) else solver).equations
    backend = equations.backend
    if equations.places is not None or equations.is_wide or equations.centres.ndim > 2:
        return False
    # New centres could fix a term of the tail that the earlier ones left open.
    whole_tail = equations.degree in (None, -1) or backend.largest(solver.free) == equations.terms
    return whole_tail and rows <= 1.5 * equations.rows


class Extended(System):
    """The `System` of `equations` that add centres after those of `earlier`, in the same frame.

    Raises `FactorisationError` if the earlier centres already fix a new one's value.

    Attributes
    ----------
    base
        The system that holds the factorisation, however often it was extended.
    responses
        ``inv(M) B``
    """

    def __init__(self, equations: Equations, earlier: System) -> None:
        self._backend = backend = equations.backend
        self.equations = equations
        self.free = earlier.free
        self.is_definite = earlier.is_definite
        self.base: System = earlier.base if isinstance(earlier, Extended) else earlier
        xp, k = backend.xp, self.base.equations.rows

        added = equations.centres[k:, :]
        phi = Pairwise(backend, equations.radial, equations.centres)(added)
        self._border = join(xp, [phi[:, :k], equations.tail.basis(added)], -1).mT
        known = [earlier.responses] if isinstance(earlier, Extended) else []
        newest = self._border[:, earlier.equations.rows - k :]
        self.responses: Array = xp.concat([*known, self.base.solve_bordered(newest)], axis=1)
        corner = phi[:, k:] + equations.eye(added.shape[0]) * equations.diagonal[k:, :]
        schur = corner - self._border.mT @ self.responses
        self._schur = backend.cholesky((schur + schur.mT) / 2)

    def solve_bordered(self, rhs: Array) -> Array:
        """See `System.solve_bordered`."""
        xp, k, rows = self._backend.xp, self.base.equations.rows, self.equations.rows
        earlier = self.base.solve_bordered(join(xp, [rhs[..., :k, :], rhs[..., rows:, :]], -2))
        weights = self._schur(rhs[..., k:rows, :] - self._border.mT @ earlier)
        earlier = earlier - self.responses @ weights
        return join(xp, [earlier[..., :k, :], weights, earlier[..., k:, :]], -2)

    def energy(self, Y: Array, h: Array) -> Array:
        """See `System.energy`."""
        xp, k = self._backend.xp, self.base.equations.rows
        left = Y[..., k:] - join(xp, [Y[..., :k], h], -1) @ self.responses
        root = self._schur(left.mT, half=True).mT
        return self.base.energy(Y[..., :k], h) + xp.vecdot(root, root)[..., None]
