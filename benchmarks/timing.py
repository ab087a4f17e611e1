"""Data sets, timing, and the rows of the table."""

import time
import timeit

import numpy as np


def best(function, seconds=1.0, repeats=3):
    """The least time of several calls, after one to warm up. Short calls are timed in loops."""
    function()
    start = time.perf_counter()
    function()
    first = time.perf_counter() - start
    number = max(int(0.01 / first), 1)
    repeats = max(min(int(seconds / (first * number)), 30), repeats - 1)
    return min(first, *(t / number for t in timeit.repeat(function, number=number, repeat=repeats)))


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}"
    raise ValueError(seconds)


def row(work, peer, ours, theirs):
    """A row whose ratio is the peer's time over ours."""
    return f"| {work} | {peer} | {duration(ours)} | {duration(theirs)} | {theirs / ours:.3g} |"


def figures(work, peer, ours, theirs):
    """A row of errors."""
    return f"| {work} | {peer} | {ours:.4g} | {theirs:.4g} | {theirs / ours:.3g} |"


def once(function):
    """The result of one call, and its time."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def load(folder, name):
    """A data set's training and test rows."""
    with np.load(folder / f"{name}.npz") as file:
        return [file[key] for key in ("X_train", "y_train", "X_test", "y_test")]
