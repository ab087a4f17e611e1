"""The small matrices that carry expansions between boxes. They are built on the host.

Between a box and its children they follow from the polynomials alone. `far` has the others.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.multipole import chebyshev

PANEL = 16
"""Matrices are cut short in groups of so many columns."""


def padded(count: int) -> int:
    """The length of an array that holds so many terms: whole panels, filled up with zeros."""
    return count + -count % PANEL


@dataclass(frozen=True, eq=False)
class Translation:
    """One linear map for each column of a table of boxes; mirror images share a matrix.

    Column j maps a row x to ``(x * row_signs[j]) @ matrix(which[j]) * column_signs[j]``. The signs
    are `padded`. They may be shorter than the matrices, whose other entries then do not count.

    Attributes
    ----------
    entries
        ``(any, PANEL)``: the rows of each panel of columns of each matrix, as far as they matter.
    starts
        ``(matrices, panels)``: where each panel's rows begin among the entries.
    sizes
        ``(matrices, panels, rows)``: the norm of each row of each panel.
    reach
        ``(matrices, panels, 2)``: the span of rows that matter in each. Others may be left out.
    """

    entries: HostArray
    starts: HostArray
    sizes: HostArray
    reach: HostArray
    which: HostArray
    row_signs: HostArray
    column_signs: HostArray

    @classmethod
    def of(
        cls,
        matrices: Iterable[HostArray],
        which: HostArray,
        row_signs: HostArray,
        column_signs: HostArray,
        error: float = 0.0,
    ) -> "Translation":
        """Lay out the matrices, to within an error. Rows and columns that they lack are zero."""
        rows, columns = row_signs.shape[1], column_signs.shape[1]
        sizes = np.zeros((which.max() + 1, padded(columns) // PANEL, rows))
        entries = []
        for own, matrix in zip(sizes, matrices, strict=True):
            whole = np.zeros((len(matrix), padded(matrix.shape[1])))
            whole[:, : matrix.shape[1]] = matrix
            panels = whole.reshape(len(matrix), -1, PANEL).transpose(1, 0, 2)
            own[: len(panels), : len(matrix)] = np.sqrt(np.einsum("...i,...i", panels, panels))
            own[own <= error] = 0
            stops = _reach(own > 0)[: len(panels), 1]
            entries.append(panels[np.arange(len(matrix)) < stops[:, None]])
        reach = _reach(sizes > 0)
        starts = np.cumsum(reach[..., 1]).reshape(reach.shape[:2]) - reach[..., 1]
        laid_out = np.concatenate(entries), starts, sizes, reach
        return cls(*laid_out, which, row_signs, column_signs).cut(rows, columns)

    def matrix(self, number: int) -> HostArray:
        """One of the matrices, as far as any panel reaches."""
        stops = np.trim_zeros(self.reach[number, :, 1], "b")
        matrix = np.zeros((stops.max(initial=0), len(stops), PANEL))
        for panel, (start, stop) in enumerate(zip(self.starts[number], stops, strict=False)):
            matrix[:stop, panel] = self.entries[start : start + stop]
        return matrix.reshape(len(matrix), len(stops) * PANEL)

    def above(self, error: float) -> "Translation":
        """The maps without the rows of panels that are no larger than the error."""
        return replace(self, reach=_reach(self.sizes > error))

    def cut(self, rows: int, columns: int) -> "Translation":
        """The maps between expansions of other lengths. Further terms are ignored, or left zero."""
        reach = np.zeros((len(self.reach), padded(columns) // PANEL, 2), np.int64)
        reach[:, : self.reach.shape[1]] = np.minimum(self.reach[:, : reach.shape[1]], rows)
        row_signs, column_signs = _first(self.row_signs, rows), _first(self.column_signs, columns)
        return replace(self, reach=reach, row_signs=row_signs, column_signs=column_signs)


def _first(signs: HostArray, count: int) -> HostArray:
    kept = np.zeros((len(signs), padded(count)))
    kept[:, : min(count, signs.shape[1])] = signs[:, :count]
    return kept


def _reach(matters: HostArray) -> HostArray:
    """The spans from the first marked entry to the last, along the last axis."""
    stops = matters.shape[-1] - matters[..., ::-1].argmax(axis=-1)
    spans = np.stack([matters.argmax(axis=-1), stops], axis=-1) * matters.any(
        axis=-1, keepdims=True
    )
    return np.ascontiguousarray(spans)


def to_parent(n: int, child_size: int, parent_size: int) -> Translation:
    """Moments about a box, from those about each of its children."""
    terms = chebyshev.term_count(n, child_size), chebyshev.term_count(n, parent_size)
    return _halvings(n, max(child_size, parent_size))[0].cut(*terms)


def to_child(n: int, parent_size: int, child_size: int) -> Translation:
    """A polynomial on a box, expanded on each of its children."""
    terms = chebyshev.term_count(n, parent_size), chebyshev.term_count(n, child_size)
    return _halvings(n, max(child_size, parent_size))[1].cut(*terms)


_longest: dict[int, tuple[int, list[Translation]]] = {}
"""For each number of inputs, the largest size so far and its maps, which serve all smaller ones."""


def _halvings(n: int, size: int) -> list[Translation]:
    known, maps = _longest.get(n, (0, []))
    if known < size:
        size += -size % (2 if n == 3 else 16)
        signs = chebyshev.mirror_signs(chebyshev.degrees(n, size), chebyshev.lattice(n, 2) == 0)
        matrix, which = chebyshev.halving(n, size), np.zeros(2**n, np.int64)
        maps = [Translation.of([own], which, signs, signs) for own in (matrix, matrix.T)]
        _longest[n] = size, maps
    return maps
