"""Carrying expansions between boxes: many small matrix products."""

from functools import cache

from polyframe.backend.multipole.translations import PANEL
from polyframe_numpy.jit.tracing import VECTOR_BYTES, Trace
from polyframe_numpy.jit.values import Memory, Value
from polyframe_numpy.kernels.multipole.plans import Kernel, between, compile_step

_TOGETHER = 8 if VECTOR_BYTES == 256 else 3
"""Expansions that go through a panel together, with all their sums in registers."""
ROWS = 128
"""Expansions in one work item of `translate`."""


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
        for item in between(trace, start, stop):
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
                            for row in range(_TOGETHER):
                                with trace.when(real > row):
                                    out = trace.as_vectors(result + own[2 * row] * after) + panel
                                    out[0] = out[0] + sums[row] * sign

    return compile_step(body, PANEL)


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
