"""The public edge that all operators share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from array_api_compat import is_dask_array

from polyframe.backend.arrays import Array, Namespace, by_rows
from polyframe.backend.base import Backend
from polyframe.backend.choice import load, move, owner
from polyframe.backend.memory import require_memory
from polyframe.data.frames import by_name
from polyframe.data.inputs import as_query, common_stack, read
from polyframe.errors import InputError
from polyframe.operators.lazy import lazily
from polyframe.operators.storage import Stored, carried, encoded
from polyframe.storage.files import Location, write_tree


class Operator(Stored, ABC):
    """Something immutable that lives on a backend and answers queries."""

    _PARTS: ClassVar[tuple[str, ...]] = ("_inputs", "_single", "_feature_names")

    _inputs: int
    _single: bool
    """Whether the training data were float32."""
    _feature_names: tuple[Hashable, ...] | None = None

    @property
    def backend(self) -> Backend:
        """Where calls run."""
        return self._backend

    def to(self, backend: str | Backend) -> Self:
        """The same operator on another backend or device, with nothing solved again.

        Examples
        --------
        >>> import polyframe as pf
        >>> pf.Package([0.0, 1.0], [1.0, 3.0]).to("torch:cpu").backend
        <Backend torch:cpu>
        """
        target = load(backend)
        if target is self._backend:
            return self
        with target.scope():
            moved: Self = carried(self, lambda array: move(array, self._backend, target), target)
        return moved

    def save(self, path: Location) -> None:
        """Write one safetensors file for `load`. If that fails, an older file is left whole."""
        backend = self._backend
        with backend.scope():
            on_host = carried(self, lambda array: backend.to_numpy(backend.detach(array)))
        write_tree(path, "operator", encoded(on_host))

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave out the caches, which are made again when they are needed."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def _read(self, X: Any) -> tuple[Array, Backend]:
        return read(by_name(X, self._feature_names), "X")

    def _check_room(self, numbers: int, dtype: Any) -> None:
        needed = numbers * self._backend.xp.finfo(dtype).bits // 8
        work = f"a result of {numbers:,} numbers"
        require_memory(self._backend, needed, work, "pass fewer rows at a time, or a Dask array")

    def _copy(self, array: Array) -> Array:
        """A copy to hand out, in the precision of the training data."""
        xp = self._backend.xp
        with self._backend.scope():
            copied = xp.astype(array, xp.float32 if self._single else xp.float64, copy=True)
            return self._backend.holder.asarray(copied)


class Function(Operator):
    """A differentiable map from n inputs to m outputs, or a stack of them.

    Subclasses work on blocks of rows that are on the backend and have the result's dtype.
    """

    _PARTS: ClassVar[tuple[str, ...]] = (*Operator._PARTS, "_outputs", "_flat", "_stack")

    _outputs: int
    _flat: bool
    """Whether results drop the axis of outputs."""
    _stack: tuple[int, ...]

    @cached_property
    def _width(self) -> int:
        """Temporary elements for each row of a query."""
        return self._inputs + self._outputs

    def __call__(self, X: Any) -> Array:
        """Evaluate at ``(..., r, n)`` points, giving ``(..., r, m)``."""
        Y = self._answer("_forward", self._outputs, X)
        return Y[..., 0] if self._flat else Y

    def vjp(self, X: Any, G: Any) -> Array:
        """The ``(..., r, n)`` gradient of ``sum(G * self(X))``, for G shaped like the output."""
        return self._answer("_backward", self._inputs, X, G)

    def jacobian(self, X: Any) -> Array:
        """The ``(..., r, m, n)`` derivatives of each output by each input."""
        return self._tensor("_jacobian", X, self._inputs)

    @abstractmethod
    def _forward(self, X: Array) -> Array: ...

    def _backward(self, X: Array, G: Array) -> Array:
        J = self._jacobian(X)
        J = self._backend.xp.reshape(J, (*J.shape[:-1], self._outputs, self._inputs))
        return (G[..., None, :] @ J)[..., 0, :]

    @abstractmethod
    def _jacobian(self, X: Array) -> Array:
        """With the last two axes merged: ``(..., r, m * n)``."""

    def _linearised(self, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        """`_forward`, and `_backward` at the same X, which may share their work."""
        return self._forward(X), partial(self._backward, X)

    def _by_output(self, X: Array, pull_back: Callable[[Array], Array]) -> Array:
        """`_jacobian`, from one backward pass for each output."""
        xp, shape = self._backend.xp, (X.shape[-2], self._outputs)
        eye = xp.eye(self._outputs, dtype=X.dtype, device=self._backend.device)
        rows = (xp.broadcast_to(eye[t, :], shape) for t in range(self._outputs))
        return xp.concat([pull_back(G) for G in rows], axis=-1)

    def _tensor(self, method: str, X: Any, *axes: int) -> Array:
        """Answer with a method that merges the axis of outputs with the further `axes`."""
        merged = self._answer(method, self._outputs * math.prod(axes), X)
        outputs = () if self._flat else (self._outputs,)
        shape = (*merged.shape[:-1], *outputs, *axes)
        return (
            merged.reshape(shape)
            if is_dask_array(merged)
            else owner(merged).xp.reshape(merged, shape)
        )

    def _answer(self, method: str, columns: int, data: Any, *cotangent: Any) -> Array:
        if type(data) is not np.ndarray and is_dask_array(data):
            G = (g[..., None] if self._flat else g for g in cotangent)
            return lazily(partial(self._block, method, columns), self._inputs, data, *G)
        X, source = self._read(data)
        arrays = [as_query(X, self._inputs, source.xp)]
        if cotangent:
            arrays.append(self._cotangent(cotangent[0], arrays[0], source))
        if source is self._backend:
            return self._run(method, columns, arrays)
        if source.xp is not self._backend.xp and source.tracked(*arrays):
            # A graph cannot follow the query, so the operator moves.
            return self.to(str(source))._answer(method, columns, data, *cotangent)
        result = self._run(method, columns, [move(a, source, self._backend) for a in arrays])
        if source.xp is not self._backend.xp:
            result = self._backend.detach(result)
        return move(result, self._backend, source)

    def _block(self, method: str, columns: int, X: Array, *G: Array) -> Array:
        return self._answer(method, columns, X, *(g[..., 0] if self._flat else g for g in G))

    def _run(self, method: str, columns: int, arrays: list[Array]) -> Array:
        backend, function, X = self._backend, getattr(self, method), arrays[0]
        rows, count = X.shape[-2], 1
        if self._stack or X.ndim > 2 or arrays[-1].ndim > 2:
            stacks = {name: array.shape[:-2] for name, array in zip("XG", arrays, strict=False)}
            count = max(math.prod(common_stack(operator=self._stack, **stacks)), 1)
        step = 4 * backend.chunk // (count * max(self._width, columns))
        dtype = X.dtype if self._single else backend.xp.float64
        if X.dtype != dtype or len(arrays) > 1:
            function = partial(_in_dtype, backend.xp, dtype, function)
        with backend.scope():
            if rows <= step:
                return function(*arrays)
            self._check_room(count * rows * columns, dtype)
            if backend.workers > 1 and step > 8:  # make the caches once, and not in each thread
                function(*(array[..., :1, :] for array in arrays))
            return by_rows(backend.xp, function, arrays, step, backend)

    def _cotangent(self, data: Any, X: Array, source: Backend) -> Array:
        G, holder = read(data, "G")
        given, rows = tuple(G.shape), X.shape[-2]
        if self._flat:
            G = G[..., None]
        if G.ndim == 1 and rows == 1:
            G = G[None, :]
        if tuple(G.shape[-2:]) != (rows, self._outputs):
            needed = (rows,) if self._flat else (rows, self._outputs)
            raise InputError(f"`G` has shape {given}; like the output, it must end in {needed}")
        return move(G, holder, source)


class RandomFunction(Function):
    """A spline, which is also the mean of a random function given the data."""

    def hessian(self, X: Any) -> Array:
        """The ``(..., r, m, n, n)`` second derivatives; NaN at a centre, for orders 1 and 2."""
        return self._tensor("_hessian", X, self._inputs, self._inputs)

    def std(self, X: Any) -> Array:
        """The function's standard deviation, without the noise, in the shape of its output."""
        return self._tensor("_std", X)

    @abstractmethod
    def _hessian(self, X: Array) -> Array:
        """With the last three axes merged."""

    @abstractmethod
    def _variance(self, X: Array) -> Array:
        """The float64 ``(..., r, 1)`` variance, if the kernel itself were the covariance."""

    @abstractmethod
    def _amplitude(self, variance: Array) -> Array:
        """The factor from that variance to each output's; it broadcasts to ``(..., r, m)``."""

    def _std(self, X: Array) -> Array:
        xp, variance = self._backend.xp, self._variance(X)
        return xp.astype(xp.sqrt(variance * self._amplitude(variance)), X.dtype)


def _in_dtype(xp: Namespace, dtype: Any, function: Callable[..., Array], *arrays: Array) -> Array:
    return function(*(xp.astype(array, dtype, copy=False) for array in arrays))
