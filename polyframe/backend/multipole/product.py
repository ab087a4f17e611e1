"""Kernel sums at fixed targets, for one set of weights after another."""

from collections.abc import Sequence

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.multipole.accuracy import Sample, largest
from polyframe.backend.multipole.costs import Work
from polyframe.backend.multipole.pairs import direct_sum, shaped
from polyframe.backend.multipole.passes import Passes
from polyframe.backend.multipole.steps import Summing
from polyframe.backend.multipole.tree import Cube, Tree, inverse
from polyframe.backend.radial import Radial

_SAMPLE = 32
_USES = 16
"""How many products the set-up is expected to serve."""
_COLUMNS = 16
"""More columns of weights are taken in turns, which bounds the memory of the expansions."""


class KernelProduct:
    """Maps ``(k, m)`` weights to ``phi(targets, centres) @ weights``.

    It uses the fast multipole method where that is quicker than the direct sum, and checks every
    such product on a sample. One thread at a time may call it.

    Parameters
    ----------
    radial
        phi, without a stack.
    centres, targets
        Finite ``(k, n)`` and ``(r, n)`` points, not `tracked`. The targets default to the centres.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> centres = np.random.default_rng(0).random((20_000, 2))
    >>> product = KernelProduct(pf.Backend("plain", np, "cpu"), Radial(1), centres)
    >>> product(np.ones((20_000, 1)), tolerance=1e-3).shape
    (20000, 1)
    """

    def __init__(
        self, backend: Summing, radial: Radial, centres: Array, targets: Array | None = None
    ) -> None:
        xp = backend.xp
        self._backend, self._radial = backend, radial
        self._centres = xp.astype(centres, xp.float64, copy=False)
        self._targets = self._centres
        if targets is not None:
            self._targets = xp.astype(targets, xp.float64, copy=False)
        self._fast: _Fast | None = None

    def __call__(
        self,
        weights: Array,
        *,
        tolerance: float = 1e-6,
        error: HostArray | float = 0.0,
        derivative: int = 0,
    ) -> Array:
        """The ``(r, m)`` sums, or their ``(r, m, n)`` or ``(r, m, n, n)`` derivatives.

        Each column may be off by its absolute `error`, if that is positive, and otherwise by
        `tolerance` times its largest result. The direct sum's own rounding is always allowed.
        """
        return self._sums(weights, tolerance, error, [derivative])[0]

    def jet(self, weights: Array, *, tolerance: float = 1e-6) -> tuple[Array, Array]:
        """The sums and their gradients, from one far field."""
        values, gradients = self._sums(weights, tolerance, 0.0, [0, 1])
        return values, gradients

    def _sums(
        self, weights: Array, tolerance: float, error: HostArray | float, derivatives: Sequence[int]
    ) -> list[Array]:
        backend, xp = self._backend, self._backend.xp
        (k, m), (r, n) = weights.shape, self._targets.shape
        double = xp.astype(weights, xp.float64, copy=False)
        errors = np.broadcast_to(np.ravel(error), m)
        work = Work(backend, self._radial, n, min(m, _COLUMNS), tolerance, _USES)
        if not work.beats_direct(k, r):
            sums = self._direct(double, derivatives)
        else:
            if self._fast is None:
                self._fast = _Fast(work, self._centres, self._targets)
            parts = []
            for first in range(0, m, _COLUMNS):
                turn = slice(first, min(first + _COLUMNS, m))
                part = self._fast.sums(double[:, turn], tolerance, errors[turn], derivatives)
                parts.append(part or self._direct(double[:, turn], derivatives))
            sums = [xp.concat(own, axis=1) for own in zip(*parts, strict=True)]
        return [
            shaped(backend, own, n, derivative, weights.dtype)
            for own, derivative in zip(sums, derivatives, strict=True)
        ]

    def _direct(self, weights: Array, derivatives: Sequence[int]) -> list[Array]:
        arguments = self._backend, self._radial, self._centres, weights, self._targets
        return [direct_sum(*arguments, derivative) for derivative in derivatives]


class _Fast:
    """The tree of a product, shaped for the first tolerance, and its targets' places in it."""

    def __init__(self, work: Work, centres: Array, targets: Array) -> None:
        backend = work.backend
        same = targets is centres
        host_centres = backend.to_numpy(centres)
        host_targets = host_centres if same else backend.to_numpy(targets)
        cube = Cube.around(host_centres) if same else Cube.around(host_centres, host_targets)
        tree = Tree(host_centres, host_targets, cube, work.costs(mutual=same))
        self._passes = Passes(backend, work.radial, centres, tree)

        self._placement = tree.place(None if same else host_targets)
        order = self._placement.order
        self._targets = self._passes.centres if same else backend.asarray(host_targets[order])
        self._unsort = backend.asarray(inverse(order))
        spread = order[np.linspace(0, len(order) - 1, _SAMPLE).astype(int)]
        self._sample = Sample(self._passes, host_targets[spread])

    def sums(
        self, weights: Array, tolerance: float, error: HostArray, derivatives: Sequence[int]
    ) -> list[Array] | None:
        """Each derivative's sums, or None if they cannot pass the check."""
        passes, xp = self._passes, self._passes.backend.xp
        weights = passes.sort(weights)
        exact = {derivative: self._sample.exact(weights, derivative) for derivative in derivatives}
        allowed = {
            d: np.where(error > 0, error, tolerance * largest(exact[d])) for d in derivatives
        }
        field = self._sample.checked_field(weights, exact, allowed)
        if field is None:
            return None
        sums = (passes.sums(field, self._targets, self._placement, d) for d in derivatives)
        return [xp.take(own, self._unsort, axis=0) for own in sums]
