"""Sparse products. A fused kernel holds a row of the other matrix in one vector."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from llvmlite import ir

from polyframe.backend.arrays import HostArray, check_layout
from polyframe_numpy.jit.tracing import Trace, compiled
from polyframe_numpy.jit.values import INDEX, Memory, Value
from polyframe_numpy.threads import share

_NARROW = 16
"""With more columns than this, SciPy's loop over them is as fast."""


def check_rows(starts: HostArray, columns: HostArray, width: int) -> None:
    """Raise unless these are compressed rows, for compiled code reads memory unchecked."""
    if starts[0] != 0 or starts[-1] != len(columns) or np.any(starts[1:] < starts[:-1]):
        raise ValueError(f"`starts` must rise from 0 to the number of entries, {len(columns)}")
    if columns.size and not 0 <= columns.min() <= columns.max() < width:
        raise ValueError(f"`columns` must be from 0 to {width - 1}")


class Compressed:
    """See `Backend.sparse`."""

    def __init__(
        self, starts: HostArray, columns: HostArray, entries: HostArray, width: int
    ) -> None:
        check_rows(starts, columns, width)
        check_layout("entries", entries[:, None], entries.dtype, len(columns), 1)
        self._shape = len(starts) - 1, width
        self._starts = np.ascontiguousarray(starts, np.int64)
        self._columns = np.ascontiguousarray(columns, np.int32 if width < 2**31 else np.int64)
        self._entries = np.ascontiguousarray(entries)

    def times(self, V: HostArray) -> HostArray:
        """See `Sparse.times`."""
        return self._product(V, transposed=False)

    def transposed_times(self, V: HostArray) -> HostArray:
        """See `Sparse.transposed_times`."""
        return self._product(V, transposed=True)

    def _product(self, V: HostArray, transposed: bool) -> HostArray:
        dtype, m = V.dtype, V.shape[1]
        if not 0 < m <= _NARROW or np.result_type(self._entries, V) != dtype:
            return np.asarray((self._matrix.T if transposed else self._matrix) @ V)
        height, width = self._shape[::-1] if transposed else self._shape
        check_layout("V", V, dtype, width, m)
        result = (np.zeros if transposed else np.empty)((height, m), dtype)
        arrays = self._starts, self._columns, self._entries, np.ascontiguousarray(V), result
        kernel = _kernel(
            dtype, self._entries.dtype != dtype, 8 * self._columns.itemsize, m, transposed
        )
        # Rows of the transpose's product would be written by several threads at once.
        share(kernel, self._shape[0], 0 if transposed else len(self._entries), *map(id, arrays))
        return result

    @cached_property
    def _matrix(self) -> Any:
        from scipy.sparse import csr_array

        arrays: Any = self._entries, self._columns, self._starts
        return csr_array(arrays, shape=self._shape)


@cache
def _kernel(
    dtype: np.dtype[Any], mixed: bool, bits: int, m: int, transposed: bool
) -> Callable[..., None]:
    """The columns have so many `bits`. If `mixed`, float32 entries meet a float64 matrix."""

    def source(
        trace: Trace,
        start: Value,
        stop: Value,
        starts: Value,
        columns: Value,
        entries: Value,
        V: Value,
        result: Value,
    ) -> None:
        first, numbers = trace.indices(starts), trace.scalars(entries)
        if mixed:
            numbers = Memory(trace.builder, numbers.node, ir.FloatType())
        places = Memory(trace.builder, trace.indices(columns).node, ir.IntType(bits))
        given, found = trace.scalars(V), trace.scalars(result)
        for step in trace.range(stop - start):
            row = start + step
            begin = first[row]
            own = trace.registers(1, trace.as_vectors(given + row * m)[0] if transposed else 0.0)
            for offset in trace.range(first[row + 1] - begin):
                number = numbers[begin + offset]
                entry = trace.spread(number.double() if mixed else number)
                column = Value(
                    trace.builder, trace.builder.zext(places[begin + offset].node, INDEX)
                )
                if transposed:
                    total = trace.as_vectors(found + column * m)
                    total[0] = total[0] + entry * own[0]
                else:
                    own[0] = own[0] + entry * trace.as_vectors(given + column * m)[0]
            if not transposed:
                trace.as_vectors(found + row * m)[0] = own[0]

    return compiled(source, dtype, m)
