"""A program that compiles the Triton kernels for cards that are not here.

It prints the shared memory that each needs, beside the card's limit.
"""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.jit import JITFunction

from polyframe.backend import Radial
from polyframe.backend.launch import GRADIENT, MATRIX, SUM, Variant
from polyframe_torch.fused import TritonBackend

LIMITS = {75: 65_536, 86: 101_376, 89: 101_376, 90: 232_448, 120: 101_376}
compiled = []


class Card(TritonBackend):
    """Also stands in for Triton's driver."""

    def __init__(self, capability):
        super().__init__(torch.device("cpu"))
        self.get_current_device = lambda: capability
        self.get_current_stream = lambda _: 0
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        properties = SimpleNamespace(shared_memory_per_block_optin=LIMITS[capability])
        torch.cuda.get_device_properties = lambda _: properties
        triton.runtime.driver.set_active(self)

    def scope(self):
        return nullcontext()

    def shared(self, mode, order, inputs, outputs, real):
        form = Radial(order, derivative=int(mode == GRADIENT)).form
        variant = Variant(mode, form, order < 1, inputs, outputs, real == torch.float32, inputs < 5)
        self.kernel(variant).launch((1,), *[real] * 4, torch.int64, real, 64, 64, 64, 64)
        return compiled[-1].metadata.shared


def compile_only(source, grid):
    return lambda *given, **named: compiled.append(source.warmup(*given, grid=grid, **named))


JITFunction.__getitem__ = compile_only

card = Card(90)
for real in (torch.float32, torch.float64):
    card.shared(SUM, 0.6, 2, 1, real)
    card.polytope_gradient(torch.zeros(1, 5, dtype=real), torch.zeros(1, 11, dtype=real))
assert all(kernel.asm["cubin"] and "fma.rn" in kernel.asm["ptx"] for kernel in compiled)

# Shared memory is laid out before the two slowest stages, so from here on they are left out.
CUDABackend.make_ptx = lambda _, source, metadata, *__: metadata.update(name="kernel") or ""
CUDABackend.make_cubin = lambda *_: b""
work = [(capability, GRADIENT, 32, 32) for capability in LIMITS] + [(75, MATRIX, 17, 20)]
needs = [(Card(c).shared(mode, 2, n, m, torch.float64), LIMITS[c]) for c, mode, n, m in work]
print(json.dumps(needs))
