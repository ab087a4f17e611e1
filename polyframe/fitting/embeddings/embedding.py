"""Coordinates on a manifold, in both directions."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.data import Schema
from polyframe.data.frames import on_host
from polyframe.fitting.embeddings.inverse import Inverse, as_cells
from polyframe.fitting.encoders import PlainEncoder
from polyframe.operators.base import FUNCTION, Function
from polyframe.operators.manifolds.chart import Chart
from polyframe.operators.manifolds.domain import Domain
from polyframe.storage import Floats, Integers, Nested, Number, require, stored


def labelled_columns(schema: Schema) -> list[int]:
    """The columns whose cells cannot be averaged: categories, booleans and times of day."""
    return [j for j, c in schema.special if c.kind in ("category", "boolean") or c.period]


@stored(
    "embedding",
    **FUNCTION,
    encoder=Nested(PlainEncoder, "n e"),
    scale=Floats("e", above=0),
    chart=Nested(Chart, "n=e m N"),
    labels=Floats("N c", empty=True),
    coordinates=Floats("rows m"),
    components=Integers("rows", below="N"),
    distortion=Number(least=0, finite=False),
    domain=Nested(Domain, "n"),
)
class Embedding(Function):
    """What `fit_embedding` returns: a differentiable map from n inputs to `dim` coordinates.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> t = np.linspace(0, 9, 500)
    >>> e = pf.fit_embedding(np.c_[np.cos(t), np.sin(t), t])
    >>> e.inverse(e([[-1.0, 0.0, np.pi]])).round(2) + 0
    array([[-1.  ,  0.  ,  3.14]])
    """

    def __init__(
        self,
        chart: Chart,
        *,
        encoder: PlainEncoder,
        scale: Array,
        labels: Array,
        coordinates: Array,
        components: Array,
        distortion: float,
        fit_domain: Callable[[], Domain],
        single: bool,
    ) -> None:
        """The `chart` takes features over `scale`. Its points have `labelled_columns` `labels`."""
        self._backend = chart.backend
        self._schema = encoder.schema
        self._outputs = chart.outputs
        self._flat = False
        self._single = single
        self._chart = chart
        self._encoder = encoder
        self._scale = scale
        self._labels = labels
        self._coordinates = coordinates
        self._components = components
        self._distortion = distortion
        self._fit_domain = fit_domain

    def __check__(self) -> None:
        require(self._encoder.schema == self._schema, "the encoder is of other columns")
        columns = [self._schema.columns[j] for j in labelled_columns(self._schema)]
        require(self._labels.shape[1] == len(columns), "the labels do not suit the columns")
        for column, cells in zip(columns, self._labels.T, strict=True):
            known = not column.levels or np.isin(cells, range(len(column.levels))).all()
            require(known, "a label is not a level of its column")

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self._outputs

    @property
    def domain(self) -> Domain:
        """Where the coordinates can be trusted. It is fitted when it is first used, or saved."""
        return self._domain

    @property
    def coordinates(self) -> Array:
        """``(rows, dim)``, those of the training rows."""
        return self._copy(self._coordinates)

    @property
    def components(self) -> Array:
        """``(rows,)``: each training row's connected part, numbered from the largest, 0."""
        backend = self._backend
        with backend.scope():
            return backend.holder.asarray(backend.xp.asarray(self._components, copy=True))

    @property
    def distortion(self) -> float:
        """The typical relative change of distances between neighbours; 0 for an isometry."""
        return self._distortion

    @property
    def scale(self) -> Array:
        """``(n,)``, what each column is divided by before distances are measured."""
        backend = self._backend
        with backend.scope():
            first = backend.asarray(_first_features(self._encoder))
            return self._copy(backend.xp.take(self._scale, first))

    def inverse(self, Z: Any) -> Any:
        """The ``(r, n)`` points that have ``(r, dim)`` coordinates.

        If the training table had categories or times, the result is a dictionary of its columns.
        A category, a boolean or a time of day is that of the nearest training row.
        """
        numbers = self._inverse(Z)
        columns = self._schema.columns
        if all(column.kind in ("number", "boolean") for column in columns):
            return numbers
        numbers, names = np.asarray(on_host(numbers)), self._schema.names or range(self.inputs)
        return {name: as_cells(columns[j], numbers[..., j]) for j, name in enumerate(names)}

    def __repr__(self) -> str:
        sizes = f"{self.inputs} -> {self._outputs}, {self._coordinates.shape[0]} rows"
        return f"<Embedding: {sizes}, distortion {self._distortion:.2g}, on {self._backend}>"

    def __getstate__(self) -> dict[str, Any]:
        """The domain is no cache: like a file, a copy holds it in place of the training table."""
        state = super().__getstate__() | {"_domain": self._domain}
        state.pop("_fit_domain", None)
        return state

    @cached_property
    def block_width(self) -> int:
        return self._chart.block_width

    def block_values(self, X: Array) -> Array:
        return self._backend.xp.astype(self._chart.block_values(self._features(X)), X.dtype)

    def block_jacobian(self, X: Array) -> Array:
        xp, rows = self._backend.xp, X.shape[:-1]
        J = self._chart.block_jacobian(self._features(X))
        J = xp.reshape(J, (*rows, self._outputs, self._chart.inputs)) / self._scale
        J = self._encoder.pull_back(xp, X, J)
        return xp.astype(xp.reshape(J, (*rows, self._outputs * self.inputs)), X.dtype)

    @cached_property
    def _domain(self) -> Domain:
        return self._fit_domain()

    @cached_property
    def _inverse(self) -> Inverse:
        backend, schema = self._backend, self._schema
        columns = _first_features(self._encoder)
        labelled = labelled_columns(schema)
        columns[labelled] = self._chart.inputs + np.arange(len(labelled))
        with backend.scope():
            arrays = self._scale, self._labels, backend.asarray(columns)
            return Inverse(self._chart.inverse, *arrays, self._single)

    def _features(self, X: Array) -> Array:
        return self._encoder.encode(self._backend.xp, X) / self._scale


def _first_features(encoder: PlainEncoder) -> HostArray:
    """``(n,)``, the first feature of each column."""
    return np.unique(encoder.sources, return_index=True)[1]
