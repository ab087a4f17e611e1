"""Piecewise linear functions of one input each, in generic array code."""

from collections.abc import Callable

from polyframe.backend.arrays import Array, Namespace, gather
from polyframe.backend.core import Core


def look_up(xp: Namespace, heights: Array, knots: Array) -> tuple[Array, Array, Array]:
    """The heights at the knots, the rises to the next ones, and their places in the flat table."""
    *stack, size = heights.shape
    flat = xp.reshape(heights, (-1,))
    starts = xp.arange(0, flat.shape[0], size, device=knots.device)
    places = xp.reshape(starts, (*stack, 1)) + knots[..., None, :, :]
    low = gather(xp, flat, places)
    return low, gather(xp, flat[1:], places) - low, places


def interpolate(
    backend: Core, heights: Array, knots: Array, shares: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """See `Backend.interpolate`. The gradient is a product, so it repeats exactly on any device."""
    xp, (low, rise, _) = backend.xp, look_up(backend.xp, heights, knots)

    def pull_back(G: Array) -> Array:
        grid = xp.arange(heights.shape[-1], dtype=G.dtype, device=backend.device)
        hats = 1 - xp.abs(xp.astype(knots, G.dtype)[..., None] - grid + shares[..., None])
        hats = xp.maximum(hats, xp.zeros_like(grid))
        by_heights = backend.matmul(xp.permute_dims(G, (0, 2, 1, 3)), hats)
        return xp.permute_dims(by_heights, (0, 2, 1, 3))

    return low + rise * shares[:, None, ...], pull_back
