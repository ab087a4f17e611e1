"""What the fused kernels of every GPU plugin share: their data layout and their grid."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from polyframe.backend import sums
from polyframe.backend.arrays import Array, lift, squared_norms, stack_members
from polyframe.backend.base import Backend
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion

SUM, GRADIENT, MATRIX = range(3)

PADDING = 64
"""Kernels see the centres in whole groups of this many; the extra ones have no weight."""

_MANY = 256
"""Each block of columns finds the distances again; past this many, plain products are faster."""

_BUSY = 1024
"""A grid with fewer blocks leaves a large GPU idle, so the centres are split between more."""


@dataclass(frozen=True)
class Variant:
    """What a kernel is compiled for.

    With phi the ``(r, k)`` matrix of `terms`, and Psi = phi * (G @ weights.mT), the modes compute
    SUM: ``phi @ weights``; GRADIENT: ``Psi @ [centres, 1]``; MATRIX: ``phi + G @ weights.mT``.
    `differences` says that squared distances may not come from inner products.
    """

    mode: int
    terms: tuple[float, float, float]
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
    def constants(self) -> dict[str, Any]:
        """The kernels' compile-time names.

        phi is FACTOR times m^(HALVES / 2), times ``log2 m + SHIFT`` if LOG. Squared distances
        start from TINY, so that zero has a logarithm.
        """
        power, log, constant = self.terms[:3]
        factor = log * math.log(2) if log else constant
        sizes = {"MODE": self.mode, "N": self.inputs, "M": self.outputs, "WIDTH": self.width}
        return sizes | {
            "HALVES": round(2 * power),
            "LOG": bool(log),
            "SHIFT": constant / factor if log else 0.0,
            "FACTOR": factor,
            "TINY": 2.0**-120,
        }


@dataclass(frozen=True)
class Kernel:
    """A compiled kernel, each of whose blocks makes `rows` x `columns` of the result.

    ``launch(grid, X, G, points, weights, uses, result, r, k, padded, span)`` takes contiguous
    stacks of transposed matrices: X ``(n, r)``, G ``(m, r)``, weights ``(m, padded)``, and points
    ``(n + 2, padded)`` with the rows ``[centres, 1, |centres|^2]``. Each row of `uses` says which
    of those four a member reads. The grid's axes are blocks of rows within members, blocks of
    columns, and spans of centres. The result is ``(spans, members, r, width)``, or for a matrix
    ``(members, k, r)``.
    """

    rows: int
    columns: int
    launch: Callable[..., object]


class GpuBackend(Backend):
    """A backend whose kernel sums never store the query-by-centre matrix."""

    _chunk = 0.0, 0

    @abstractmethod
    def kernel(self, variant: Variant) -> Kernel:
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
        result = self.xp.empty((*X.shape[:-1], 2 * X.shape[-1] + 1), dtype=X.dtype, device=X.device)
        if 0 not in X.shape:
            self.layer(self.contiguous(X), None, result)
        return result

    def polytope_gradient(self, X: Array, G: Array) -> Array:
        result = self.xp.empty(X.shape, dtype=X.dtype, device=X.device)
        if 0 not in X.shape:
            self.layer(self.contiguous(X), self.contiguous(G), result)
        return result

    def _bind(
        self, mode: int, radial: Radial, centres: Array, weights: Array
    ) -> Callable[[Array, Array], Array]:
        xp, (k, n), dtype = self.xp, centres.shape[-2:], centres.dtype
        differences = n <= 4 or radial.order == 1
        variant = Variant(
            mode, radial.terms[:3], n, weights.shape[-1], dtype == xp.float32, differences
        )
        kernel, padded = self.kernel(variant), _blocks(k, PADDING) * PADDING

        def packed(matrix: Array) -> Array:
            shape = (*matrix.shape[:-2], matrix.shape[-1], padded)
            result = xp.zeros(shape, dtype=dtype, device=self.device)
            result[..., :k] = self.detach(matrix).mT
            return result

        norms = squared_norms(xp, centres)
        bound = packed(xp.concat([centres, xp.ones_like(norms), norms], axis=-1)), packed(weights)
        columns = 1 if mode == MATRIX else _blocks(variant.width, kernel.columns)

        def run(X: Array, G: Array) -> Array:
            r, queries = X.shape[-2], self.contiguous(X.mT)
            arrays = queries, queries if G is X else self.contiguous(G.mT), *bound
            stack, uses = stack_members(*(array.shape[:-2] for array in arrays))
            blocks = math.prod(stack) * _blocks(r, kernel.rows)
            span = PADDING * _blocks(
                max(padded // PADDING, 1), _blocks(_BUSY, max(blocks * columns, 1))
            )
            spans = max(_blocks(padded, span), 1)
            shape = (*stack, k, r) if mode == MATRIX else (spans, *stack, r, variant.width)
            result = xp.empty(shape, dtype=dtype, device=self.device)
            if blocks:
                table = self.asarray(uses) if stack else self._only_member
                kernel.launch((blocks, columns, spans), *arrays, table, result, r, k, padded, span)
            if mode == MATRIX:
                return result
            return result[0, ...] if spans == 1 else xp.sum(result, axis=0)

        return run

    @cached_property
    def _only_member(self) -> Array:
        return self.asarray(stack_members((), (), (), ())[1])


def _blocks(count: int, size: int) -> int:
    return -(-count // size)
