"""Threads, interrupts, forks and tracers around a call."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import polyframe as pf
from polyframe_numpy import threads


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "_CORES", 2)
    with threadpool_limits(2):
        yield


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals for threads")
@pytest.mark.usefixtures("interruptible")
def test_an_interrupt_stops_the_workers_within_their_blocks(two_threads, monkeypatch, random):
    centres = random.random((1000, 2))
    package = pf.Package(centres, centres[:, 0])
    right, pieces = package.backend.radial, itertools.count()

    def counted(radial, squared):
        if next(pieces) == 10:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return right(radial, squared)

    monkeypatch.setattr(package.backend, "radial", counted)
    with pytest.raises(KeyboardInterrupt):
        package.std(random.random((3_000_000, 2)))
    assert next(pieces) < 100  # each worker's block has hundreds
    assert not [thread for thread in threading.enumerate() if "polyframe" in thread.name]


def test_limits_still_work_after_work_in_a_pool_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: _limited(threads.thread_count() + 1)).result()
        for count in (1, 2):
            with threadpool_limits(count):
                found = {
                    lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"
                }
                assert found == {count}


def _limited(count):
    with threads.blas_threads(count):
        pass


@pytest.mark.parametrize(("asked", "expected"), [("1", 1), ("3,2", 3), ("", 4), ("many", 4)])
def test_without_a_known_blas_the_environment_limits_and_pools_do_not_nest(
    monkeypatch, asked, expected
):
    none = ThreadpoolController().select(user_api="none")
    monkeypatch.setattr(threads, "_blas", lambda _: threads._Blas(none, none, none))
    monkeypatch.setattr(threads, "_CORES", 4)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads.thread_count() == expected
    assert set(threads.each(lambda _: threads.thread_count(), range(8))) == {1}


def test_a_blas_with_a_limit_for_each_thread_is_limited_in_each_worker(monkeypatch):
    class ByThread(threading.local):
        num_threads = 2
        lib_controllers = property(lambda self: [self])

        def limit(self, limits):
            before, self.num_threads = self.num_threads, limits
            return self._restoring(before)

        @contextmanager
        def _restoring(self, before):
            yield
            self.num_threads = before

    mkl, none = ByThread(), ThreadpoolController().select(user_api="none")
    monkeypatch.setattr(threads, "_blas", lambda _: threads._Blas(mkl, mkl, none))
    monkeypatch.setattr(threads, "_CORES", 2)
    assert set(threads.each(lambda _: mkl.num_threads, range(8))) == {1}
    assert mkl.num_threads == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_torch_model_answers_in_a_forked_worker():
    code = """
import multiprocessing, torch, polyframe as pf
torch.set_num_threads(2)
X = torch.rand(200_000, 2, dtype=torch.float64)
package = pf.Package(X[:50], X[:50, 0].sin())
def total(_):
    return float(package(X).sum())
expected = total(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert abs(pool.map_async(total, [0]).get(60)[0] - expected) < 1e-6
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("backend", ["numpy", "torch:cpu"])
def test_a_trace_is_refused_and_never_a_constant(field, backend):
    centres, values, X = field
    model = pf.fit_spline(centres, values, smoothing=0, backend=backend)
    domain = pf.Domain(centres, dim=2, radius=0.4, backend=backend)
    for function in (model, model.std, domain.contains):
        with pytest.raises(pf.InputError, match="as_module"):
            torch.jit.trace(lambda X, function=function: function(X), torch.tensor(X))
    assert np.isfinite(model(X)).all()


def test_a_package_frees_its_factor_without_the_garbage_collector(field):
    gc.disable()
    try:
        package = pf.Package(*field[:2])
        package.std(field[2])
        solver = weakref.ref(package.solver)
        del package
        assert solver() is None
    finally:
        gc.enable()
