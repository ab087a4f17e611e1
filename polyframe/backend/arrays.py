"""Array idioms that the array API standard leaves out."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, Protocol, TypeAlias

import array_api_extra as xpx
import numpy as np
from array_api_compat import device
from numpy.typing import NDArray

Array: TypeAlias = Any
"""An array of any library that follows the standard."""

HostArray: TypeAlias = NDArray[Any]
"""A NumPy array, in the host's memory."""

Namespace: TypeAlias = Any
"""The standard's functions for one library."""


class Workers(Protocol):
    """Something that does independent jobs, as `Backend.map` describes."""

    @property
    def workers(self) -> int: ...
    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]: ...


def has_float64(xp: Namespace, device: Any) -> bool:
    """Some devices, such as Apple's, have none."""
    return "float64" in xp.__array_namespace_info__().dtypes(device=device, kind="real floating")


def check_layout(name: str, array: Array, dtype: Any, rows: int, columns: int) -> None:
    """Raise unless matrices are as a compiled kernel expects, for it reads memory unchecked."""
    if array.dtype != dtype or array.shape[-2:] != (rows, columns):
        raise ValueError(
            f"`{name}` is {array.dtype} of shape {tuple(array.shape)}, "
            f"and must be {dtype} of shape (..., {rows}, {columns})"
        )


def stack_shape(*arrays: Array) -> tuple[int, ...]:
    """Broadcast the leading axes of matrices, as ``matmul`` does."""
    stacks = {tuple(array.shape[:-2]) for array in arrays}
    return stacks.pop() if len(stacks) == 1 else np.broadcast_shapes(*stacks)


def same_stack(xp: Namespace, *arrays: Array) -> Sequence[Array]:
    """Broadcast matrices to their common stack."""
    if all(array.ndim == 2 for array in arrays):
        return arrays
    stack = stack_shape(*arrays)
    return [xp.broadcast_to(array, (*stack, *array.shape[-2:])) for array in arrays]


def join(xp: Namespace, blocks: Sequence[Array], axis: int) -> Array:
    """Concatenate matrices along axis -1 or -2, broadcasting their stacks."""
    return xp.concat(same_stack(xp, *blocks), axis=axis)


def by_rows(
    xp: Namespace,
    function: Callable[..., Array],
    arrays: Sequence[Array],
    step: int,
    threads: Workers | None = None,
) -> Array:
    """Map ``(..., r, a)`` arrays to one ``(..., r, b)`` array, at most `step` rows at a time.

    Given a backend as `threads`, its workers get equally many blocks.
    """
    rows, step = arrays[0].shape[-2], step or 1
    if rows <= step:
        return function(*arrays)
    mapper, workers = (map, 1) if threads is None else (threads.map, threads.workers)
    count = min(-(-rows // (step * workers)) * workers, rows)
    bounds = [rows * i // count for i in range(count + 1)]
    parts = [(..., slice(*span), slice(None)) for span in pairwise(bounds)]

    def compute(part: Any) -> Array:
        return function(*(array[part] for array in arrays))

    result = None
    # The iterator has no name, so that an interrupt closes it and stops its workers.
    for part, block in zip(parts, mapper(compute, parts), strict=True):
        if result is None:
            shape = (*block.shape[:-2], rows, block.shape[-1])
            result = xp.empty(shape, dtype=block.dtype, device=device(block))
        result = xpx.at(result, part).set(block, xp=xp)
    return result


def by_columns(xp: Namespace, matrices: Array) -> Array:
    """The transposes, with each column consecutive in memory."""
    flat = xp.reshape(matrices.mT, (*matrices.shape[:-2], math.prod(matrices.shape[-2:])))
    return xp.reshape(flat, matrices.mT.shape)


def gather(xp: Namespace, array: Array, rows: Array) -> Array:
    """``array[rows]``, for integer `rows` of any shape."""
    taken = xp.take(array, xp.reshape(rows, (math.prod(rows.shape),)), axis=0)
    return xp.reshape(taken, (*rows.shape, *array.shape[1:]))


def members(*arrays: Array) -> int:
    """Count the matrices in the broadcast stack."""
    return max(math.prod(stack_shape(*arrays)), 1)


def squared_norms(xp: Namespace, X: Array) -> Array:
    """Map ``(..., r, n)`` to ``(..., r, 1)``."""
    return xp.sum(X * X, axis=-1, keepdims=True)


def lift(xp: Namespace, X: Array) -> Array:
    """Map ``(..., r, n)`` to the ``(..., r, n + 2)`` columns ``[1, x, |x|^2]``."""
    norms = squared_norms(xp, X)
    return xp.concat([xp.ones_like(norms), X, norms], axis=-1)


@lru_cache(64)
def stack_members(*stacks: tuple[int, ...]) -> tuple[tuple[int, ...], Array]:
    """Broadcast stack shapes, and tabulate which matrix of each stack each member uses."""
    shape = np.broadcast_shapes(*stacks)
    uses = np.empty((*shape, len(stacks)), np.int64)
    for column, stack in enumerate(stacks):
        uses[..., column] = np.arange(math.prod(stack)).reshape(stack)
    return shape, uses.reshape(-1, len(stacks))
