import os

import array_api_strict
import numpy as np
import pytest
import torch

import polyframe as pf

GPUS = ["torch:cuda", "cupy"] if torch.cuda.is_available() else []
if not GPUS:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported


class Strict(pf.Backend):
    """The bare standard, on a device that NumPy cannot read."""

    def __init__(self):
        super().__init__("strict", array_api_strict, array_api_strict.Device("device1"), "device1")

    def to_numpy(self, array):
        return np.asarray(array.to_device(array_api_strict.Device("CPU_DEVICE")))


@pytest.fixture(params=["numpy", "torch:cpu", "strict", *GPUS])
def backend(request):
    with pf.use_backend(Strict() if request.param == "strict" else request.param) as loaded:
        yield loaded


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def field(random):
    """40 points in the unit square, their values, and queries."""
    centres = random.random((40, 2))
    return centres, np.sin(3 * centres[:, 0]) + np.cos(4 * centres[:, 1]), random.random((25, 2))
