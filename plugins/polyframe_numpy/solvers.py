"""LAPACK's factorisations, in place: a symmetric matrix's transpose is in its order."""

import numpy as np
from scipy.linalg import lapack

from polyframe.seam.arrays import Array
from polyframe.seam.solvers import Solver, member_by_member, not_definite


def cholesky(matrix: Array) -> Solver:
    """See `Backend.cholesky`."""

    def factorise(member: Array) -> Solver:
        factor, info = lapack.dpotrf(member.T, lower=True, overwrite_a=True, clean=False)
        if info or not np.all(np.diagonal(factor) > 0):
            raise not_definite()
        return lambda rhs: lapack.dpotrs(factor, rhs, lower=True)[0]

    return member_by_member(np, factorise, matrix)


def pivoted(matrix: Array) -> Solver:
    """See `Backend.pivoted`."""

    def factorise(member: Array) -> Solver:
        factor, pivots, _ = lapack.dgetrf(member.T, overwrite_a=True)
        return lambda rhs: lapack.dgetrs(factor, pivots, rhs)[0]

    return member_by_member(np, factorise, matrix)
