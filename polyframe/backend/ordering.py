"""Orders of points, found on the host."""

import numpy as np

from polyframe.backend.arrays import HostArray

FEW_INPUTS = 4
"""Up to so many inputs, boxes that halve each axis in turn suit any points."""

_SWEEPS = 3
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


def coarse_to_fine(points: HostArray) -> HostArray:
    """An order of ``(k, n)`` points in which every prefix covers them all about evenly.

    In few inputs, each halving of the boxes adds the first point of each new box. These come in a
    few sweeps through space, so that consecutive points have the same neighbours, on all sides. In
    more inputs the order is random.
    """
    k, n = points.shape
    random = np.random.default_rng(0)
    if n > FEW_INPUTS:
        return random.permutation(k)
    codes = morton_codes(points)
    order = np.argsort(codes)
    levels = -parting_bits(codes[order]).astype(np.int16)
    sweeps = _SWEEPS * levels + random.integers(0, _SWEEPS, k, dtype=np.int16)
    return order[np.argsort(sweeps, kind="stable")]


def parting_bits(codes: HostArray) -> HostArray:
    """For each sorted code, the count of low bits from the first in which it leaves the last."""
    differing = np.frexp(codes[1:] ^ codes[:-1])[1]
    return np.concatenate([[64], differing], dtype=np.int8, casting="unsafe")
