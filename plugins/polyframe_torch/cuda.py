"""Torch on a CUDA device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property

import torch

from polyframe.backend.replay import Replay, Step
from polyframe_torch.backend import TorchBackend


class CudaBackend(TorchBackend):
    """Memory and graph replay. Work goes to the device's current stream."""

    def scope(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.device)

    def free_memory(self) -> int:
        held = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + held

    def compile_step(self, step: Step) -> Step:
        return Replay(self.xp, step, self._capture)

    @cached_property
    def _capture_stream(self) -> torch.cuda.Stream:
        """Torch's default one belongs to the first device that captured, and misses any other."""
        return torch.cuda.Stream(self.device)

    def _capture(self, work: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        with (
            self.scope(),
            torch.cuda.graph(graph, stream=self._capture_stream, capture_error_mode="thread_local"),
        ):
            work()
        return graph.replay
