"""Quicker stand-ins for a dense package's variance, which takes time k^2 at each query.

One is used only if it agrees with the exact variance at probes among and around the centres.
"""

from collections.abc import Callable, Iterator

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.choice import host
from polyframe.backend.multipole import MAX_INPUTS
from polyframe.backend.ordering import coarse_to_fine
from polyframe.operators.splines.equations import Equations
from polyframe.operators.splines.iterative.solver import Iterative
from polyframe.operators.splines.package import Package
from polyframe.operators.splines.system import System

Variance = Callable[[Array], Array]

_FEW_CENTRES = 800
_MERGED = (300, 800)
"""The numbers of cells that heavily smoothed centres may be merged into."""
_PROBES = 300


def quickest_variance(package: Package, agree: Callable[[Array, Array, Array], bool]) -> Variance:
    """The first stand-in, or else the package's own `block_variance`.

    `agree` judges the exact variances and a stand-in's, after the places of both.
    """
    equations = package.solver.equations
    if package.method != "dense" or equations.rows <= _FEW_CENTRES or package.inputs > MAX_INPUTS:
        return package.block_variance
    first, second = np.random.default_rng(0).choice(equations.on_host[0], (2, _PROBES))
    places = first + np.linspace(-0.1, 0.5, _PROBES)[:, None] * (second - first)
    places = package.backend.asarray(places)
    exact = package.block_variance(places)
    agreeing = (each for each in _stand_ins(package) if agree(places, exact, each(places)))
    return next(agreeing, package.block_variance)


def _stand_ins(package: Package) -> Iterator[Variance]:
    """Those given the means of a few cells, and that given each query's nearer centres."""
    backend, equations = package.backend, package.solver.equations
    smoothing = equations.on_host[1]
    for count in _MERGED if package.gradients is None and smoothing.all() else ():
        if 2 * count < equations.rows:
            centres, noise = map(backend.asarray, _merged(*equations.on_host, count))
            settings = equations.single, equations.frame
            yield System(Equations(backend, package.kernel, centres, noise, *settings)).variance
    yield Iterative(equations).variance


def _merged(centres: HostArray, smoothing: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """The centroids of so many cells, and the ``(count, 1)`` smoothing of their means."""
    seeds = centres[coarse_to_fine(centres)[:count]]
    labels = np.unique(host().search(seeds)(centres, 1)[:, 0], return_inverse=True)[1]
    sums = host().sum_rows(
        np.c_[centres, np.ones(len(centres))] / smoothing, labels, labels.max() + 1
    )
    return sums[:, :-1] / sums[:, -1:], 1 / sums[:, -1:]
