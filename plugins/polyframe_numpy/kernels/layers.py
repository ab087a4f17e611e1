"""Running the fused cascade layer on NumPy arrays."""

from functools import cache
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, check_layout, stack_members
from polyframe.backend.polytope import PullBack
from polyframe.formulas.polytope import cardinal
from polyframe_numpy.kernels.polytope import BYTES, kernel, scratch_bytes
from polyframe_numpy.threads import share


@cache
def _numbers(inputs: int, dtype: np.dtype[Any]) -> Array:
    return np.array(cardinal(inputs), dtype)


def layer(X: Array, values: Array) -> tuple[Array, PullBack]:
    """See `Backend.polytope_layer`. Results are stored by column, as the next layer wants them."""
    (r, n), m, dtype = X.shape[-2:], values.shape[-1], X.dtype
    check_layout("values", values, dtype, 2 * n + 1, m)
    stack, uses = stack_members(X.shape[:-2], values.shape[:-2])
    shared = _numbers(n, dtype), uses, np.ascontiguousarray(X.mT), np.ascontiguousarray(values)
    lanes = BYTES // dtype.itemsize
    blocks, padded = -(-r // lanes), -(-m // lanes) * lanes
    nanoseconds = len(uses) * blocks * n * (m + 16) * BYTES / 100

    def work(start: int, stop: int, wanted: int, *arrays: Array) -> None:
        scratch, items = np.zeros(scratch_bytes(n, padded), np.uint8), blocks if wanted else 1
        sizes = r, n, m, wanted
        kernel(wanted > 0, dtype)(
            start * items, stop * items, id(scratch), *sizes, *map(id, shared + arrays)
        )

    def pull_back(G: Array, by_input: bool = True, by_values: bool = True) -> tuple[Array, Array]:
        first = np.empty((*stack, n, r * by_input), dtype)
        second = np.zeros((*stack, (2 * n + 1) * by_values, padded), dtype)
        if wanted := by_input + 2 * by_values:
            G = np.ascontiguousarray(np.broadcast_to(G, (*stack, r, m)).mT, dtype)
            share(work, len(uses), 2 * nanoseconds, wanted, first, G, second)
        return first.mT, second[..., :m]

    Y = np.empty((*stack, m, r), dtype)
    share(work, len(uses) * blocks, nanoseconds, 0, Y, Y, Y)
    return Y.mT, pull_back
