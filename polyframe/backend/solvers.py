"""Factorisations in generic array code."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from polyframe.backend.arrays import Array, Namespace, join, same_stack, stack_members
from polyframe.errors import FactorisationError

Solver: TypeAlias = Callable[[Array], Array]
"""Maps ``(..., k, m)`` right-hand sides to solutions. Stacks broadcast."""

_BLOCK = 128


class Factor(Protocol):
    """The `Solver` of a matrix L L'."""

    def __call__(self, rhs: Array, half: bool = False) -> Array:
        """Solve; with `half`, for L alone."""


def not_definite() -> FactorisationError:
    """The error of a failed Cholesky factorisation, on every backend."""
    return FactorisationError("the matrix is not positive definite, so it has no Cholesky factor")


def cholesky(xp: Namespace, matrix: Array) -> Factor:
    """See `Backend.cholesky`."""
    try:
        lower = xp.linalg.cholesky(matrix)
    except (ValueError, RuntimeError) as error:  # the standard names no error type
        raise not_definite() from error
    if not xp.all(xp.linalg.diagonal(lower) > 0):
        raise not_definite()

    def solve(rhs: Array, half: bool = False) -> Array:
        halfway = _substitute(xp, lower, rhs)
        if half:
            return halfway
        # Reversing both axes makes the transposed factor lower triangular too.
        upper = xp.flip(lower.mT, axis=(-2, -1))
        return xp.flip(_substitute(xp, upper, xp.flip(halfway, axis=-2)), axis=-2)

    return solve


def pivoted(xp: Namespace, matrix: Array) -> Solver:
    """See `Backend.pivoted`."""

    def solve(rhs: Array) -> Array:
        try:
            return xp.linalg.solve(*same_stack(xp, matrix, rhs))  # CuPy would not broadcast
        except (ValueError, RuntimeError) as error:
            raise FactorisationError("the matrix is singular") from error

    return solve


def member_by_member(xp: Namespace, factorise: Callable[[Array], Solver], matrix: Array) -> Solver:
    """Extend a factorisation of single matrices to stacks."""
    if matrix.ndim == 2:
        solver = factorise(matrix)
        return lambda rhs: solver(rhs) if rhs.ndim == 2 else _stacked(xp, [solver], (), rhs)
    flat = xp.reshape(matrix, (-1, *matrix.shape[-2:]))
    solvers, stack = [factorise(member) for member in xp.unstack(flat)], matrix.shape[:-2]
    return lambda rhs: _stacked(xp, solvers, stack, rhs)


def _stacked(xp: Namespace, solvers: list[Solver], stack: tuple[int, ...], rhs: Array) -> Array:
    shape, uses = stack_members(stack, rhs.shape[:-2])
    sides = xp.reshape(rhs, (-1, *rhs.shape[-2:]))
    solutions = xp.stack([solvers[i](sides[j, ...]) for i, j in uses.tolist()])
    return xp.reshape(solutions, (*shape, *rhs.shape[-2:]))


def _substitute(xp: Namespace, lower: Array, rhs: Array) -> Array:
    """Forward substitution by halves: the standard has no triangular solve."""
    half = lower.shape[-1] // 2
    if half <= _BLOCK // 2:
        return xp.linalg.solve(lower, rhs)
    top = _substitute(xp, lower[..., :half, :half], rhs[..., :half, :])
    rest = rhs[..., half:, :] - lower[..., half:, :half] @ top
    return join(xp, [top, _substitute(xp, lower[..., half:, half:], rest)], axis=-2)
