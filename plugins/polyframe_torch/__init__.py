"""The Torch backend, for the CPU and CUDA, with autograd."""

import sys
from collections.abc import Iterator

import polyframe as pf


def _load(place: str | None) -> pf.Backend:
    from polyframe_torch.devices import load

    return load(place)


def _owns(array: object) -> str | None:
    torch = sys.modules.get("torch")
    return str(array.device) if torch and isinstance(array, torch.Tensor) else None


@pf.hookimpl
def polyframe_backends() -> Iterator[pf.BackendSpec]:
    """Register the backend."""
    hint = "Install Torch, in a build for the device: pip install torch"
    yield pf.BackendSpec("torch", 1, _load, _owns, hint)
