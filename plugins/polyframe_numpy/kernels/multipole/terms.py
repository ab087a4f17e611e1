"""Between points and Chebyshev expansions, with the points of one box in the lanes."""

from collections.abc import Iterator
from functools import cache

from polyframe.backend.multipole.chebyshev import partials
from polyframe.backend.multipole.far import LARGEST_SIZE
from polyframe_numpy.jit.lanes import load_rows
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace
from polyframe_numpy.jit.values import Memory, Value
from polyframe_numpy.kernels.multipole.plans import LANES, Kernel, between, compile_step, lane_sum


def chebyshev_scratch(n: int) -> int:
    """The bytes of working memory of `moments` and `evaluate`."""
    return VECTOR_BYTES * (n * (3 * LARGEST_SIZE + 1) + 2)


class _Terms:
    """The Chebyshev terms at a vector of points of one box.

    The plan starts: m, the length of an expansion, size, `term_numbers`, the boxes' middles and
    spans, an array that holds 2 over their width, and the points.
    """

    def __init__(self, trace: Trace, scratch: Value, plan: Memory, n: int, derivative: int) -> None:
        self._trace, self._n, self._derivative = trace, n, derivative
        self.m, self.length, self._size = plan[0], plan[1], plan[2]
        self._numbers, self._middles = trace.indices(plan[3]), trace.scalars(plan[4])
        self._spans, self._points = trace.indices(plan[5]), trace.scalars(plan[7])
        self.scale = trace.at(trace.scalars(plan[6]), 0)
        self.spare = trace.aligned(scratch)
        self._places = self.spare + 1

    def table(self, axis: int, order: int = 0) -> Memory:
        """A derivative of the polynomials of each degree along one axis."""
        return self._places + self._n + (3 * axis + order) * LARGEST_SIZE

    def vectors(self, box: Value) -> Iterator[tuple[Value, Value]]:
        """Fill the tables for each vector of points. Yields its first row, and how many."""
        trace, n = self._trace, self._n
        first, rows = self._spans[2 * box], self._spans[2 * box + 1] - self._spans[2 * box]
        for done in trace.range(rows, trace.lanes):
            count = (rows - done).at_most(trace.lanes)
            load_rows(trace, self._places, self._points + (first + done) * n, count, n)
            for axis in range(n):
                offset = self._places[axis] - trace.at(self._middles, box * n + axis)
                self._recur(axis, offset * self.scale)
            yield first + done, count

    def lines(self, orders: tuple[int, ...], start: Value) -> Iterator[tuple[Value, Memory, Value]]:
        """For each choice of degrees along all axes but the last: `start` times their polynomials,
        the numbers of the terms along the last axis, and how many those are.
        """
        yield from self._lines(orders, 0, start, self._size.like(0), self._size)

    def _lines(
        self, orders: tuple[int, ...], axis: int, factor: Value, place: Value, left: Value
    ) -> Iterator[tuple[Value, Memory, Value]]:
        if axis == self._n - 1:
            yield factor, self._numbers + place * self._size, left
            return
        for degree in self._trace.range(left):
            product = factor * self.table(axis, orders[axis])[degree]
            own_place = place * self._size + degree
            yield from self._lines(orders, axis + 1, product, own_place, left - degree)

    def _recur(self, axis: int, u: Value) -> None:
        zero, one = u.like(0.0), u.like(1.0)
        tables = [self.table(axis, order) for order in range(self._derivative + 1)]
        for table, firsts in zip(tables, [(one, u), (zero, one), (zero, zero)], strict=False):
            table[0], table[1] = firsts
        twice = u * 2.0
        for j in self._trace.range(self._size - 2):
            for order, table in enumerate(tables):
                following = twice * table[j + 1] - table[j]
                if order:
                    following = following + tables[order - 1][j + 1] * (2.0 * order)
                table[j + 2] = following


@cache
def moments(n: int, dipoles: bool) -> Kernel:
    """`Steps.moments`, for a range of boxes. `_Terms`' plan goes on: weights, a result of zeros."""

    def body(trace: Trace, start: Value, stop: Value, scratch: Value, plan: Memory) -> None:
        terms = _Terms(trace, scratch, plan, n, int(dipoles))
        weights, result, m = trace.scalars(plan[8]), trace.scalars(plan[9]), terms.m
        every = partials(n, 0) + partials(n, 1) * dipoles
        for box in between(trace, start, stop):
            for first, count in terms.vectors(box):
                for t in trace.range(m):
                    out = result + (box * m + t) * terms.length
                    for slot, orders in enumerate(every):
                        terms.spare[0] = trace.zero
                        for lane in trace.range(count):
                            weight = weights[((first + lane) * m + t) * len(every) + slot]
                            trace.as_scalars(terms.spare)[lane] = weight
                        own = terms.spare[0] * terms.scale if slot else terms.spare[0]
                        last = terms.table(n - 1, orders[-1])
                        for factor, numbers, length in terms.lines(orders, own):
                            for degree in trace.range(length):
                                entry = out + numbers[degree]
                                entry[0] = entry[0] + lane_sum(factor * last[degree])

    return compile_step(body, LANES)


@cache
def evaluate(n: int, derivative: int) -> Kernel:
    """`Steps.evaluate`, for some boxes. `_Terms`' plan goes on: polynomials, numbers, total."""

    def body(trace: Trace, start: Value, stop: Value, scratch: Value, plan: Memory) -> None:
        terms = _Terms(trace, scratch, plan, n, derivative)
        polynomials, chosen = trace.scalars(plan[8]), trace.indices(plan[9])
        total, m, every = trace.scalars(plan[10]), terms.m, partials(n, derivative)
        scale = trace.zero.like(1.0)
        for _ in range(derivative):
            scale = scale * terms.scale
        for box in between(trace, start, stop):
            for first, count in terms.vectors(box):
                for t in trace.range(m):
                    own = polynomials + (chosen[box] * m + t) * terms.length
                    for orders in dict.fromkeys(every):
                        last, sums = terms.table(n - 1, orders[-1]), trace.registers(2)
                        for factor, numbers, length in terms.lines(orders, scale):
                            sums[1] = trace.zero
                            for degree in trace.range(length):
                                sums[1] = sums[1] + trace.at(own, numbers[degree]) * last[degree]
                            sums[0] = sums[0] + factor * sums[1]
                        terms.spare[0] = sums[0]
                        for lane in trace.range(count):
                            row = total + ((first + lane) * m + t) * len(every)
                            for slot in (i for i, other in enumerate(every) if other == orders):
                                row[slot] = row[slot] + trace.as_scalars(terms.spare)[lane]

    return compile_step(body, LANES)
