"""What can be checked of the GPU kernels without a GPU."""

import json
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

import polyframe as pf
from polyframe.backend import Expansion, Radial, Replay
from polyframe.backend.launch import GRADIENT, MATRIX, SUM, Variant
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

        def fits(self, *_):
            return True

    return Interpreted(torch.device("cpu"))


def is_interpreted(check, dtype):
    """A sum with few columns takes seconds there, so only some of those run."""
    narrow = {
        "order 2, 2 -> 1": "float64",
        "order 1, 3 -> 2": "float32",
        "order 0.625, shift 0.125, 2 -> 1": "float32",
        "order 1.999999, shift 0.0, 2 -> 2": "float32",
        "a shift for each member": "float32",
    }
    if check.area != "kernel sums":
        return check.area in ("kernel matrix", "cascade layer") or check.name == "many columns"
    sizes = re.search(r"(\d+) -> (\d+)$", check.name)
    wide = sizes is not None and int(sizes[1]) + int(sizes[2]) > 12
    return wide or narrow.get(check.name) == dtype


@pytest.mark.parametrize(
    ("check", "dtype"),
    [
        pytest.param(check, dtype, id=f"{check.area}: {check.name}-{dtype}")
        for check, dtype in cases()
        if is_interpreted(check, dtype)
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
    [(1, 3, 2, 90), (2, 32, 16, 90), (0.6, 2, 50, 80), (3, 9, 9, 75)],
)
def test_cuda_sums_compile(order, inputs, outputs, capability, mode, single):
    form = Radial(order, derivative=mode == GRADIENT).form
    variant = Variant(mode, form, order <= 1, inputs, outputs, single, inputs < 4)
    succeeded, log = compile_cuda(sources.sums(variant, capability).text, capability)
    assert succeeded, log


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("backward", [True, False])
def test_cuda_layers_compile(single, backward):
    succeeded, log = compile_cuda(sources.layer(200, single, backward))
    assert succeeded, log


@pytest.mark.parametrize("single", [True, False])
def test_the_cuda_product_compiles(single):
    succeeded, log = compile_cuda(sources.product(single))
    assert succeeded, log


def test_triton_kernels_fit_the_shared_memory_of_each_card(monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    program = Path(__file__).with_name("other_cards.py")
    needs = json.loads(subprocess.check_output([sys.executable, program]))
    assert all(0 < needed <= limit for needed, limit in needs), needs
    assert max(needed for needed, _ in needs) > 65_536  # a large card keeps its large tiles


def test_kernels_refuse_memory_that_they_would_misread(interpreted):
    centres, weights, tail = torch.ones(5, 2), torch.ones(5, 3), torch.ones(4, 3)
    for backend in (interpreted, pf.Package(centres, weights[:, 0], smoothing=1).backend):
        gradient = backend.kernel_gradient(Expansion(Radial(2), centres, weights, tail))
        for wrong in (
            lambda: gradient(centres.double(), weights),
            lambda: gradient(weights, weights),
            lambda: gradient(centres, weights[:4]),
            lambda: backend.kernel_sum(Expansion(Radial(2), centres, weights[:4], tail))(centres),
            lambda: backend.polytope_layer(centres.half(), weights.half()),
        ):
            with pytest.raises(ValueError, match="float"):
                wrong()


def test_without_a_c_compiler_cuda_runs_the_generic_code(monkeypatch):
    from polyframe_torch import devices, fused

    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    point = torch.zeros(1, 1)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: point)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(fused.TritonBackend, "layer", no_compiler)
    monkeypatch.setattr(devices, "why_unfused", devices.why_unfused.__wrapped__)
    (status,) = (status for status in pf.backends() if status.name == "torch")
    assert "generic code, because Triton cannot run" in status.remark
    assert "C compiler" in status.remark


@pytest.mark.parametrize("records", [True, False], ids=["a graph", "an empty graph"])
def test_a_replayed_step_trains_as_the_plain_one(records):
    def step(state, rate):
        position, last, fixed = state
        return [position + rate * (fixed - last), position, fixed]

    replays = []

    def capture(work):
        return lambda: replays.append(work() if records else None)

    ends = []
    for function in (step, Replay(np, step, capture)):
        state = [np.zeros(3), np.ones(3), np.arange(3.0)]
        for number in range(6):
            state = function(state, np.array(0.1 * number))
            state[2] = state[2] + 1
        ends.append(state)
    np.testing.assert_array_equal(*ends)
    assert len(replays) == (5 if records else 1)
