"""cuSOLVER's factorisations."""

import array_api_compat.cupy as xp
import cupy
import cupyx
import numpy as np
from cupy_backends.cuda.libs import cublas, cusolver
from cupyx.scipy.linalg import lu_factor, lu_solve, solve_triangular

from polyframe.backend.arrays import Array, same_stack
from polyframe.backend.solvers import Factor, Solver, member_by_member, not_definite


def cholesky(matrix: Array) -> Factor:
    """See `Backend.cholesky`."""
    lower = _factorise_one(matrix) if matrix.ndim == 2 else _factorise_stack(matrix)
    if not (cupy.diagonal(lower, axis1=-2, axis2=-1) > 0).all():
        raise not_definite()

    def substitute(lower: Array, rhs: Array, half: bool) -> Array:
        halfway = solve_triangular(lower, rhs, lower=True)
        return halfway if half else solve_triangular(lower, halfway, "T", lower=True)

    def solve(rhs: Array, half: bool = False) -> Array:
        if lower.ndim == 2:  # one factor serves the whole stack, as further columns
            columns = cupy.moveaxis(rhs, -2, 0)
            solution = substitute(lower, columns.reshape(len(lower), -1), half)
            return cupy.moveaxis(solution.reshape(columns.shape), 0, -2)
        factors, sides = same_stack(xp, lower, rhs)
        return substitute(factors, sides, half)

    return solve


def _factorise_one(matrix: Array) -> Array:
    """In place, and in the triangle on which cuSOLVER is faster; CuPy's own call is neither."""
    matrix, info = cupy.ascontiguousarray(matrix), cupy.empty(1, np.int32)
    handle, size = cupy.cuda.device.get_cusolver_handle(), len(matrix)
    problem = handle, cublas.CUBLAS_FILL_MODE_LOWER, size, matrix.data.ptr, size
    workspace = cupy.empty(cusolver.dpotrf_bufferSize(*problem))
    cusolver.dpotrf(*problem, workspace.data.ptr, workspace.size, info.data.ptr)
    if info[0]:
        raise not_definite()
    return matrix.T


def _factorise_stack(matrix: Array) -> Array:
    try:
        with cupyx.errstate(linalg="raise"):  # by default, a failure returns garbage
            return cupy.linalg.cholesky(matrix)
    except np.linalg.LinAlgError as error:
        raise not_definite() from error


def pivoted(matrix: Array) -> Solver:
    """See `Backend.pivoted`."""

    def factorise(member: Array) -> Solver:
        factor = lu_factor(member.T, overwrite_a=True, check_finite=False)
        return lambda rhs: lu_solve(factor, rhs, trans=1, check_finite=False)

    return member_by_member(xp, factorise, matrix)
