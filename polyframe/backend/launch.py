"""What the fused kernels of every GPU plugin share: their data layout and their grid."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polyframe.backend import sums
from polyframe.backend.arrays import (
    Array,
    check_layout,
    join,
    lift,
    same_stack,
    squared_norms,
    stack_members,
)
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion
from polyframe.formulas.arithmetic import LN2, Number
from polyframe.formulas.listing import GpuArithmetic
from polyframe.formulas.polytope import LayerSteps, cardinal
from polyframe.formulas.radial import Form, Numbers, mend_zero, phi

SUM, GRADIENT, MATRIX = range(3)

PADDING = 64
"""Kernels see the centres in whole groups of this many; the extra ones have no weight."""

_TINY = 2.0**-120
"""Squared distances start from this, so that zero has a logarithm."""

_MANY = 256
"""Each block of columns finds the distances again; past this many, plain products are faster."""

_BUSY = 1024
"""A grid with fewer blocks leaves a large GPU idle, so the centres are split between more."""


@dataclass(frozen=True)
class Variant:
    """What a kernel is compiled for.

    With phi the ``(r, k)`` matrix of a `form`, and Psi = phi * (G @ weights.mT), the modes compute
    SUM: ``phi @ weights``; GRADIENT: ``Psi @ [centres, 1]``; MATRIX: ``phi + G @ weights.mT``.
    `differences` says that squared distances may not come from inner products.
    """

    mode: int
    form: Form
    shifted: bool
    inputs: int
    outputs: int
    single: bool
    differences: bool

    @property
    def width(self) -> int:
        """The columns of a sum or gradient."""
        return self.inputs + 1 if self.mode == GRADIENT else self.outputs

    @property
    def is_wide(self) -> bool:
        """Whether there are enough columns for the tensor cores to pay."""
        return self.inputs + self.outputs > 12

    @property
    def reads(self) -> int:
        """How many numbers the kernel reads as it runs: the `Numbers`, then shift^2, or none."""
        return len(Numbers._fields) + 1 if self.shifted or self.form.fixed is None else 0

    @property
    def constants(self) -> dict[str, Any]:
        """The kernels' compile-time names."""
        sizes = {"N": self.inputs, "M": self.outputs, "WIDTH": self.width, "READS": self.reads}
        return sizes | {"MODE": self.mode, "TINY": _TINY}

    @property
    def formulas(self) -> dict[str, Callable[..., Number]]:
        """`radial` gives phi over a factor, by which `scaled` multiplies a whole sum."""
        math = GpuArithmetic(self.single)
        count = len(Numbers._fields)

        def constants(numbers: Number) -> Numbers:
            if self.form.fixed is None:
                return Numbers(*(numbers[i] for i in range(count)))
            return self.form.fixed.numbers(math.nats)

        def radial(squared: Number, numbers: Number) -> Number:
            m = squared + numbers[count] if self.shifted else squared
            formula = math, self.form, constants(numbers), m
            return mend_zero(*formula, phi(*formula), _TINY)

        def scaled(total: Number, numbers: Number) -> Number:
            return total * constants(numbers).factor

        return {"radial": radial, "scaled": scaled}


def layer_formulas(inputs: int, single: bool, backward: bool) -> dict[str, Callable[..., Number]]:
    """The `LayerSteps` that a kernel of a cascade layer needs."""
    steps = LayerSteps(GpuArithmetic(single), cardinal(inputs))
    wanted: list[Callable[..., Number]] = [steps.squares]
    if backward:
        wanted += [steps.slope, steps.by_total, steps.pulls, steps.along]
    else:
        wanted += [steps.phi, steps.common, steps.vertices]
    return {step.__name__: step for step in wanted}


@dataclass(frozen=True)
class Launcher:
    """A compiled kernel, each of whose blocks makes `rows` x `columns` of the result.

    ``launch(grid, X, G, points, weights, uses, result, r, k, padded, span)`` takes contiguous
    stacks of transposed matrices: X ``(n, r)``, G ``(m, r)``, weights ``(m, padded)``, and points
    ``(n + 2, padded)`` with the rows ``[centres, 1, |centres|^2]``. If the variant `reads`
    numbers, they start one more row of the points. Each row of `uses` says which of those four
    matrices a member takes. The grid's axes are blocks of rows within members, blocks of columns,
    and spans of centres. The result is ``(spans, members, r, width)``, or for a matrix
    ``(members, k, r)``.
    """

    rows: int
    columns: int
    launch: Callable[..., object]


