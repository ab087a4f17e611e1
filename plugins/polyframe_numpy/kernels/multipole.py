"""Fused kernels for the steps of the fast multipole method.

Each takes a range of work items, scratch memory, and a plan: an array of the integers that its
docstring lists, in which an array stands as its ``id``. All arrays are contiguous.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations_with_replacement
from math import nan, prod
from typing import NamedTuple

import numpy as np

from polyframe.backend.multipole.chebyshev import partials
from polyframe.backend.multipole.far import LARGEST_SIZE
from polyframe.backend.multipole.translations import PANEL
from polyframe.formulas.radial import Form
from polyframe_numpy.jit.lanes import Size, each, load_rows
from polyframe_numpy.jit.radial import Phi, spare_vectors
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace, compiled
from polyframe_numpy.jit.values import Memory, Value

_DOUBLE = np.dtype(np.float64)
_LANES = VECTOR_BYTES // 8
_NARROW = 8
"""The lanes in which near centres are gathered. Few are then wasted on a short list."""
_GATHERED = 512 // _NARROW + 1
"""Vectors of near centres that are gathered at a time, and one to spare."""
_TILE = 1024 // _LANES + 1
"""Whole vectors of phi that are taken at a time."""
_TOGETHER = 8 if VECTOR_BYTES == 256 else 3
"""Expansions that go through a panel together, with all their sums in registers."""
ROWS = 128
"""Expansions in one work item of `translate`."""

Kernel = Callable[..., None]


def _compile(body: Callable[[Trace, Value, Value, Value, Memory], None], lanes: int) -> Kernel:
    def source(trace: Trace, start: Value, stop: Value, scratch: Value, plan: Value) -> None:
        body(trace, start, stop, scratch, trace.indices(plan))

    return compiled(source, _DOUBLE, lanes)


def _between(trace: Trace, start: Value, stop: Value) -> Iterator[Value]:
    return (start + step for step in trace.range(stop - start))


def _total(vector: Value) -> Value:
    return vector.fold(Value.__add__)


def near_scratch(n: int, m: int) -> int:
    """The bytes of working memory of `near`."""
    gathered = 8 * _NARROW * _GATHERED * (n + 2 * m + 1)
    return gathered + VECTOR_BYTES * (_TILE + spare_vectors(_TILE) + 1)


@cache
def near(
    form: Form, n: int, power: int, cusp: bool, outputs: int | None, dipoles: bool, mutual: bool
) -> Kernel:
    """`Steps.near`, for a range of boxes. Lanes hold centres, so boxes may have few targets.

    If `mutual`, twins within the range share their phi, and so no two threads write to one row.

    The plan: m, spans per box, `phi_numbers`, centres, weights, X, spans, near, a result of zeros,
    and the twins if `mutual`.
    """

    def body(trace: Trace, start: Value, stop: Value, scratch: Value, plan: Memory) -> None:
        m, per_box = outputs or plan[0], plan[1]
        numbers, centres, weights, X = (trace.scalars(plan[i]) for i in range(2, 6))
        spans, lists = trace.indices(plan[6]), trace.indices(plan[7])
        result = trace.scalars(plan[8])
        phi = Phi(trace, form, numbers)
        # The long chains of phi's own operations run on whole vectors.
        wide = Trace(trace.builder, _DOUBLE, _LANES)
        wide_phi, wide_tile = Phi(wide, form, numbers, nan if cusp else None), wide.aligned(scratch)
        tile, spare = trace.as_vectors(wide_tile), wide_tile + _TILE
        memory = trace.as_vectors(spare + spare_vectors(_TILE))
        others = _Gathered(trace, memory, centres, n, weights, m, dipoles)
        per_wide = _LANES // _NARROW
        for v in trace.range(_TILE):
            wide_tile[v] = wide.zero.like(1.0)  # subnormal leftovers would be slow
        for box in _between(trace, start, stop):
            twins = None
            if mutual:
                twins = _Twins(trace.indices(plan[9]) + box * per_box, start, box, stop)
            first, rows = spans[2 * box], spans[2 * box + 1] - spans[2 * box]
            for vectors in others.fill(lists + box * per_box * 2, per_box, twins):
                group = vectors.like(_TILE * per_wide) // vectors
                for done in trace.range(rows, group):
                    count = (rows - done).at_most(group)
                    points = X + (first + done) * n
                    for row in trace.range(count):
                        x = [trace.at(points, row * n + j) for j in range(n)]
                        for v in trace.range(vectors):
                            offsets = (x[j] - others.places(j)[v] for j in range(n))
                            tile[row * vectors + v] = sum((o * o for o in offsets), phi.start)
                    wide_phi.apply(wide_tile, spare, (count * vectors + per_wide - 1) // per_wide)
                    for row in trace.range(count):
                        x = [trace.at(points, row * n + j) for j in range(n)]
                        own, own_phi = first + done + row, tile + row * vectors
                        own_weights = weights + own * m if mutual else None
                        out = result + own * m * n**power
                        others.weigh(own_phi, vectors, x, power, phi.factor, out, own_weights)
                if mutual:
                    others.give_back(vectors, phi.factor, result)

    return _compile(body, _NARROW)


class _Twins(NamedTuple):
    """A box's row of `Neighbours.twins`, and the range of boxes that this thread has."""

    row: Memory
    start: Value
    box: Value
    stop: Value

    def is_done(self, span: Value) -> Value:
        return (self.row[span] < self.box) & (self.start <= self.row[span])

    def is_shared(self, span: Value) -> Value:
        return (self.row[span] > self.box) & (self.row[span] < self.stop)


