"""Coordinates on a manifold, in both directions."""

from functools import cached_property
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.choice import host
from polyframe.backend.neighbours import Search
from polyframe.operators.manifolds.chart import CHART, Chart
from polyframe.operators.manifolds.domain import Domain
from polyframe.storage import (
    Integers,
    Nested,
    Number,
    stored,
)


@stored(
    "embedding",
    **CHART,
    domain=Nested(Domain, "n N"),
    places=Integers("rows", below="N"),
    distortion=Number(least=0, finite=False),
)
class Embedding(Chart):
    """What `fit_embedding` returns: a differentiable map from n inputs to `dim` coordinates.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> t = np.linspace(0, 9, 500)
    >>> e = pf.fit_embedding(np.c_[np.cos(t), np.sin(t), t])
    >>> e.inverse(e([[-1.0, 0.0, np.pi]])).round(2) + 0
    array([[-1.  ,  0.  ,  3.14]])
    """

    def __init__(self, domain: Domain, *, places: Array, distortion: float, **chart: Any) -> None:
        super().__init__(domain.backend, points=domain.finder.sample, single=domain.single, **chart)
        self._domain, self._places, self._distortion = domain, places, distortion
        self._schema = domain.schema

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self._outputs

    @property
    def domain(self) -> Domain:
        """Where the coordinates can be trusted."""
        return self._domain

    @property
    def coordinates(self) -> Array:
        """``(rows, dim)``, those of the training rows."""
        return self._copy(self._of_rows(self._values))

    @property
    def components(self) -> Array:
        """``(rows,)``: each training row's connected part, numbered from the largest, 0."""
        return self._backend.holder.asarray(self._of_rows(self._parts))

    @property
    def distortion(self) -> float:
        """The typical relative change of distances between neighbours; 0 for an isometry."""
        return self._distortion

    def inverse(self, Z: Any) -> Array:
        """The ``(r, n)`` points that have ``(r, dim)`` coordinates."""
        return self._inverse(Z)

    def __repr__(self) -> str:
        sizes = f"{self.inputs} -> {self._outputs}, {self._places.shape[0]} rows"
        return f"<Embedding: {sizes}, distortion {self._distortion:.2g}, on {self._backend}>"

    @cached_property
    def _search(self) -> Search:
        return self._domain.finder.search

    @cached_property
    def _inverse(self) -> Chart:
        backend, slopes = self._backend, self._backend.to_numpy(self._slopes)
        values, vectors = host().eigh(slopes.mT @ slopes)
        # Coordinates have the points' units, so a far smaller slope marks a fold.
        inverted = (vectors / np.maximum(values, 1e-2)[:, None]) @ vectors.mT @ slopes.mT
        with backend.scope():
            return Chart(
                backend,
                points=self._values,
                values=self._points,
                slopes=backend.asarray(inverted),
                parts=self._parts,
                count=self._count,
                single=self._single,
            )

    def _of_rows(self, array: Array) -> Array:
        with self._backend.scope():
            return self._backend.xp.take(array, self._places, axis=0)
