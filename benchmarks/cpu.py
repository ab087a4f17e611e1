"""The operators on the CPU, beside SciPy's RBFInterpolator with the same thin-plate kernel."""

import subprocess
import sys

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn.datasets import make_swiss_roll
from sklearn.neighbors import LocalOutlierFactor
from threadpoolctl import threadpool_limits

import polyframe as pf
from benchmarks.timing import best, once, row

KERNEL = pf.Kernel.classical(2)


def problem(centres, inputs, outputs, queries):
    random = np.random.default_rng(0)
    C, X = random.random((centres, inputs)), random.random((queries, inputs))
    return C, np.sin(C @ random.normal(size=(inputs, outputs)) / inputs**0.3), X


def against_scipy(work, C, Y, X):
    ours, theirs = pf.Package(C, Y, kernel=KERNEL), RBFInterpolator(C, Y)
    np.testing.assert_allclose(ours(X[:100]), theirs(X[:100]), atol=1e-7)
    seconds = once(lambda: theirs(X))[1]
    seconds = seconds if seconds > 1 else best(lambda: theirs(X), 0.3, 2)
    return row(work, "SciPy", best(lambda: ours(X), 0.6), seconds)


def evaluate():
    for n, m in [(2, 1), (2, 3), (3, 1), (3, 3), (32, 16)]:
        for cores in (1, 2):
            with threadpool_limits(cores):
                work = f"evaluate {n} → {m}, {cores} core{'s' * (cores - 1)}"
                yield against_scipy(work, *problem(2000, n, m, 100_000))


def other_shapes():
    for k, n, m, r in [
        (100, 2, 1, 1),
        (100, 2, 1, 1000),
        (30, 1, 1, 10**6),
        (4000, 3, 1, 1),
        (700, 5, 1, 5000),
        (1000, 784, 10, 1000),
        (500, 2, 4000, 5000),
    ]:
        yield against_scipy(
            f"evaluate {n} → {m}, {k:,} centres, {r:,} row{'s' * (r > 1)}", *problem(k, n, m, r)
        )


def gradients():
    for n, m in [(2, 1), (3, 3), (32, 16)]:
        C, Y, X = problem(2000, n, m, 100_000)
        package = pf.Package(C, Y, kernel=KERNEL)
        G = package(X)
        yield row(
            f"`vjp` {n} → {m}",
            "our evaluation",
            best(lambda: package.vjp(X, G)),
            best(lambda: package(X)),
        )


def real_orders():
    """Smoothing keeps each kernel solvable, and so few pairs are summed directly."""
    C, Y, X = problem(2000, 2, 1, 4096)
    plate = pf.Package(C, Y, kernel=KERNEL, smoothing=1e-3)
    G = plate(X)
    for order, shift in [(1, 0.1), (0.6, 0.1), (1.9, 0)]:
        kernel = pf.Kernel.classical(order, shift=shift)
        package = pf.Package(C, Y, kernel=kernel, smoothing=1e-3)
        for name, call in [("evaluate", lambda p: p(X)), ("`vjp`", lambda p: p.vjp(X, G))]:
            with threadpool_limits(1):
                times = [best(lambda: call(p), 0.2) for p in (package, plate)]
            yield row(
                f"{name} order {order}, shift {shift}, 4,096 rows, 1 core", "our order 2", *times
            )


def fit():
    for k in (100, 1000, 4000):
        C, Y, _ = problem(k, 2, 1, 0)
        ours = best(lambda: pf.Package(C, Y, kernel=KERNEL))
        yield row(f"fit {k:,} centres", "SciPy", ours, best(lambda: RBFInterpolator(C, Y)))


def other_operations():
    C, Y, X = problem(1000, 3, 2, 20_000)
    package = pf.Package(C, Y, kernel=KERNEL)
    for name in ("jacobian", "hessian", "std"):
        ours = best(lambda: getattr(package, name)(X))
        yield row(
            f"`{name}` 3 → 2, 1,000 centres", "our evaluation", ours, best(lambda: package(X))
        )

    sample, X = (make_swiss_roll(100_000, random_state=seed)[0] for seed in (0, 1))
    domain = pf.Domain(sample, dim=2, radius=0.35)
    peer = LocalOutlierFactor(novelty=True, n_jobs=-1).fit(sample)
    work = "`Domain.contains`, 100,000 on 100,000 in 3-D"
    yield row(
        work,
        "`LocalOutlierFactor`",
        best(lambda: domain.contains(X)),
        best(lambda: peer.predict(X)),
    )


def torch_on_the_cpu():
    import torch

    for k, r in [(2000, 100_000), (100, 1000)]:
        arrays = problem(k, 2, 1, r)
        times = []
        for C, Y, X in (map(torch.tensor, arrays), arrays):
            package = pf.Package(C, Y)
            times.append((best(lambda: package(X)), best(lambda: pf.Package(C, Y))))
        for work, ours, theirs in zip((f"evaluate {r:,} queries on", "fit"), *times, strict=True):
            yield row(f"Torch: {work} {k:,} centres", "our NumPy backend", ours, theirs)


def cold_start():
    def process(code):
        return best(lambda: subprocess.run([sys.executable, "-c", code], check=True))

    ours = "from polyframe import Package as f"
    theirs = "from scipy.interpolate import RBFInterpolator as f"
    use = "; import numpy; x = numpy.random.rand(100, 2); f(x, x[:, 0])(x)"
    yield row("new process: import", "SciPy", process(ours), process(theirs))
    yield row(
        "new process: import, fit, evaluate", "SciPy", process(ours + use), process(theirs + use)
    )


GROUPS = [
    evaluate,
    gradients,
    real_orders,
    fit,
    other_shapes,
    other_operations,
    torch_on_the_cpu,
    cold_start,
]
