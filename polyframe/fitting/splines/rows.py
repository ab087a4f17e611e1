"""The training rows, as a fitted spline keeps them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import Dataset
from polyframe.fitting.encoders import PlainEncoder
from polyframe.storage import Floats, Integers, Maybe, Nested, Number, stored

_EVEN_PLACES = 1000


@stored(
    "spline-rows",
    encoder=Nested(PlainEncoder, "n e"),
    X=Floats("N n"),
    Y=Floats("N m"),
    weights=Floats("N", above=0),
    groups=Maybe(Integers("N")),
    numbers=Integers("N"),
    rounding=Number(least=0),
)
@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that count, on the host: ``(N, n)`` X as `Schema.read` gives it, and ``(N, m)`` Y.

    Attributes
    ----------
    numbers
        ``(N,)``, the caller's number of each row.
    rounding
        The relative precision of the type that X was given in.
    """

    encoder: PlainEncoder
    X: HostArray
    Y: HostArray
    weights: HostArray
    groups: HostArray | None
    numbers: HostArray
    rounding: float

    @classmethod
    def of(cls, data: Dataset) -> "Rows":
        """Copy a data set, whose arrays may be the caller's."""
        return cls(
            PlainEncoder.fitted(data.schema, data.X),
            data.X.copy(),
            data.Y.copy(),
            data.weights[:, 0].copy(),
            data.groups,
            np.arange(data.rows) if data.kept is None else data.kept,
            data.rounding,
        )

    def __len__(self) -> int:
        return len(self.X)

    @cached_property
    def features(self) -> HostArray:
        """``(N, e)``, the encoded X."""
        return np.asarray(self.encoder.encode(np, self.X))

    def even_places(self, features: HostArray, random: np.random.Generator) -> HostArray:
        """Features of places that lie evenly among these: on chords between random pairs.

        A place stays on its circle or sphere, and keeps the categories and flags of one end.
        """
        ends = features[random.integers(len(features), size=(2, _EVEN_PLACES))]
        if features.shape[1] > _EVEN_PLACES:
            ends = ends[:, :32]
        first, second = ends
        places = first + random.random((len(first), 1)) * (second - first)

        encoder = self.encoder
        categories = np.isin(encoder.sources, encoder.schema.categories)
        two_valued = ((first == first.min(axis=0)) | (first == first.max(axis=0))).all(axis=0)
        for block in np.flatnonzero(np.bincount(encoder.blocks) > 1):
            axes = encoder.blocks == block
            radius, reached = (np.linalg.norm(a[:, axes], axis=1) for a in (first, places))
            places[:, axes] *= (radius / (reached + 1e-300))[:, None]
        return np.where(categories | two_valued, first, places)
