"""The core's forward and backward passes as one autograd function."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual


def is_tracked(tensor: Tensor) -> bool:
    """Whether a tensor is in a graph, forward-mode differentiation or a function transform."""
    return (
        (tensor.requires_grad and torch.is_grad_enabled())
        or torch._C._are_functorch_transforms_active()  # which wrap every tensor they touch
        or unpack_dual(tensor).tangent is not None
    )


def is_traced() -> bool:
    """Whether ``torch.jit.trace`` is recording."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


class Differentiable(torch.autograd.Function):
    """See `Backend.differentiable`."""

    @staticmethod
    def forward(forward: Callable[..., Tensor], _backward: object, *arrays: Tensor) -> Tensor:
        return forward(*(array.detach() for array in arrays))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.gradient = inputs[1]
        ctx.save_for_backward(output, *inputs[2:])
        ctx.save_for_forward(output, *inputs[2:])

    @staticmethod
    def backward(ctx: Any, *by_output: Tensor) -> tuple[Tensor | None, ...]:
        needed, saved = ctx.needs_input_grad[2:], ctx.saved_tensors
        found = (
            _gradient(ctx, i, by_output[0], saved) if on else None for i, on in enumerate(needed)
        )
        return None, None, *found

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        # The backward pass is linear in G, and its transpose is the forward derivative.
        saved = tuple(unpack_dual(tensor).primal for tensor in ctx.saved_tensors)

        def pull(G: Tensor) -> Tensor:
            parts = ((_gradient(ctx, i, G, saved) * t).sum() for i, t in enumerate(tangents[2:]))
            return torch.stack(list(parts)).sum()

        return torch.func.grad(pull)(torch.zeros_like(saved[0]))  # type: ignore[no-any-return]

    @staticmethod
    def vmap(_: object, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Tensor, int]:
        # The batch becomes the first axis of the stack.
        arrays = [
            array[None] if axis is None else array.movedim(axis, 0)
            for array, axis in zip(inputs[2:], axes[2:], strict=True)
        ]
        depth = max(array.ndim for array in arrays)
        aligned = (a[(slice(None), *[None] * (depth - a.ndim))] for a in arrays)
        return Differentiable.apply(*inputs[:2], *aligned), 0  # type: ignore[no-untyped-call]


def _gradient(ctx: Any, by: int, G: Tensor, saved: tuple[Tensor, ...]) -> Tensor:
    gradient: Tensor = ctx.gradient(by, G, *saved)
    return gradient.sum_to_size(saved[by + 1].shape)
