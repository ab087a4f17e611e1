"""The shipped suite passes on each backend here, and catches backends that are wrong."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import Strict

import polyframe as pf
import polyframe_conformance
from polyframe_conformance.test_backend import test_conforms  # noqa: F401
from polyframe_numpy.backend import NumpyBackend
from polyframe_torch.cpu import CpuBackend


class Inaccurate(NumpyBackend):
    def kernel_sum(self, expansion):
        right = super().kernel_sum(expansion)
        return lambda X: right(X) * (1 + 1e-8)


class WrongGradient(NumpyBackend):
    def kernel_gradient(self, expansion):
        right = super().kernel_gradient(expansion)
        return lambda X, G: right(X, abs(G))


class HidesNan(NumpyBackend):
    def kernel_sum(self, expansion):
        right = super().kernel_sum(expansion)
        return lambda X: right(np.nan_to_num(X))


class Upcasts(NumpyBackend):
    def polytope_basis(self, X):
        return super().polytope_basis(X.astype(float))


class Overwrites(NumpyBackend):
    def eigvalsh(self, matrices):
        values = super().eigvalsh(matrices)
        matrices[...] = 0
        return values


class NeverFails(NumpyBackend):
    cholesky = NumpyBackend.pivoted


class ForeignError(NumpyBackend):
    def cholesky(self, matrix):
        np.linalg.cholesky(matrix)
        return super().cholesky(matrix)


class Unsorted(NumpyBackend):
    def search(self, sample):
        right = super().search(sample)
        return lambda X, count: right(X, count)[:, ::-1]


class WrongDevice(Strict):
    def polytope_basis(self, X):
        return super().polytope_basis(X).to_device(self.xp.Device("device2"))


class IgnoresShift(NumpyBackend):
    def kernel_sum(self, expansion):
        return super().kernel_sum(replace(expansion, radial=replace(expansion.radial, shift=0.0)))


class NegatedGradients(CpuBackend):
    def __init__(self):
        super().__init__(torch.device("cpu"))

    def differentiable(self, forward, backward, *arrays):
        return super().differentiable(forward, lambda *given: -backward(*given), *arrays)


class OnceDifferentiable(NegatedGradients):
    def differentiable(self, forward, backward, *arrays):
        def constant(by, *given):
            return backward(by, *given).detach() + 0 * given[2].sum()

        return CpuBackend.differentiable(self, forward, constant, *arrays)


@pytest.mark.parametrize(
    ("wrong", "area", "finding"),
    [
        (Inaccurate, "kernel sums", r"kernel_sum\[.* an error of 1.0e-08"),
        (WrongGradient, "kernel sums", r"kernel_gradient\["),
        (HidesNan, "kernel sums", "should be nan"),
        (IgnoresShift, "kernel sums", r"shift 0.125.*kernel_sum\["),
        (Upcasts, "cascade layer", "polytope_basis has dtype float64"),
        (Overwrites, "linear algebra", "was modified"),
        (NeverFails, "linear algebra", "should raise FactorisationError"),
        (ForeignError, "linear algebra", "failed factorisation .*LinAlgError"),
        (Unsorted, "neighbours", r"search\["),
        (WrongDevice, "cascade layer", "polytope_basis has device"),
        (NegatedGradients, "autograd", r"the gradient by X\["),
        (OnceDifferentiable, "autograd", r"the second gradient by X\["),
    ],
)
def test_a_wrong_backend_is_caught(wrong, area, finding):
    with pytest.raises(polyframe_conformance.ConformanceError, match=finding):
        polyframe_conformance.check(wrong(), areas=[area])


def test_an_area_without_checks_is_refused():
    for area in ("sums", "autograd"):
        with pytest.raises(pf.InputError, match=f"{area}'; its areas are kernel sums"):
            polyframe_conformance.run("numpy", areas=[area])


def test_a_missing_backend_fails():
    with pytest.raises(pf.BackendError, match="pip install cupy"):
        polyframe_conformance.check("cupy:cuda:99")


@pytest.mark.parametrize(("name", "summary"), [("numpy", "1 passed"), ("cupy:cuda:99", "1 error")])
def test_pytest_runs_the_backend_that_the_environment_names(name, summary, monkeypatch, tmp_path):
    monkeypatch.setenv("POLYFRAME_BACKEND", name)
    command = [sys.executable, "-m", "pytest", "--pyargs", "polyframe_conformance", "-k", "eigen"]
    assert summary in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
