"""Running the fused steps of the fast multipole method on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from polyframe.backend.arrays import HostArray, check_layout
from polyframe.backend.multipole.boxes import Boxes, Neighbours
from polyframe.backend.multipole.chebyshev import term_count, term_numbers
from polyframe.backend.multipole.steps import Steps
from polyframe.backend.multipole.translations import PANEL, Translation, padded
from polyframe.backend.multipole.tree import MAX_INPUTS
from polyframe.backend.radial import Radial
from polyframe_numpy.jit.radial import phi_numbers
from polyframe_numpy.kernels.multipole.near import near, near_scratch
from polyframe_numpy.kernels.multipole.plans import DOUBLE, Kernel
from polyframe_numpy.kernels.multipole.terms import chebyshev_scratch, evaluate, moments
from polyframe_numpy.kernels.multipole.translation import ROWS, translate, translate_scratch
from polyframe_numpy.threads import share


class FusedSteps(Steps):
    """See `Steps`."""

    def pair_cost(self, radial: Radial) -> float:
        if radial.cutoff is not None:
            return super().pair_cost(radial)
        return 16.0 if radial.form.fixed is None else 9.0 if radial.form.needs_log else 7.0

    def moments(self, centres: HostArray, weights: HostArray, boxes: Boxes, size: int) -> HostArray:
        (k, n), m = centres.shape, weights.shape[1]
        dipoles = weights.ndim == 3
        check_layout("weights", weights.reshape(k, -1), DOUBLE, k, m * (1 + n * dipoles))
        result = np.zeros((len(boxes.spans), m, padded(term_count(n, size))))
        _on_terms(moments(n, dipoles), centres, boxes, size, m, weights, result)
        return result

    def translate(
        self,
        expansions: HostArray,
        table: HostArray,
        translation: Translation,
        total: HostArray | None = None,
    ) -> HostArray:
        (count, columns), m = table.shape, expansions.shape[1]
        before, after = translation.row_signs.shape[1], translation.column_signs.shape[1]
        check_layout("expansions", expansions, DOUBLE, m, before)
        result = np.zeros((count, m, after)) if total is None else np.ascontiguousarray(total)
        check_layout("total", result, DOUBLE, m, after)
        rows = count * m
        step = min(ROWS, max(-(-rows // 4), 16))
        sizes = [step, rows, m, columns, before, after, translation.starts.shape[1]]
        arrays = [
            expansions,
            table,
            np.argsort(translation.which, kind="stable"),
            translation.entries,
            translation.starts,
            translation.which,
            translation.row_signs,
            translation.column_signs,
            translation.reach,
            result,
        ]
        entries = PANEL * np.diff(translation.reach).sum() / len(translation.reach)
        nanoseconds = rows * (1 + columns / 2) * (entries / 20 + 10)
        scratch = translate_scratch(before)
        _run(translate(), -(-rows // step), nanoseconds, scratch, sizes + arrays)
        return result

    def evaluate(
        self,
        polynomials: HostArray,
        size: int,
        numbers: HostArray,
        boxes: Boxes,
        X: HostArray,
        derivative: int,
        total: HostArray,
    ) -> HostArray:
        n, m = X.shape[1], polynomials.shape[1]
        check_layout("polynomials", polynomials, DOUBLE, m, padded(term_count(n, size)))
        check_layout("total", total, DOUBLE, m, n**derivative)
        total = np.ascontiguousarray(total)
        _on_terms(evaluate(n, derivative), X, boxes, size, m, polynomials, numbers, total)
        return total

    def near(
        self,
        radial: Radial,
        power: int,
        centres: HostArray,
        weights: HostArray,
        X: HostArray,
        neighbours: Neighbours,
    ) -> HostArray:
        (r, n), (k, m) = X.shape, weights.shape[:2]
        if radial.cutoff is not None or n > MAX_INPUTS:
            return np.asarray(super().near(radial, power, centres, weights, X, neighbours))
        check_layout("centres", centres, DOUBLE, k, n)
        dipoles = weights.ndim == 3
        columns = m * n if dipoles else m
        check_layout("weights", weights.reshape(len(weights), -1), DOUBLE, k, columns)
        check_layout("X", X, DOUBLE, r, n)
        cusp = power == 2 and radial.order <= 2
        spans, lists = neighbours.spans, neighbours.near
        twins = None if power or dipoles else neighbours.twins
        outputs = 1 if m == 1 else None
        kernel = near(radial.form, n, power, cusp, outputs, dipoles, twins is not None)
        result = np.zeros((r, m, n**power))
        numbers = phi_numbers(radial, DOUBLE)
        plan = [m, lists.shape[1], numbers, centres, weights, X, spans, lists, result]
        plan += [] if twins is None else [twins]
        some = lists[:: 1 + len(lists) // 64]
        nanoseconds = r * (0.3 + 0.05 * columns) * np.diff(some).sum() / len(some)
        _run(kernel, len(spans), nanoseconds, near_scratch(n, columns), plan)
        return result


def _on_terms(
    kernel: Kernel, points: HostArray, boxes: Boxes, size: int, m: int, *arrays: HostArray
) -> None:
    """Run a kernel on the Chebyshev terms at the points in some boxes."""
    rows, n = points.shape
    check_layout("points", points, DOUBLE, rows, n)
    terms = term_count(n, size)
    places = [boxes.middles, boxes.spans, np.array([2 / boxes.width]), points]
    plan = [m, padded(terms), size, term_numbers(n, size), *places, *arrays]
    nanoseconds = (np.diff(boxes.spans).sum() + 16 * len(boxes.spans)) * (4 + m * terms / 12)
    _run(kernel, len(boxes.spans), nanoseconds, chebyshev_scratch(n), plan)


def _run(
    kernel: Kernel,
    items: int,
    nanoseconds: float,
    scratch_bytes: int,
    plan: Sequence[object],
) -> None:
    held = [np.ascontiguousarray(e) if isinstance(e, np.ndarray) else e for e in plan]
    integers = np.array([id(e) if isinstance(e, np.ndarray) else e for e in held], np.int64)

    def work(start: int, stop: int) -> None:
        scratch = np.empty(scratch_bytes, np.uint8)
        kernel(start, stop, id(scratch), id(integers))

    share(work, items, nanoseconds)
