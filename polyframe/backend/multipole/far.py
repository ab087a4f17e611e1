"""phi between distant boxes, taken as a black box (Fong and Darve, 2009), in a compressed basis.

The fields that far points make in a box span few dimensions. A singular value decomposition finds
a basis for them, in falling order of importance, and phi is interpolated in that basis on both
sides. Most entries of the resulting matrices are negligible, the more so the further apart the
boxes are. The cube's symmetries save most of the work: each basis function is even or odd along
each axis, and offsets that differ by mirroring or by a swap of axes share their values of phi.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.multipole import chebyshev
from polyframe.backend.multipole.boxes import far_offsets
from polyframe.backend.multipole.translations import Translation

LARGEST_SIZE = 28
_ROUNDING = 4e-16
"""The least error, as a share of phi's size."""
_HEADROOM = 30
"""How much more accurate the basis is than the matrices, which interpolation in it needs."""
_SLACK = 2
"""The norm of a row of a panel that is left out, over the error."""

Phi = Callable[[HostArray], HostArray]
"""Maps squared distances, which it may overwrite, to the kernel."""


@dataclass(frozen=True, eq=False)
class FarField:
    """From the moments of sources to polynomials on their far targets, in three products."""

    compress: Translation
    interact: Translation
    expand: Translation


@dataclass(frozen=True, eq=False)
class _Basis:
    """Orthonormal functions that are even or odd along each axis, in the same way.

    Attributes
    ----------
    terms
        The numbers of the Chebyshev terms with that parity.
    columns
        ``(terms, rank)`` coefficients.
    importance
        The ``(rank,)`` largest weight that each has in a far point's field.
    """

    terms: HostArray
    columns: HostArray
    importance: HostArray


