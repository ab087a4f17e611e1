"""Sharing work between threads, within the limits that the caller has set."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

from threadpoolctl import ThreadpoolController

_WORTH_A_THREAD = 4e5
_PIECE = 2e7
"""Nanoseconds of work. Pieces even out the load and let an interrupt through."""


@cache
def _limits() -> tuple[int, ThreadpoolController]:
    return os.cpu_count() or 1, ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """As many threads as BLAS may use, which threadpoolctl, joblib and OMP_NUM_THREADS limit."""
    cores, blas = _limits()
    return int(min([cores, *(library.num_threads for library in blas.lib_controllers)]))


def share(work: Callable[..., object], items: int, nanoseconds: float, *arguments: object) -> None:
    """Call ``work(start, stop, *arguments)`` on ranges that cover `items`, in this time in all.

    Threads last for one call, so a forked process or a concurrent caller inherits no state.
    """
    if nanoseconds < 2 * _WORTH_A_THREAD:
        work(0, items, *arguments)
        return
    threads = min(thread_count(), int(nanoseconds / _WORTH_A_THREAD))
    pieces = min(items, threads * (1 + int(nanoseconds / (_PIECE * threads))))
    bounds = [items * piece // pieces for piece in range(pieces + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda span: work(*span, *arguments), pairwise(bounds)))
