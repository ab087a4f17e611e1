"""What the Torch backend does on every device."""

from collections.abc import Callable

import array_api_compat.torch as xp
import numpy as np
import torch

from polyframe import Backend, InputError
from polyframe.backend.arrays import Array
from polyframe.backend.solvers import Factor, Solver, not_definite
from polyframe_torch.autograd import Differentiable, is_traced, is_tracked


class TorchBackend(Backend):
    """Placement, Torch's own factorisations, and autograd."""

    def __init__(self, device: torch.device) -> None:
        super().__init__("torch", xp, device, str(device))

    def places(self) -> tuple[str | None, ...]:
        gpus = (f"cuda:{i}" for i in range(torch.cuda.device_count()))
        return ("cpu", *gpus, *["mps:0"] * torch.backends.mps.is_available())

    def remark(self) -> str | None:
        from polyframe_torch.devices import why_unfused

        problem = torch.cuda.device_count() and why_unfused()
        return f"CUDA runs the slower generic code, because {problem}" if problem else None

    def asarray(self, array: Array) -> Array:
        if not isinstance(array, torch.Tensor):
            # A tensor cannot be read-only, or have negative strides.
            shareable = array.flags.writeable and min(array.strides, default=0) >= 0
            array = torch.from_numpy(np.asarray(array) if shareable else np.array(array, order="C"))
        return array.to(self.device)

    def to_numpy(self, array: Array) -> Array:
        _refuse_trace()
        return array.numpy(force=True)

    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype == torch.float32:
            library = torch.backends.cuda if a.is_cuda else torch.backends.mkldnn
            reduced = library.matmul.fp32_precision not in ("none", "ieee")
            if reduced or torch.is_autocast_enabled(self.device.type):
                return (a.double() @ b.double()).float()  # leaves the process's settings alone
        return a @ b

    def cholesky(self, matrix: Array) -> Factor:
        # The transpose of a symmetric matrix is in LAPACK's order, so it is factorised in place.
        lower = matrix.mT
        info = torch.empty(matrix.shape[:-2], dtype=torch.int32, device=self.device)
        torch.linalg.cholesky_ex(lower, out=(lower, info))
        if info.any() | ~(lower.diagonal(dim1=-2, dim2=-1) > 0).all():
            raise not_definite()

        def solve(rhs: Array, half: bool = False) -> Array:
            halfway = torch.linalg.solve_triangular(lower, rhs, upper=False)
            return halfway if half else torch.linalg.solve_triangular(lower.mT, halfway, upper=True)

        return solve

    def pivoted(self, matrix: Array) -> Solver:
        factor, pivots, _ = torch.linalg.lu_factor_ex(matrix)
        return lambda rhs: torch.linalg.lu_solve(factor, pivots, rhs)

    def smallest(self, matrix: Array, count: int) -> Array:
        return torch.topk(matrix, count, dim=1, largest=False).indices

    def tracked(self, *arrays: Array) -> bool:
        _refuse_trace()
        return any(map(is_tracked, arrays))

    def detach(self, array: Array) -> Array:
        return array.detach()

    def largest(self, array: Array) -> float:
        with self.scope():  # the largest over all of a vmap's batch
            return float(torch.func.debug_unwrap(array).detach().max())

    def gradient(self, function: Callable[[Array], Array], array: Array) -> Array:
        nested = array.requires_grad
        with torch.enable_grad():
            array = array if nested else array.detach().requires_grad_()
            return torch.autograd.grad(function(array), array, create_graph=nested)[0]

    def differentiable(
        self, forward: Callable[..., Array], backward: Callable[..., Array], *arrays: Array
    ) -> Array:
        if self.tracked(*arrays):
            return Differentiable.apply(forward, backward, *arrays)  # type: ignore[no-untyped-call]
        return forward(*arrays)


def _refuse_trace() -> None:
    """A trace would keep the present answer, or this query's branches, as constants."""
    if is_traced():
        raise InputError(
            "torch.jit.trace cannot follow an operator; trace polyframe_torch.nn.as_module(model)"
        )
