"""Orders of points, found on the host."""

import numpy as np

from polyframe.backend.arrays import HostArray

FEW_INPUTS = 4
"""Up to so many inputs, boxes that halve each axis in turn suit any points."""

_GROWTH = 1.5
_BITS = 60
_BYTE = np.arange(256)


def morton_codes(points: HostArray) -> HostArray:
    """Interleave the bits of ``(k, n)`` points in their bounding cube, for n up to 4.

    Points whose codes share leading bits share a box, which each further bit halves.
    """
    n = points.shape[1]
    bits = min(_BITS // n, 48)
    columns = [column - column.min() for column in points.T]
    side = max(column.max() for column in columns) or 1.0
    spread = sum((_BYTE >> bit & 1) << bit * n for bit in range(8))
    codes = np.zeros(len(points), np.int64)
    for axis, column in enumerate(columns):
        cells = (column * ((2**bits - 1) / side)).astype(np.int64)
        for low in range(0, bits, 8):
            codes |= np.take(spread << low * n + axis, cells >> low & 255)
    return codes


def levels(k: int, first: int, growth: float) -> list[int]:
    """Where the levels of k points start and end. Each ends at a multiple of `first`, or at k."""
    bounds = [0]
    while bounds[-1] < k:
        bounds.append(min(first * (int(bounds[-1] * growth) // first + 1), k))
    return bounds


def coarse_to_fine(points: HostArray) -> HostArray:
    """An order of ``(k, n)`` points in which every prefix is a sample of them all.

    It is random, except that in few inputs each of some levels is sorted in space, so that
    consecutive points have the same neighbours.
    """
    k, n = points.shape
    random = np.random.default_rng(0)
    if n > FEW_INPUTS:
        return random.permutation(k)
    order = np.argsort(morton_codes(points))
    sizes = np.diff(levels(k, 8, _GROWTH))
    level = random.permutation(np.repeat(np.arange(len(sizes), dtype=np.int8), sizes))
    return order[np.argsort(level, kind="stable")]


def parting_bits(codes: HostArray) -> HostArray:
    """For each sorted code, the count of low bits from the first in which it leaves the last."""
    differing = np.frexp(codes[1:] ^ codes[:-1])[1]
    return np.concatenate([[64], differing], dtype=np.int8, casting="unsafe")
