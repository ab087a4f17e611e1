"""Sparse products, by SciPy."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from polyframe.backend.arrays import HostArray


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
        index = np.int32 if max(len(columns), width) < 2**31 else np.int64
        arrays: Any = entries, columns.astype(index, copy=False), starts.astype(index, copy=False)
        self._matrix = csr_array(arrays, shape=(len(starts) - 1, width))
        self._transpose = self._matrix.T

    def times(self, V: HostArray) -> HostArray:
        """See `Sparse.times`."""
        return np.asarray(self._matrix @ V)

    def transposed_times(self, V: HostArray) -> HostArray:
        """See `Sparse.transposed_times`."""
        return np.asarray(self._transpose @ V)
