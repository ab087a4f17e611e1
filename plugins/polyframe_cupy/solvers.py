"""cuSOLVER's factorisations."""

import array_api_compat.cupy as xp
import cupy
import cupyx
import numpy as np
from cupyx.scipy.linalg import lu_factor, lu_solve, solve_triangular

from polyframe.seam.arrays import Array, stack_shape
from polyframe.seam.solvers import Solver, member_by_member, not_definite


def cholesky(matrix: Array) -> Solver:
    """See `Backend.cholesky`."""
    try:
        with cupyx.errstate(linalg="raise"):  # by default, a failure returns garbage
            lower = cupy.linalg.cholesky(matrix)
    except np.linalg.LinAlgError as error:
        raise not_definite() from error
    if not (cupy.diagonal(lower, axis1=-2, axis2=-1) > 0).all():
        raise not_definite()

    def solve(rhs: Array) -> Array:
        stack = stack_shape(lower, rhs)
        if lower.ndim == 2:  # one factor serves the whole stack, as further columns
            columns = cupy.moveaxis(rhs, -2, 0)
            halfway = solve_triangular(lower.T, columns.reshape(len(lower), -1), trans="T")
            return cupy.moveaxis(solve_triangular(lower.T, halfway).reshape(columns.shape), 0, -2)
        factors, sides = (cupy.broadcast_to(a, (*stack, *a.shape[-2:])) for a in (lower, rhs))
        halfway = solve_triangular(factors, sides.copy(), lower=True)
        return solve_triangular(factors, halfway, trans="T", lower=True)

    return solve


def pivoted(matrix: Array) -> Solver:
    """See `Backend.pivoted`."""

    def factorise(member: Array) -> Solver:
        factor = lu_factor(member.T, overwrite_a=True, check_finite=False)
        return lambda rhs: lu_solve(factor, rhs, check_finite=False)

    return member_by_member(xp, factorise, matrix)
