"""Torch on a CUDA device."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

from polyframe.backend.arrays import Array
from polyframe_torch.backend import TorchBackend


class CudaBackend(TorchBackend):
    """Memory and graph replay. Work goes to the device's current stream."""

    def scope(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.device)

    def free_memory(self) -> int:
        held = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + held

    def compile_step(self, step: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
        return _Replay(step)


class _Replay:
    """Runs a step once to warm it up, then records it as a CUDA graph that updates its state."""

    def __init__(self, step: Callable[..., list[Array]]) -> None:
        self._step, self._graph = step, torch.cuda.CUDAGraph()
        self._slots: list[Array] = []

    def __call__(self, state: list[Array], *arrays: Array) -> list[Array]:
        if not self._slots:
            result = self._step(state, *arrays)
            self._slots = [array.clone() for array in (*result, *arrays)]
            kept, fed = self._slots[: len(state)], self._slots[len(state) :]
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                _copy(kept, self._step(kept, *fed))
        else:
            _copy(self._slots, [*state, *arrays])
            self._graph.replay()
        return self._slots[: len(state)]


def _copy(slots: list[Array], arrays: list[Array]) -> None:
    for slot, array in zip(slots, arrays, strict=True):
        if slot is not array:
            slot.copy_(array)
