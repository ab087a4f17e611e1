"""How `fit_cascade`'s training went."""

from dataclasses import dataclass

from polyframe.backend.arrays import HostArray
from polyframe.storage import Either, Floats, Many, Maybe, Number, Row, Text, Whole, stored


@stored(
    "cascade-report",
    history=Many(Number(finite=False), axis="epochs"),
    validation=Many(Number(finite=False)),
    epoch=Whole(1, "epochs"),
    blend=Many(Row((Text(), Number(least=0))), default=()),
    noise=Maybe(Either(Number(least=0), Floats("m", least=0)), default=None),
)
@dataclass(frozen=True, eq=False)
class CascadeReport:
    """How a cascade's training went.

    Attributes
    ----------
    history
        Each epoch's training loss, for the style that did best. A squared error is a share of the
        variance.
    validation
        The same on the held-out rows, if there were any.
    epoch
        The epoch, from 1, whose cascades were kept, for the best style.
    blend
        Pairs of a part of the model and its weight.
    noise
        For a validated regression, the root mean square noise of each output.
    """

    history: tuple[float, ...]
    validation: tuple[float, ...]
    epoch: int
    blend: tuple[tuple[str, float], ...] = ()
    noise: float | HostArray | None = None
