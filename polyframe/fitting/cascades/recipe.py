"""The settings that the shape of the data implies."""

import math
from dataclasses import dataclass, replace

FEWEST_STEPS = 8
"""In an epoch, unless that leaves under 32 rows a step."""


@dataclass(frozen=True)
class Style:
    """One way to train a cascade. None suits all tables, so several are blended.

    Attributes
    ----------
    length
        That of a row of inputs; a layer's centres have length 1. Short rows give smoother fits.
    ranked
        Whether numbers are replaced by their ranks.
    gating
        Features are scaled by this power of their importance to the additive model.
    shapes
        The length of the additive model's terms, which join the inputs, over that of the features.
    learns_profiles
        Whether training also changes the profiles.
    jitter
        The noise that is added to the inputs in training, in spreads.
    decay
        The pull of the values back to their start, as a multiple of the usual.
    """

    name: str
    length: float
    ranked: bool = False
    gating: float = 0.0
    shapes: float = 0.0
    learns_profiles: bool = False
    jitter: float = 0.0
    decay: float = 1.0


SMOOTH = Style("smooth", length=0.3, gating=0.25)
SHARP = Style("sharp", length=0.6, gating=0.5, shapes=0.6, learns_profiles=True)
ROBUST = Style("robust", length=1.2, ranked=True, shapes=0.5, jitter=0.12, decay=2.5)


@dataclass(frozen=True)
class Recipe:
    """There is a member for each style and fold.

    Attributes
    ----------
    batch
        The rows in a step.
    group_lasso
        How hard unneeded inputs are muted, as a multiple of the decay of all values.
    """

    widths: tuple[int, ...]
    styles: tuple[Style, ...]
    folds: int
    batch: int
    epochs: int
    group_lasso: float

    @property
    def members(self) -> int:
        """The size of the ensemble."""
        return len(self.styles) * self.folds

    def with_members(self, members: int) -> "Recipe":
        """The most styles that so many members can share equally."""
        styles = [(SMOOTH, SHARP, ROBUST), (SMOOTH, SHARP), (SMOOTH,)]
        chosen = next(own for own in styles if members % len(own) == 0)
        return replace(self, styles=chosen, folds=members // len(chosen))

    def plain(self, members: int | None) -> "Recipe":
        """All members alike, with nothing from an additive model."""
        return replace(self, styles=(Style("plain", 0.2),), folds=members or max(self.folds, 4))

    def paced(self, steps: int) -> "Recipe":
        """Lengthen the rows to suit the steps in an epoch, for short rows are slow to learn."""
        least = min(0.2 * math.sqrt(2000 / (self.epochs * steps)), 1.0)
        styles = (replace(style, length=max(style.length, least)) for style in self.styles)
        return replace(self, styles=tuple(styles))


def recipe(rows: int, inputs: int) -> Recipe:
    """Few rows call for more folds; very many, for fewer and longer steps."""
    widths = (16,) * 3 if rows < 250 else (32,) * 4 if rows < 2500 else (48,) * 6
    styles = (SMOOTH, SHARP, ROBUST)
    folds = 8 if rows < 3000 else 6 if rows < 6000 else 4 if rows < 20_000 else 3
    batch = 256 if rows < 25_000 else 512 if rows < 250_000 else 1024
    epochs = min(max(rows / 4, 16), 100) if rows < 2500 else 60 * min(math.sqrt(50_000 / rows), 1)
    group_lasso = min(2000 * inputs / rows * min(2500 / rows, 1), 60)
    return Recipe(widths, styles, folds, batch, max(round(epochs), 4), group_lasso)
