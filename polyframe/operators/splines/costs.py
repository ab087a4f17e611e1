"""Rough times of the two solvers, which say only how soon a package gets its one answer."""

from polyframe.backend.multipole import MAX_INPUTS
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.system import dense_bytes

_ALWAYS_DENSE = 4000
_MOST_DENSE = 25_000
"""Rows past which a factorisation takes minutes."""


def can_factorise(equations: Equations) -> bool:
    """Whether the dense solver fits in memory, and ends in a bearable time."""
    fits = dense_bytes(equations) < 0.8 * equations.backend.free_memory()
    return fits and equations.rows <= _MOST_DENSE


def is_iterative_quicker(equations: Equations, columns: int) -> bool:
    """Whether to iterate, for so many columns of values. Times are in nanoseconds."""
    k, n = equations.rows, equations.centres.shape[-1]
    if k <= _ALWAYS_DENSE or equations.centres.ndim > 2 or k < 20 * equations.terms:
        return False
    dense = k**2 * (k / 3 + 2 * columns) / 60
    product = k**2 * (1 + (n + columns) / 20)
    iterative = 60 * product
    if n <= MAX_INPUTS:
        iterative = 20 * min(product, 100 * n**3 * k * columns)
    return iterative < dense or dense_bytes(equations) > 0.8 * equations.backend.free_memory()
