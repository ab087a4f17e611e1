"""The small matrices that carry expansions between boxes. They are built on the host.

Between a box and its children they follow from the polynomials alone. `far` has the others.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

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
    panels
        ``(matrices, panels, rows, PANEL)``: each matrix, a `PANEL` of columns at a time.
    reach
        ``(matrices, panels, 2)``: the span of rows that matter in each. Others may be left out.
    """

    panels: HostArray
    which: HostArray
    row_signs: HostArray
    column_signs: HostArray
    reach: HostArray

    @classmethod
    def of(
        cls, matrices: HostArray, which: HostArray, row_signs: HostArray, column_signs: HostArray
    ) -> "Translation":
        """Lay out ``(count, rows, columns)`` matrices."""
        count, rows, columns = matrices.shape
        panels = np.zeros((count, padded(columns) // PANEL, padded(rows), PANEL))
        for number, first in enumerate(range(0, columns, PANEL)):
            panels[:, number, :rows, : columns - first] = matrices[..., first : first + PANEL]
        reach = np.tile([0, rows], (*panels.shape[:2], 1))
        return cls(panels, which, row_signs, column_signs, reach).cut(rows, columns)

    @cached_property
    def sizes(self) -> HostArray:
        """The ``(matrices, panels, rows)`` root sum of squares of each row within each panel."""
        return np.asarray(np.sqrt(np.einsum("...i,...i", self.panels, self.panels)))

    def matrix(self, number: int) -> HostArray:
        """One of the matrices, as far as any panel reaches."""
        stops = self.reach[number, :, 1]
        used = self.panels[number, : len(np.trim_zeros(stops, "b")), : stops.max()]
        return used.transpose(1, 0, 2).reshape(used.shape[1], len(used) * PANEL)

    def above(self, error: float) -> "Translation":
        """The maps without the rows of panels that are no larger than the error."""
        return replace(self, reach=_reach(self.sizes > error))

    def cut(self, rows: int, columns: int) -> "Translation":
        """The maps between shorter expansions."""
        return replace(
            self,
            row_signs=_first(self.row_signs, rows),
            column_signs=_first(self.column_signs, columns),
            reach=np.minimum(self.reach[:, : padded(columns) // PANEL], rows),
        )

    def widened(self, rows: int = 0, columns: int = 0) -> "Translation":
        """The maps between longer expansions, whose further terms they ignore, or leave at zero."""
        rows = max(rows, self.row_signs.shape[1])
        columns = max(columns, self.column_signs.shape[1])
        more_panels = padded(columns) // PANEL - self.reach.shape[1]
        longer = replace(self, reach=np.pad(self.reach, ((0, 0), (0, more_panels), (0, 0))))
        return longer.cut(rows, columns)


def _first(signs: HostArray, count: int) -> HostArray:
    kept = np.zeros((len(signs), padded(count)))
    kept[:, : min(count, signs.shape[1])] = signs[:, :count]
    return kept


def _reach(matters: HostArray) -> HostArray:
    """The spans from the first marked entry to the last, along the last axis."""
    stops = matters.shape[-1] - matters[..., ::-1].argmax(axis=-1)
    spans = np.stack([matters.argmax(axis=-1), stops], axis=-1) * matters.any(axis=-1)[..., None]
    return np.ascontiguousarray(spans)


@lru_cache(64)
def to_parent(n: int, child_size: int, parent_size: int) -> Translation:
    """Moments about a box, from those about each of its children."""
    size = max(child_size, parent_size)
    terms = chebyshev.term_count(n, child_size), chebyshev.term_count(n, parent_size)
    return _halving(n, size + -size % 4, transposed=False).cut(*terms)


@lru_cache(64)
def to_child(n: int, parent_size: int, child_size: int) -> Translation:
    """A polynomial on a box, expanded on each of its children."""
    size = max(child_size, parent_size)
    terms = chebyshev.term_count(n, parent_size), chebyshev.term_count(n, child_size)
    return _halving(n, size + -size % 4, transposed=True).cut(*terms)


@lru_cache(16)
def _halving(n: int, size: int, transposed: bool) -> Translation:
    signs = chebyshev.mirror_signs(chebyshev.degrees(n, size), chebyshev.lattice(n, 2) == 0)
    matrix = chebyshev.halving(n, size)
    matrix = matrix.T if transposed else matrix
    return Translation.of(matrix[None], np.zeros(2**n, np.int64), signs, signs).above(0)
