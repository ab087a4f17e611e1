"""What the NumPy backend does without its compiler: placement, threads and LAPACK."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

import numpy as np

from polyframe import Backend
from polyframe.backend.arrays import Array
from polyframe.backend.solvers import Factor, Solver
from polyframe_numpy.threads import blas_threads, each, thread_count


def has_compiler() -> bool:
    """llvmlite has no wheel for some platforms, and is not installed there."""
    return find_spec("llvmlite") is not None


class PlainBackend(Backend):
    """NumPy on the CPU, with the generic code in place of fused kernels."""

    def __init__(self) -> None:
        super().__init__("numpy", np, "cpu")

    def remark(self) -> str | None:
        return None if has_compiler() else "it runs the slower generic code, for lack of llvmlite"

    def to_numpy(self, array: Array) -> Array:
        return array

    @property
    def workers(self) -> int:
        return thread_count()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        return each(function, items)

    def serial(self) -> AbstractContextManager[object]:
        return blas_threads(1)

    def largest(self, array: Array) -> float:
        return float(np.maximum.reduce(array, axis=None))

    def cholesky(self, matrix: Array) -> Factor:
        from polyframe_numpy.solvers import cholesky

        return cholesky(matrix)

    def pivoted(self, matrix: Array) -> Solver:
        from polyframe_numpy.solvers import pivoted

        return pivoted(matrix)