class _Gathered:
    """Near centres and their weights, copied into columns of vectors, and their own sums."""

    def __init__(
        self,
        trace: Trace,
        memory: Memory,
        centres: Memory,
        n: int,
        weights: Memory,
        m: Size,
        dipoles: bool,
    ) -> None:
        self._trace, self._n, self._m = trace, n, m
        self._dipoles, self._columns = dipoles, m * n if dipoles else m
        self._centres, self._weights = centres, weights
        self._rows = trace.as_indices(memory)
        self._memory = memory + _GATHERED

    def places(self, axis: int) -> Memory:
        return self._memory + axis * _GATHERED

    def weights(self, output: Size) -> Memory:
        return self._memory + (self._n + output) * _GATHERED

    def sums(self, output: Size) -> Memory:
        return self.weights(self._columns + output)

    def fill(self, spans: Memory, count: Value, twins: _Twins | None) -> Iterator[Value]:
        """Copy the centres in some spans, as many at a time as fit. Yields how many vectors."""
        trace, room, zero = self._trace, (_GATHERED - 1) * self._trace.lanes, count.like(0)
        span, taken, filled = (trace.variable(0) for _ in range(3))
        for _ in trace.repeat(lambda: span[0] < count):
            filled[0] = zero
            for _ in trace.repeat(lambda: (span[0] < count) & (filled[0] < room)):
                first = spans[2 * span[0]] + taken[0]
                left = spans[2 * span[0] + 1] - first
                if twins:
                    left = twins.is_done(span[0]).choose(zero, left)
                    shared = twins.is_shared(span[0])
                copied = left.at_most(room - filled[0])
                for i in trace.range(copied):
                    self._copy(filled[0] + i, first + i)
                    if twins:
                        self._rows[filled[0] + i] = shared.choose(first + i, count.like(-1))
                filled[0] = filled[0] + copied
                unfinished = copied < left
                taken[0] = unfinished.choose(taken[0] + copied, zero)
                span[0] = unfinished.choose(span[0], span[0] + 1)
            with trace.when(filled[0] > 0):
                self.filled = filled[0]
                vectors = (self.filled + trace.lanes - 1) // trace.lanes
                self._pad()
                for t in each(trace, self._m if twins else 0):
                    for v in trace.range(vectors):
                        self.sums(t)[v] = trace.zero
                yield vectors

    def weigh(
        self,
        phi: Memory,
        vectors: Value,
        x: list[Value],
        power: int,
        factor: Value | float,
        out: Memory,
        own_weights: Memory | None,
    ) -> None:
        """Add up one target's weighted phi, times each product of `power` offsets.

        Given its own weights, add it to the centres' sums too.
        """
        trace, n = self._trace, self._n
        products = list(combinations_with_replacement(range(n), power))
        for t in each(trace, self._m):
            totals = trace.registers(len(products))
            own = own_weights and trace.at(own_weights, t)
            for v in trace.range(vectors):
                value = phi[v]
                offsets = [x[j] - self.places(j)[v] for j in range(n)]
                weighted = value * self._weight(t, v, offsets)
                for slot, axes in enumerate(products):
                    totals[slot] = totals[slot] + prod((offsets[j] for j in axes), start=weighted)
                if own:
                    self.sums(t)[v] = self.sums(t)[v] + value * own
            for slot, axes in enumerate(products):
                total = _total(totals[slot] * factor)
                for place, others in enumerate(np.ndindex((n,) * power)):
                    if tuple(sorted(others)) == axes:
                        entry = out + t * n**power + place
                        entry[0] = entry[0] + total

    def give_back(self, vectors: Value, factor: Value | float, result: Memory) -> None:
        """Add the sums of the centres that came from a twin to their rows of the result."""
        trace = self._trace
        for t in each(trace, self._m):
            for v in trace.range(vectors):
                self.sums(t)[v] = self.sums(t)[v] * factor
            for slot in trace.range(self.filled):
                with trace.when(self._rows[slot] > -1):
                    entry = result + self._rows[slot] * self._m + t
                    entry[0] = entry[0] + trace.as_scalars(self.sums(t))[slot]

    def _weight(self, output: Size, v: Value, offsets: list[Value]) -> Value:
        if not self._dipoles:
            return self.weights(output)[v]
        terms = [self.weights(output * self._n + j)[v] * own for j, own in enumerate(offsets)]
        return sum(terms[1:], terms[0])

    def _copy(self, slot: Value, row: Value) -> None:
        scalars = self._trace.as_scalars
        for j in range(self._n):
            scalars(self.places(j))[slot] = self._centres[row * self._n + j]
        for t in each(self._trace, self._columns):
            scalars(self.weights(t))[slot] = self._weights[row * self._columns + t]

    def _pad(self) -> None:
        """Spare lanes repeat the first centre, with no weight."""
        trace, scalars = self._trace, self._trace.as_scalars
        with trace.when(self.filled % trace.lanes > 0):  # each column has a vector to spare
            for j in range(self._n):
                column = scalars(self.places(j))
                trace.as_vectors(column + self.filled)[0] = trace.at(column, 0)
            for t in each(trace, self._columns):
                trace.as_vectors(scalars(self.weights(t)) + self.filled)[0] = trace.zero


