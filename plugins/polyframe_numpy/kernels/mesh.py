"""Spreading points on a grid, and reading gradients back. A vector holds four nodes in a line."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.mesh import SLOPE, SPLINE, Spread, strides
from polyframe_numpy.jit.tracing import Trace, compiled
from polyframe_numpy.jit.values import Memory, Value
from polyframe_numpy.threads import share


def spread(places: HostArray, shape: tuple[int, ...]) -> Spread:
    """See `Backend.spread`."""
    (count, n), dtype = places.shape, places.dtype
    places = np.ascontiguousarray(places.T)
    if n != len(shape) or not (places.min() >= 0 and np.all(places.max(axis=1) + 3 < shape)):
        raise ValueError(f"`places` must lie in a grid of shape {shape}")  # the kernels trust them
    corners = places.astype(np.int64)
    fractions = places - np.floor(places)
    table = np.concatenate([SPLINE, SLOPE], dtype=dtype)
    arrays = table, np.array(strides(shape), np.int64), corners, fractions

    def gradient(field: HostArray) -> HostArray:
        field = np.ascontiguousarray(field, dtype).reshape(shape)
        result = np.empty((count, n), dtype)
        pointers = map(id, (*arrays, field, result))
        share(_kernel(n, dtype, True), count, count * 4**n / 2, count, *pointers)
        return result

    density = np.zeros(shape, dtype)
    _kernel(n, dtype, False)(0, count, count, *map(id, (*arrays, density, density)))
    return density, gradient


def _polynomial(coefficients: Memory, terms: int, t: Value) -> Value:
    total = coefficients[terms - 1]
    for power in reversed(range(terms - 1)):
        total = total * t + coefficients[power]
    return total


@cache
def _kernel(n: int, dtype: np.dtype[Any], reading: bool) -> Callable[..., None]:
    def source(
        trace: Trace,
        start: Value,
        stop: Value,
        count: Value,
        table: Value,
        steps: Value,
        corners: Value,
        fractions: Value,
        grid: Value,
        result: Value,
    ) -> None:
        spline = trace.as_vectors(trace.scalars(table))
        stride = [trace.indices(steps)[axis] for axis in range(n)]
        cells, parts = trace.indices(corners), trace.scalars(fractions)
        nodes, gradients = trace.scalars(grid), trace.scalars(result)
        for step in trace.range(stop - start):
            i = start + step
            corner = nodes + sum(cells[count * axis + i] * stride[axis] for axis in range(n))
            factors = trace.registers(2 * n)  # each axis's weights, and then their slopes
            for axis in range(n):
                t = trace.at(parts, count * axis + i)
                factors[axis] = _polynomial(spline, 4, t)
                factors[n + axis] = _polynomial(spline + 4, 3, t)

            def lines(along: int | None) -> Iterator[tuple[Memory, Value]]:
                """Each line of nodes, with its weights or their derivatives `along` an axis."""
                chosen = [factors + (n + axis if axis == along else axis) for axis in range(n)]
                for offsets in product(range(4), repeat=n - 1):
                    line, weights = corner, chosen[-1][0]
                    for axis, offset in enumerate(offsets):
                        line = line + stride[axis] * offset
                        weights = weights * trace.at(trace.as_scalars(chosen[axis]), offset)
                    yield trace.as_vectors(line), weights

            if reading:
                for axis in range(n):
                    total = sum((line[0] * weights for line, weights in lines(axis)), trace.zero)
                    gradients[i * n + axis] = total.fold(Value.__add__)
            else:
                for line, weights in lines(None):
                    line[0] = line[0] + weights

    return compiled(source, dtype, 4)
