"""Fused kernels for the steps of the fast multipole method.

Each takes a range of work items, scratch memory, and a plan: an array of the integers that its
docstring lists, in which an array stands as its ``id``. All arrays are contiguous.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations_with_replacement
from math import nan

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
_GATHERED = 512 // _LANES
"""Vectors of near centres that are gathered at a time."""
_TILE = 2 * _GATHERED
_TOGETHER = 8 if VECTOR_BYTES == 256 else 3
"""Expansions that go through a panel together, with all their sums in registers."""
ROWS = 128
"""Expansions in one work item of `translate`."""

Kernel = Callable[..., None]


def _compile(body: Callable[[Trace, Iterator[Value], Value, Memory], None], lanes: int) -> Kernel:
    def source(trace: Trace, start: Value, stop: Value, scratch: Value, plan: Value) -> None:
        items = (start + step for step in trace.range(stop - start))
        body(trace, items, scratch, trace.indices(plan))

    return compiled(source, _DOUBLE, lanes)


def _total(vector: Value) -> Value:
    return vector.fold(Value.__add__)


def near_scratch(n: int, m: int) -> int:
    """The bytes of working memory of `near`."""
    return VECTOR_BYTES * (_GATHERED * (n + m) + _TILE + spare_vectors(_TILE) + 1)


@cache
def near(form: Form, n: int, power: int, cusp: bool, outputs: int | None) -> Kernel:
    """`Steps.near`, for a range of boxes. Lanes hold centres, so boxes may have few targets.

    The plan: m, spans per box, `phi_numbers`, centres, weights, X, spans, near, a result of zeros.
    """

    def body(trace: Trace, boxes: Iterator[Value], scratch: Value, plan: Memory) -> None:
        m, per_box = outputs or plan[0], plan[1]
        numbers, centres, weights, X = (trace.scalars(plan[i]) for i in range(2, 6))
        spans, lists, result = (
            trace.indices(plan[6]),
            trace.indices(plan[7]),
            trace.scalars(plan[8]),
        )
        phi = Phi(trace, form, numbers, nan if cusp else None)
        tile = trace.aligned(scratch)
        spare = tile + _TILE
        gathered = spare + spare_vectors(_TILE)
        for box in boxes:
            own = lists + box * per_box * 2
            for vectors in _gather(trace, gathered, own, per_box, centres, n, weights, m):
                first, rows = spans[2 * box], spans[2 * box + 1] - spans[2 * box]
                group = vectors.like(_TILE) // vectors
                for done in trace.range(rows, group):
                    count = (rows - done).at_most(group)
                    points = X + (first + done) * n
                    for row in trace.range(count):
                        x = [trace.at(points, row * n + j) for j in range(n)]
                        for v in trace.range(vectors):
                            squared = phi.start
                            for j in range(n):
                                offset = x[j] - gathered[v + j * _GATHERED]
                                squared = squared + offset * offset
                            tile[row * vectors + v] = squared
                    phi.apply(tile, spare, count * vectors)
                    for row in trace.range(count):
                        x = [trace.at(points, row * n + j) for j in range(n)]
                        out = result + (first + done + row) * m * n**power
                        own_phi = tile + row * vectors
                        _weigh(trace, own_phi, gathered, vectors, x, m, power, phi.factor, out)

    return _compile(body, _LANES)


def _gather(
    trace: Trace,
    gathered: Memory,
    spans: Memory,
    count: Value,
    centres: Memory,
    n: int,
    weights: Memory,
    m: Size,
) -> Iterator[Value]:
    """Copy the centres in some spans, and their weights, into columns. Yields how many vectors."""
    slots, room = trace.as_scalars(gathered), _GATHERED * trace.lanes
    span, taken, filled = (trace.variable(0) for _ in range(3))
    for _ in trace.repeat(lambda: span[0] < count):
        filled[0] = count.like(0)
        for _ in trace.repeat(lambda: (span[0] < count) & (filled[0] < room)):
            first = spans[2 * span[0]] + taken[0]
            left = spans[2 * span[0] + 1] - first
            copied = left.at_most(room - filled[0])
            free = slots + filled[0]
            for i in trace.range(copied):
                for j in range(n):
                    free[i + j * room] = centres[(first + i) * n + j]
                for t in each(trace, m):
                    free[i + (n + t) * room] = weights[(first + i) * m + t]
            filled[0] = filled[0] + copied
            unfinished = copied < left
            taken[0] = unfinished.choose(taken[0] + copied, count.like(0))
            span[0] = unfinished.choose(span[0], span[0] + 1)
        with trace.when(filled[0] > 0):
            rest = slots + filled[0]  # spare lanes repeat the first centre, with no weight
            vectors = (filled[0] + trace.lanes - 1) // trace.lanes
            for i in trace.range(vectors * trace.lanes - filled[0]):
                for j in range(n):
                    rest[i + j * room] = slots[j * room]
                for t in each(trace, m):
                    rest[i + (n + t) * room] = slots[0].like(0.0)
            yield vectors


def _weigh(
    trace: Trace,
    phi: Memory,
    gathered: Memory,
    vectors: Value,
    x: list[Value],
    m: Size,
    power: int,
    factor: Value | float,
    out: Memory,
) -> None:
    """Add one target's weighted sums of phi, times each product of `power` offsets."""
    n = len(x)
    products = list(combinations_with_replacement(range(n), power))
    for t in each(trace, m):
        sums = trace.registers(len(products))
        for v in trace.range(vectors):
            weighted = phi[v] * gathered[v + (n + t) * _GATHERED]
            for slot, axes in enumerate(products):
                term = weighted
                for j in axes:
                    term = term * (x[j] - gathered[v + j * _GATHERED])
                sums[slot] = sums[slot] + term
        for slot, axes in enumerate(products):
            total = _total(sums[slot] * factor)
            for place, others in enumerate(np.ndindex((n,) * power)):
                if tuple(sorted(others)) == axes:
                    entry = out + t * n**power + place
                    entry[0] = entry[0] + total


