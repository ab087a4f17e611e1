"""The CuPy backend, with kernels that are compiled at run time."""

import sys
from collections.abc import Iterator

import polyframe as pf


def _load(place: str | None) -> pf.Backend:
    from polyframe_cupy.backend import CupyBackend

    return CupyBackend(place)


def _owns(array: object) -> str | None:
    cupy = sys.modules.get("cupy")
    return f"cuda:{array.device.id}" if cupy and isinstance(array, cupy.ndarray) else None


@pf.hookimpl
def polyframe_backends() -> Iterator[pf.BackendSpec]:
    """Register the backend."""
    hint = "It needs an NVIDIA GPU, and: pip install cupy-cuda13x (or cupy-cuda12x)"
    yield pf.BackendSpec("cupy", 1, _load, _owns, hint)
