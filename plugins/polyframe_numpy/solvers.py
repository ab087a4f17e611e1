"""LAPACK's factorisations, in place: a symmetric matrix's transpose is in its order."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack, lapack

from polyframe.backend.arrays import Array, check_layout, stack_members
from polyframe.backend.solvers import Factor, Solver, member_by_member, not_definite
from polyframe_numpy.threads import blas_threads, share, thread_count

_THREADED = 700
"""From this size, one factorisation gains from BLAS's own threads."""


def _routine(name: str, arguments: int) -> Callable[..., None]:
    """One of SciPy's LAPACK routines, called by address so that it releases the GIL."""
    capsule, any_object = vars(cython_lapack)["__pyx_capi__"][name], ctypes.py_object
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, any_object)(("PyCapsule_GetName", ctypes.pythonapi))
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, any_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address(capsule, label(capsule)))


_POTRF, _BOTH = _routine("dpotrf", 5), partial(_routine("dpotrs", 8), b"L")
_HALVES = [partial(_routine("dtrtrs", 10), b"L", turn, b"N") for turn in (b"N", b"T")]


def _integer(value: int) -> Any:
    return ctypes.byref(ctypes.c_int(value))


def _run(work: Callable[[int, int], None], items: int, size: int, nanoseconds: float) -> None:
    """Leave large matrices to BLAS's threads, share many small ones, and keep the rest serial."""
    if size < 128 and items < 8:
        work(0, items)
    elif size < _THREADED and items > 1 and items * nanoseconds > 2e6:
        share(work, items, items * nanoseconds)
    else:
        with _threads_for(size):
            work(0, items)


def _threads_for(size: int) -> AbstractContextManager[None]:
    return blas_threads(thread_count() if size >= _THREADED else 1)


def cholesky(matrix: Array) -> Factor:
    """See `Backend.cholesky`."""
    factors, k = np.require(matrix, np.float64, ["C", "W"]), matrix.shape[-1]
    check_layout("matrix", factors, np.float64, k, k)
    size, stride = _integer(k), 8 * k * k

    def factorise(start: int, stop: int) -> None:
        info, first = ctypes.c_int(), factors.ctypes.data
        for member in range(start, stop):
            _POTRF(b"L", size, first + member * stride, size, ctypes.byref(info))
            if info.value:
                raise not_definite()

    count = factors.size // k**2
    _run(factorise, count, k, k**3 / 60)
    if not np.all(np.einsum("...ii->...i", factors) > 0):
        raise not_definite()

    def solve(rhs: Array, half: bool = False) -> Array:
        (stack, uses), m = stack_members(factors.shape[:-2], rhs.shape[:-2]), rhs.shape[-1]
        columns = np.empty((*stack, m, k))
        columns[...] = rhs.mT
        # Only the halves have a fast path for one column, which a large system should take.
        most = 1 if m <= 4 and k >= 256 else m
        routines = _HALVES[:1] if half else _HALVES if most == 1 else [_BOTH]

        def substitute(start: int, stop: int) -> None:
            """Solve a range of the columns of all members."""
            info, first, sides = _integer(0), factors.ctypes.data, columns.ctypes.data
            while start < stop:
                member, own = start // m, sides + 8 * k * start
                width = min(stop, (member + 1) * m, start + most) - start
                factor = first + int(uses[member, 0]) * stride
                for routine in routines:
                    routine(size, _integer(width), factor, size, own, size, info)
                start += width

        _run(substitute, len(uses) * m, k, k**2 / 15)
        return columns.mT

    return solve


def pivoted(matrix: Array) -> Solver:
    """See `Backend.pivoted`."""

    def factorise(member: Array) -> Solver:
        with _threads_for(len(member)):
            factor, pivots, _ = lapack.dgetrf(member.T, overwrite_a=True)

        def solve(rhs: Array) -> Array:
            with _threads_for(len(member)):
                # SciPy renumbers the pivots in place, so threads must not share them.
                return lapack.dgetrs(factor, pivots.copy(), rhs, trans=1)[0]

        return solve

    return member_by_member(np, factorise, matrix)
