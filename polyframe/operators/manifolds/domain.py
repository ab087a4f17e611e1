"""The set of points that lie on a sample's manifold."""

import math
from collections.abc import Callable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import choose
from polyframe.data import Schema
from polyframe.data.frames import column_names, same_order
from polyframe.data.inputs import is_single, per_row, table, whole
from polyframe.errors import InputError
from polyframe.operators.base import OPERATOR, Operator
from polyframe.operators.edge import Question, answer, detach, refuse
from polyframe.operators.manifolds.finders import Balls, Finder, Measure, Nearest
from polyframe.operators.manifolds.neighbourhoods import Neighbourhoods
from polyframe.operators.manifolds.weight import second_moment, tabulate
from polyframe.storage import (
    Field,
    Floats,
    Number,
    Whole,
    require,
    stored,
)

_DEVIATIONS = 3
"""How far, in standard deviations of its neighbours, a point may lie along the tangent plane."""

DOMAIN: dict[str, Field] = OPERATOR | {
    "sample": Floats("N n"),
    "dim": Whole(1, "n"),
    "threshold": Number(above=0, most=1),
}
"""What every domain stores. The axis N is its sample's rows."""


@stored("domain", **DOMAIN, radii=Floats("N|1 1", above=0), weights=Floats("4097", least=0))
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
        xp = backend.xp
        weights = tabulate(weight)
        names = column_names(sample)
        same_order(sample=sample, radius=radius)
        with backend.scope():
            sample = table(sample, "sample", backend)
            rows = sample.shape[0]
            self._schema = Schema.numeric(sample.shape[1], names)
            self._single = is_single(backend, sample)
            self._sample = xp.astype(sample, xp.float64)
            self._dim = whole(dim, "dim", 1, self.inputs)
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

    def __check__(self) -> None:
        require(self._sample.shape[0] > self._dim, "a domain has too few rows for its dimension")

    @property
    def sample(self) -> Array:
        """The ``(N, n)`` rows that define it."""
        with self._backend.scope():
            return self._copy(self._leave(self._sample))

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
        return answer(self, Question(type(self).block_spectrum, (self.inputs,), tracking=refuse), X)

    def rank(self, X: Any) -> Array:
        """How many eigenvalues reach the threshold, ``(r,)``. P2 asks for ``rank == dim``."""
        return answer(self, Question(type(self).block_rank, (), tracking=detach), X)

    def score(self, X: Any) -> Array:
        """How far outside each point is, ``(r,)``: below 1 inside, and 1 at the domain's edge.

        It grows with the offset from the neighbours' tangent plane, and with the distance from
        them along it.
        """
        return answer(self, Question(type(self).block_score, (), tracking=refuse), X)

    def contains(self, X: Any) -> Array:
        """Whether each point lies in the domain, ``(r,)``: exactly ``score(X) <= 1``."""
        return answer(self, Question(type(self).block_contains, (), tracking=detach), X)

    def project(self, X: Any) -> Array:
        """The ``(r, n)`` nearest points on the manifold."""
        return answer(self, Question(type(self).block_project, (self.inputs,), tracking=refuse), X)

    def tangent(self, X: Any) -> Array:
        """``(r, n, dim)`` orthonormal bases; NaN where the neighbours span fewer directions."""
        shape = (self.inputs, self._dim)
        return answer(self, Question(type(self).block_tangent, shape, tracking=refuse), X)

    def __repr__(self) -> str:
        sizes = f"dimension {self._dim} in {self.inputs}, {self._sample.shape[0]} rows"
        return f"<Domain: {sizes}, on {self._backend}>"

    def block_spectrum(self, X: Array) -> Array:
        """``(..., r, n)``"""
        return self._measure(X, Neighbourhoods.spectrum)

    def block_rank(self, X: Array) -> Array:
        """``(..., r, 1)``"""
        return self._measure(X, lambda near: self._rank(near.spectrum()), missing=0)

    def block_score(self, X: Array) -> Array:
        """``(..., r, 1)``"""
        return self._measure(X, self._score)

    def block_contains(self, X: Array) -> Array:
        """``(..., r, 1)``"""
        return self.block_score(X) <= 1

    def block_project(self, X: Array) -> Array:
        """``(..., r, n)``"""

        def foot(near: Neighbourhoods) -> Array:
            return near.foot(self._dim)

        def twice(near: Neighbourhoods) -> Array:  # a far query sees the manifold less well
            return self._leave(self.finder.measure(foot(near), foot, np.nan))

        return self._measure(X, twice)

    def block_tangent(self, X: Array) -> Array:
        """``(..., r, n * dim)``"""
        xp = self._backend.xp

        def measure(near: Neighbourhoods) -> Array:
            spread, basis = near.plane(self._dim)
            basis = self._directions(basis)
            basis = xp.where(spread[:, None, -1:] > 0, basis, xp.full_like(basis, np.nan))
            return xp.reshape(basis, (basis.shape[0], self.inputs * self._dim))

        return self._measure(X, measure)

    @cached_property
    def finder(self) -> Finder:
        """The search for neighbourhoods, in the domain's own units."""
        with self._backend.scope():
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
        beside = spectrum[:, dim - 1 : min(dim + 1, self.inputs)]
        gap = xp.min(xp.abs(beside - threshold), axis=1, keepdims=True)  # to the right rank
        refused = xp.maximum(offset, 1.000001 + gap / threshold)
        return xp.where(self._rank(spectrum) == dim, offset, refused)

    def _measure(self, X: Array, measure: Measure, missing: float = np.nan) -> Array:
        """Apply `measure` to the neighbourhood of each row of a block."""
        xp = self._backend.xp
        rows = xp.reshape(X, (math.prod(X.shape[:-1]), self.inputs))
        result = self.finder.measure(self._enter(rows), measure, missing)
        if result.dtype == xp.float64:
            result = xp.astype(result, X.dtype, copy=False)
        return xp.reshape(result, (*X.shape[:-1], result.shape[-1]))


class ScaledDomain(Domain):
    """A domain whose neighbourhoods are the nearest rows, with each column divided by a scale."""

    _scale: Array
    _neighbours: int

    @property
    def neighbours(self) -> int:
        """The rows in a neighbourhood."""
        return self._neighbours

    @property
    def scale(self) -> Array:
        """``(n,)``, what each column is divided by."""
        return self._copy(self._scale)

    @cached_property
    def finder(self) -> Finder:
        return Nearest(self._backend, self._sample, self._neighbours)

    def _enter(self, X: Array) -> Array:
        return X / self._scale

    def _leave(self, X: Array) -> Array:
        return X * self._scale

    def _directions(self, basis: Array) -> Array:
        return self._backend.xp.linalg.qr(basis * self._scale[:, None])[0]
