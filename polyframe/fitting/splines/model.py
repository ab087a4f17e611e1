"""A fitted spline, in the caller's units."""

import math
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from polyframe.backend.arrays import Array
from polyframe.data import Dataset, Schema
from polyframe.data.frames import on_host
from polyframe.data.inputs import whole
from polyframe.data.labelled import is_xarray
from polyframe.errors import InputError
from polyframe.fitting.encoders import PlainEncoder
from polyframe.fitting.explanations import sample_rows
from polyframe.fitting.model import MODEL, Model
from polyframe.fitting.splines import refits
from polyframe.fitting.splines.bounds import Bounds
from polyframe.fitting.splines.draws import PartDraws
from polyframe.fitting.splines.grids import gridded
from polyframe.fitting.splines.part import Part
from polyframe.fitting.splines.refits import Fitted
from polyframe.fitting.splines.report import SplineReport, warn_of_outliers
from polyframe.fitting.splines.rows import Rows
from polyframe.operators.base import Function, RandomFunction
from polyframe.operators.edge import Question, answer, refuse
from polyframe.storage import Many, Maybe, Nested, Whole, carried, require, stored


@stored(
    "spline-model",
    **MODEL,
    encoder=Nested(PlainEncoder, "n e"),
    parts=Many(Nested(Part, "e"), least=1),
    rows=Maybe(Nested(Rows, "n e m"), host=True),
    report=Nested(SplineReport, "e m", host=True),
    unvalidated=Whole(default=0),
    bounds=Maybe(Nested(Bounds, "m"), default=None),
)
class SplineModel(Model, RandomFunction):
    """The model of a spline: an encoder, then one `Part` for each group of outputs.

    It keeps its training `rows`, unless it comes from a file of format 1.
    """

    _rows: Rows | None

    def __init__(
        self, fitted: Fitted, *, schema: Schema, single: bool, bounds: Bounds | None
    ) -> None:
        self._backend = backend = fitted.backend
        self._encoder = carried(fitted.rows.encoder, backend.asarray)
        self._parts = fitted.parts
        self._rows = fitted.rows
        self._unvalidated = fitted.unvalidated
        self._bounds = bounds and carried(bounds, backend.asarray)
        self._schema = schema
        self._outputs = sum(part.operator.outputs for part in fitted.parts)
        self._flat = fitted.report.flat
        self._single = single
        self._report = fitted.report
        self._sampled = backend.asarray(sample_rows(fitted.places))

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
        with backend.scope():
            if part.settings.metric.is_diagonal:
                return self._copy(places / rows)
            return self._copy(backend.xp.linalg.solve(rows, places.mT).mT)

    def grid(self, spacing: Any, region: Any = None, *, chunks: Any = None) -> Any:
        """An xarray Dataset of the outputs, called "value" if they have no names, and their "std".

        Parameters
        ----------
        spacing
            The step along each input: one for all, a list, or a dictionary by name. Dates take a
            timedelta. A category needs none, and its dimension has all its levels.
        region
            A pair of ends for each input, or a dictionary of some; a map's may be
            ``(west, east, south, north)``. By default, whole steps that cover the data.
        chunks
            Those of xarray, for a result that is computed lazily by Dask.

        Examples
        --------
        >>> import numpy as np, polyframe as pf
        >>> X = np.random.default_rng(0).random((50, 2))
        >>> grid = pf.fit_spline(X, X[:, 0] * X[:, 1]).grid(0.25)
        >>> grid["value"].dims, float(grid["value"].sel(x=0.5, y=0.5).round(2))
        (('y', 'x'), 0.25)
        """
        X = np.asarray(on_host(self.centres)) if self._rows is None else self._fitted.places
        return gridded(self, np.c_[X.min(axis=0), X.max(axis=0)], spacing, region, chunks)

    def sample(self, X: Any, count: int, seed: int = 0) -> Array:
        """``(count, *model(X).shape)`` draws of the function given the data, without the noise.

        The same seed draws the same functions, wherever they are evaluated.

        Examples
        --------
        >>> import numpy as np, polyframe as pf
        >>> model = pf.fit_spline([0, 1, 2, 3, 5, 6, 7, 8], [0, 2, 1, 3, 4, 2, 3, 1], smoothing=0)
        >>> draws = model.sample([3.0, 4.0], 100)
        >>> draws.shape, draws.std(axis=0) > 0.1
        ((100, 2), array([False,  True]))
        """
        count = whole(count, "count", 1)
        generators = np.random.default_rng(whole(seed, "seed", 0)).spawn(len(self._parts))
        with self._backend.scope():
            draws = [PartDraws(*each, count) for each in zip(self._parts, generators, strict=True)]
        shape = (count, *self.output_shape)
        compute = partial(SplineModel._block_draws, draws=draws)
        axes = ("draw", "output")[: len(shape)]
        found = answer(self, Question(compute, shape, tracking=refuse, axes=axes), X)
        if is_xarray(found):
            return found.transpose(found.dims[-len(shape)], ...)
        return array_namespace(found).moveaxis(found, -len(shape), 0)

    def with_values(self, Y: Any, *, weights: Any = None, gradients: Any = None) -> "SplineModel":
        """The model of other values at the same rows, with the same settings and factorisation.

        `weights` replace those of the fit. A model with `gradients` needs those of the new values.

        Examples
        --------
        >>> import numpy as np, polyframe as pf
        >>> x = np.linspace(0, 6, 40)
        >>> pf.fit_spline(x, np.sin(x)).with_values(np.cos(x))([np.pi]).round(3)
        array([-1.])
        """
        data, rows = refits.read_values(self._fitted, self._schema, Y, weights, gradients)
        bounds = self._bounds_for(data)
        with self._backend.scope():
            fitted = refits.with_values(self._fitted, rows, data.flat)
            model = SplineModel(fitted, schema=data.schema, single=self._single, bounds=bounds)
        warn_of_outliers(model.report)
        return model

    def update(
        self, X: Any, Y: Any, *, weights: Any = None, gradients: Any = None
    ) -> "SplineModel":
        """A new model that has these rows too, with the same settings and factorisation.

        No new row is left out as wild. `std` is calibrated again whenever the rows have grown by a
        twentieth.

        Examples
        --------
        >>> import numpy as np, polyframe as pf
        >>> x = np.linspace(0, 6, 40)
        >>> pf.fit_spline(x, np.sin(x), smoothing=0).update([9.0], [5.0])([9.0]).round(3)
        array([5.])
        """
        data, more = refits.read_rows(self._fitted, self._schema, X, Y, weights, gradients)
        bounds = self._bounds_for(data)
        with self._backend.scope():
            fitted = refits.updated(self._fitted, more, data.rows)
            return SplineModel(fitted, schema=self._schema, single=self._single, bounds=bounds)

    @property
    def _fitted(self) -> Fitted:
        if self._rows is None:
            raise InputError(
                "this model holds no training rows, since it comes from a file of format 1; fit it "
                "again, with the settings in its report"
            )
        return Fitted(self._rows, self._parts, self._report, self._unvalidated)

    def _bounds_for(self, data: Dataset) -> Bounds | None:
        """The bounds on the host, once the data is seen to keep them."""
        if self._bounds is None:
            return None
        bounds = carried(self._bounds, self._backend.to_numpy).resized(data.Y.shape[1])
        bounds.check(data)
        return bounds

    def __repr__(self) -> str:
        return f"<Model of {', '.join(repr(part.operator) for part in self._parts)}>"

    @cached_property
    def block_width(self) -> int:
        return sum(part.block_width for part in self._parts) + self._encoder.features

    def block_values(self, X: Array) -> Array:
        return self._merged(X, self._clipped(self._mean(self._encode(X))), 1)

    def block_vjp(self, X: Array, G: Array) -> Array:
        xp, features = self._backend.xp, self._encode(X)
        G = self._passed(features, xp.astype(G, xp.float64, copy=False), 0)
        total = sum(part.vjp(features, self._own(part, G)) for part in self._parts)
        total = self._encoder.pull_back(xp, X, total[..., None, :])  # type: ignore[index]
        return self._merged(X, total, 2)

    def block_jacobian(self, X: Array) -> Array:
        features = self._encode(X)
        J = self._encoder.pull_back(self._backend.xp, X, self._jacobian(features))
        return self._merged(X, self._passed(features, J, 1), 2)

    def block_hessian(self, X: Array) -> Array:
        features = self._encode(X)
        H = self._joined([part.hessian(features) for part in self._parts], -3)
        if not self._encoder.is_identity:
            H = self._encoder.pull_back_hessian(self._backend.xp, X, self._jacobian(features), H)
        return self._merged(X, self._passed(features, H, 2), 3)

    def block_std(self, X: Array) -> Array:
        return self._merged(X, self._backend.xp.sqrt(self.block_variance(X)), 1)

    def block_interval(self, X: Array, coverage: float) -> Array:
        xp, features = self._backend.xp, self._encode(X)
        variance = self._joined([sum(part.variances(features)) for part in self._parts], -1)
        half = NormalDist().inv_cdf((1 + coverage) / 2) * xp.sqrt(variance)
        mean = self._mean(features)
        ends = [self._clipped(mean - half), self._clipped(mean + half)]
        return self._merged(X, xp.concat(ends, axis=-1), 1)

    def block_variance(self, X: Array) -> Array:
        """The calibrated ``(..., r, m)`` variance of each output."""
        features = self._encode(X)
        variance = self._joined([part.variances(features)[0] for part in self._parts], -1)
        if self._bounds is None:
            return variance
        return self._bounds.variance(self._backend.xp, self._mean(features), variance)

    def _block_draws(self, X: Array, draws: list[PartDraws]) -> Array:
        """``(..., r, count * m)``"""
        xp = self._backend.xp
        features = xp.astype(self._encode(X), xp.float64, copy=False)
        features = xp.reshape(features, (math.prod(X.shape[:-1]), features.shape[-1]))
        found = self._clipped(self._joined([each(features) for each in draws], -1))
        return self._merged(X, xp.reshape(found, (*X.shape[:-1], *found.shape[1:])), 2)

    def _mean(self, features: Array) -> Array:
        """``(..., r, m)``, the spline before the bounds."""
        return self._joined([part.values(features) for part in self._parts], -1)

    def _clipped(self, values: Array) -> Array:
        return values if self._bounds is None else self._bounds.clip(self._backend.xp, values)

    def _passed(self, features: Array, derivatives: Array, axes: int) -> Array:
        """Zero the derivatives where the bounds cut. They have `axes` after that of the outputs."""
        if self._bounds is None:
            return derivatives
        passing = self._bounds.passing(self._backend.xp, self._mean(features))
        return derivatives * passing[(..., *[None] * axes)]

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
