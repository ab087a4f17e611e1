"""Work that cannot fit is refused at once, and other work keeps within its memory and threads."""

import subprocess
import sys
import tracemalloc

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import polyframe as pf
from polyframe.backend import memory
from polyframe_numpy import threads

CAPPED = """
import psutil, resource, numpy as np, polyframe as pf
rand = np.random.default_rng(0).random
pf.fit_embedding(rand((50, 2))), pf.fit_spline(rand((50, 2)), rand(50))
room = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for call in [{}]:
    try:
        print(call())
    except pf.InputError as error:
        print(error)
"""
TOO_LARGE = {
    "pf.Package(rand((15_000, 2)), rand(15_000), method='dense')": "15,000 centres",
    "pf.Package(rand((9, 9)), rand(9), kernel=pf.Kernel.classical(2, 12))": "lower degree",
    "pf.Package(rand((9, 50)), rand(9)).hessian(rand((10**5, 50)))": "fewer rows at a time",
    "pf.fit_spline(rand((50, 200)), rand(50), kernel=pf.Kernel.classical(4))": "fewer inputs",
    "pf.fit_cascade(rand((30_000, 2)), range(30_000), loss='cross-entropy')": "30,000 outputs",
    "pf.fit_cascade(rand((99, 2)), rand(99), widths=[3000] * 2)": "smaller `widths`",
    "pf.Domain(rand((99, 99)), dim=50, radius=1).tangent(rand((10**5, 99)))": "fewer rows",
    "pf.fit_embedding(rand((5000, 200)), dim=50, neighbours=60)": "a sample of the rows",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_under_a_cap_of_a_gigabyte_each_refusal_names_its_remedy():
    code = CAPPED.format(", ".join(f"lambda: {call}" for call in TOO_LARGE))
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    for line, remedy in zip(lines, TOO_LARGE.values(), strict=True):
        assert "GB free" in line
        assert remedy in line


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
def test_the_limit_of_a_container_counts(monkeypatch, tmp_path):
    (own := tmp_path / "pod" / "job").mkdir(parents=True)
    (tmp_path / "cgroup").write_text("0::/pod/job\n")
    (own / "memory.max").write_text("max\n")
    (own.parent / "memory.max").write_text("300000000\n")
    (own.parent / "memory.stat").write_text("anon 100000000\nfile 150000000\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    with pytest.raises(pf.InputError, match=r"needs 0.5 GB, and numpy has 0.2 GB free"):
        pf.Package(np.arange(8000), np.arange(8000), method="dense")


@pytest.mark.parametrize("rows", [300_000, 3_000_000])
def test_memory_does_not_grow_with_the_queries(field, random, rows):
    package, X = pf.Package(*field[:2]), random.random((rows, 2))
    with threadpool_limits(1):
        tracemalloc.start()
        result = package(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak - result.nbytes < 20e6


def pools_started():
    """Do work that is worth threads, and count the pools that it starts."""
    started, X = [], np.random.default_rng(0).random((20_000, 2))

    class Counted(threads.ThreadPoolExecutor):
        def __enter__(self):
            started.append(self)
            return self

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "ThreadPoolExecutor", Counted)
        pf.fit_spline(X, X[:, 0] ** 2, smoothing=0)(X), pf.fit_domain(X).contains(X)
    return len(started)


def test_thread_limits_are_respected_and_left_as_they_were():
    pools_started()
    with threadpool_limits(1):
        assert pools_started() == 0
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(pools_started)()]) == [0]
    with threadpool_limits(2):
        before = threadpool_info()
        assert (pools_started() > 0) == (threads.thread_count() > 1)
        assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_100_rows_of_20_000_columns_fit_in_a_gigabyte_or_are_refused():
    X = "rand((100, 20_000))"
    calls = [
        f"pf.fit_spline({X}, rand(100))({X}).shape",
        f"pf.fit_cascade({X}, rand(100), epochs=1)({X}).shape",
        f"pf.fit_domain({X}).score({X}).shape",
        f"pf.fit_embedding({X}, dim=2)({X})[:, 0].shape",
    ]
    code = CAPPED.format(", ".join(f"lambda: {call}" for call in calls))
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert [line == "(100,)" or "GB free" in line for line in lines] == [True] * 4
