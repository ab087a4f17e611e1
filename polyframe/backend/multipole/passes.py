"""The fast multipole method on one tree: moments go up it, and polynomials come down."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.multipole import translations
from polyframe.backend.multipole.boxes import Placement
from polyframe.backend.multipole.chebyshev import term_count
from polyframe.backend.multipole.far import LARGEST_SIZE, FarField, size_for
from polyframe.backend.multipole.levels import LevelKernels
from polyframe.backend.multipole.pairs import near_sum
from polyframe.backend.multipole.steps import Summing
from polyframe.backend.multipole.tree import Tree
from polyframe.backend.radial import Radial

_SPREAD = {1: 30.0, 2: 150.0, 3: 700.0}
"""The largest error of a sum, over that of phi times the size of a box's moments."""
_FEW_TERMS = {1: 8, 2: 5, 3: 5}
_STEEPNESS = 16
"""How many times an error grows in a derivative, on a box of unit width."""


@dataclass(frozen=True, eq=False)
class Field:
    """What the centres make of some sorted weights on the targets of a tree.

    Attributes
    ----------
    sizes, polynomials
        For each level, those of its target leaves. The size is 0 above the first far pair.
    """

    weights: Array
    sizes: list[int]
    polynomials: list[Array]


class Passes:
    """The method for one kernel and tree. Its `centres` are sorted, as weights must be."""

    def __init__(self, backend: Summing, radial: Radial, centres: Array, tree: Tree) -> None:
        self.backend, self.radial, self.tree = backend, radial, tree
        self.centres = self.sort(centres)
        self._steps = backend.multipole_steps()
        self._kernels = LevelKernels(backend, radial, tree)
        self._first = min(self._kernels.depths, default=len(tree.levels))

    def sort(self, rows: Array) -> Array:
        """Put rows that belong to the centres in the tree's order."""
        return self.backend.xp.take(rows, self.backend.asarray(self.tree.order), axis=0)

    def field(self, weights: Array, allowed: Mapping[int, HostArray]) -> Field:
        """Run both passes, so that each derivative in `allowed` has about those ``(m,)`` errors."""
        sizes, far_fields = self._plan(self._phi_errors(weights, allowed))
        compressed = {}
        for depth, moments in self._upward(weights, sizes):
            if depth in far_fields:
                each = np.arange(moments.shape[0])[:, None]
                compressed[depth] = self._steps.translate(moments, each, far_fields[depth].compress)
        return Field(weights, sizes, self._downward(compressed, sizes, far_fields))

    def sums(self, field: Field, X: Array, placement: Placement, derivative: int) -> Array:
        """The ``(r, m, n**derivative)`` sums at points that are sorted as they were placed."""
        neighbours = placement.neighbours
        total = near_sum(
            self.backend, self.radial, self.centres, field.weights, X, neighbours, derivative
        )
        for size, own, (numbers, boxes) in zip(
            field.sizes, field.polynomials, placement.leaves, strict=True
        ):
            if size and len(numbers):
                total = self._steps.evaluate(own, size, numbers, boxes, X, derivative, total)
        return total

    def _upward(self, weights: Array, sizes: list[int]) -> Iterator[tuple[int, Array]]:
        """Each depth that has a size, from the deepest, with the moments of its sources."""
        steps, n, moments = self._steps, self.tree.n, None
        for depth, level in reversed(list(enumerate(self.tree.levels))):
            if not sizes[depth]:
                break
            parts = []
            if len(level.source_leaves.spans):
                parts.append(
                    steps.moments(self.centres, weights, level.source_leaves, sizes[depth])
                )
            if len(level.children):
                upward = translations.to_parent(n, sizes[depth + 1], sizes[depth])
                parts.append(steps.translate(moments, level.children, upward))
            moments = self.backend.xp.concat(parts) if len(parts) > 1 else parts[0]
            yield depth, moments

    def _downward(
        self, compressed: dict[int, Array], sizes: list[int], far_fields: dict[int, FarField]
    ) -> list[Array]:
        """The polynomials of the targets at each depth."""
        steps, n = self._steps, self.tree.n
        polynomials: list[Array] = []
        for depth, level in enumerate(self.tree.levels):
            own = None
            if depth in far_fields:
                far = far_fields[depth]
                received = steps.translate(compressed.pop(depth), level.far, far.interact)
                own = steps.translate(received, np.arange(len(level.far))[:, None], far.expand)
            if depth and sizes[depth - 1]:
                downward = translations.to_child(n, sizes[depth - 1], sizes[depth])
                own = steps.translate(polynomials[-1], level.parents, downward, own)
            polynomials.append(own)
        return polynomials

    def _phi_errors(self, weights: Array, allowed: Mapping[int, HostArray]) -> list[float]:
        """The error that phi may have at each level, rounded down to a power of 2.

        A box's share of the error goes with the size of its moments, in which weights may cancel.
        A pass with few terms shows those sizes.
        """
        xp, n, levels = self.backend.xp, self.tree.n, self.tree.levels
        sizes = [_FEW_TERMS[n] * (depth >= self._first) for depth in range(len(levels))]
        errors, norms = [1.0] * len(levels), np.zeros(weights.shape[1])
        for depth, moments in self._upward(weights, sizes):
            squares = self.backend.to_numpy(xp.max(xp.vecdot(moments, moments), axis=0))
            # Higher moments survive where these few cancel.
            norms = np.maximum(np.sqrt(squares / term_count(n, sizes[depth])), norms / 4)
            steepness = _STEEPNESS / levels[depth].width
            load = max((norms / own).max() * steepness**d for d, own in allowed.items())
            errors[depth] = 2.0 ** -math.ceil(math.log2(_SPREAD[n] * load + 1e-150))
        return errors

    def _plan(self, errors: list[float]) -> tuple[list[int], dict[int, FarField]]:
        """The size of the expansions at each depth, and the matrices where there are far pairs."""
        kernels = self._kernels.within(errors)

        sizes, by_degree = [], np.zeros(LARGEST_SIZE)
        for depth, error in enumerate(errors):
            # On a box of half the width, the field from above has faster falling coefficients.
            by_degree = by_degree * 0.58 ** np.arange(LARGEST_SIZE)
            if depth in kernels:
                by_degree = np.maximum(by_degree, kernels[depth].by_degree)
            sizes.append(size_for(by_degree, error / 2) if depth >= self._first else 0)
        return sizes, {
            depth: kernels[depth].within(errors[depth], sizes[depth]) for depth in kernels
        }
