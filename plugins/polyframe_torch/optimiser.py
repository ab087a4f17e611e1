"""The core trainer's update as a Torch optimiser."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from polyframe.backend.choice import owner
from polyframe.fitting.cascades import preconditioned
from polyframe.fitting.cascades.preconditioned import Moments


class Preconditioned(torch.optim.Optimizer):
    """The update of `fit_cascade`: Adam in the eigenbases of each gradient's two Gram matrices.

    The last two axes of a parameter are its matrix, and any before them are a stack. It works
    best with a short warm-up and a linear decay of `lr`.

    Examples
    --------
    >>> weights = torch.nn.Parameter(torch.ones(3, 2))
    >>> optimiser = Preconditioned([weights])
    >>> weights.square().sum().backward()
    >>> optimiser.step()
    >>> bool((weights < 1).all())
    True
    """

    def __init__(self, params: ParamsT, lr: float = preconditioned.RATE) -> None:
        if not lr >= 0:
            raise ValueError(f"`lr` is {lr!r}; it must not be negative")
        super().__init__(params, {"lr": lr})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, after calling `closure` for the loss if there is one."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group["lr"])
        return loss

    def _update(self, parameter: torch.Tensor, gradient: torch.Tensor, rate: float) -> None:
        backend, state = owner(parameter), self.state[parameter]
        gradient = torch.atleast_2d(gradient).clone()
        if not state:
            state.update(preconditioned.start(backend, gradient)._asdict(), step=0)
        step, moments = state["step"] + 1, Moments(*(state[name] for name in Moments._fields))
        change, moments = preconditioned.direction(backend, moments, gradient)
        parameter -= preconditioned.corrected(rate, step) * change.reshape(parameter.shape)
        state.update(preconditioned.maintain(backend, moments, step)._asdict(), step=step)
