"""The base class of backends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from polyframe.backend import (
    earlier,
    hulls,
    kriging,
    memory,
    neighbours,
    polytope,
    profiles,
    solvers,
    sums,
)
from polyframe.backend.arrays import Array, Namespace
from polyframe.backend.mesh import Spread, spread
from polyframe.backend.multipole.steps import Steps
from polyframe.backend.radial import Radial
from polyframe.backend.sparse import Sliced, Sparse, sparse_gradient


class Backend:
    """An array library on one device, with a generic default for every heavy operation.

    It works as it stands for a library that follows the array API standard. A plugin overrides
    what it can do faster, and calls ``super()`` for the cases it declines. Operations leave their
    arguments unchanged unless they say otherwise.

    Parameters
    ----------
    name
        The name in the plugin's spec.
    xp
        The library's array API namespace.
    device
        Where arrays are placed, as the library's own device object.
    place
        That device as the spec's ``load`` and ``owns`` spell it; None if there is only one.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> plain = pf.Backend("plain", np, "cpu")
    >>> pf.Package([0.0, 1.0, 2.0], [0.0, 1.0, 0.0], backend=plain)([1.0]).round(6)
    array([1.])
    """

    def __init__(self, name: str, xp: Namespace, device: Any, place: str | None = None) -> None:
        self.name = name
        self.xp = xp
        self.device = device
        self.place = place

    def __str__(self) -> str:
        return self.name if self.place is None else f"{self.name}:{self.place}"

    def __repr__(self) -> str:
        return f"<Backend {self}>"

    def __copy__(self) -> "Backend":
        return self

    def __deepcopy__(self, memo: object) -> "Backend":
        return self

    # Placement

    def places(self) -> tuple[str | None, ...]:
        """Every device that this plugin can use here."""
        return (self.place,)

    def remark(self) -> str | None:
        """What users should know about this plugin here, such as why a fast path is off."""
        return None

    @property
    def holder(self) -> "Backend":
        """The backend of callers' arrays at this place.

        It is another only if their device has no float64, so that this one works on the host.
        """
        return self

    def asarray(self, array: Array) -> Array:
        """Put a NumPy array, or one of this library's, on the device. May share memory."""
        return self.xp.asarray(array, device=self.device)

    def to_numpy(self, array: Array) -> Array:
        """Bring an array to the host. May share memory."""
        return np.from_dlpack(array, device="cpu")

    def scope(self) -> AbstractContextManager[object]:
        """A context that is entered around all work on this backend."""
        return _NO_SCOPE

    def free_memory(self) -> int:
        """Bytes that can still be allocated on the device."""
        return memory.free_on_host()

    @property
    def chunk(self) -> int:
        """Elements that one temporary array should hold."""
        return 2**18

    @property
    def workers(self) -> int:
        """How many jobs `map` does at once."""
        return 1

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Do independent jobs, perhaps in threads, and give their results in order."""
        return map(function, items)

    def serial(self) -> AbstractContextManager[object]:
        """A context in which plain products are too thin to be worth the library's threads."""
        return _NO_SCOPE

    # Kernel sums

    def kernel_sum(self, expansion: sums.Expansion) -> Callable[[Array], Array]:
        """Prepare the map from ``(..., r, n)`` queries to the ``(..., r, m)`` values."""
        return sums.kernel_sum(self, expansion)

    def kernel_gradient(self, expansion: sums.Expansion) -> Callable[[Array, Array], Array]:
        """Prepare the map from queries and ``(..., r, m)`` G to the gradient of ``sum(G * f)``.

        As in `kernel_sum`, a NaN in a query makes its whole row of the result NaN. An
        override declines arrays that are `tracked`, for the generic code is differentiable.
        """
        return sums.kernel_gradient(self, expansion)

    def kernel_curvature(self, expansion: sums.Expansion) -> Callable[[Array], Array]:
        """Prepare the map from queries to the weighted sums of ``phi''(x, c) (x - c) (x - c)'``.

        They are ``(..., r, m * n * n)``; phi'' is the slope of the slope. At a centre they are NaN,
        for orders up to 2 with no shift. An override declines arrays that are `tracked`.
        """
        return partial(sums.kernel_curvature, self, expansion)

    def radial(self, radial: Radial, squared: Array) -> Array:
        """phi of each squared distance. They may be overwritten, unless they are `tracked`."""
        return radial(self.xp, squared)

    def kernel_matrix(
        self, radial: Radial, centres: Array, diagonal: Array, left: Array, right: Array
    ) -> Array:
        """Build ``phi(centres, centres) + diag(diagonal) + left @ right.mT`` in float64.

        `diagonal` is ``(..., k, 1)``; `left` and `right` are ``(..., k, q)``, and their product
        is symmetric. All four arrays have the same stack.
        """
        return sums.kernel_matrix(self, radial, centres, diagonal, left, right)

    def multipole_steps(self) -> Steps:
        """The four heavy steps of the fast multipole method. A plugin may give a subclass."""
        return Steps(self)

    def cosine(self, turns: Array) -> Array:
        """``cos(2 pi turns)`` of an untracked float64 array, which may be overwritten."""
        return self.xp.cos(2 * np.pi * turns)

    # Dense linear algebra

    def matmul(self, a: Array, b: Array) -> Array:
        """Multiply at the full precision of the dtype, whatever the library's settings."""
        return a @ b

    def cholesky(self, matrix: Array) -> solvers.Factor:
        """Factorise symmetric float64 ``(..., k, k)`` matrices, which may be overwritten.

        Raises `FactorisationError` unless all are positive definite.
        """
        return solvers.cholesky(self.xp, matrix)

    def pivoted(self, matrix: Array) -> solvers.Solver:
        """Like `cholesky`, for any square matrices. The caller checks the residual."""
        return solvers.pivoted(self.xp, matrix)

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        """Ascending eigenvalues, and eigenvectors in columns, of ``(r, n, n)`` matrices."""
        values, vectors = zip(*map(self.xp.linalg.eigh, _batches(matrices)), strict=True)
        return self.xp.concat(values), self.xp.concat(vectors)

    def eigvalsh(self, matrices: Array) -> Array:
        """Like `eigh`, without the eigenvectors."""
        return self.xp.concat([self.xp.linalg.eigvalsh(batch) for batch in _batches(matrices)])

    # Sparse matrices

    def sparse(self, starts: Array, columns: Array, entries: Array, width: int) -> Sparse:
        """Prepare products with a matrix of `width` columns, given in compressed rows.

        Row i has the `entries` from ``starts[i]`` up to ``starts[i + 1]``, in those `columns`. It
        may be empty or unsorted, and entries in one column add up. Float32 entries may multiply a
        float64 matrix, and the product is then exact to float64.
        """
        return Sliced(self, starts, columns, entries, width)

    def sparse_gradient(
        self, radial: Radial, starts: Array, columns: Array, entries: Array
    ) -> Callable[[Array], Array]:
        """Prepare the map from ``(k, n)`` points to gradients of kernel sums over listed pairs.

        Row i is that of ``sum over j of A[i, j] phi(x, points[j])`` at ``x = points[i]``. The
        square matrix A is given as for `sparse`, and is not empty.
        """
        return sparse_gradient(self, radial, starts, columns, entries)

    def spread(self, places: Array, shape: tuple[int, ...]) -> Spread:
        """Add up a cubic B-spline for each of ``(k, n)`` points on a grid of this `shape`.

        `places` are in cells, from 0 to under ``shape - 3``; a point at 0 peaks on node 1. Gives
        the grid, and the map from any other to the ``(k, n)`` gradient of their inner product.
        """
        return spread(self, places, shape)

    # Neighbours and patches

    def search(self, sample: Array) -> neighbours.Search:
        """Prepare a search for nearest neighbours among the float64 ``(N, n)`` sample.

        It maps finite ``(r, n)`` queries and a count to ``(r, count)`` int64 rows, nearest first.
        """
        return neighbours.search(self, sample)

    def earlier_search(self, points: Array) -> earlier.EarlierSearch:
        """Prepare a search for the nearest earlier points of each of ``(k, n)`` float64 ones."""
        return earlier.earlier_search(self, points)

    def kriging(
        self, radial: Radial, trend: tuple[float, ...], offsets: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Predict r targets by ordinary kriging, each from c neighbours of its own, in float64.

        Takes the neighbours' ``(r, c, n)`` offsets from the target and their ``(r, c)`` noise
        variances, infinite for one that is absent. The covariance is phi plus the sum of
        ``trend[d - 1] * (u . v)**d``. Gives ``(r, c)`` weights and the ``(r,)`` error variances.
        """
        return kriging.kriging(self, radial, trend, offsets, noise)

    def approximate_search(self, sample: Array) -> neighbours.Search:
        """Like `search`, but for speed it may miss up to 2% of the neighbours.

        That is for queries like the sample's rows. A row of the sample always finds itself.
        """
        return self.search(sample)

    def fit_hulls(self, sample: Array, queries: Array, rows: Array, slack: Array) -> hulls.Hulls:
        """Rebuild float64 ``(r, n)`` queries as affine combinations of ``(r, c)`` sample `rows`.

        The positive ``(r, c)`` `slack` sets each row's ridge; `polyframe.backend.hulls` has the
        formulas.
        """
        return hulls.fit_hulls(self, sample, queries, rows, slack)

    def smallest(self, matrix: Array, count: int) -> Array:
        """The ``(r, count)`` columns of each row's smallest entries, in ascending order."""
        return self.xp.argsort(matrix, axis=1, stable=False)[:, :count]

    def sum_rows(self, rows: Array, groups: Array, count: int) -> Array:
        """Add up ``(p, c)`` rows by their ``(p,)`` group, for `count` groups, none empty."""
        xp, order = self.xp, self.xp.argsort(groups)
        bounds = xp.searchsorted(xp.take(groups, order), xp.arange(count + 1, device=self.device))
        start, stop = bounds[:-1], bounds[1:]
        total = xp.take(rows, xp.take(order, start), axis=0)
        for step in range(1, int(xp.max(stop - start))):
            more = xp.take(rows, xp.take(order, xp.minimum(start + step, stop - 1)), axis=0)
            total = xp.where((start + step < stop)[:, None], total + more, total)
        return total

    # Cascade layers

    def polytope_layer(self, X: Array, values: Array) -> tuple[Array, polytope.PullBack]:
        """Apply the layer with ``(..., 2n + 1, m)`` values to ``(..., r, n)``; stacks broadcast.

        Gives the ``(..., r, m)`` result Y, and the map from G, of Y's shape, to the gradients of
        ``sum(G * Y)`` by X and by the values, each with Y's stack. No array is `tracked`.
        """
        return polytope.layer(self, X, values)

    def polytope_basis(self, X: Array) -> Array:
        """Map ``(..., r, n)`` to the ``(..., r, 2n + 1)`` cardinal functions of a layer."""
        return polytope.basis(self.xp, X)

    def polytope_gradient(self, X: Array, G: Array) -> Array:
        """The ``(..., r, n)`` gradient of ``sum(G * polytope_basis(X))``; the stacks are equal."""
        return polytope.gradient(self.xp, X, G)

    def interpolate(
        self, heights: Array, knots: Array, shares: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Read ``(s, c, p, K)`` heights, a share of the way from each of ``(s, p, r)`` knots on.

        Gives the ``(s, c, p, r)`` result, and the map from G, of that shape, to the gradient of
        ``sum(G * result)`` by the heights. No knot is the last.
        """
        return profiles.interpolate(self, heights, knots, shares)

    def compile_step(self, step: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
        """Speed up ``state = step(state, *arrays)``, which is called often with the same shapes.

        `step` moves no value to or from the host, and multiplies matrices only by `matmul`. The
        result may overwrite any earlier state.
        """
        return step

    # Autograd

    def tracked(self, *arrays: Array) -> bool:
        """Whether automatic differentiation is following any of the arrays."""
        return False

    def trainable(self, array: Array) -> Array:
        """The same array, which a backend that records a module makes one of its parameters."""
        return array

    def detach(self, array: Array) -> Array:
        """The same values, outside automatic differentiation."""
        return array

    def largest(self, array: Array) -> float:
        """Read back the largest element, or NaN if there is one, even from a tracked array."""
        with self.scope():
            return float(self.xp.max(array))

    def gradient(self, function: Callable[[Array], Array], array: Array) -> Array:
        """The gradient of a scalar function by the library's autograd, itself differentiable.

        The conformance suite checks automatic differentiation if a backend supplies this.
        """
        raise NotImplementedError(f"{self} has no automatic differentiation")

    def differentiable(
        self, forward: Callable[..., Array], backward: Callable[..., Array], *arrays: Array
    ) -> Array:
        """Return ``forward(*arrays)``, and teach automatic differentiation its gradients.

        ``backward(i, G, result, *arrays)`` is the gradient by ``arrays[i]``, not yet summed over
        the stack axes that were broadcast. It is itself differentiable. All arrays are matrices,
        and `forward` broadcasts over any further leading axes.
        """
        return forward(*arrays)


def _batches(matrices: Array, size: int = 8192) -> list[Array]:
    """cuSOLVER fails on much larger batches, and needs a large workspace for each matrix."""
    count = matrices.shape[0]
    return [matrices[i : min(i + size, count), ...] for i in range(0, max(count, 1), size)]


_NO_SCOPE = nullcontext()
