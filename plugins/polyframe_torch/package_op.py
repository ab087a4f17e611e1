"""A package, from its data to its values, as one Torch operator.

Solving reads values back to the host, which a compiler cannot follow. It takes a custom operator
whole, so the graph does not break, and the fused kernels still run.
"""

import json
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils.weak import WeakTensorKeyDictionary

from polyframe import Kernel, Package


class _Factorised(NamedTuple):
    centres: Tensor
    smoothing: Tensor
    kernel: Kernel | None
    package: Package


_factorised: Any = WeakTensorKeyDictionary()
"""The last factorisation of each tensor of centres, for as long as that lives."""


def solved(centres: Tensor, values: Tensor, smoothing: Tensor, kernel: Kernel | None) -> Package:
    """The package, which is factorised again only if its centres have changed or need gradients."""
    settings: dict[str, Any] = {"kernel": kernel, "backend": f"torch:{values.device}"}
    if centres.requires_grad and torch.is_grad_enabled():
        return Package(centres, values, smoothing=smoothing, **settings)
    last = _factorised.get(centres)
    same = last and _same(last.centres, centres) and _same(last.smoothing, smoothing)
    if not same or last.kernel != kernel:
        # The factor outlives this call, so it is made outside any mode or transform.
        with torch.inference_mode(False), torch.no_grad(), temporarily_clear_interpreter_stack():
            kept = centres.clone()
            zeros = torch.zeros(centres.shape[-2], device=centres.device)
            package = Package(kept, zeros, smoothing=smoothing, **settings)
            last = _factorised[centres] = _Factorised(kept, smoothing.clone(), kernel, package)
    found: Package = last.package.with_values(values)
    return found


def _same(a: Tensor, b: Tensor) -> bool:
    return a.device == b.device and a.dtype == b.dtype and torch.equal(a, b)


def describe(kernel: Kernel | None) -> str:
    """A kernel as text, which an operator can take and an exported program can hold."""
    return json.dumps(kernel and vars(kernel))


def _kernel(text: str) -> Kernel | None:
    fields = json.loads(text)
    return Kernel(**fields) if fields else None


@torch.library.custom_op("polyframe::package", mutates_args=())
def package(X: Tensor, centres: Tensor, values: Tensor, smoothing: Tensor, kernel: str) -> Tensor:
    """``Package(centres, values, ...)(X)``, for ``(..., r, n)`` X."""
    with torch.no_grad():
        result: Tensor = solved(centres, values, smoothing, _kernel(kernel))(X)
    return result.to(_dtype(X, centres, values)).contiguous()


def _dtype(X: Tensor, centres: Tensor, values: Tensor) -> torch.dtype:
    single = X.dtype == centres.dtype == values.dtype == torch.float32
    return torch.float32 if single else torch.float64


@package.register_fake
def _(X: Tensor, centres: Tensor, values: Tensor, smoothing: Tensor, kernel: str) -> Tensor:
    stack = torch.broadcast_shapes(X.shape[:-2], centres.shape[:-2], values.shape[:-2])
    outputs = values.shape[-1:] if values.ndim > 1 else ()
    return X.new_empty((*stack, X.shape[-2], *outputs), dtype=_dtype(X, centres, values))


@torch.library.custom_op("polyframe::package_gradients", mutates_args=())
def _gradients(G: Tensor, arrays: list[Tensor], kernel: str, wanted: list[bool]) -> list[Tensor]:
    """The `wanted` gradients by X, the centres and the values, through the package's autograd."""
    # Torch turns autograd off inside a custom operator.
    autograd = torch._C.DispatchKey.AutogradFunctionality
    with torch._C._SetExcludeDispatchKeyGuard(autograd, False), torch.enable_grad():
        X, centres, values = (
            array.detach().requires_grad_() if on else array
            for array, on in zip(arrays[:3], wanted, strict=True)
        )
        Y = solved(centres, values, arrays[3], _kernel(kernel))(X)
        leaves = [array for array, on in zip((X, centres, values), wanted, strict=True) if on]
        return [gradient.contiguous() for gradient in torch.autograd.grad(Y, leaves, G)]


@_gradients.register_fake
def _(G: Tensor, arrays: list[Tensor], kernel: str, wanted: list[bool]) -> list[Tensor]:
    return [a.new_empty(a.shape) for a, on in zip(arrays[:3], wanted, strict=True) if on]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.kernel = inputs[4]


def _backward(ctx: Any, G: Tensor) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:3])
    found = iter(_gradients(G, list(ctx.saved_tensors), ctx.kernel, wanted))
    return *(next(found) if on else None for on in wanted), None, None


package.register_autograd(_backward, setup_context=_remember)
