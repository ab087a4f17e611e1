"""Which features reach a cascade directly and which through profiles, and what those can be."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.cascades.encoding import Knots
from polyframe.fitting.cascades.features import Roles

MOST_PROFILES = 100
_ALL_PIECES, _ROWS_A_PIECE = 6144, 4
_OUTSIDE = 100.0
"""The first and the last knot lie so many spreads from the data, so that a line can go on."""
_ANCHORS = 24


@dataclass(frozen=True, eq=False)
class Profile:
    """One feature's knots.

    Attributes
    ----------
    places
        The squashed feature at each knot.
    mass
        The share of the rows at each.
    ranks
        A smoothed distribution function there; None for the levels of a category.
    """

    places: HostArray
    mass: HostArray
    ranks: HostArray | None

    def centred(self, heights: HostArray) -> HostArray:
        """``(..., knots)`` heights, less their mean over the rows."""
        return np.asarray(heights - (heights @ self.mass)[..., None])

    def smoothed(self, heights: HostArray, pieces: int, jumps: Sequence[int] = ()) -> HostArray:
        """Project heights on the cubic splines of so many pieces, with steps after some knots.

        Outside the data they go on as before, from their new ends.
        """
        x = (self.places[1:-1] - self.places[1]) / np.ptp(self.places[1:-1])
        joints = np.quantile(x, np.arange(1, pieces) / pieces)
        steps = np.greater.outer(np.arange(len(x)) + 1, np.asarray(jumps, int))
        basis = np.linalg.qr(np.c_[np.vander(x, 4), np.abs(x[:, None] - joints) ** 3, steps])[0]
        change = heights[..., 1:-1] @ basis @ basis.T - heights[..., 1:-1]
        return np.asarray(heights + np.take(change, np.arange(-1, len(x) + 1), -1, mode="clip"))


@dataclass(frozen=True, eq=False)
class Layout:
    """The features that vary, by how they are used. All is on the host.

    Attributes
    ----------
    direct
        ``(d,)``, those with no profile.
    variances
        ``(d,)``, theirs.
    profiles
        Those of the others, by feature.
    blocks
        ``(e,)``, as in `Roles`.
    """

    direct: HostArray
    variances: HostArray
    profiles: dict[int, Profile]
    knots: Knots | None
    blocks: HostArray

    @classmethod
    def fitted(cls, Z: HostArray, varied: HostArray, roles: Roles, pieces: int) -> "Layout":
        """Give a profile of at most so many `pieces` to each feature of three or more values.

        There are none if very many would have one.
        """
        chosen = []
        for j in np.flatnonzero(varied & (np.isnan(roles.steps) | roles.levels)) if pieces else ():
            if len(np.unique(Z[:, j].round(9))) > 2:
                chosen.append(int(j))
            if len(chosen) > MOST_PROFILES:
                chosen = []
                break
        pieces = min(max(len(Z) // _ROWS_A_PIECE, 8), pieces, _ALL_PIECES // max(len(chosen), 1))
        profiles = {j: _profile(Z[:, j], roles.levels[j], pieces) for j in chosen}
        knots = Knots.at({j: own.places for j, own in profiles.items()}) if profiles else None
        direct = np.setdiff1d(np.flatnonzero(varied & ~roles.levels), np.array(chosen, np.int64))
        if not len(direct) + len(chosen):
            direct = np.zeros(1, np.int64)  # a cascade needs an input, if only a constant
        return cls(direct, Z.var(axis=0)[direct], profiles, knots, roles.blocks)

    def table(self, heights: list[HostArray]) -> HostArray:
        """Stack each profile's ``(..., knots)`` heights as ``(..., p, K)``."""
        assert self.knots is not None
        every = np.arange(self.knots.marks.shape[1])
        return np.stack([np.take(own, every, axis=-1, mode="clip") for own in heights], axis=-2)

    def mass(self) -> HostArray:
        """``(p, K)``, the share of the rows at each knot."""
        return self.table([np.r_[profile.mass, 0] for profile in self.profiles.values()])


def _profile(z: HostArray, levels: bool, pieces: int) -> Profile:
    values, counts = np.unique(z.round(9), return_counts=True)
    inner = values
    if levels:  # each has a knot, even if the sample lacks it, as do an unseen level and a gap
        step = np.diff(values).min()
        inner = values[0] + step * np.arange(round(np.ptp(values) / step) + 3)
    elif len(values) > pieces:  # a common value takes one knot, and leaves the rest
        ranks = np.cumsum(np.minimum(counts, len(z) / pieces))
        wanted = np.linspace(ranks[0], ranks[-1], pieces + 1)
        inner = np.unique(values[np.searchsorted(ranks, wanted)])
    places = np.r_[inner[0] - _OUTSIDE, inner, inner[-1] + _OUTSIDE]
    nearest = np.rint(np.interp(values, places, np.arange(len(places)))).astype(int)
    mass = np.bincount(nearest, counts, len(places)) / len(z)
    return Profile(places, mass, None if levels else _ranks(places, mass))


def _ranks(places: HostArray, mass: HostArray) -> HostArray:
    """The midranks of a few values; else a kernel estimate, whose width follows the spacing."""
    midranks = np.cumsum(mass) - mass / 2
    if len(places) > _ANCHORS:
        edges = places[
            np.searchsorted(np.cumsum(mass), np.linspace(1e-9, 1 - 1e-9, 2 * _ANCHORS + 1))
        ]
        anchors = edges[1::2]
        padded = np.pad(anchors, 2, mode="reflect", reflect_type="odd")
        widths = np.maximum((padded[4:] - padded[:-4]) / 3, np.diff(places).min() / 2)
        midranks = np.mean(1 + np.tanh((places[:, None] - anchors) / widths), axis=1) / 2
    inner = midranks[1:-1]
    return np.pad((inner - inner[0]) / max(np.ptp(inner), 1e-9), 1, mode="edge")
