"""Recording an operator's own `block_values` as a graph of plain Torch operations.

The operator runs on a backend that has only generic code. Whatever does not depend on the query or
on a coefficient is computed on the spot, so it may branch as it likes, and becomes a constant.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from polyframe.backend import Expansion, Radial, polytope, sums
from polyframe.backend.arrays import Array, lift
from polyframe.operators.base import Function
from polyframe_torch.backend import TorchBackend

_ROWS = 7
"""Of the example query. The graph takes any number."""

_ARITHMETIC = ("add", "sub", "mul", "div", "__rsub__", "__rdiv__")
_METHODS = {torch.ops.aten.sym_size.int: "size", torch.ops.aten.reshape.default: "reshape"}
"""`torch.jit.trace` follows the number of rows only through these as methods."""


class Recording(NamedTuple):
    """``graph(*constants, X, *coefficients)`` gives a tuple of the ``(r, m)`` values.

    It computes in the dtype and on the device of X. Its largest temporary has `width` elements
    for each row.
    """

    graph: fx.GraphModule
    constants: list[Tensor]
    coefficients: list[Tensor]
    width: int


def record(function: Function) -> Recording:
    """Record a function that is no stack."""
    backend = _Recorder()
    with torch.no_grad():
        plain = function.to("numpy").to(backend)
        X = torch.zeros(_ROWS, function.inputs, dtype=torch.float64, device="cpu")
        plain.block_values(X)  # finds the coefficients
    coefficients = backend.found

    class Values(torch.nn.Module):
        def forward(self, X: Tensor, given: list[Tensor]) -> Tensor:
            backend.given = given[::-1]
            with _Folding():
                values: Tensor = plain.block_values(X)
            return values

    sizes = {0: torch.export.Dim.DYNAMIC}, [None] * len(coefficients)
    program = torch.export.export(Values(), (X, coefficients), dynamic_shapes=sizes, strict=False)
    names = program.graph_signature.inputs_to_lifted_tensor_constants.values()
    constants: list[Any] = [program.constants[name] for name in names]
    width = _width(program.graph)
    graph = _portable(program.graph, query=len(constants))
    return Recording(graph, [constant.clone() for constant in constants], coefficients, width)


class _Recorder(TorchBackend):
    """Generic code in one block, whose kernel sums and layers take `given` coefficients.

    Until those are given, it collects the operator's own in `found`.
    """

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))
        self.found: list[Tensor] = []
        self.given: list[Tensor] | None = None

    @property
    def chunk(self) -> int:
        return 2**50

    def asarray(self, array: Array) -> Array:
        with _unrecorded():
            return super().asarray(array)

    def tracked(self, *arrays: Array) -> bool:
        return True  # so that operators take their differentiable paths

    def differentiable(
        self, forward: Callable[..., Array], backward: Callable[..., Array], *arrays: Array
    ) -> Array:
        return forward(*arrays)

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def radial(self, radial: Radial, squared: Array) -> Array:
        return radial(self.xp, squared, shortcuts=False)

    def kernel_sum(self, expansion: Expansion) -> Callable[[Array], Array]:
        phi = sums.Pairwise(self, expansion.radial, expansion.centres)

        def values(X: Array) -> Array:
            # With this scale, one learning rate suits any number of centres.
            weights = self._coefficient(expansion.weights, expansion.centres.shape[-2] ** -0.5)
            tail = self._coefficient(expansion.tail)
            return phi(X) @ weights + lift(self.xp, X) @ tail

        return values

    def polytope_layer(self, X: Array, values: Array) -> tuple[Array, polytope.PullBack]:
        return super().polytope_layer(X, self._coefficient(values))

    def trainable(self, array: Array) -> Array:
        return self._coefficient(array)

    def _coefficient(self, own: Tensor, scale: float = 1.0) -> Tensor:
        scale = 2.0 ** round(math.log2(scale))
        if self.given is None:
            self.found.append((own / scale).contiguous())
            return own
        return self.given.pop() * scale if scale != 1 else self.given.pop()


class _Folding(TorchFunctionMode):
    """Runs the operations on constants, and lets the others be recorded."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(leaf, FakeTensor | torch.SymInt) for leaf in tree_leaves((args, kwargs))):
            if function.__name__ in _ARITHMETIC:
                args = tuple(map(_exact, args))
            return _PORTABLE.get(function, function)(*args, **kwargs)
        with _unrecorded():
            return function(*args, **kwargs)


@contextmanager
def _unrecorded() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def _exact(number: Any) -> Any:
    """The ONNX exporter rounds a Python float to float32, but leaves a tensor as it is."""
    if not isinstance(number, float) or number.is_integer():
        return number
    with _unrecorded():
        return torch.tensor(number, dtype=torch.float64, device="cpu")


def _counted(edges: Tensor, values: Tensor, *, side: str = "left", sorter: None = None) -> Tensor:
    """`torch.searchsorted`, which ONNX lacks."""
    edges, values = edges[..., None, :], values[..., None]
    return (edges < values if side == "left" else edges <= values).sum(-1)


def _asinh(x: Tensor) -> Tensor:
    """`torch.asinh`, which onnxruntime lacks in float64."""
    sign = 1 - 2 * (x < 0).to(x.dtype)
    return sign * torch.log(sign * x + torch.sqrt(x * x + 1))


_PORTABLE: dict[Any, Callable[..., Tensor]] = {torch.searchsorted: _counted, torch.asinh: _asinh}


def _width(graph: fx.Graph) -> int:
    sizes = [node.meta["val"].numel() for node in graph.nodes if _is_tensor(node)]
    return max(size.node.hint for size in sizes if isinstance(size, torch.SymInt)) // _ROWS  # type: ignore[no-any-return]


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), Tensor)


def _portable(recorded: fx.Graph, query: int) -> fx.GraphModule:
    """Copy a graph without its assertions, with float64 and the CPU replaced by those of X."""
    graph = fx.Graph()
    inputs = recorded.find_nodes(op="placeholder")
    copies = {node: graph.placeholder(node.name) for node in inputs}
    X = copies[inputs[query]]
    like = {
        torch.float64: graph.call_function(getattr, (X, "dtype")),
        torch.device("cpu"): graph.call_function(getattr, (X, "device")),
    }

    def copied(argument: Any) -> Any:
        if isinstance(argument, torch.dtype | torch.device):
            return like.get(argument, argument)
        return copies[argument] if isinstance(argument, fx.Node) else argument

    for node in recorded.nodes:
        if node.op != "placeholder" and "assert" not in str(node.target):
            arguments: Any = fx.node.map_aggregate((node.args, node.kwargs), copied)
            if node.target in _METHODS:
                copies[node] = graph.call_method(_METHODS[node.target], *arguments)
            else:
                copies[node] = graph.create_node(node.op, node.target, *arguments)
    graph.eliminate_dead_code()
    return fx.GraphModule({}, graph)
