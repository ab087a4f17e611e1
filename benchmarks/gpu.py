"""Conformance of both GPU backends, then their speed beside CuPy's and Torch's own code."""

import subprocess
import sys

import cupy
import numpy as np
import torch
from cupyx.scipy.interpolate import RBFInterpolator

import polyframe as pf
from benchmarks import timing
from benchmarks.cpu import KERNEL, problem
from benchmarks.timing import row
from polyframe.backend import Expansion, Radial
from polyframe.backend.choice import load
from polyframe.fitting.cascades.losses import Squared
from polyframe.fitting.cascades.network import Network, Parameters
from polyframe.fitting.cascades.recipe import SMOOTH
from polyframe.fitting.cascades.trainers import Preconditioned
from polyframe_torch.backend import TorchBackend

BACKENDS = ("cupy", "torch:cuda")


def best(function):
    return timing.best(lambda: (function(), torch.cuda.synchronize()), seconds=0.2, repeats=2)


def conformance():
    runs = [
        subprocess.Popen([sys.executable, "-m", "polyframe", "check", name], stdout=sys.stderr)
        for name in BACKENDS
    ]
    if [run.wait() for run in runs] != [0, 0]:
        raise SystemExit("a backend does not conform")
    return []


def formula(X, C, weights):
    """The kernel sum as one writes it in Torch; in few dimensions, differences fuse best."""
    if X.shape[1] <= 3:
        m = sum((X[:, j, None] - C[:, j]) ** 2 for j in range(X.shape[1])).clamp_min(1e-30)
        return (m * m.log() * weights[:, 0]).sum(1, keepdim=True) / 2
    return eager(X, C, weights)


def eager(X, C, weights):
    m = torch.addmm((X * X).sum(1, keepdim=True) + (C * C).sum(1), X, C.T, alpha=-2).clamp_min_(
        1e-30
    )
    return m.xlogy_(m) @ (weights / 2)


def evaluate():
    for n, m in [(2, 1), (3, 1), (32, 16)]:
        C, Y, X = problem(10_000, n, m, 10**6)
        interpolator, on_gpu = RBFInterpolator(cupy.asarray(C), cupy.asarray(Y)), cupy.asarray(X)
        cupys = best(lambda: interpolator(on_gpu))  # it computes in float64 only
        for dtype in ("float64", "float32"):
            # Smoothing keeps the coefficients small enough for float32 to be used.
            arrays = [a.astype(dtype) for a in (C, Y, X)]
            centres, weights, queries = (torch.tensor(a, device="cuda") for a in arrays)
            torch.compiler.reset()
            compiled = torch.compile(formula, dynamic=False)
            peers = {
                name: best(
                    lambda f=f: torch.cat([f(x, centres, weights) for x in queries.split(50_000)])
                )
                for name, f in (("eager Torch", eager), ("`torch.compile`", compiled))
            }
            if cupys < peers["eager Torch"]:
                peers = {
                    "CuPy's `RBFInterpolator`": cupys,
                    "`torch.compile`": peers["`torch.compile`"],
                }
            for name in BACKENDS:
                package = pf.Package(*arrays[:2], kernel=KERNEL, smoothing=1.0, backend=name)
                points = package.backend.asarray(arrays[2])
                ours, G = best(lambda: package(points)), package(points)
                for peer, theirs in peers.items():
                    yield row(f"{name}: evaluate {n} → {m}, {dtype}", peer, ours, theirs)
                yield row(
                    f"{name}: `vjp` {n} → {m}, {dtype}",
                    "our evaluation",
                    best(lambda: package.vjp(points, G)),
                    ours,
                )


def real_orders():
    C, Y, X = problem(10_000, 2, 1, 10**6)
    radial = Radial(0.6, shift=0.1)

    def power(X, C, weights):
        m = sum((X[:, j, None] - C[:, j]) ** 2 for j in range(2)) + 0.1**2
        return (m**0.3 * weights[:, 0]).sum(1, keepdim=True)

    for dtype in ("float64", "float32"):
        arrays = [a.astype(dtype) for a in (C, Y, X)]
        centres, weights, queries = (torch.tensor(a, device="cuda") for a in arrays)
        torch.compiler.reset()
        compiled = torch.compile(power, dynamic=False)
        theirs = best(lambda: [compiled(x, centres, weights) for x in queries.split(50_000)])
        for name in BACKENDS:
            backend = load(name)
            placed = [backend.asarray(a) for a in (*arrays[:2], np.zeros((4, 1), dtype))]
            total = backend.kernel_sum(Expansion(radial, *placed))
            points = backend.asarray(arrays[2])
            ours = best(lambda: total(points))
            yield row(f"{name}: sum of order 0.6, {dtype}", "`torch.compile`", ours, theirs)


def million():
    """An exact fit, which has no peer on a GPU."""
    C, Y, _ = problem(10**6, 3, 1, 0)
    for name in BACKENDS:
        settings = {"kernel": pf.Kernel.classical(1), "backend": name, "progress": False}
        pf.Package(C[:50_000], Y[:50_000], **settings)
        seconds = timing.once(lambda: pf.Package(C, Y, **settings))[1]
        yield f"| {name}: fit 1,000,000 points in 3-D | | {timing.duration(seconds)} | | |"


def fit():
    C, Y, _ = map(cupy.asarray, problem(20_000, 2, 1, 0))
    theirs = best(lambda: RBFInterpolator(C, Y))
    for name in BACKENDS:
        ours = best(lambda: pf.Package(C, Y, kernel=KERNEL, backend=name))
        yield row(f"{name}: fit 20,000 centres", "CuPy's `RBFInterpolator`", ours, theirs)


def training():
    """The peer is the same trainer, with the same updates, on Torch's generic eager operations."""
    random = np.random.default_rng(0)
    rows = np.c_[random.normal(size=(8192, 29)) / 28**0.5, np.ones(8192)][None]

    def step(backend, dtype):
        def place(array):
            return backend.asarray(np.array(array, dtype))

        network = Network(backend, 28, 0, [*[200] * 19, 1])
        trainer = Preconditioned(network, Squared(), SMOOTH, group_lasso=0)
        values = [place(own[None]) for own in network.initial(random, np.zeros((1, 1)))]
        state = trainer.start(Parameters(values, place(np.ones((1, 1, 28))), None))
        batch = place(rows), place([[0]]), place(1e-3)

        def steps():
            nonlocal state
            for number in range(21, 41):
                state = trainer.step(state, *batch, number)

        return best(steps) / 20

    for dtype in ("float32", "float64"):
        theirs = step(TorchBackend(torch.device("cuda:0")), dtype)
        for name in BACKENDS:
            yield row(
                f"{name}: training step, {dtype}", "eager Torch", step(load(name), dtype), theirs
            )


def domain():
    """A 3-D sheet in 20-D, with about 30 neighbours in reach. The CPU's time is scaled up."""
    random = np.random.default_rng(0)
    sample, X = np.sin(random.random((2, 10**6, 3)) @ random.normal(size=(3, 20)))
    settings = {"dim": 3, "radius": 0.06}
    on_cpu = pf.Domain(sample, **settings)
    theirs = timing.best(lambda: on_cpu.contains(X[:1000]), 0, 2) * 1000
    for name in BACKENDS:
        on_gpu = pf.Domain(sample, backend=name, **settings)
        queries = on_gpu.backend.asarray(X[:5000])
        yield row(
            f"{name}: `Domain.contains`",
            "our NumPy backend",
            best(lambda: on_gpu.contains(queries)) * 200,
            theirs,
        )


GROUPS = [conformance, evaluate, real_orders, fit, million, training, domain]
