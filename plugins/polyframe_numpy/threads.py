"""Sharing work between threads, within the limits that the caller has set.

Threads last for one call, so a forked process or a concurrent caller inherits none.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import pairwise
from threading import Event, RLock, local
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

_WORTH_A_THREAD = 4e5
_PIECE = 2e7
"""Nanoseconds of work. Pieces even out the load and let an interrupt through."""

_CORES = os.cpu_count() or 1


class _ThisThread(local):
    """What polyframe has decided for the present thread.

    Attributes
    ----------
    granted
        Its `thread_count`, while polyframe's own limit on BLAS hides the caller's. A worker has 1,
        so pools never nest.
    abandoned
        In a worker, set once nobody waits for its result.
    """

    granted: int | None = None
    abandoned: Event | None = None


class _Blas(NamedTuple):
    """The loaded libraries: all, those with one limit for each thread, and the rest."""

    every: ThreadpoolController
    by_thread: ThreadpoolController
    by_process: ThreadpoolController


_this = _ThisThread()
_limiting = RLock()


@lru_cache(1)
def _blas(_modules: int) -> _Blas:
    """The search is slow, and is repeated only after imports, which may load another BLAS."""
    every = ThreadpoolController().select(user_api="blas")
    by_thread = every.select(internal_api="mkl", threading_layer="openmp")
    rest = [lib.filepath for lib in every.lib_controllers if lib not in by_thread.lib_controllers]
    return _Blas(every, by_thread, every.select(filepath=rest))


def thread_count() -> int:
    """As many threads as BLAS may use, which threadpoolctl, joblib and OMP_NUM_THREADS limit."""
    if _this.granted:
        return _this.granted
    limits = [library.num_threads for library in _blas(len(sys.modules)).every.lib_controllers]
    return int(min(_CORES, *(limits or [_asked_for()])))


def _asked_for() -> int:
    """Apple's Accelerate reports no limit, so there the environment is read directly."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (outermost.isdecimal() and int(outermost)) or _CORES


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS. This thread's `thread_count` stays.

    NumPy and SciPy each bring a BLAS whose idle threads spin, and on small matrices they starve
    each other and ours. Where the limit is the process's, only one caller at a time sets it.
    """
    if _this.abandoned:  # a worker, whose BLAS is limited already
        yield
        return
    blas = _blas(len(sys.modules))
    if all(library.num_threads == count for library in blas.every.lib_controllers):
        yield
        return
    with ExitStack() as restore:
        restore.callback(setattr, _this, "granted", _this.granted)
        _this.granted = thread_count()
        if _limiting.acquire(blocking=False):
            restore.callback(_limiting.release)
            _limit(restore, blas.by_process, count)
        _limit(restore, blas.by_thread, count)
        yield


def _limit(restore: ExitStack, libraries: ThreadpoolController, count: int) -> None:
    if any(library.num_threads != count for library in libraries.lib_controllers):
        restore.enter_context(libraries.limit(limits=count))


def each(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """See `Backend.map`."""
    if (threads := min(thread_count(), len(items))) <= 1:
        for item in items:
            if _this.abandoned and _this.abandoned.is_set():
                raise CancelledError
            yield function(item)
        return
    abandoned = Event()
    start = _blas(len(sys.modules)).by_thread, abandoned
    with blas_threads(1), ThreadPoolExecutor(threads, "polyframe", _start_worker, start) as pool:
        try:
            yield from pool.map(function, items)
        finally:  # after an interrupt or an error, running jobs stop at their next piece
            abandoned.set()


def _start_worker(by_thread: ThreadpoolController, abandoned: Event) -> None:
    _this.granted = 1
    _this.abandoned = abandoned
    by_thread.limit(limits=1)  # it ends with the thread


def share(work: Callable[..., object], items: int, nanoseconds: float, *arguments: object) -> None:
    """Call ``work(start, stop, *arguments)`` on ranges that cover `items`, in this time in all."""
    if nanoseconds < 2 * _WORTH_A_THREAD:
        work(0, items, *arguments)
        return
    threads = min(thread_count(), int(nanoseconds / _WORTH_A_THREAD))
    pieces = min(items, threads * (1 + int(nanoseconds / (_PIECE * threads))))
    bounds = [items * piece // pieces for piece in range(pieces + 1)]
    list(each(lambda span: work(*span, *arguments), list(pairwise(bounds))))
