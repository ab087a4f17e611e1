"""Choosing the class of backend for a device."""

from functools import cache

import array_api_compat.torch as xp
import torch

from polyframe.backend.arrays import has_float64
from polyframe_torch.backend import TorchBackend
from polyframe_torch.cpu import CpuBackend
from polyframe_torch.cuda import CudaBackend
from polyframe_torch.hosted import HostedBackend


def load(place: str | None) -> TorchBackend:
    """Make the backend for a device; by default, Torch's default device."""
    device = torch.empty(0, device=place).device  # fails if it is missing, and adds its index
    if device.type == "cpu":
        return CpuBackend(device)
    if device.type != "cuda":
        if has_float64(xp, device):
            raise ValueError(f"polyframe has no support for Torch's {device.type} devices")
        return HostedBackend(device)
    with torch.cuda.device(device):
        if why_unfused():
            return CudaBackend(device)
    from polyframe_torch.fused import TritonBackend

    return TritonBackend(device)


@cache
def why_unfused() -> str | None:
    """Run one Triton kernel on the current GPU, and say what stopped it, if anything.

    Torch has no Triton on Windows, and Triton needs a C compiler and Python's headers at first use.
    """
    if not torch.version.cuda:
        return "the fused kernels use NVIDIA's instructions"
    try:
        from polyframe_torch.fused import TritonBackend

        point = torch.zeros(1, 1, dtype=torch.float32, device="cuda")
        TritonBackend(point.device).polytope_basis(point)
    except Exception as error:
        return f"Triton cannot run: {type(error).__name__}: {error}"
    return None
