"""The set of points that lie on a sample's manifold."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from array_api_compat import is_dask_array

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import choose, move
from polyframe.data.frames import column_names, same_order
from polyframe.data.inputs import as_query, is_single, per_row, table, whole
from polyframe.errors import InputError
from polyframe.operators.base import Operator
from polyframe.operators.lazy import lazily
from polyframe.operators.manifolds.finders import Balls, Finder, Measure
from polyframe.operators.manifolds.neighbourhoods import Neighbourhoods
from polyframe.operators.manifolds.weight import second_moment, tabulate

_DEVIATIONS = 3
"""How far, in standard deviations of its neighbours, a point may lie along the tangent plane."""


class Domain(Operator):
    """The points around which `sample` looks like a plane of dimension `dim`.

    Parameters
    ----------
    sample
        ``(N, n)``, or ``(N,)`` for one coordinate.
    dim
        The dimension of the manifold, from 1 to n.
    radius
        The reach of a neighbourhood: a number, or one for each sample row, in which case a query
        takes that of its nearest row.
    threshold
        The least eigenvalue that counts as a direction, in units of the squared radius. By
        default, half of what a flat, dense sample gives.
    weight
        A neighbour's weight as a function of distance / radius that never rises, or the name
        "constant" (the default), "triangular", "epanechnikov" or "biweight".
    backend
        A name such as ``"torch:cuda"``. By default, the library that holds the sample.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> angle = np.linspace(0, 2 * np.pi, 400)
    >>> circle = pf.Domain(np.c_[np.cos(angle), np.sin(angle)], dim=1, radius=0.1)
    >>> circle.contains([[0.6, 0.8], [0.0, 1.08], [0.0, 0.0]])
    array([ True, False, False])
    """

    _PARTS: ClassVar[tuple[str, ...]] = (
        *Operator._PARTS,
        "_sample",
        "_dim",
        "_threshold",
        "_radii",
        "_weights",
    )

    def __init__(
        self,
        sample: Any,
        *,
        dim: int,
        radius: Any,
        threshold: float | None = None,
        weight: str | Callable[[float], Any] | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self._backend = backend = choose(backend, sample)
        xp, weights, self._feature_names = backend.xp, tabulate(weight), column_names(sample)
        same_order(sample=sample, radius=radius)
        with backend.scope():
            sample = table(sample, "sample", backend)
            rows, self._inputs = sample.shape
            self._single = is_single(backend, sample)
            self._sample = xp.astype(sample, xp.float64)
            self._dim = whole(dim, "dim", 1, self._inputs)
            if rows <= dim or not xp.any(sample != sample[:1, :]):
                raise InputError(f"`sample` needs more than {dim} distinct rows for dim={dim}")
            radii = backend.detach(per_row(radius, "radius", rows, backend))
            if backend.largest(-radii) >= 0:
                raise InputError("`radius` must be positive")
            self._radii, self._weights = radii, backend.asarray(weights)
        if threshold is None:
            threshold = second_moment(weights, dim) / 2
        if not isinstance(threshold, float | Real) or not 0 < float(threshold) < 1:
            raise InputError(
                f"`threshold` is {threshold!r}; it is in units of radius^2, so between 0 and 1"
            )
        self._threshold: float = float(threshold)

    @property
    def dim(self) -> int:
        """The dimension of the manifold."""
        return self._dim

    @property
    def threshold(self) -> float:
        """The least eigenvalue that counts towards `rank`."""
        return self._threshold

    def spectrum(self, X: Any) -> Array:
        """The ``(r, n)`` descending eigenvalues of Sigma(x) / radius^2, P2 (4).

        They are zero where no neighbour is in reach.
        """
        return self._answer(X, Neighbourhoods.spectrum, (self._inputs,))

    def rank(self, X: Any) -> Array:
        """How many eigenvalues reach the threshold, ``(r,)``. P2 asks for ``rank == dim``."""
        return self._answer(X, lambda near: self._rank(near.spectrum()), (), missing=0, detach=True)

    def score(self, X: Any) -> Array:
        """How far outside each point is, ``(r,)``: below 1 inside, and 1 at the domain's edge.

        It grows with the offset from the neighbours' tangent plane, and with the distance from
        them along it.
        """
        return self._answer(X, self._score, ())

    def contains(self, X: Any) -> Array:
        """Whether each point lies in the domain, ``(r,)``: exactly ``score(X) <= 1``."""
        return self._answer(X, self._score, (), detach=True) <= 1

    def project(self, X: Any) -> Array:
        """The ``(r, n)`` nearest points on the manifold."""

        def foot(near: Neighbourhoods) -> Array:
            return near.foot(self._dim)

        def twice(near: Neighbourhoods) -> Array:  # a far query sees the manifold less well
            return self._leave(self._finder.measure(foot(near), foot, np.nan))

        return self._answer(X, twice, (self._inputs,))

    def tangent(self, X: Any) -> Array:
        """``(r, n, dim)`` orthonormal bases; NaN where the neighbours span fewer directions."""

        def measure(near: Neighbourhoods) -> Array:
            xp, (spread, basis) = self._backend.xp, near.plane(self._dim)
            basis = self._directions(basis)
            basis = xp.where(spread[:, None, -1:] > 0, basis, xp.full_like(basis, np.nan))
            return xp.reshape(basis, (basis.shape[0], self._inputs * self._dim))

        return self._answer(X, measure, (self._inputs, self._dim))

    def __repr__(self) -> str:
        sizes = f"dimension {self._dim} in {self._inputs}, {self._sample.shape[0]} rows"
        return f"<Domain: {sizes}, on {self._backend}>"

    @cached_property
    def _finder(self) -> Finder:
        return Balls(self._backend, self._sample, self._radii, self._weights, self._dim)

    def _enter(self, X: Array) -> Array:
        """Points in the units of `_sample`."""
        return X

    def _leave(self, X: Array) -> Array:
        return X

    def _directions(self, basis: Array) -> Array:
        """An orthonormal basis in the caller's units."""
        return basis

    def _rank(self, spectrum: Array) -> Array:
        xp = self._backend.xp
        return xp.sum(xp.astype(spectrum >= self._threshold, xp.int64), axis=1, keepdims=True)

    def _score(self, near: Neighbourhoods) -> Array:
        xp, dim, threshold = self._backend.xp, self._dim, self._threshold
        spread, along, across = near.split(dim)
        squares = along**2 / (threshold + _DEVIATIONS**2 * spread)
        squared = across / threshold + xp.sum(squares, axis=1, keepdims=True)
        offset, spectrum = xp.sqrt(squared), near.spectrum()
        beside = spectrum[:, dim - 1 : min(dim + 1, self._inputs)]
        gap = xp.min(xp.abs(beside - threshold), axis=1, keepdims=True)  # to the right rank
        refused = xp.maximum(offset, 1.000001 + gap / threshold)
        return xp.where(self._rank(spectrum) == dim, offset, refused)

    def _answer(
        self,
        data: Any,
        measure: Measure,
        shape: tuple[int, ...],
        missing: float = np.nan,
        detach: bool = False,
    ) -> Array:
        """Apply `measure`, whose results are matrices, and give each row `shape`."""
        backend, xp = self._backend, self._backend.xp
        if is_dask_array(data):
            answer = partial(self._answer, measure=measure, shape=shape, missing=missing)
            return lazily(answer, self._inputs, data)
        X, source = self._read(data)
        if source.tracked(X) and not detach:
            raise InputError("`X` requires grad, but a Domain is not differentiable; detach it")
        X = move(source.detach(as_query(X, self._inputs, source.xp)), source, backend)
        with backend.scope():
            rows = xp.reshape(X, (math.prod(X.shape[:-1]), self._inputs))
            self._check_room(rows.shape[0] * math.prod(shape), xp.float64)
            result = self._finder.measure(self._enter(rows), measure, missing)
            if self._single and is_single(backend, X) and result.dtype == xp.float64:
                result = xp.astype(result, xp.float32)
            return move(xp.reshape(result, (*X.shape[:-1], *shape)), backend, source)
