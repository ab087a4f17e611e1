"""Observed gradients, as `fit_spline` takes and keeps them."""

from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import Dataset, frames
from polyframe.data.inputs import as_query
from polyframe.data.targets import read_values
from polyframe.errors import InputError
from polyframe.fitting.encoders import PlainEncoder
from polyframe.storage import Floats, require, stored


@stored(
    "spline-slopes",
    X=Floats("g n"),
    slopes=Floats("g m n", finite=False),
    weights=Floats("g", above=0),
)
@dataclass(frozen=True, eq=False)
class Slopes:
    """``(g, m, n)`` derivatives by the caller's columns at ``(g, n)`` X; NaN where not observed."""

    X: HostArray
    slopes: HostArray
    weights: HostArray

    def __check__(self) -> None:
        require(not np.isinf(self.slopes).any(), "a slope is infinite")

    @classmethod
    def read(cls, gradients: Any, X: Any, data: Dataset) -> "Slopes":
        """Check a pair of places and slopes, or slopes at the rows of X, which `data` holds."""
        schema, outputs = data.schema, data.Y.shape[1]
        is_pair = isinstance(gradients, tuple) and len(gradients) == 2
        places, given = gradients if is_pair else (X, gradients)
        frames.same_order(places=places, slopes=given)
        by_name = schema.names if set(schema.names or [None]) <= set(_labels(given)) else None
        slopes = np.array(read_values(given, "slopes", by_name), float)
        if is_pair:
            places = as_query(frames.on_host(schema.read(places, "places")[0]), schema.inputs, np)
            places = np.array(places, float).reshape(-1, schema.inputs)
        count = len(places) if is_pair else data.rows

        shape = (count, outputs, schema.inputs)
        short = [(count, *(size for size in shape[1:] if size > 1)), shape[::2] * (outputs == 1)]
        if slopes.shape not in (shape, *filter(None, short)):
            needed = shape[::2] if outputs == 1 else shape
            raise InputError(f"the slopes in `gradients` have shape {slopes.shape}; pass {needed}")
        slopes = slopes.reshape(shape)
        weights = np.ones(count)
        if not is_pair:
            places, weights = data.X.copy(), data.weights.max(axis=1)
            slopes = slopes if data.kept is None else slopes[data.kept]
        if (wrong := ~np.isfinite(places).all(axis=1) | np.isinf(slopes).any(axis=(1, 2))).any():
            raise InputError(f"row {wrong.argmax()} of `gradients` has no place, or is infinite")
        return cls(places, slopes, weights)

    def joined(self, more: "Slopes") -> "Slopes":
        """These, and then the others."""
        return Slopes(*(np.r_[pair] for pair in zip(astuple(self), astuple(more), strict=True)))

    def outputs(self, chosen: HostArray) -> "Slopes | None":
        """Those of some outputs, at the places that have any."""
        slopes = self.slopes[:, chosen]
        seen = ~np.isnan(slopes).all(axis=(1, 2))
        return Slopes(self.X[seen], slopes[seen], self.weights[seen]) if seen.any() else None

    def encoded(self, encoder: PlainEncoder) -> tuple[HostArray, HostArray]:
        """The ``(g, e)`` features, and the ``(g, m, e)`` derivatives by them.

        On a circle or the sphere, the function is taken not to change across it. A category has
        no derivative.
        """
        features = np.asarray(encoder.encode(np, self.X))
        if encoder.is_identity:
            return features, self.slopes
        eye = np.broadcast_to(np.eye(encoder.features), (len(features), *[encoder.features] * 2))
        tangents = encoder.pull_back(np, self.X, eye)  # (g, e, n), with orthogonal columns
        lengths = (tangents**2).sum(axis=1, keepdims=True)
        usable = ~np.isnan(self.slopes) & (lengths > 1e-12)
        slopes = np.where(usable, self.slopes / np.maximum(lengths, 1e-12), 0) @ tangents.mT

        columns = encoder.sources[:, None] == np.arange(self.X.shape[1])
        needs = (encoder.blocks[:, None] == encoder.blocks) @ columns  # (e, n)
        if (lonlat := encoder.schema.lonlat) and np.diff(np.isnan(self.slopes[..., lonlat])).any():
            raise InputError("pass the slopes by both longitude and latitude, or NaN for both")
        return features, np.where(~usable @ needs.T, np.nan, slopes)


class Observed(NamedTuple):
    """``(g, m, e)`` slopes by some ``(g, e)`` places, all distinct, with ``(g, e)`` weights."""

    places: HostArray
    slopes: HostArray
    weights: HostArray

    @classmethod
    def of(cls, slopes: Slopes, encoder: PlainEncoder) -> "Observed":
        """By the features, with the readings at each place averaged."""
        features, given = slopes.encoded(encoder)
        places, labels = np.unique(features, axis=0, return_inverse=True)
        weights = slopes.weights[:, None, None] * ~np.isnan(given)
        totals, sums = np.zeros((2, len(places), *given.shape[1:]))
        np.add.at(totals, labels.ravel(), weights)
        np.add.at(sums, labels.ravel(), weights * np.nan_to_num(given))
        means = sums / np.where(totals > 0, totals, np.nan)
        return cls(places, means, np.where(totals > 0, totals, 1)[:, 0])

    def mapped(self, rows: HostArray) -> "Observed":
        """By the places under a metric with these `Metric.rows`."""
        if len(rows) == 1:
            return Observed(self.places * rows, self.slopes / rows, self.weights)
        if np.diff(np.isnan(self.slopes)).any():
            raise InputError("under a matrix for `scale`, a gradient needs all its derivatives")
        return Observed(self.places @ rows.T, self.slopes @ np.linalg.inv(rows), self.weights)


def _labels(data: Any) -> tuple[Any, ...]:
    return frames.column_names(data) or ()
