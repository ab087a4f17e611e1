"""phi in a fused kernel: its constants, and a schedule for a tile of squared distances."""

from functools import lru_cache
from typing import Any

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.radial import Radial
from polyframe.formulas.radial import Form, Numbers, Terms, mend_zero, phi
from polyframe_numpy.jit.arithmetic import VectorArithmetic, nats
from polyframe_numpy.jit.tracing import Trace
from polyframe_numpy.jit.values import Memory, Value

_AHEAD = 2
"""A logarithm is a longer chain of dependent operations than a processor looks ahead, so each is
started this many steps before it is needed."""


def spare_vectors(count: int) -> int:
    """The working memory of `Phi.apply`."""
    return 2 * (count + _AHEAD)


def phi_numbers(radial: Radial, dtype: np.dtype[Any]) -> HostArray:
    """The ``(..., 1, Phi.NUMBERS)`` constants that `Phi` reads, with the stack of the shift."""
    if radial.shifts:
        return _table(radial.terms, radial.shift, dtype)
    return _shared_table(radial.terms, radial.shift, dtype)


def _table(terms: Terms, shift: HostArray | float, dtype: np.dtype[Any]) -> HostArray:
    squared_shift = np.square(shift, dtype=float)
    table = np.empty((*squared_shift.shape[:-2], 1, Phi.NUMBERS), dtype)
    table[..., :1] = squared_shift + np.finfo(dtype).smallest_normal  # so that zero has a logarithm
    table[..., 1:] = terms.numbers(nats(dtype))
    table.flags.writeable = False
    return table


_shared_table = lru_cache(64)(_table)


class Phi:
    """Records phi of one `Form`, given one member's row of `phi_numbers`.

    `at_zero` replaces the value that phi's slopes have where m is zero.

    Attributes
    ----------
    start
        What a sum of squared differences starts from, to make m.
    factor
        What `apply` leaves out, so that it can multiply a whole sum.
    """

    NUMBERS = 1 + len(Numbers._fields)

    def __init__(
        self, trace: Trace, form: Form, numbers: Memory, at_zero: float | None = None
    ) -> None:
        self._trace, self._form = trace, form
        self._math = VectorArithmetic(trace)
        self._tiny = float(np.finfo(trace.dtype).smallest_normal)
        if form.fixed is None:
            self._numbers = Numbers(*(trace.at(numbers, i) for i in range(1, self.NUMBERS)))
        else:
            self._numbers = form.fixed.numbers(self._math.nats)
        if at_zero is not None:
            self._numbers = self._numbers._replace(at_zero=at_zero)
        self.start = trace.at(numbers, 0)
        self.factor: Value | float = self._numbers.factor

    def __call__(self, m: Value) -> Value:
        """The whole phi of one vector."""
        return self._unscaled(m) * self.factor

    def apply(self, tile: Memory, spare: Memory, count: Value | int) -> None:
        """Replace `count` vectors of m by phi over `factor`. `spare` holds `spare_vectors`."""
        trace, math = self._trace, self._math
        if not self._form.needs_log:
            for p in trace.range(count):
                tile[p] = self._unscaled(tile[p])
            return

        def start_log(p: Value) -> None:
            spare[2 * p], spare[2 * p + 1] = math.reduce(tile[p])

        for p in trace.range(_AHEAD):
            start_log(p)
        for p in trace.range(count):
            log = math.reduced_log(spare[2 * p], spare[2 * p + 1])
            if self._form.fixed is None:
                spare[2 * p] = log
            else:
                tile[p] = self._unscaled(tile[p], log)
            start_log(p + _AHEAD)
        if self._form.fixed is None:  # the exponential is as long a chain again
            for p in trace.range(count):
                tile[p] = self._unscaled(tile[p], spare[2 * p])

    def _unscaled(self, m: Value, log: Value | None = None) -> Value:
        formula = self._math, self._form, self._numbers, m
        value: Value = mend_zero(*formula, phi(*formula, log), self._tiny)
        return value
