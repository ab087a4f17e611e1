"""Kernel sums at fixed targets, for one set of weights after another."""

from collections.abc import Iterable, Mapping

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.multipole.accuracy import Sample, largest
from polyframe.backend.multipole.boxes import Placement
from polyframe.backend.multipole.costs import Work
from polyframe.backend.multipole.cube import Cube
from polyframe.backend.multipole.pairs import direct_sum, shaped, with_dipoles
from polyframe.backend.multipole.passes import Passes
from polyframe.backend.multipole.steps import Summing
from polyframe.backend.multipole.tree import cheapest_tree, inverse
from polyframe.backend.radial import Radial
from polyframe.errors import FactorisationError

_SAMPLE, _MARGIN = 20, 1.5
_USES = 16
"""How many products the set-up is expected to serve."""
_COLUMNS = 16
"""More columns of weights are taken in turns, which bounds the memory of the expansions."""
_MOST_PAIRS = 2e10
"""A fast sum that fails its check gives way to a direct sum of up to so many pairs."""

Errors = HostArray | float
"""One for each column, or one for all."""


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
        dipoles: Array | None = None,
        tolerance: float = 1e-6,
        error: Errors = 0.0,
        derivative: int = 0,
    ) -> Array:
        """The ``(r, m)`` sums, or their ``(r, m, n)`` or ``(r, m, n, n)`` derivatives.

        `dipoles` are ``(k, m, n)``; each adds ``mu . grad_c phi(x, c)``. A column may be off by
        its absolute `error`, if that is positive, and otherwise by `tolerance` times its largest
        result. The direct sum's own rounding is always allowed.
        """
        return self._sums(weights, dipoles, tolerance, {derivative: error})[0]

    def jet(
        self,
        weights: Array,
        *,
        dipoles: Array | None = None,
        tolerance: float = 1e-6,
        error: Errors = 0.0,
        slope_error: Errors = 0.0,
    ) -> tuple[Array, Array]:
        """The sums and their gradients, from one far field."""
        values, gradients = self._sums(weights, dipoles, tolerance, {0: error, 1: slope_error})
        return values, gradients

    def _sums(
        self, weights: Array, dipoles: Array | None, tolerance: float, errors: Mapping[int, Errors]
    ) -> list[Array]:
        """The derivatives for which `errors` are given."""
        backend, (k, m), (r, n) = self._backend, weights.shape, self._targets.shape
        sources = with_dipoles(backend, weights, dipoles)
        sweeps = len(errors) if dipoles is None else 3 * len(errors)
        work = Work(backend, self._radial, n, min(m, _COLUMNS), tolerance, _USES, sweeps)
        if not work.beats_direct(k, r):
            sums = self._direct(sources, errors)
        else:
            if self._fast is None:
                self._fast = _Fast(work, self._centres, self._targets)
            parts = []
            for first in range(0, m, _COLUMNS):
                turn = slice(first, min(first + _COLUMNS, m))
                own = {d: np.broadcast_to(np.ravel(error), m)[turn] for d, error in errors.items()}
                part = self._fast.sums(sources[:, turn, ...], tolerance, own)
                if part is None and k * r > _MOST_PAIRS:
                    raise FactorisationError(
                        "the weights cancel too nearly for the fast sum, and the direct sum of "
                        f"{k * r:.0e} pairs would take too long; use a kernel of lower order or "
                        "shift, or more smoothing"
                    )
                parts.append(part or self._direct(sources[:, turn, ...], errors))
            sums = [backend.xp.concat(part, axis=1) for part in zip(*parts, strict=True)]
        return [
            shaped(backend, part, n, derivative, weights.dtype)
            for part, derivative in zip(sums, errors, strict=True)
        ]

    def _direct(self, weights: Array, derivatives: Iterable[int]) -> list[Array]:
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
        tree = cheapest_tree(host_centres, host_targets, cube, work.costs(mutual=same))
        self._passes = Passes(backend, work.radial, centres, tree)

        self._placement = tree.place(None if same else host_targets)
        order = self._placement.order
        self._targets = self._passes.centres if same else backend.asarray(host_targets[order])
        self._unsort = backend.asarray(inverse(order))
        self._sample = Sample(self._passes, host_targets[order[_spread(self._placement)]], _MARGIN)

    def sums(
        self, weights: Array, tolerance: float, errors: Mapping[int, HostArray]
    ) -> list[Array] | None:
        """Each derivative's sums, or None if they cannot pass the check."""
        passes, xp = self._passes, self._passes.backend.xp
        weights = passes.sort(weights)
        exact = {derivative: self._sample.exact(weights, derivative) for derivative in errors}
        allowed = {
            derivative: np.where(error > 0, error, tolerance * largest(exact[derivative]))
            for derivative, error in errors.items()
        }
        field = self._sample.checked_field(weights, exact, allowed)
        if field is None:
            return None
        sums = (passes.sums(field, self._targets, self._placement, d) for d in errors)
        return [xp.take(own, self._unsort, axis=0) for own in sums]


def _spread(placement: Placement) -> HostArray:
    """Some sorted targets: half evenly among all, half at the corners of leaves of each size."""
    corners = [boxes.spans[:, 0] for _, boxes in placement.leaves if len(boxes.spans)]
    each = max(_SAMPLE // (2 * len(corners)), 1)
    random = np.random.default_rng(0)
    evenly = np.linspace(0, len(placement.order) - 1, _SAMPLE // 2).astype(int)
    return np.concatenate([evenly, *(random.choice(rows, each) for rows in corners)])
