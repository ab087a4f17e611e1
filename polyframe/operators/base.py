"""What all operators share.

Users call the methods that take any container, all of which go through the query edge. Operators
call each other's ``block_*`` methods. Those check nothing: they take a ``(..., r, n)`` block that
is on the backend and has the result's dtype, and give a matrix with the further axes merged.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import load, move
from polyframe.data import Schema
from polyframe.operators.edge import Question, answer
from polyframe.storage import Field, Flag, Nested, Resident, Stack, Whole, carried

if TYPE_CHECKING:
    from polyframe.storage.files import Location

OPERATOR: dict[str, Field] = {"schema": Nested(Schema, "n"), "single": Flag()}
"""What every operator stores. The axis n is its inputs."""

FUNCTION: dict[str, Field] = OPERATOR | {
    "outputs": Whole(1, axis="m"),
    "flat": Flag(),
    "stack": Stack(),
}
"""What every function stores. The axis m is its outputs."""


class Operator(Resident, ABC):
    """Something immutable that lives on a backend and answers queries."""

    _schema: Schema
    _single: bool
    _stack: tuple[int, ...] = ()

    @property
    def schema(self) -> Schema:
        """The columns that a query must have."""
        return self._schema

    @property
    def inputs(self) -> int:
        """n, the number of those columns."""
        return self._schema.inputs

    @property
    def stack(self) -> tuple[int, ...]:
        """The leading axes of a stack of operators."""
        return self._stack

    @property
    def single(self) -> bool:
        """Whether the training data were float32."""
        return self._single

    @cached_property
    def block_width(self) -> int:
        """Temporary elements for each row of a block."""
        return self.inputs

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
            return carried(self, lambda array: move(array, self._backend, target), target)

    def save(self, path: "Location") -> None:
        """Write one safetensors file for `load`. If that fails, an older file is left whole."""
        from polyframe.storage.saving import write_operator  # slow to import

        backend = self._backend
        with backend.scope():
            on_host = carried(self, lambda array: backend.to_numpy(backend.detach(array)))
        write_operator(path, on_host)

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave out the caches, which are made again when they are needed."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def _copy(self, array: Array) -> Array:
        """A copy to hand out, in the precision of the training data."""
        xp = self._backend.xp
        with self._backend.scope():
            copied = xp.astype(array, xp.float32 if self._single else xp.float64, copy=True)
            return self._backend.holder.asarray(copied)


class Function(Operator):
    """A differentiable map from n inputs to m outputs, or a stack of them."""

    _outputs: int
    _flat: bool

    @property
    def outputs(self) -> int:
        """m, the number of outputs."""
        return self._outputs

    @property
    def output_shape(self) -> tuple[int, ...]:
        """That of one row's values: ``(m,)``, or ``()`` if the values were given as one axis."""
        return () if self._flat else (self._outputs,)

    def __call__(self, X: Any) -> Array:
        """Evaluate at ``(..., r, n)`` points, giving ``(..., r, m)``."""
        return answer(self, self._values_question, X)

    @cached_property
    def _values_question(self) -> Question:
        """It is kept, since making it would be a twentieth of a small call."""
        return Question(type(self).block_values, self.output_shape, axes=("output",))

    def vjp(self, X: Any, G: Any) -> Array:
        """The ``(..., r, n)`` gradient of ``sum(G * self(X))``, for G shaped like the output."""
        question = Question(
            type(self).block_vjp, (self.inputs,), cotangent=self.output_shape, axes=("input",)
        )
        return answer(self, question, X, G)

    def jacobian(self, X: Any) -> Array:
        """The ``(..., r, m, n)`` derivatives of each output by each input."""
        shape = (*self.output_shape, self.inputs)
        return answer(self, Question(type(self).block_jacobian, shape, axes=("output", "input")), X)

    @cached_property
    def block_width(self) -> int:
        return self.inputs + self._outputs

    @abstractmethod
    def block_values(self, X: Array) -> Array:
        """``(..., r, m)``"""

    def block_vjp(self, X: Array, G: Array) -> Array:
        """``(..., r, n)``, for ``(..., r, m)`` G."""
        J = self.block_jacobian(X)
        J = self._backend.xp.reshape(J, (*J.shape[:-1], self._outputs, self.inputs))
        return (G[..., None, :] @ J)[..., 0, :]

    @abstractmethod
    def block_jacobian(self, X: Array) -> Array:
        """``(..., r, m * n)``"""

    def block_linearised(self, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        """`block_values`, and `block_vjp` at the same X, which may share their work."""
        return self.block_values(X), partial(self.block_vjp, X)

    def _by_output(self, X: Array, pull_back: Callable[[Array], Array]) -> Array:
        """`block_jacobian`, from one backward pass for each output."""
        xp = self._backend.xp
        shape = (X.shape[-2], self._outputs)
        eye = xp.eye(self._outputs, dtype=X.dtype, device=self._backend.device)
        rows = (xp.broadcast_to(eye[t, :], shape) for t in range(self._outputs))
        return xp.concat([pull_back(G) for G in rows], axis=-1)


class RandomFunction(Function):
    """A spline, which is also the mean of a random function given the data."""

    def hessian(self, X: Any) -> Array:
        """The ``(..., r, m, n, n)`` second derivatives; NaN at a centre, for orders 1 and 2."""
        shape = (*self.output_shape, self.inputs, self.inputs)
        question = Question(type(self).block_hessian, shape, axes=("output", "input", "input"))
        return answer(self, question, X)

    def std(self, X: Any) -> Array:
        """The function's standard deviation, without the noise, in the shape of its output."""
        return answer(self, Question(type(self).block_std, self.output_shape, axes=("output",)), X)

    @abstractmethod
    def block_hessian(self, X: Array) -> Array:
        """``(..., r, m * n * n)``"""

    @abstractmethod
    def block_variance(self, X: Array) -> Array:
        """The float64 ``(..., r, 1)`` variance, if the kernel itself were the covariance."""

    def block_std(self, X: Array) -> Array:
        """``(..., r, m)``"""
        xp = self._backend.xp
        variance = self.block_variance(X)
        return xp.astype(xp.sqrt(variance * self._amplitude(variance)), X.dtype)

    @abstractmethod
    def _amplitude(self, variance: Array) -> Array:
        """The factor from that variance to each output's; it broadcasts to ``(..., r, m)``."""
