"""Torch on a device without float64, such as Apple's."""

import torch

from polyframe import Backend
from polyframe.backend.arrays import Array
from polyframe_torch.backend import TorchBackend
from polyframe_torch.cpu import CpuBackend


class HostedBackend(CpuBackend):
    """Takes and gives the device's tensors, with their graphs, and works on the host."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(torch.device("cpu"))
        self.place, self._holder = str(device), _Single(device)

    @property
    def holder(self) -> Backend:
        return self._holder


class _Single(TorchBackend):
    def asarray(self, array: Array) -> Array:
        tensor = array if isinstance(array, torch.Tensor) else torch.tensor(array.copy())
        return (tensor.float() if tensor.dtype == torch.float64 else tensor).to(self.device)