class GpuBackend(Backend):
    """A backend whose kernel sums never store the query-by-centre matrix."""

    _chunk = 0.0, 0

    @abstractmethod
    def kernel(self, variant: Variant) -> Launcher:
        """Compile a variant, or find it in a cache."""

    @abstractmethod
    def contiguous(self, array: Array) -> Array:
        """The array in row-major order."""

    @abstractmethod
    def layer(self, X: Array, G: Array | None, result: Array) -> None:
        """Fill `result` with the polytope basis, or its gradient given G; all are contiguous."""

    @property
    def chunk(self) -> int:
        # Asking the driver takes longer than a small call, so an answer is kept for a moment.
        if time.monotonic() > self._chunk[0]:
            self._chunk = time.monotonic() + 0.2, min(self.free_memory() // 1024, 2**26)
        return self._chunk[1]

    def kernel_sum(self, expansion: Expansion) -> Callable[[Array], Array]:
        sizes = expansion.centres.shape[-1], expansion.weights.shape[-1]
        if expansion.radial.cutoff is not None or min(sizes) > _MANY:
            return super().kernel_sum(expansion)
        run = self._bind(SUM, expansion.radial, expansion.centres, expansion.weights)
        return lambda X: self.matmul(lift(self.xp, X), expansion.tail) + run(X, X)

    def kernel_gradient(self, expansion: Expansion) -> Callable[[Array, Array], Array]:
        generic = super().kernel_gradient
        if expansion.radial.cutoff is not None or expansion.centres.shape[-1] > _MANY:
            return generic(expansion)
        run = self._bind(GRADIENT, expansion.radial.slope, expansion.centres, expansion.weights)

        def gradient(X: Array, G: Array) -> Array:
            if self.tracked(X, G, *expansion.arrays):
                return generic(expansion)(X, G)
            found = run(X, G)
            total = found[..., -1:] + 0 * squared_norms(self.xp, X)  # spreads a NaN over its row
            return sums.gradient_from_sums(self, X, G, expansion.tail, total, found[..., :-1])

        return gradient

    def kernel_matrix(
        self, radial: Radial, centres: Array, diagonal: Array, left: Array, right: Array
    ) -> Array:
        if radial.cutoff is not None:
            return super().kernel_matrix(radial, centres, diagonal, left, right)
        matrix, k = self._bind(MATRIX, radial, centres, right)(centres, left), centres.shape[-2]
        flat = self.xp.reshape(matrix, (*matrix.shape[:-2], k * k))
        flat[..., :: k + 1] += diagonal[..., 0]
        return matrix

    def polytope_basis(self, X: Array) -> Array:
        self._is_single(X)
        result = self.xp.empty((*X.shape[:-1], 2 * X.shape[-1] + 1), dtype=X.dtype, device=X.device)
        if 0 not in X.shape:
            self.layer(self.contiguous(X), None, result)
        return result

    def polytope_gradient(self, X: Array, G: Array) -> Array:
        self._is_single(X)
        check_layout("G", G, X.dtype, X.shape[-2], 2 * X.shape[-1] + 1)
        X, G = same_stack(self.xp, X, G)
        result = self.xp.empty(X.shape, dtype=X.dtype, device=X.device)
        if 0 not in X.shape:
            self.layer(self.contiguous(X), self.contiguous(G), result)
        return result

    def _bind(
        self, mode: int, radial: Radial, centres: Array, weights: Array
    ) -> Callable[[Array, Array], Array]:
        xp, (k, n), dtype = self.xp, centres.shape[-2:], centres.dtype
        m = weights.shape[-1]
        check_layout("weights", weights, dtype, k, m)
        differences = n <= 4 or radial.needs_differences
        single = self._is_single(centres)
        variant = Variant(mode, radial.form, radial.is_shifted, n, m, single, differences)
        kernel = self.kernel(variant)
        padded = max(_blocks(k, PADDING), 1) * PADDING

        def packed(matrix: Array) -> Array:
            shape = (*matrix.shape[:-2], matrix.shape[-1], padded)
            result = xp.zeros(shape, dtype=dtype, device=self.device)
            result[..., :k] = self.detach(matrix).mT
            return result

        norms = squared_norms(xp, centres)
        points = packed(xp.concat([centres, xp.ones_like(norms), norms], axis=-1))
        if variant.reads:
            points = join(xp, [points, self._numbers(radial, padded, dtype)], axis=-2)
        bound = self.contiguous(points), packed(weights)
        columns = 1 if mode == MATRIX else _blocks(variant.width, kernel.columns)

        def run(X: Array, G: Array) -> Array:
            r = X.shape[-2]
            check_layout("X", X, dtype, r, n)
            if mode != SUM:
                check_layout("G", G, dtype, r, m)
            queries = self.contiguous(X.mT)
            arrays = queries, queries if G is X else self.contiguous(G.mT), *bound
            stack, uses = stack_members(*(array.shape[:-2] for array in arrays))
            blocks = math.prod(stack) * _blocks(r, kernel.rows)
            span = PADDING * _blocks(padded // PADDING, _blocks(_BUSY, max(blocks * columns, 1)))
            spans = _blocks(padded, span)
            shape = (*stack, k, r) if mode == MATRIX else (spans, *stack, r, variant.width)
            result = xp.empty(shape, dtype=dtype, device=self.device)
            if blocks:
                table = self.asarray(uses) if stack else self._only_member
                kernel.launch((blocks, columns, spans), *arrays, table, result, r, k, padded, span)
            if mode == MATRIX:
                return result
            return result[0, ...] if spans == 1 else xp.sum(result, axis=0)

        return run

    def _numbers(self, radial: Radial, padded: int, dtype: Any) -> Array:
        """The ``(..., 1, padded)`` row of the numbers that a variant `reads`."""
        numbers = radial.terms.numbers(LN2)
        row = np.zeros((2, padded))
        row[0, : len(numbers)] = numbers
        row[1, len(numbers)] = 1
        placed = self.asarray(row)
        return self.xp.astype(placed[:1, :] + placed[1:, :] * radial.shift**2, dtype)

    def _is_single(self, array: Array) -> bool:
        """Refuses any dtype that the kernels would misread."""
        if array.dtype not in (self.xp.float32, self.xp.float64):
            raise ValueError(f"the fused kernels take float32 or float64, not {array.dtype}")
        return bool(array.dtype == self.xp.float32)

    @cached_property
    def _only_member(self) -> Array:
        return self.asarray(stack_members((), (), (), ())[1])


def _blocks(count: int, size: int) -> int:
    return -(-count // size)
