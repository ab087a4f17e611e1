"""The query edge, which every public method of every operator goes through.

It reads a query as the caller holds it, moves it to the operator's backend, computes in blocks of
rows, and gives the result back in the caller's library.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from polyframe.backend.arrays import Array, by_rows
from polyframe.backend.base import Backend
from polyframe.backend.choice import move
from polyframe.backend.memory import require_memory
from polyframe.data import Schema
from polyframe.data.frames import is_lazy
from polyframe.data.inputs import as_query, common_stack, read
from polyframe.data.labelled import is_labelled
from polyframe.errors import InputError
from polyframe.operators.labelled import with_labels
from polyframe.operators.lazy import lazily


class Answering(Protocol):
    """What the edge needs of an operator. `Operator` describes each member."""

    @property
    def backend(self) -> Backend: ...
    @property
    def schema(self) -> Schema: ...
    @property
    def stack(self) -> tuple[int, ...]: ...
    @property
    def single(self) -> bool: ...
    @property
    def block_width(self) -> int: ...
    def to(self, backend: str | Backend) -> Self: ...


class Question(NamedTuple):
    """One thing that can be asked of an operator about each row of a query.

    Attributes
    ----------
    compute
        Maps the operator and a ``(..., r, n)`` block on its backend to ``(..., r, prod(shape))``.
        It is unbound, because the operator may have to move to the query.
    shape
        That of each row's answer.
    cotangent
        The shape of each row of G, if `compute` also takes that, as a matrix.
    tracking
        What becomes of a query that requires grad: `detach` or `refuse`. None keeps its graph.
    axes
        What xarray calls the last axes of the `shape`. "input" and "output" get their labels.
    """

    compute: Callable[..., Array]
    shape: tuple[int, ...]
    cotangent: tuple[int, ...] | None = None
    tracking: Callable[[Array, Backend], Array] | None = None
    axes: tuple[str, ...] = ()


def detach(X: Array, source: Backend) -> Array:
    """For an answer that has no derivative to lose, such as a count."""
    return source.detach(X)


def refuse(X: Array, source: Backend) -> Array:
    """For an answer whose derivative is not computed."""
    if source.tracked(X):
        raise InputError("`X` requires grad, but this result is not differentiable; detach it")
    return source.detach(X)


def answer(operator: Answering, question: Question, query: Any, G: Any = None) -> Array:
    """The ``(..., r, *shape)`` answer to a query in any container."""
    if type(query) is not np.ndarray:
        each = partial(answer, operator, question)
        if is_lazy(query):
            return lazily(each, operator.schema, query, G, question.cotangent)
        if is_labelled(query):
            return with_labels(
                each,
                operator.schema,
                query,
                G,
                stack=operator.stack,
                shape=question.shape,
                axes=question.axes,
                cotangent=question.cotangent,
            )
    backend = operator.backend
    X, source = operator.schema.read(query)
    X = as_query(X, operator.schema.inputs, source.xp)
    if question.tracking:
        X = question.tracking(X, source)
    arrays = [X]
    if question.cotangent is not None:
        arrays.append(_cotangent(G, X.shape[-2], question.cotangent, source))
    if source is backend:
        return _in_blocks(operator, question, arrays)

    other_library = source.xp is not backend.xp
    if other_library and source.tracked(*arrays):  # a graph cannot move, so the operator does
        return answer(operator.to(str(source)), question, query, G)
    result = _in_blocks(operator, question, [move(array, source, backend) for array in arrays])
    return move(backend.detach(result) if other_library else result, backend, source)


def _cotangent(data: Any, rows: int, shape: tuple[int, ...], target: Backend) -> Array:
    """Read G, whose rows have this `shape`, as a matrix."""
    G, source = read(data, "G")
    given = tuple(G.shape)
    if not shape:
        G = G[..., None]
    if G.ndim == 1 and rows == 1:
        G = G[None, :]
    if tuple(G.shape[-2:]) != (rows, math.prod(shape)):
        raise InputError(f"`G` has shape {given}; like the output, it must end in {(rows, *shape)}")
    return move(G, source, target)


def _in_blocks(operator: Answering, question: Question, arrays: list[Array]) -> Array:
    """Compute on arrays of the operator's backend, with temporaries of bounded size."""
    backend = operator.backend
    xp = backend.xp
    X = arrays[0]
    rows = X.shape[-2]
    columns = math.prod(question.shape)
    stack = operator.stack
    members = _members(stack, arrays) if stack or X.ndim > 2 or arrays[-1].ndim > 2 else 1
    step = 4 * backend.chunk // (members * max(operator.block_width, columns))
    dtype = X.dtype if operator.single else xp.float64

    with backend.scope():
        if rows <= step and X.dtype == dtype == arrays[-1].dtype:
            result = question.compute(operator, *arrays)
        else:
            compute = partial(_typed, operator, question, dtype)
            _require_room(backend, members * rows * columns, dtype)
            if backend.workers > 1 and rows > step > 8:  # make the caches once, not in each thread
                compute(*(array[..., :1, :] for array in arrays))
            result = by_rows(xp, compute, arrays, step, backend)
        if len(question.shape) > 1:
            return xp.reshape(result, (*result.shape[:-1], *question.shape))
        return result if question.shape else result[..., 0]


def _typed(operator: Answering, question: Question, dtype: Any, *blocks: Array) -> Array:
    xp = operator.backend.xp
    return question.compute(operator, *(xp.astype(block, dtype, copy=False) for block in blocks))


def _members(stack: tuple[int, ...], arrays: list[Array]) -> int:
    """How many matrices the operator's stack and those of X and G broadcast to."""
    stacks = {name: array.shape[:-2] for name, array in zip("XG", arrays, strict=False)}
    return max(math.prod(common_stack(operator=stack, **stacks)), 1)


def _require_room(backend: Backend, numbers: int, dtype: Any) -> None:
    needed = numbers * backend.xp.finfo(dtype).bits // 8
    work = f"a result of {numbers:,} numbers"
    require_memory(backend, needed, work, "pass fewer rows at a time, or a Dask array")
