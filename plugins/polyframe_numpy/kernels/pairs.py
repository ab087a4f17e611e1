"""The gradient of a kernel sum over listed pairs. A vector holds pairs of one row."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray, check_layout
from polyframe.backend.radial import Radial
from polyframe.formulas.radial import Form
from polyframe_numpy.jit.radial import Phi, phi_numbers
from polyframe_numpy.jit.tracing import Trace, compiled
from polyframe_numpy.jit.values import Value
from polyframe_numpy.sparse import check_rows
from polyframe_numpy.threads import share

_LANES = 8


class Pairs:
    """See `Backend.sparse_gradient`. Rows are padded to whole vectors, with entries of zero."""

    def __init__(
        self, radial: Radial, starts: HostArray, columns: HostArray, entries: HostArray
    ) -> None:
        self._rows = len(starts) - 1
        check_rows(starts, columns, self._rows)
        lengths = np.diff(starts)
        vectors = -(-lengths // _LANES)
        self._starts = np.concatenate([[0], np.cumsum(vectors)], dtype=np.int64)
        places = np.arange(len(columns)) + np.repeat(
            _LANES * self._starts[:-1] - starts[:-1], lengths
        )
        self._columns = np.repeat(np.arange(self._rows, dtype=np.int64), _LANES * vectors)
        self._columns[places] = columns
        self._entries = np.zeros(len(self._columns), entries.dtype)
        self._entries[places] = entries
        self._form = radial.slope.form
        self._numbers = phi_numbers(radial.slope, entries.dtype)

    def __call__(self, points: HostArray) -> HostArray:
        dtype, n = self._entries.dtype, points.shape[-1]
        check_layout("points", points, dtype, self._rows, n)
        points = np.ascontiguousarray(points)
        result = np.empty_like(points)
        arrays = self._numbers, self._starts, self._columns, self._entries, points, result
        nanoseconds = len(self._entries) * n / 3
        share(_kernel(self._form, dtype, n), self._rows, nanoseconds, *map(id, arrays))
        return result


@cache
def _kernel(form: Form, dtype: np.dtype[Any], n: int) -> Callable[..., None]:
    def source(
        trace: Trace,
        start: Value,
        stop: Value,
        numbers: Value,
        starts: Value,
        columns: Value,
        entries: Value,
        points: Value,
        result: Value,
    ) -> None:
        phi = Phi(trace, form, trace.scalars(numbers))
        first, others = trace.indices(starts), trace.indices(columns)
        weights = trace.as_vectors(trace.scalars(entries))
        places, gradients = trace.scalars(points), trace.scalars(result)
        for step in trace.range(stop - start):
            i = start + step
            own = [trace.at(places, i * n + axis) for axis in range(n)]
            totals = trace.registers(n)
            for vector in trace.range(first[i + 1] - first[i]):
                pairs = first[i] + vector
                theirs = trace.registers(n)
                for lane in range(_LANES):
                    other = places + others[pairs * _LANES + lane] * n
                    for axis in range(n):
                        trace.as_scalars(theirs + axis)[lane] = other[axis]
                offsets = [own[axis] - theirs[axis] for axis in range(n)]
                pull = phi(sum((d * d for d in offsets), phi.start)) * weights[pairs]
                for axis in range(n):
                    totals[axis] = totals[axis] + pull * offsets[axis]
            for axis in range(n):
                gradients[i * n + axis] = totals[axis].fold(Value.__add__)

    return compiled(source, dtype, _LANES)
