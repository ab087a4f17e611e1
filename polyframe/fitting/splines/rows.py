"""The training rows, as a fitted spline keeps them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.data import Dataset
from polyframe.fitting.encoders import PlainEncoder
from polyframe.fitting.splines.slopes import Slopes
from polyframe.storage import Flag, Floats, Integers, Maybe, Nested, Number, stored


@stored(
    "spline-rows",
    encoder=Nested(PlainEncoder, "n e"),
    X=Floats("N n"),
    Y=Floats("N m", finite=False),
    weights=Floats("N", above=0),
    groups=Maybe(Integers("N")),
    numbers=Integers("N"),
    rounding=Number(least=0),
    cell_weights=Maybe(Floats("N m", least=0)),
    slopes=Maybe(Nested(Slopes, "m n")),
    averaged=Flag(default=False),
)
@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that count, on the host: ``(N, n)`` X as `Schema.read` gives it, and ``(N, m)`` Y.

    Y is NaN where a cell was not observed. Only complete rows, with no `shares`, make `Sites`.

    Attributes
    ----------
    numbers
        ``(N,)``, the caller's number of each row.
    rounding
        The relative precision of the type that X was given in.
    cell_weights
        ``(N, m)``, if cells have their own. Each of the `weights` is then its row's largest.
    slopes
        Gradients that were observed as well.
    averaged
        Whether these are means of the caller's rows, which stayed in Dask's blocks.
    """

    encoder: PlainEncoder
    X: HostArray
    Y: HostArray
    weights: HostArray
    groups: HostArray | None
    numbers: HostArray
    rounding: float
    cell_weights: HostArray | None = None
    slopes: Slopes | None = None
    averaged: bool = False

    @classmethod
    def of(cls, data: Dataset, encoder: PlainEncoder | None = None) -> "Rows":
        """Copy a data set, whose arrays may be the caller's."""
        return cls(
            encoder or PlainEncoder.fitted(data.schema, data.X),
            data.X.copy(),
            data.Y.copy(),
            data.weights.max(axis=1),
            data.groups,
            np.arange(data.rows) if data.kept is None else data.kept,
            data.rounding,
            data.weights.copy() if data.weights.shape[1] > 1 else None,
        )

    def __len__(self) -> int:
        return len(self.X)

    @cached_property
    def features(self) -> HostArray:
        """``(N, e)``, the encoded X."""
        return np.asarray(self.encoder.encode(np, self.X))

    @cached_property
    def shares(self) -> HostArray | None:
        """``(N, m)``, each cell's weight over its row's, and 0 if it is missing; None for all 1."""
        shares = (~np.isnan(self.Y)).astype(float)
        if self.cell_weights is not None:
            shares *= self.cell_weights / self.weights[:, None]
        return None if np.all(shares == 1) else shares

    def restricted(self, outputs: HostArray, rows: HostArray | None = None) -> "Rows":
        """Only these outputs, and the rows that observe any of them among a mask of `rows`."""
        if rows is None and self.shares is None and len(outputs) == self.Y.shape[1]:
            return self
        Y = self.Y[:, outputs]
        kept = ~np.isnan(Y).all(axis=1) & (True if rows is None else rows)
        cells = None if self.cell_weights is None else self.cell_weights[kept][:, outputs]
        return replace(
            self,
            X=self.X[kept],
            Y=Y[kept],
            weights=self.weights[kept] if cells is None else cells.max(axis=1),
            groups=None if self.groups is None else self.groups[kept],
            numbers=self.numbers[kept],
            cell_weights=cells,
            slopes=self.slopes and self.slopes.outputs(outputs),
        )

    def joined(self, more: "Rows", first: int) -> "Rows":
        """These rows, and then others, which are numbered from `first` and form one new group."""
        cells = None
        if self.cell_weights is not None or more.cell_weights is not None:
            cells = np.r_[self.weights_by_cell(), more.weights_by_cell()]
        groups = self.groups
        if groups is not None:
            groups = np.r_[groups, np.full(len(more), groups.max() + 1)]
        slopes = self.slopes or more.slopes
        return replace(
            self,
            X=np.r_[self.X, more.X],
            Y=np.r_[self.Y, more.Y],
            weights=np.r_[self.weights, more.weights],
            groups=groups,
            numbers=np.r_[self.numbers, first + more.numbers],
            cell_weights=cells,
            slopes=self.slopes.joined(more.slopes) if self.slopes and more.slopes else slopes,
        )

    def weights_by_cell(self) -> HostArray:
        """``(N, m)``, whether or not cells have their own."""
        if self.cell_weights is not None:
            return self.cell_weights
        return np.broadcast_to(self.weights[:, None], self.Y.shape)
