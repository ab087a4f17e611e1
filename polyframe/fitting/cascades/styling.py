"""Each member's inputs, from its style and from the additive model of its fold."""

from collections.abc import Sequence

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.cascades.additive import Additive
from polyframe.fitting.cascades.encoding import Inputs
from polyframe.fitting.cascades.layout import Layout
from polyframe.fitting.cascades.recipe import Style

_FLOOR = 0.1
"""No feature is muted entirely, for it may matter only together with others."""


def styled(layout: Layout, style: Style, additives: Sequence[Additive | None]) -> Inputs:
    """The host inputs of one member for each fold.

    A feature with a profile enters twice: as itself or its rank, and as its additive term.
    """
    plain = None
    if layout.profiles:
        plain = layout.table([_plain(layout, j, style.ranked) for j in layout.profiles])
    gains, heights = zip(*(_member(layout, style, plain, own) for own in additives), strict=True)
    return Inputs(
        layout.direct, np.array(gains)[:, None], None if plain is None else np.array(heights)
    )


def relevance(layout: Layout, additive: Additive | None) -> HostArray:
    """``(e,)``, the size of the terms of each feature's block. It is about 1 on average."""
    if additive is None:
        return np.ones(len(layout.blocks))
    variances = np.zeros(len(layout.blocks))
    variances[layout.direct] = layout.variances * np.sum(
        additive.linear[layout.direct] ** 2, axis=1
    )
    if additive.heights is not None:
        variances[list(layout.profiles)] = np.sum(additive.heights[0] ** 2 * layout.mass(), (0, 2))
    by_block = np.bincount(layout.blocks, variances)
    return np.asarray(np.sqrt(by_block / (by_block.mean() or 1.0))[layout.blocks] + _FLOOR)


def _plain(layout: Layout, feature: int, ranked: bool) -> HostArray:
    profile = layout.profiles[feature]
    if profile.ranks is None:
        return np.zeros_like(profile.places)  # a category's one-hot features are direct
    return profile.centred(12**0.5 * profile.ranks if ranked else profile.places)


def _member(
    layout: Layout, style: Style, plain: HostArray | None, additive: Additive | None
) -> tuple[HostArray, HostArray]:
    """One member's gains, and its ``(2, p, K)`` heights."""
    gates = relevance(layout, additive) ** style.gating
    mass = np.zeros((0, 0)) if plain is None else layout.mass()

    def resized(gains: HostArray, heights: HostArray, length: float) -> tuple[HostArray, HostArray]:
        variance = layout.variances @ gains**2 + np.sum(mass * heights**2)
        factor = length / np.sqrt(variance) if variance > 1e-20 else 0.0
        return gains * factor, heights * factor

    heights = mass if plain is None else plain * gates[list(layout.profiles), None]
    length = style.length / np.hypot(1, style.shapes)
    gains, heights = resized(gates[layout.direct], heights, length)
    slopes, terms = 0 * gains, 0 * heights
    if additive is not None:
        slopes = np.linalg.norm(additive.linear[layout.direct], axis=1)
        terms = terms if additive.heights is None else _leading(additive.heights[0], mass)
    slopes, terms = resized(slopes, terms, length * style.shapes)
    return np.hypot(gains, slopes), np.array([heights, terms])


def _leading(heights: HostArray, mass: HostArray) -> HostArray:
    """Reduce the ``(k, p, K)`` terms of several scores to their first principal component."""
    terms = heights.swapaxes(0, 1)
    axes = np.linalg.svd(terms * np.sqrt(mass)[:, None], full_matrices=False)[0][..., 0]
    return np.asarray(np.einsum("pk,pkK->pK", axes * np.where(axes[:, :1] < 0, -1, 1), terms))
