"""Approximate inverses of A across P's columns, from the cheapest to the strongest."""

import math
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.multipole import MAX_INPUTS
from polyframe.backend.sparse import Sparse
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.iterative.bins import Bins
from polyframe.operators.splines.iterative.blocks import Blocks
from polyframe.operators.splines.iterative.contrasts import Contrasts
from polyframe.operators.splines.iterative.field import Field, Sites
from polyframe.operators.splines.split import Split

_NEIGHBOURS = {1: 8, 2: 32, 3: 48}
_BLOCKS = ((64, 224), (64, 704), (256, 1792))
"""The sizes of groups, and their counts of neighbours."""
_TRIAL = 12
"""The iterations that a preconditioner has before it is judged."""
_STEPS_A_DIGIT = 10
_LAST_STEPS_A_DIGIT = 80


class Preconditioners:
    """Applies U' U for the current U, less its part along the polynomials that U does not annul."""

    def __init__(
        self, equations: Equations, field: Field, split: Split, sites: Sites, bins: Bins
    ) -> None:
        self._equations, self._field, self._split = equations, field, split
        backend = equations.backend
        k, n = sites.places.shape
        self._noise = backend.asarray(sites.noise)
        # In many inputs a product is dear, and so it pays to start with larger blocks.
        first = 0 if n <= MAX_INPUTS else 1 + (k > 20_000)
        self._waiting = list(_BLOCKS[first:])
        self._factor: Sparse | None = None
        if n <= MAX_INPUTS and equations.places is None:
            self._use(Contrasts(field, sites, bins, _NEIGHBOURS[n]))
        elif not self.strengthen():
            self._use(self._blocks(*_BLOCKS[0]))

    def __call__(self, residual: Array) -> Array:
        assert self._factor is not None
        whitened = self._factor.times(residual)
        if self._trend is not None:
            whitened = whitened - self._trend @ (self._trend.mT @ whitened)
        found = self._factor.transposed_times(whitened)
        # Rounding must not leave a part along the polynomials, for no residual would show it.
        found = found - self._split.V @ (self._split.U.mT @ found)
        if self._equations.degree == -1:  # U annuls the constant, which is then not free
            ones = self._equations.observations.is_value(self._equations.backend)
            mean = ones / self._equations.centres.shape[0]
            found = found + mean * (mean.mT @ residual) / self._split.level
        return found

    def is_stalled(self, steps: int, reduction: float) -> bool:
        """Whether so many steps should have reduced the residual by more."""
        patience = _STEPS_A_DIGIT if self._can_strengthen else _LAST_STEPS_A_DIGIT
        return steps > _TRIAL + patience * (math.log10(reduction) + (not self._can_strengthen))

    def strengthen(self) -> bool:
        """Go on to the next U, if there is one that fits in memory."""
        if not self._can_strengthen:
            return False
        self._factor = None
        self._use(self._blocks(*self._waiting.pop(0)))
        return True

    @property
    def _can_strengthen(self) -> bool:
        if not self._waiting:
            return False
        needed = 8 * self._equations.rows * sum(self._waiting[0])
        return bool(needed < 2**28 or needed < self._free_memory / 2)

    @cached_property
    def _free_memory(self) -> int:
        return self._equations.backend.free_memory()

    def _blocks(self, size: int, count: int) -> Blocks:
        return Blocks(self._field, self._equations.observations, self._noise, size, count)

    def _use(self, factor: Sparse) -> None:
        backend, xp, split = self._equations.backend, self._equations.backend.xp, self._split
        self._factor = factor
        constant = split.V.mT @ self._equations.observations.is_value(backend)
        (kept,) = np.nonzero(backend.to_numpy(xp.any(split.U != 0, axis=0)))
        self._trend: Array | None = None
        if len(kept) > 1:
            others = np.zeros((constant.shape[0], len(kept) - 1))
            others[kept] = np.linalg.svd(backend.to_numpy(constant)[kept])[0][:, 1:]
            self._trend = xp.linalg.qr(factor.times(split.U @ backend.asarray(others)))[0]
        signs = np.random.default_rng(0).integers(0, 2, (self._equations.rows, 1)) * 2.0 - 1
        signs[self._equations.centres.shape[0] :] /= self._equations.spacing
        self.trace = xp.sum(factor.times(backend.asarray(signs)) ** 2)  # Hutchinson's estimate
