"""Local packages, blended by a partition of unity."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import Array, Namespace, by_rows, gather
from polyframe.operators.base import FUNCTION, RandomFunction
from polyframe.operators.splines.cells import Cells
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.frame import Frame
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.spline import Spline
from polyframe.operators.splines.system import System
from polyframe.operators.splines.tail import Tail, tail_terms
from polyframe.storage import (
    Floats,
    Integers,
    Nested,
    Row,
    require,
    stored,
)

Local = Callable[[Array, Array, int], list[Array]]


@stored(
    "patches",
    members=Integers("P k", below="N", dtypes=("int32",)),
    sizes=Integers("P", least=1),
)
@dataclass(frozen=True, eq=False)
class Patches:
    """Which points each leaf's package is centred on, as host arrays.

    Attributes
    ----------
    members
        ``(P, k)`` row numbers. Past a patch's size they repeat a row, which gets no weight.
    sizes
        ``(P,)``
    """

    members: Array
    sizes: Array

    def batches(self, leaves: Array, elements: int) -> list[Array]:
        """Split the positions in `leaves` into stacks of one size, of about so many elements."""
        sizes, batches = self.sizes[leaves], []
        for size in np.unique(sizes).tolist():
            (positions,) = np.nonzero(sizes == size)
            batches += np.array_split(positions, -(-len(positions) // max(elements // size**2, 1)))
        return batches

    def stack(self, leaves: Array) -> Array:
        """The ``(s, size)`` members of patches that have one size."""
        return self.members[leaves, : self.sizes[leaves[0]]].astype(np.int64)


@stored(
    "patchwork",
    **FUNCTION,
    kernel=Nested(Kernel),
    cells=Nested(Cells, "n P"),
    centres=Floats("N n"),
    smoothing=Floats("N 1", least=0),
    amplitude=Floats("1 m", least=0, finite=False, attribute="_calibrated"),
    patches=Nested(Patches, "N P k", host=True),
    solved=Row((Floats("P k m"), Floats("P q m"), Floats("P 1 n"), Floats("P 1 1", above=0))),
)
class Patchwork(RandomFunction):
    """A spline on any number of points in few dimensions: one package for each leaf of `cells`.

    Only `load` makes one, from a file of format 1. It has two continuous derivatives wherever
    the packages do.
    """

    _kernel: Kernel
    _cells: Cells
    _centres: Array
    _smoothing: Array
    _calibrated: Array
    _patches: Patches
    _solved: tuple[Array, ...]

    def __check__(self) -> None:
        terms = tail_terms(self.inputs, self._kernel.degree)
        require(self._solved[1].shape[1] == terms, "a patchwork's tail does not suit its kernel")
        require(self._patches.sizes.max() <= self._patches.members.shape[1], "a patch is too large")

    @property
    def centres(self) -> Array:
        """``(N, n)``, those of all the patches."""
        return self._copy(self._centres)

    def __repr__(self) -> str:
        sizes = f"{len(self._patches.sizes)} patches, {self.inputs} -> {self._outputs}"
        return f"<Patchwork: {sizes}, on {self._backend}>"

    @cached_property
    def _members(self) -> Array:
        return self._backend.asarray(self._patches.members)

    def _system(self, leaves: Array) -> System:
        backend, members = self._backend, self._backend.asarray(self._patches.stack(leaves))
        centres, smoothing = (
            gather(backend.xp, a, members) for a in (self._centres, self._smoothing)
        )
        return System(Equations(backend, self._kernel, centres, smoothing))

    def block_values(self, X: Array) -> Array:
        return self._blend(X, 0, self._local_splines, self._outputs)

    def block_jacobian(self, X: Array) -> Array:
        return self._blend(X, 1, self._local_splines, self._outputs)

    def block_hessian(self, X: Array) -> Array:
        return self._blend(X, 2, self._local_splines, self._outputs)

    def block_variance(self, X: Array) -> Array:
        return self._blend(X, 0, self._local_variances, 1, self._members.shape[1])

    def _amplitude(self, variance: Array) -> Array:
        return self._calibrated

    def _local_splines(self, X: Array, leaves: Array, order: int) -> list[Array]:
        """The packages of ``(s,)`` leaves at ``(s, r, n)`` points, and `order` derivatives."""
        backend, xp = self._backend, self._backend.xp
        weights, beta, origin, diameter = (gather(xp, array, leaves) for array in self._solved)
        frame = Frame(origin, diameter, diameter)
        centres = gather(xp, self._centres, xp.astype(gather(xp, self._members, leaves), xp.int64))
        radial, tail = frame.radial(self._kernel), Tail(backend, self.inputs, self._kernel.degree)
        spline = Spline(backend, radial, tail, frame(centres), weights, beta, backend.tracked(X))
        x = frame(X)
        found = [spline.values(x)]
        if order > 0:
            found.append(spline.jacobian(x) / diameter[..., None])
        if order > 1:
            found.append(spline.hessian(x) / diameter[..., None, None] ** 2)
        return found

    def _local_variances(self, X: Array, leaves: Array, _order: int) -> list[Array]:
        """No factor is kept, so the patches are factorised again."""
        backend, xp, host = self._backend, self._backend.xp, self._backend.to_numpy(leaves)
        batches = self._patches.batches(host, 2 * backend.chunk)
        found = [
            self._system(host[batch]).variance(gather(xp, X, backend.asarray(batch)))
            for batch in batches
        ]
        return [gather(xp, xp.concat(found), backend.asarray(np.argsort(np.concatenate(batches))))]

    def _blend(self, X: Array, order: int, local: Local, m: int, setup: int = 12) -> Array:
        """A derivative of sum(bump * local) / sum(bump), as ``(..., r, m * n**order)``.

        Preparing a leaf for a block costs as much as `setup` rows.
        """
        backend, xp, n, shape = self._backend, self._backend.xp, self.inputs, X.shape[:-1]
        if 0 in shape:
            return xp.zeros((*shape, m * n**order), dtype=X.dtype, device=backend.device)
        X = xp.reshape(X, (-1, n))
        finite = xp.isfinite(X @ xp.ones((n, 1), dtype=X.dtype, device=backend.device))
        X = xp.where(finite, X, self._centres[:1, :])
        rows, leaves, counts = self._cells.cover(xp, backend.detach(X))
        rows, leaves, real = _blocks(xp, rows, leaves, counts, setup)

        def products(rows: Array, leaves: Array, real: Array) -> Array:
            points = gather(xp, X, rows)
            bump = self._cells.bumps(xp, points, leaves[:, 0], order)
            terms = _leibniz([b[:, :, None, ...] for b in bump], local(points, leaves[:, 0], order))
            flat = xp.concat([xp.reshape(a, (*rows.shape, -1)) for a in (*terms, *bump)], axis=2)
            return xp.reshape(xp.where(real[..., None], flat, 0.0), (rows.shape[0], -1))

        step = backend.chunk // ((rows.shape[1] + self._members.shape[1]) * (m + n))
        terms = by_rows(xp, products, [rows, leaves[:, None], real], step)
        groups = xp.reshape(rows, (-1,))
        sums = backend.sum_rows(xp.reshape(terms, (groups.shape[0], -1)), groups, X.shape[0])

        columns, start = [], 0
        for axes in [(width, *[n] * depth) for width in (m, 1) for depth in range(order + 1)]:
            columns.append(xp.reshape(sums[:, start : start + math.prod(axes)], (-1, *axes)))
            start += math.prod(axes)
        weighted, total = columns[: order + 1], columns[order + 1 :]
        blend: list[Array] = []
        for depth in range(order + 1):  # weighted = total * blend, solved for one more derivative
            known = _leibniz(total[: depth + 1], [*blend, 0 * weighted[depth]])[-1] if depth else 0
            blend.append((weighted[depth] - known) / total[0][(..., *[None] * depth)])
        result = xp.where(finite, xp.reshape(blend[-1], (X.shape[0], -1)), math.nan)
        return xp.reshape(result, (*shape, m * n**order))


def _leibniz(a: list[Array], b: list[Array]) -> list[Array]:
    """A product and up to two derivatives, from those of its factors."""
    found = [a[0] * b[0]]
    if len(a) > 1:
        found.append(a[0][..., None] * b[1] + a[1] * b[0][..., None])
    if len(a) > 2:
        cross = a[1][..., None] * b[1][..., None, :]
        found.append(a[0][..., None, None] * b[2] + cross + cross.mT + a[2] * b[0][..., None, None])
    return found


def _blocks(
    xp: Namespace, rows: Array, leaves: Array, counts: Array, setup: int
) -> tuple[Array, Array, Array]:
    """Arrange what `Cells.cover` finds into s equal blocks of one leaf each, to run as one stack.

    Returns ``(s, r)`` rows, ``(s,)`` leaves, and which rows are not padding.
    """
    device, ends = rows.device, xp.cumulative_sum(counts)
    starts = ends - counts
    # Padding is wasted work, and so is setting up one leaf for several blocks.
    sizes = 2 ** xp.arange(2, 9, device=device)
    size = int(
        sizes[xp.argmin(xp.sum((counts[:, None] + sizes - 1) // sizes, axis=0) * (sizes + setup))]
    )
    repeats = (counts + size - 1) // size
    before = xp.cumulative_sum(repeats) - repeats
    first = xp.repeat(starts - before * size, repeats)
    first = first + size * xp.arange(first.shape[0], device=device)
    slots = first[:, None] + xp.arange(size, device=device)
    last = xp.repeat(ends - 1, repeats)[:, None]
    return gather(xp, rows, xp.minimum(slots, last)), xp.repeat(leaves, repeats), slots <= last
