"""What can be checked of the GPU kernels without a GPU."""

import sys
from contextlib import nullcontext

import pytest
import torch

from polyframe.backend.launch import GRADIENT, MATRIX, SUM, Variant
from polyframe.backend.radial import Radial
from polyframe_conformance.probe import Probe
from polyframe_conformance.suite import cases, perform
from polyframe_cupy import sources

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(),
    reason="Triton and NVRTC need Linux, and with a GPU the kernels run for real",
)


@pytest.fixture(scope="module")
def interpreted():
    from polyframe_torch.fused import TritonBackend

    class Interpreted(TritonBackend):
        def scope(self):
            return nullcontext()

        def free_memory(self):
            return 2**30

    return Interpreted(torch.device("cpu"))


@pytest.mark.parametrize(
    ("check", "dtype"),
    [
        pytest.param(check, dtype, id=f"{check.area}: {check.name}-{dtype}")
        for check, dtype in cases()
        if check.area in ("kernel sums", "kernel matrix", "cascade layer")
        or check.name == "many columns"
    ],
)
def test_triton_kernels_conform_in_the_interpreter(interpreted, check, dtype):
    perform(check, Probe(interpreted, dtype))


def compile_cuda(text, capability=80):
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_%d" % capability])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    return status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("mode", [SUM, GRADIENT, MATRIX])
@pytest.mark.parametrize(
    ("order", "inputs", "outputs", "capability"),
    [(1, 3, 2, 90), (2, 32, 16, 90), (4, 2, 50, 80), (3, 9, 9, 75)],
)
def test_cuda_sums_compile(order, inputs, outputs, capability, mode, single):
    terms = Radial(order, derivative=mode == GRADIENT).terms
    succeeded, log = compile_cuda(
        sources.sums(Variant(mode, terms, inputs, outputs, single, inputs < 4), capability).text,
        capability,
    )
    assert succeeded, log


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("backward", [True, False])
def test_cuda_layers_compile(single, backward):
    succeeded, log = compile_cuda(sources.layer(200, single, backward))
    assert succeeded, log
