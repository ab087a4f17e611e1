"""Dask and torchrun, with real local processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import polyframe as pf

EXAMPLE = Path(__file__).parents[1] / "docs/examples/data_parallel.py"
LOCAL = {
    "host": "127.0.0.1",
    "n_workers": 2,
    "threads_per_worker": 1,
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # any free port
}


def wave(X):
    return np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1])


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(**LOCAL) as workers, Client(workers):
        yield


def test_operators_map_lazily(cluster, field, random):
    centres, values, X = field
    package, domain = pf.Package(centres, values), pf.fit_domain(centres)
    stack = pf.Package(centres, random.random((3, 40, 2)))
    model, lazy = pf.fit_cascade(centres, values, widths=[4], epochs=2), da.from_array(X, (7, 1))
    methods = [package, package.hessian, stack, stack.jacobian, model, model.std]
    for method in [*methods, domain.contains, domain.tangent, pf.fit_embedding(centres).inverse]:
        found, expected = method(lazy), method(X)
        assert (type(found), found.shape, found.dtype) == (da.Array, expected.shape, expected.dtype)
        assert_allclose(found.compute(), expected, atol=1e-10)
    assert_allclose(package.vjp(lazy, X[:, 0]).compute(), package.vjp(X, X[:, 0]))
    assert_allclose(package(lazy[lazy[:, 0] > 0.5]).compute(), package(X[X[:, 0] > 0.5]))


def test_nothing_is_computed_until_it_is_asked_for(field):
    broken = da.zeros((9, 2)).map_blocks(lambda block: 1 / 0, meta=np.empty((0, 2)))
    result = pf.Package(*field[:2])(broken)
    with pytest.raises(ZeroDivisionError):
        result.compute(scheduler="sync")


def test_a_small_dask_array_gives_the_usual_spline(cluster, field):
    centres, values, X = field
    lazy = pf.fit_spline(da.from_array(centres, 9), da.from_array(values, 11))
    assert_array_equal(lazy(X), pf.fit_spline(centres, values)(X))


def test_workers_too_small_for_the_data_fit_it_though_one_is_killed(tmp_path, random):
    visits, limit, rows = tmp_path / "visits", 420e6, 6_000_000

    def killing(block, block_id=None):
        """The third pass over the values is the one that averages them."""
        if block_id == (30, 0):
            with visits.open("a") as file:
                file.write(".")
            if len(visits.read_text()) == 3:
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    source = da.random.default_rng(0)
    X = source.random((rows, 2), chunks=(100_000, 2))
    Y = (wave(X) + source.uniform(-(3**0.5), 3**0.5, rows, chunks=100_000))[:, None] * np.ones(7)
    Y = Y.map_blocks(killing, meta=np.empty((0, 7)))
    assert X.nbytes + Y.nbytes > limit
    workers = LocalCluster(memory_limit=limit, **LOCAL)
    with workers, Client(workers) as client:
        before = set(client.run(os.getpid).values())
        model = pf.fit_spline(X, Y, scale="none")
        assert len(before - set(client.run(os.getpid).values())) == 1

    queries = random.random((2000, 2))
    assert np.std(model(queries) - wave(queries)[:, None]) < 0.004  # 1e5 rows give 0.018
    assert_allclose(model.report.noise, 1, rtol=0.05)
    assert len(model.centres) < 20_000


def test_two_ranks_train_as_one(tmp_path):
    # A thread of the process group that is still alive at exit aborts the rank now and then.
    (tmp_path / "checked.py").write_text(f"""
import pathlib, runpy
kept = runpy.run_path({str(EXAMPLE)!r})
threads = [name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")]
assert not [name for name in threads if "gloo" in name], threads
""")

    def run(ranks):
        launcher = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
        command = [sys.executable, "-m", *launcher, f"--nproc-per-node={ranks}", "checked.py"]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
        return pf.load(tmp_path / "cascade.safetensors")

    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    one, two = run(1)(X), run(2)(X)
    assert np.std(one - X[:, 0] * X[:, 1]) < 0.02
    assert_allclose(two, one, atol=1e-4)


def test_the_optimiser_resumes_from_its_state():
    from polyframe_torch.nn import Preconditioned

    def train(weights, state, steps):
        weights = torch.nn.Parameter(weights.detach().clone())
        optimiser = Preconditioned([weights])
        optimiser.load_state_dict(state or optimiser.state_dict())
        for _ in range(steps):
            optimiser.zero_grad()
            optimiser.step(lambda: (weights.cumsum(0) - 1).square().sum().backward())
        return weights, optimiser.state_dict()

    start = torch.rand(5, 3, generator=torch.Generator().manual_seed(0))
    assert torch.equal(train(*train(start, None, 7), 8)[0], train(start, None, 15)[0])


def test_no_smoothing_interpolates_a_large_dask_array(random):
    X, y = random.random((12_000, 2)), random.random(12_000)
    model = pf.fit_spline(da.from_array(X, (5000, 2)), da.from_array(y, 5000), smoothing=0)
    assert_allclose(model(X), y, atol=1e-5)
