"""A fitted spline, in the caller's units."""

import math
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.data import Schema
from polyframe.errors import InputError
from polyframe.fitting.encoders import PlainEncoder
from polyframe.fitting.model import MODEL, Model
from polyframe.fitting.splines.part import Part
from polyframe.fitting.splines.report import SplineReport
from polyframe.fitting.splines.rows import Rows
from polyframe.operators.base import Function, RandomFunction
from polyframe.storage import Many, Maybe, Nested, require, stored


@stored(
    "spline-model",
    **MODEL,
    encoder=Nested(PlainEncoder, "n e"),
    parts=Many(Nested(Part, "e"), least=1),
    rows=Maybe(Nested(Rows, "n e m"), host=True),
    report=Nested(SplineReport, "e m", host=True),
)
class SplineModel(Model, RandomFunction):
    """The model of a spline: an encoder, then one `Part` for each group of outputs.

    It keeps its training `rows`, unless it comes from a file of format 1.
    """

    def __init__(
        self,
        encoder: PlainEncoder,
        parts: tuple[Part, ...],
        *,
        rows: Rows | None,
        schema: Schema,
        flat: bool,
        single: bool,
        report: SplineReport,
        sample: Array | None,
    ) -> None:
        self._backend = parts[0].operator.backend
        self._encoder = encoder
        self._parts = parts
        self._rows = rows
        self._schema = schema
        self._outputs = sum(part.operator.outputs for part in parts)
        self._flat = flat
        self._single = single
        self._report = report
        self._sampled = sample

    def __check__(self) -> None:
        require(sorted(self._listed) == list(range(self._outputs)), "the parts lack some outputs")
        require(not self._stack, "a spline is no stack")

    @property
    def operator(self) -> Function:
        """The `Package` on the metric's places, if all outputs share one."""
        if len(self._parts) > 1:
            raise InputError("the outputs have different settings; use `operators`")
        return self._parts[0].operator

    @property
    def operators(self) -> dict[tuple[int, ...], Function]:
        """The `Package` of each group of outputs."""
        return {part.settings.outputs: part.operator for part in self._parts}

    @property
    def centres(self) -> Array:
        """The ``(k, n)`` places that the spline is centred on, in the caller's units."""
        backend, part = self._backend, self._parts[0]
        if self._rows is not None and not self._encoder.is_identity:
            return self._copy(backend.asarray(np.unique(self._rows.X, axis=0)))
        places, rows = part.operator.centres, part.settings.metric.rows  # type: ignore[attr-defined]
        places = backend.asarray(places)
        if part.settings.metric.is_diagonal:
            return self._copy(places / rows)
        return self._copy(backend.xp.linalg.solve(rows, places.mT).mT)

    def __repr__(self) -> str:
        return f"<Model of {', '.join(repr(part.operator) for part in self._parts)}>"

    @cached_property
    def block_width(self) -> int:
        return sum(part.operator.block_width for part in self._parts) + self._encoder.features

    def block_values(self, X: Array) -> Array:
        features = self._encode(X)
        return self._merged(X, self._joined([part.values(features) for part in self._parts], -1), 1)

    def block_vjp(self, X: Array, G: Array) -> Array:
        xp, features = self._backend.xp, self._encode(X)
        G = xp.astype(G, xp.float64, copy=False)
        total = sum(part.vjp(features, self._own(part, G)) for part in self._parts)
        total = self._encoder.pull_back(xp, X, total[..., None, :])  # type: ignore[index]
        return self._merged(X, total, 2)

    def block_jacobian(self, X: Array) -> Array:
        J = self._encoder.pull_back(self._backend.xp, X, self._jacobian(self._encode(X)))
        return self._merged(X, J, 2)

    def block_hessian(self, X: Array) -> Array:
        features = self._encode(X)
        H = self._joined([part.hessian(features) for part in self._parts], -3)
        if not self._encoder.is_identity:
            H = self._encoder.pull_back_hessian(self._backend.xp, X, self._jacobian(features), H)
        return self._merged(X, H, 3)

    def block_std(self, X: Array) -> Array:
        return self._merged(X, self._backend.xp.sqrt(self.block_variance(X)), 1)

    def block_interval(self, X: Array, coverage: float) -> Array:
        xp, features = self._backend.xp, self._encode(X)
        variance = self._joined([sum(part.variances(features)) for part in self._parts], -1)
        half = NormalDist().inv_cdf((1 + coverage) / 2) * xp.sqrt(variance)
        mean = self.block_values(X)
        return self._merged(X, xp.concat([mean - half, mean + half], axis=-1), 1)

    def block_variance(self, X: Array) -> Array:
        """The calibrated ``(..., r, m)`` variance of each output."""
        features = self._encode(X)
        return self._joined([part.variances(features)[0] for part in self._parts], -1)

    def _amplitude(self, variance: Array) -> Array:
        return 1.0

    def _encode(self, X: Array) -> Array:
        return self._encoder.encode(self._backend.xp, X)

    def _jacobian(self, features: Array) -> Array:
        return self._joined([part.jacobian(features) for part in self._parts], -2)

    @property
    def _listed(self) -> list[int]:
        """The outputs, in the order of the parts."""
        return [output for part in self._parts for output in part.settings.outputs]

    def _joined(self, pieces: list[Any], axis: int) -> Array:
        """Put the parts' results together along the axis of the outputs."""
        if len(pieces) == 1:
            return pieces[0]
        xp, order = self._backend.xp, self._backend.asarray(np.argsort(self._listed))
        return xp.take(xp.concat(pieces, axis=axis), order, axis=pieces[0].ndim + axis)

    def _own(self, part: Part, G: Array) -> Array:
        """A part's columns of G."""
        if len(self._parts) == 1:
            return G
        columns = self._backend.asarray(np.array(part.settings.outputs))
        return self._backend.xp.take(G, columns, axis=G.ndim - 1)

    def _merged(self, X: Array, result: Array, axes: int) -> Array:
        """A result with its last axes as one, in the query's dtype."""
        xp = self._backend.xp
        if axes > 1:
            result = xp.reshape(result, (*result.shape[:-axes], math.prod(result.shape[-axes:])))
        return xp.astype(result, X.dtype, copy=False)
