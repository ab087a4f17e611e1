"""Checks of the four steps of the fast multipole method, through the sums that they make."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from polyframe.backend.multipole.cube import Cube
from polyframe.backend.multipole.passes import Passes
from polyframe.backend.multipole.tree import Costs, Tree
from polyframe.backend.radial import Radial
from polyframe_conformance.probe import Check, Probe

_SMALL_LEAVES = Costs(interaction=4, box=4, level=0)


def checks() -> Iterator[Check]:
    """The checks of this area."""
    for n, derivative in [(1, 2), (2, 0), (2, 1), (3, 0)]:
        name = f"{n} inputs, derivative {derivative}"
        yield Check("multipole sums", name, partial(_sums, n, derivative), ("float64",))
    yield Check("multipole sums", "dipoles", partial(_sums, 2, 0, dipoles=True), ("float64",))


def _sums(n: int, derivative: int, probe: Probe, dipoles: bool = False) -> None:
    """Leaves of several sizes, and two outputs, beside the formula."""
    random = np.random.default_rng(n)
    centres, weights = random.random((600, n)) ** 2, random.normal(size=(600, 2))
    # In three inputs, a smooth kernel keeps the expansions short.
    shift = 0.01 if n < 3 else 8.0
    offsets = centres[:, None] - centres
    m = np.sum(offsets**2, axis=-1, keepdims=True) + shift**2
    formulas = [m**1.5, 3 * m**0.5 * offsets, 3 * (m + offsets**2) / m**0.5]
    expected = np.einsum("rkp,km->rmp", formulas[derivative], weights)
    if dipoles:
        mu = random.normal(size=(600, 2, n))
        expected -= np.einsum("rkn,kmn->rm", formulas[1], mu)[..., None]
        weights = np.concatenate([weights[..., None], mu], axis=-1)

    tree = Tree(centres, centres, Cube.around(centres), _SMALL_LEAVES)
    passes = Passes(probe.backend, Radial(3, shift=shift), probe.put(centres), tree)
    allowed = np.full(2, probe.tolerance * np.abs(expected).max() / 4)
    field = passes.field(passes.sort(probe.put(weights)), {derivative: allowed})
    found = passes.sums(field, passes.centres, tree.place(), derivative)
    probe.expect("the sum", found, expected[tree.order])