def translate_scratch(length: int) -> int:
    """The bytes of working memory of `translate`, for expansions of this length."""
    return 8 * (_TOGETHER * length + 2 * (ROWS + _TOGETHER)) + VECTOR_BYTES


@cache
def translate() -> Kernel:
    """`Steps.translate`, for ranges of rows of the result, which are a box and an output each.

    The plan: rows in an item, rows, m, the table's columns, the lengths of an expansion before and
    after, a matrix's panels; then expansions, table, the columns in the order of their
    matrices, a `Translation`'s entries, starts, which, signs and reach, and the total.
    """

    def body(trace: Trace, start: Value, stop: Value, scratch: Value, plan: Memory) -> None:
        step, rows, m, columns, before, after, panels = (plan[i] for i in range(7))
        expansions, table, order = trace.scalars(plan[7]), *map(trace.indices, (plan[8], plan[9]))
        matrices = trace.as_vectors(trace.scalars(plan[10]))
        starts, which = trace.indices(plan[11]), trace.indices(plan[12])
        row_signs, column_signs = trace.scalars(plan[13]), trace.scalars(plan[14])
        reach, result = trace.indices(plan[15]), trace.scalars(plan[16])
        signed = trace.as_scalars(trace.aligned(scratch))
        pairs = trace.as_indices(signed + _TOGETHER * before)
        for item in _between(trace, start, stop):
            first, last = item * step, (item * step + step).at_most(rows)
            for position in trace.range(columns):
                j = order[position]
                count = _list_pairs(trace, pairs, table + j, columns, first, last, m)
                own_reach = reach + which[j] * (after // PANEL) * 2
                own_starts = starts + which[j] * panels
                signs = trace.as_vectors(row_signs + j * before)
                for done in trace.range(count, _TOGETHER):
                    own = pairs + 2 * done
                    real = (count - done).at_most(_TOGETHER)
                    for i in trace.range(_TOGETHER):
                        source = expansions + own[2 * i.at_most(real - 1) + 1] * before
                        copy = trace.as_vectors(signed + i * before)
                        for v in trace.range(before // PANEL):
                            copy[v] = trace.as_vectors(source)[v] * signs[v]
                    for panel in trace.range(after // PANEL):
                        low, high = own_reach[2 * panel], own_reach[2 * panel + 1]
                        with trace.when(low < high):
                            entries = matrices + own_starts[panel] + low
                            sums = _panel(trace, signed + low, before, entries, high - low)
                            sign = trace.as_vectors(column_signs + j * after)[panel]
                            for i in range(_TOGETHER):
                                with trace.when(real > i):
                                    out = trace.as_vectors(result + own[2 * i] * after) + panel
                                    out[0] = out[0] + sums[i] * sign

    return _compile(body, PANEL)


def _list_pairs(
    trace: Trace, pairs: Memory, column: Memory, stride: Value, first: Value, stop: Value, m: Value
) -> Value:
    """List the rows of the result that have a source in a column of the table, each with it."""
    count, box, output = trace.variable(0), trace.variable(first // m), trace.variable(first % m)
    for i in trace.range(stop - first):
        source = column[box[0] * stride]
        pairs[2 * count[0]] = first + i
        pairs[2 * count[0] + 1] = source * m + output[0]
        count[0] = (source < 0).choose(count[0], count[0] + 1)
        more = output[0] + 1 < m
        box[0] = more.choose(box[0], box[0] + 1)
        output[0] = more.choose(output[0] + 1, m.like(0))
    return count[0]


def _panel(trace: Trace, rows: Memory, stride: Value, panel: Memory, height: Value) -> Memory:
    """Multiply `_TOGETHER` rows by one panel of a matrix."""
    sums = trace.registers(_TOGETHER)
    starts = [rows + i * stride for i in range(_TOGETHER)]
    for k in trace.range(height):
        entries = panel[k]
        for i, start in enumerate(starts):
            sums[i] = sums[i] + trace.at(start, k) * entries
    return sums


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
        for box in _between(trace, start, stop):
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
                                entry[0] = entry[0] + _total(factor * last[degree])

    return _compile(body, _LANES)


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
        for box in _between(trace, start, stop):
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

    return _compile(body, _LANES)