class FarKernel:
    """phi between boxes of one width at each of the `far_offsets`, to about an absolute `error`.

    Offsets that pass the `widest` along some axis are left out.

    Attributes
    ----------
    by_degree
        The largest Chebyshev coefficient of each degree in a far point's field.
    """

    def __init__(self, phi: Phi, widest: tuple[int, ...], width: float, error: float) -> None:
        self.error = error
        self._widest = widest
        self._n = n = len(widest)
        self._factor = 1.0
        self._phi = phi
        self._radius = width / 2  # a box is [-1, 1]^n
        self._cuts: dict[tuple[float, int], FarField] = {}

        probes = np.array([[3.0, 0, 0], [3, 1, 1], [7, 7, 7]])[:, :n]
        fields = np.abs(self._fields(probes, LARGEST_SIZE)).max(axis=0)
        self.floor = _ROUNDING * float(fields[0])
        self.by_degree = np.zeros(LARGEST_SIZE)
        np.maximum.at(self.by_degree, chebyshev.degrees(n, LARGEST_SIZE).sum(axis=1), fields)
        self.by_degree[self.by_degree < self.floor] = 0

        error = max(error, self.floor)
        fine = max(error / _HEADROOM, self.floor / 2)
        self._size = size_for(self.by_degree, fine)
        bases = self._find_bases(fine)
        self._lay_out(bases, error)

    def scaled(self, factor: float) -> "FarKernel":
        """The kernel of ``factor * phi``. It shares these matrices."""
        other = copy(self)
        other.error, other.floor = factor * self.error, factor * self.floor
        other.by_degree, other._factor = factor * self.by_degree, factor * self._factor
        other._cuts = {}
        return other

    def within(self, error: float, size: int) -> FarField:
        """The shortest products for a larger error, between expansions of this size."""
        if (error, size) not in self._cuts:
            terms = chebyshev.term_count(self._n, size)
            unscaled = error / self._factor
            rank = int((self._importance > unscaled / 2).sum())
            expand = self._expand.cut(rank, terms)
            self._cuts[error, size] = FarField(
                self._compress.cut(terms, rank),
                self._interact.above(_SLACK * unscaled).cut(rank, rank),
                replace(expand, column_signs=self._factor * expand.column_signs),
            )
        return self._cuts[error, size]

    def _fields(self, points: HostArray, size: int) -> HostArray:
        """The ``(points, terms)`` expansions in the box of phi about each point."""
        squared = np.zeros(len(points))
        for column in points.T:
            along = ((column[:, None] - chebyshev.nodes(size)) * self._radius) ** 2
            squared = squared[..., None] + np.expand_dims(along, tuple(range(1, squared.ndim)))
        return chebyshev.coefficients(self._phi(squared))

    def _find_bases(self, error: float) -> list[_Basis]:
        """One basis for each parity. Mirroring only changes signs, so one orthant serves."""
        n, size = self._n, self._size
        parities = chebyshev.degrees(n, size) % 2
        points = _far_points(n, 24 + size**2 * 3 ** (n - 1) // 16)
        batches = np.array_split(points, 1 + len(points) * size**n // 2**16)  # for the cache
        fields = np.concatenate([self._fields(batch, size) for batch in batches])
        bases = []
        for parity in chebyshev.lattice(n, 2):
            own = np.flatnonzero((parities[1:] == parity).all(axis=1)) + 1
            left, singular, right = np.linalg.svd(fields[:, own], full_matrices=False)
            importance = singular * np.abs(left).max(axis=0, initial=0)
            kept = np.argsort(-importance)[: (importance > error).sum()]
            bases.append(_Basis(own, right[kept].T, importance[kept]))

        # The constant is a function of its own, for it may dwarf the others.
        even = bases[0]
        columns = np.pad(even.columns, ((1, 0), (1, 0)))
        columns[0, 0] = 1
        bases[0] = _Basis(np.append(0, even.terms), columns, np.append(math.inf, even.importance))
        return bases

    def _lay_out(self, bases: list[_Basis], error: float) -> None:
        """Make the three translations, with the first functions of all bases by importance."""
        ranks = [int((basis.importance > error / 2).sum()) for basis in bases]
        n, longest = self._n, max(ranks)
        importance = np.zeros((2**n, longest))
        columns = np.zeros((chebyshev.term_count(n, self._size), 2**n, longest))
        for parity, (basis, rank) in enumerate(zip(bases, ranks, strict=True)):
            importance[parity, :rank] = basis.importance[:rank]
            columns[basis.terms, parity, :rank] = basis.columns[:, :rank]
        order = np.argsort(-importance.ravel())[: sum(ranks)]
        self._importance = importance.ravel()[order]

        projection = np.take(columns.reshape(len(columns), -1), order, axis=1)
        first = np.zeros(1, np.int64)
        by_term, by_function = (np.ones((1, length)) for length in projection.shape)
        self._compress = Translation.of([projection], first, by_term, by_function)
        self._expand = Translation.of([projection.T], first, by_function, by_term)

        offsets = far_offsets(n)
        distinct, which = np.unique(np.abs(offsets), axis=0, return_inverse=True)
        interpolate = _Interpolation(self._phi, self._radius, n, self._size, bases, ranks)
        swap = cache(lambda axes: _Swap(axes, self._size, bases, columns))
        ascending = cache(lambda offset: _trimmed(interpolate(offset), error / 2))
        parities, functions = np.divmod(order, longest)

        def matrix(offset: HostArray) -> HostArray:
            if (offset > self._widest).any():
                return np.zeros((1, 1))
            blocks, own = ascending(tuple(sorted(offset))), parities
            axes = tuple(np.argsort(offset, kind="stable").tolist())
            if axes != tuple(range(n)):
                blocks, own = swap(axes)(blocks), swap(axes).parities[parities]
            length = blocks.shape[1]
            kept = functions < length
            places = (own * length + functions * kept)[: np.flatnonzero(kept)[-1] + 1]
            found: HostArray = np.take(blocks.reshape(2**n * length, -1)[places], places, axis=1)
            dropped = np.flatnonzero(~kept[: len(places)])
            found[dropped] = found[:, dropped] = 0
            return found

        signs = chebyshev.mirror_signs(chebyshev.lattice(n, 2)[parities], offsets < 0)
        matrices = map(matrix, distinct)
        self._interact = Translation.of(matrices, which.ravel(), signs, signs, _SLACK * error)


def _trimmed(blocks: HostArray, error: float) -> HostArray:
    """Shorten all bases of a ``(parities, length, parities, length)`` matrix to what matters."""
    matters = np.abs(blocks).max(axis=(0, 2)) > error
    length = np.flatnonzero(matters.any(axis=0) | matters.any(axis=1)).max(initial=0) + 1
    length += 2 if len(blocks) > 2 else 0  # a swap of axes mixes functions of equal importance
    return np.ascontiguousarray(blocks[:, :length, :, :length])


def size_for(by_degree: HostArray, error: float) -> int:
    """The size of an expansion that leaves out no coefficient above the error."""
    return max(int(np.flatnonzero(by_degree > error).max(initial=0)) + 1, 2)


class _Interpolation:
    """Maps an offset to phi's matrix in the bases, from its values on a skeleton of each box.

    Pivoting picks the skeleton in one orthant, and its mirror images complete it.
    """

    def __init__(
        self, phi: Phi, radius: float, n: int, size: int, bases: list[_Basis], ranks: list[int]
    ) -> None:
        from scipy.linalg import lu

        count = max(len(basis.importance) for basis in bases)
        candidates = np.cos(np.pi / 2 * _spread_points(n, 4 * count + 16))
        terms = chebyshev.basis(np, candidates, size)
        values = [terms[:, basis.terms] @ basis.columns for basis in bases]
        widest = max(values, key=lambda columns: columns.shape[1])
        chosen = np.argsort(lu(widest, p_indices=True)[0])[:count]

        self._from_values = np.zeros((2**n, max(ranks), count))
        for matrix, own, rank in zip(self._from_values, values, ranks, strict=True):
            matrix[:rank] = np.linalg.pinv(own[chosen])[:rank]
        mirrors = chebyshev.lattice(n, 2)
        self._by_parity = chebyshev.mirror_signs(mirrors, mirrors) / 2**n  # Hadamard's matrix
        skeleton = ((1 - 2 * mirrors)[:, None] * candidates[chosen]).reshape(-1, n) * radius
        self._skeleton, self._radius, self._phi = skeleton, radius, phi
        norms = np.sum(skeleton**2, axis=1)
        self._targets = np.column_stack([-2 * skeleton, np.ones(len(skeleton)), norms])

    def __call__(self, offset: tuple[int, ...]) -> HostArray:
        moved = self._skeleton + 2 * self._radius * np.array(offset)
        sources = np.column_stack([moved, np.sum(moved**2, axis=1), np.ones(len(moved))])
        kernel = self._phi(self._targets @ sources.T)
        level = kernel[0, 0]
        kernel -= level
        matrix = self._fit(self._fit(kernel).T)
        matrix[0, 0] += level
        return matrix.reshape(2 * self._from_values.shape[:2])

    def _fit(self, values: HostArray) -> HostArray:
        """Coefficients in the bases, from columns of values on the skeleton."""
        parities, _, count = self._from_values.shape
        split = (self._by_parity @ values.reshape(parities, -1)).reshape(parities, count, -1)
        return np.asarray((self._from_values @ split).reshape(-1, values.shape[1]))


class _Swap:
    """Maps the matrix of an ascending offset to that of the offset which these axes sort.

    The parities stay in their old order: `parities` says where each then is.
    """

    def __init__(
        self, axes: tuple[int, ...], size: int, bases: list[_Basis], columns: HostArray
    ) -> None:
        n, longest = len(axes), columns.shape[-1]
        degrees = chebyshev.degrees(n, size)
        swapped = chebyshev.term_numbers(n, size)[tuple(degrees[:, axes].T)]
        self.parities = chebyshev.lattice(n, 2)[:, axes] @ 2 ** np.arange(n)[::-1]
        self._turns = np.empty((2**n, longest, longest))
        for new, (basis, old) in enumerate(zip(bases, self.parities, strict=True)):
            self._turns[old] = columns[basis.terms, new].T @ columns[swapped[basis.terms], old]

    def __call__(self, blocks: HostArray) -> HostArray:
        count, length = blocks.shape[:2]
        turns = self._turns[:, :length, :length]
        rows = (turns @ blocks.reshape(count, length, -1)).reshape(-1, count, length)
        turned = np.empty_like(rows)
        np.matmul(rows.transpose(1, 0, 2), turns.mT, out=turned.transpose(1, 0, 2))
        return turned.reshape(blocks.shape)


def _spread_points(n: int, count: int) -> HostArray:
    """Points spread evenly in the unit cube: a Kronecker sequence."""
    return np.asarray(np.arange(1, count + 1)[:, None] * np.sqrt([2, 3, 5][:n]) % 1)


@cache
def _far_points(n: int, count: int) -> HostArray:
    """Places of far sources in the first orthant, densest where they are nearest to the box."""
    spread = _spread_points(n, count)
    distance = 3 + 4 * np.clip(1.3 * spread[:, :1] - 0.25, 0, 1) ** 3
    on_face = np.hstack([np.ones((count, 1)), spread[:, 1:] ** 1.3])
    turns = (np.arange(count)[:, None] + np.arange(n)) % n
    return np.asarray(distance * np.take_along_axis(on_face, turns, axis=1))
