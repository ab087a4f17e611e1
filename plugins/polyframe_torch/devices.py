"""Choosing the class of backend for a device."""

from importlib.util import find_spec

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
    # The fused kernels need Triton, which Torch lacks on Windows, and NVIDIA's instructions.
    if torch.version.cuda and find_spec("triton"):
        from polyframe_torch.fused import TritonBackend

        return TritonBackend(device)
    return CudaBackend(device)
