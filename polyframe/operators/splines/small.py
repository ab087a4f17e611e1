"""The dense solver of a few well-spread centres: LU on the whole bordered matrix.

At this size the calls cost more than the arithmetic, and this makes the fewest.
"""

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.system import System

_MOST_ROWS = 128
_FLATTEST = 1e-6
"""The least ratio between the eigenvalues of P' P."""
_HEAVIEST = 100.0


def dense_solver(equations: Equations) -> System:
    """`Small` where the `Equations` are tame enough to do without the split form."""
    backend, xp = equations.backend, equations.backend.xp
    plain = equations.centres.ndim == 2 and equations.places is None
    if plain and equations.terms < equations.rows <= _MOST_ROWS:
        basis = equations.tail.basis(equations.centres)
        spread = xp.linalg.eigvalsh(basis.mT @ basis)
        limit = _HEAVIEST * equations.frame.magnitude(equations.kernel)
        if spread[0] > _FLATTEST * spread[-1] and backend.largest(equations.diagonal) < limit:
            return Small(equations, basis)
    return System(equations)


class Small(System):
    """The `System` of `equations` whose P is `basis`, of full rank."""

    def __init__(self, equations: Equations, basis: Array) -> None:
        self._backend = backend = equations.backend
        self.equations = equations
        self.is_definite = False
        xp, (k, q) = backend.xp, basis.shape
        none = xp.zeros((k, 1), dtype=xp.float64, device=backend.device)
        self.free = none[:1, :] + (0 if equations.degree is None else q)
        parts = equations.radial, equations.centres, none + equations.diagonal, none, none
        self._top = xp.concat([backend.kernel_matrix(*parts), basis], axis=1)
        self._balance = None
        if equations.degree is None:
            self._balance, corner = equations.covariance(q - 2)
            bottom = [self._balance @ basis.mT, -corner]
        else:
            bottom = [basis.mT, xp.zeros((q, q), dtype=xp.float64, device=backend.device)]
        # A tiny system is solved anew faster than its factors are kept.
        self._solve = Backend.pivoted(backend, xp.concat([self._top, xp.concat(bottom, axis=1)]))

    def solve_bordered(self, rhs: Array) -> Array:
        """See `System.solve_bordered`."""
        if self._balance is not None:
            k = self.equations.rows
            rhs = self._backend.xp.concat(
                [rhs[..., :k, :], self._balance @ rhs[..., k:, :]], axis=-2
            )
        return self._solve(rhs)

    def energy(self, Y: Array, h: Array) -> Array:
        """See `System.energy`."""
        xp = self._backend.xp
        rows = xp.concat([Y, h], axis=-1)
        return xp.vecdot(rows, self.solve_bordered(rows.mT).mT)[..., None]

    def image(self, solution: Array) -> Array:
        """See `System.image`."""
        return self._top @ solution
