"""The NumPy backend: fused and threaded kernels on the CPU, with SciPy's LAPACK."""

from collections.abc import Iterator

import numpy as np

import polyframe as pf


def _load(place: str | None) -> pf.Backend:
    from polyframe_numpy.backend import NumpyBackend
    from polyframe_numpy.plain import PlainBackend, has_compiler

    if place not in (None, "cpu"):
        raise ValueError("NumPy runs only on the CPU")
    return NumpyBackend() if has_compiler() else PlainBackend()


def _owns(array: object) -> str | None:
    return "cpu" if isinstance(array, np.ndarray) else None


@pf.hookimpl
def polyframe_backends() -> Iterator[pf.BackendSpec]:
    """Register the backend."""
    yield pf.BackendSpec("numpy", 1, _load, _owns, "Use backend='numpy'; it needs no extra.")
