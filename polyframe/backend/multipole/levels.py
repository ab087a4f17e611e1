"""The `FarKernel` of each level of a tree, built when it is first needed, and as finely."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.multipole.far import FarKernel
from polyframe.backend.multipole.steps import Summing
from polyframe.backend.multipole.tree import Tree
from polyframe.backend.radial import Radial


class LevelKernels:
    """The kernels of one phi at the `depths` of a tree that have far pairs."""

    def __init__(self, backend: Summing, radial: Radial, tree: Tree) -> None:
        self.depths = [depth for depth, level in enumerate(tree.levels) if len(level.offsets)]
        self._backend, self._tree = backend, tree
        self._phi = _Phi.of(backend, radial)
        self._kernels: dict[int, FarKernel] = {}
        # A plain power of the distance is the same on every level, but for a factor.
        is_power = not (radial.terms.log or self._phi.shift or self._phi.cutoff)
        self._power = 2 * radial.terms.power if is_power else None

    def within(self, errors: list[float]) -> Mapping[int, FarKernel]:
        """Kernels that are at least as accurate as the errors of their depths."""
        kernels, levels = self._kernels, self._tree.levels
        coarse = [d for d in self.depths if d not in kernels or kernels[d].error > errors[d]]
        if coarse and self._power is not None:
            factors = {depth: levels[depth].width ** self._power for depth in coarse}
            unit = self._built(1.0, min(errors[d] / factors[d] for d in coarse), coarse)
            kernels.update({depth: unit.scaled(factors[depth]) for depth in coarse})
        else:
            built = self._backend.map(
                lambda d: self._built(levels[d].width, errors[d], [d]), coarse
            )
            kernels.update(zip(coarse, built, strict=True))
        return kernels

    def _built(self, width: float, error: float, depths: list[int]) -> FarKernel:
        """Errors come in steps, so that a kernel serves further weights, and further trees."""
        stepped = 4.0 ** math.floor(math.log2(error) / 2)
        if self._tree.n < 3:
            return _kept_kernel(self._backend, self._phi, (3,) * self._tree.n, width, stepped)
        offsets = np.concatenate([self._tree.levels[depth].offsets for depth in depths])
        widest = tuple(np.abs(offsets).max(axis=0).tolist())
        return _new_kernel(self._backend, self._phi, widest, width, stepped)


class _Phi(NamedTuple):
    """A `Radial` without a stack, by value."""

    order: float
    derivative: int
    degree: int
    shift: float
    cutoff: float | None

    @classmethod
    def of(cls, backend: Summing, radial: Radial) -> "_Phi":
        def number(value: Array | float) -> float:
            return value if isinstance(value, int | float) else backend.to_numpy(value).item()

        cutoff = None if radial.cutoff is None else number(radial.cutoff)
        return cls(radial.order, radial.derivative, radial.degree, number(radial.shift), cutoff)


def _new_kernel(
    backend: Summing, phi: _Phi, widest: tuple[int, ...], width: float, error: float
) -> FarKernel:
    cutoff = None if phi.cutoff is None else backend.asarray(np.full((1, 1), phi.cutoff))
    radial = Radial(phi.order, phi.derivative, cutoff, phi.degree, phi.shift)

    def values(squared: HostArray) -> HostArray:
        found = backend.to_numpy(backend.radial(radial, backend.asarray(squared.reshape(1, -1))))
        return np.array(found, copy=not found.flags.writeable).reshape(squared.shape)

    return FarKernel(values, widest, width, error)


_kept_kernel = lru_cache(64)(_new_kernel)
"""In up to two inputs a kernel takes under 2 MB."""
