"""How `fit_cascade`'s training went."""

from dataclasses import dataclass

from polyframe.storage import Many, Number, Whole, stored


@stored(
    "cascade-report",
    history=Many(Number(finite=False), axis="epochs"),
    validation=Many(Number(finite=False)),
    epoch=Whole(1, "epochs"),
)
@dataclass(frozen=True, eq=False)
class CascadeReport:
    """How a cascade's training went.

    Attributes
    ----------
    history
        Each epoch's training loss. A squared error is a share of the variance.
    validation
        The same on the held-out rows, if there were any.
    epoch
        The epoch, from 1, whose cascades were kept.
    """

    history: tuple[float, ...]
    validation: tuple[float, ...]
    epoch: int
