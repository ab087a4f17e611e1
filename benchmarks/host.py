"""The share of each fit that would stay on the host if the backend were a GPU. It needs no GPU.

The fit runs on `torch:cpu` with one thread, under a sampling profiler. Time inside a Torch
operation or one of the backend's kernels is the device's. The rest, NumPy and Python, is the
host's. It needs a Unix system.
"""

import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.overrides import TorchFunctionMode

import polyframe as pf
import polyframe_torch.backend
from benchmarks.shapes import lifted, roll
from benchmarks.timing import duration

HEADER = ["fit", "time", "on the host", "most of that in"]
CORE = f"{Path(pf.__file__).parent}/"
KERNELS = set(map(str, Path(polyframe_torch.__file__).parent.glob("*.py")))
KERNELS -= {polyframe_torch.backend.__file__}  # its `differentiable` encloses whole solves


class Profile(TorchFunctionMode):
    """The host's seconds, by the function of the core that spent them. None has the device's."""

    def __init__(self):
        super().__init__()
        self.seconds = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})

    def run(self, work):
        self._last = time.process_time()
        handler = signal.signal(signal.SIGPROF, self._sample)
        signal.setitimer(signal.ITIMER_PROF, 0.004, 0.004)
        try:
            with self:
                work()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, handler)

    def _sample(self, _, frame):
        now = time.process_time()
        # Python delivers a signal late, and often on entering the next function.
        if frame.f_lineno == frame.f_code.co_firstlineno:
            frame = frame.f_back
        self.seconds[place(frame)] += now - self._last
        self._last = now


def place(frame):
    """None on the device, or else the innermost function of the core."""
    innermost = None
    while frame:
        code = frame.f_code
        if code.co_name == "__torch_function__" or code.co_filename in KERNELS:
            return None
        if innermost is None and code.co_filename.startswith(CORE):
            innermost = f"{code.co_filename.removeprefix(CORE)}:{code.co_name}"
        frame = frame.f_back
    return innermost or "elsewhere"


def share(name, fit, *arrays):
    with threadpool_limits(1), pf.use_backend("torch:cpu"):
        torch.set_num_threads(1)
        fit(*(array[:500] for array in arrays))  # imports and compiles
        profile = Profile()
        profile.run(lambda: fit(*arrays))
    total = profile.seconds.total()
    del profile.seconds[None]
    most = ", ".join(f"`{name}` {s / total:.0%}" for name, s in profile.seconds.most_common(4))
    return f"| {name} | {duration(total)} | {profile.seconds.total() / total:.0%} | {most} |"


def field(rows, inputs):
    random = np.random.default_rng(0)
    X = random.random((rows, inputs))
    return X, np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + random.normal(0, 0.05, rows)


def sheet(rows):
    random = np.random.default_rng(0)
    return lifted(random, roll(random, rows)[0], 20)


def package():
    def fit(X, y):
        return pf.Package(X, y, kernel=pf.Kernel.classical(1), smoothing=0.01)

    yield share("`Package`, 50,000 points in 3-D", fit, *field(50_000, 3))


def spline():
    X, y = field(100_000, 2)
    yield share("`fit_spline`, 100,000 noisy points in 2-D", pf.fit_spline, X, y)
    waves = np.random.default_rng(1).normal(size=(2, 40)) * 1.2 ** np.arange(40)
    terrain = np.sin(X @ waves) @ 1.2 ** -np.arange(40.0)
    yield share("`fit_spline`, 100,000 points of rough terrain", pf.fit_spline, X, terrain)


def cascade():
    def fit(X, y):
        return pf.fit_cascade(X, y, epochs=4)

    yield share("`fit_cascade`, 20,000 rows of 8, four epochs", fit, *field(20_000, 8))


def domain():
    yield share("`fit_domain`, 100,000 rows of 20", pf.fit_domain, sheet(100_000))


def embedding():
    yield share("`fit_embedding`, 50,000 rows of 20", pf.fit_embedding, sheet(50_000))


def tsne():
    def fit(X):
        return pf.fit_embedding(X, method="tsne")

    yield share("t-SNE, 10,000 rows of 20", fit, sheet(10_000))


GROUPS = [package, spline, cascade, domain, embedding, tsne]