def translate_scratch(length: int) -> int:
    """The bytes of working memory of `translate`, for expansions of this length."""
    return 8 * (_TOGETHER * length + 2 * (ROWS + _TOGETHER)) + VECTOR_BYTES


@cache
def translate() -> Kernel:
    """`Steps.translate`, for ranges of rows of the result, which are a box and an output each.

    The plan: rows in an item, rows, m, the table's columns, the lengths of an expansion before and
    after, a matrix's panels and rows; then expansions, table, the columns in the order of their
    matrices, the five arrays of a `Translation`, and a result of zeros.
    """

    def body(trace: Trace, items: Iterator[Value], scratch: Value, plan: Memory) -> None:
        step, rows, m, columns, before, after, panels, height = (plan[i] for i in range(8))
        expansions, table, order = trace.scalars(plan[8]), *map(trace.indices, (plan[9], plan[10]))
        matrices, which = trace.as_vectors(trace.scalars(plan[11])), trace.indices(plan[12])
        row_signs, column_signs = trace.scalars(plan[13]), trace.scalars(plan[14])
        reach, result = trace.indices(plan[15]), trace.scalars(plan[16])
        signed = trace.as_scalars(trace.aligned(scratch))
        pairs = trace.as_indices(signed + _TOGETHER * before)
        for item in items:
            first, stop = item * step, (item * step + step).at_most(rows)
            for position in trace.range(columns):
                j = order[position]
                count = _list_pairs(trace, pairs, table + j, columns, first, stop, m)
                own_reach = reach + which[j] * (after // PANEL) * 2
                matrix = matrices + which[j] * panels * height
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
                            entries = matrix + panel * height + low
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
def moments(n: int) -> Kernel:
    """`Steps.moments`, for a range of boxes. `_Terms`' plan goes on: weights, a result of zeros."""

    def body(trace: Trace, boxes: Iterator[Value], scratch: Value, plan: Memory) -> None:
        terms = _Terms(trace, scratch, plan, n, 0)
        weights, result, m = trace.scalars(plan[8]), trace.scalars(plan[9]), terms.m
        last = terms.table(n - 1)
        for box in boxes:
            for first, count in terms.vectors(box):
                for t in trace.range(m):
                    terms.spare[0] = trace.zero
                    for lane in trace.range(count):
                        trace.as_scalars(terms.spare)[lane] = weights[(first + lane) * m + t]
                    out = result + (box * m + t) * terms.length
                    for factor, numbers, length in terms.lines((0,) * n, terms.spare[0]):
                        for degree in trace.range(length):
                            entry = out + numbers[degree]
                            entry[0] = entry[0] + _total(factor * last[degree])

    return _compile(body, _LANES)


@cache
def evaluate(n: int, derivative: int) -> Kernel:
    """`Steps.evaluate`, for some boxes. `_Terms`' plan goes on: polynomials, numbers, total."""

    def body(trace: Trace, boxes: Iterator[Value], scratch: Value, plan: Memory) -> None:
        terms = _Terms(trace, scratch, plan, n, derivative)
        polynomials, chosen = trace.scalars(plan[8]), trace.indices(plan[9])
        total, m, every = trace.scalars(plan[10]), terms.m, partials(n, derivative)
        scale = trace.zero.like(1.0)
        for _ in range(derivative):
            scale = scale * terms.scale
        for box in boxes:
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
