"""A fitted model as a module of plain Torch operations."""

import torch
from torch import Tensor

from polyframe import InputError
from polyframe.operators.base import Function
from polyframe_torch.autograd import is_traced
from polyframe_torch.recording import record

_BLOCK = 2**22
"""Elements of the largest temporary, when the module runs eagerly."""


class FittedModule(torch.nn.Module):
    """What `as_module` makes. It computes in the dtype of its `coefficients`, at first float64."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        recording = record(function)
        self.graph = recording.graph
        self.coefficients = torch.nn.ParameterList(recording.coefficients)
        self._constants = [f"constant_{i}" for i in range(len(recording.constants))]
        for name, constant in zip(self._constants, recording.constants, strict=True):
            self.register_buffer(name, constant)
        self._inputs = function.inputs
        self._output_shape = function.output_shape
        self._step = max(_BLOCK // recording.width, 16)

    def forward(self, X: Tensor) -> Tensor:
        """Map ``(..., r, n)`` to ``(..., r, m)``, or to ``(..., r)`` as the model does."""
        if X.ndim == 1:
            X = X[:, None] if self._inputs == 1 else X[None, :]
        if X.shape[-1] != self._inputs:
            raise InputError(f"`X` has {X.shape[-1]} columns, and the model takes {self._inputs}")
        rows = X.flatten(0, -2).to(self.coefficients[0].dtype)
        if torch.compiler.is_compiling() or is_traced():
            Y = self._values(rows)
        else:
            Y = torch.cat([self._values(block) for block in rows.split(self._step)])
        Y = Y.reshape(*X.shape[:-1], *self._output_shape)
        return Y.to(X.dtype) if X.is_floating_point() else Y

    def _values(self, X: Tensor) -> Tensor:
        constants = [getattr(self, name) for name in self._constants]
        values: Tensor = self.graph(*constants, X, *self.coefficients)[0]
        return values


def as_module(model: Function) -> FittedModule:
    """Turn a fitted spline or cascade model of numeric columns into a plain Torch module.

    It takes the columns in their training order, and gives what calling the model gives. Its
    parameters are the coefficients of the splines and of the additive model, and the values of the
    cascades' layers; the rest, such as centres and scaling, are buffers. It passes
    ``torch.compile(fullgraph=True)``, ``torch.export`` and ``torch.onnx.export``.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> x = np.linspace(0, 1, 20)
    >>> module = as_module(pf.fit_spline(x, 3 * x, smoothing=0))
    >>> round(module(torch.tensor([[0.5]])).item(), 4)
    1.5
    """
    if not isinstance(model, Function) or model.stack:
        raise InputError(f"`model` is {model!r}; pass one from fit_spline or fit_cascade")
    for j, column in enumerate(model.schema.columns):
        if column.kind not in ("number", "boolean"):
            name = model.schema.names[j] if model.schema.names else j
            raise InputError(
                f"column {name!r} is a {column.kind}, and a module takes only numbers; "
                "encode it as numbers before the fit"
            )
    place = model.backend.place if model.backend.name in ("torch", "cupy") else None
    try:
        module = FittedModule(model)
    except RuntimeError as error:
        raise InputError(
            f"{model!r} cannot be recorded as a fixed graph. One that chooses its work by the "
            "query, as a Patchwork or an Embedding does, has none; use fit_spline or fit_cascade"
        ) from error
    return module.to(place) if place and place.startswith("cuda") else module
