"""Checks of the operations behind the iterative solver's preconditioner."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from polyframe.backend.radial import Radial
from polyframe_conformance.operations import DOUBLE
from polyframe_conformance.probe import Check, Probe


def checks() -> Iterator[Check]:
    """The checks of this area."""
    for n in (2, 6):
        yield Check("neighbours", f"earlier points, {n} inputs", partial(_earlier, n), DOUBLE)
    for n, radial, trend in [
        (2, Radial(0.6, degree=0, shift=0.1), ()),
        (5, Radial(3, degree=1), (30.0,)),
        (1, Radial(5), (300.0, 200.0)),
    ]:
        name = f"kriging, order {radial.order}"
        yield Check("neighbours", name, partial(_kriging, n, radial, trend), DOUBLE)


def _earlier(n: int, probe: Probe) -> None:
    points = np.random.default_rng(0).random((300, n))
    rows = np.arange(300)[:, None]
    squared = np.where(rows > rows.T, ((points[:, None] - points) ** 2).sum(axis=-1), np.inf)
    expected = np.minimum(np.argsort(squared, axis=1, kind="stable")[:, :7], rows)
    search = probe.backend.earlier_search(probe.put(points))
    for start, stop in [(0, 300), (5, 18), (299, 300)]:
        found = probe.get("earlier_search", search(start, stop, 7), "int64")
        probe.compare("earlier_search", found, expected[start:stop])


def _kriging(n: int, radial: Radial, trend: tuple[float, ...], probe: Probe) -> None:
    """Beside the textbook's bordered system. The last neighbour is absent."""
    random = np.random.default_rng(0)
    offsets, noise = random.random((19, 11, n)) - 0.5, random.uniform(0.1, 1, (19, 11))
    noise[:, -1] = np.inf
    u = offsets[:, :-1]
    system = np.ones((19, 11, 11))
    system[:, -1, -1] = 0
    system[:, :-1, :-1] = radial(np, ((u[:, :, None] - u[:, None]) ** 2).sum(axis=-1))
    system[:, :-1, :-1] += noise[:, :-1, None] * np.eye(10)
    system[:, :-1, :-1] += sum(variance * (u @ u.mT) ** d for d, variance in enumerate(trend, 1))
    side = np.c_[radial(np, (u**2).sum(axis=-1)), np.ones(19)]
    solution = np.linalg.solve(system, side[..., None])[..., 0]

    weights, variance = probe.backend.kriging(radial, trend, probe.put(offsets), probe.put(noise))
    probe.expect("kriging weights", weights, np.c_[solution[:, :-1], np.zeros(19)])
    probe.expect("kriging variance", variance, radial(np, np.zeros(1)) - (solution * side).sum(1))
