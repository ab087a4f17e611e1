"""Keeping a package's factorisation when its centres are among the sites of a later fit."""

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.fitting.splines.settings import Settings
from polyframe.fitting.splines.sites import Sites
from polyframe.operators.splines.package import Package

_ROUNDING = 1e-13


def after_centres(sites: Sites, settings: Settings, package: Package | None) -> Sites:
    """The sites, starting with the package's centres in their order if all of those are sites."""
    if package is None:
        return sites
    centres, places = package.solver.equations.on_host[0], settings.metric(sites.X)
    spans = np.ptp(centres, axis=0)
    mixers = (np.random.default_rng(0).random(len(spans)) + 1) / np.where(spans > 0, spans, 1)
    keys, wanted = ((array - centres[0]) @ mixers for array in (places, centres))
    order = np.argsort(keys)
    midpoints = (keys[order][1:] + keys[order][:-1]) / 2
    nearest = order[np.searchsorted(midpoints, wanted)]
    rest = np.delete(np.arange(len(sites)), nearest)
    if len(nearest) + len(rest) > len(sites) or not _agree(places[nearest], centres):
        return sites
    return sites[np.r_[nearest, rest]]


def can_reuse(package: Package, places: HostArray, smoothing: HostArray) -> bool:
    """Whether the first of these places are the package's centres, with their smoothing."""
    centres, own = package.solver.equations.on_host
    k = len(centres)
    if package.gradients is not None or len(places) < k or not _agree(places[:k], centres):
        return False
    return np.allclose(smoothing[:k], own[:, 0], rtol=_ROUNDING, atol=0)


def reused(
    package: Package | None, places: HostArray, values: HostArray, smoothing: HostArray
) -> Package | None:
    """The package of these values, if it can be made from an earlier one."""
    if package is None or not can_reuse(package, places, smoothing):
        return None
    k = package.solver.equations.rows
    if k == len(places):
        return package.with_values(values)
    return package.extended(places[k:], values, smoothing=smoothing[k:])


def _agree(places: HostArray, centres: HostArray) -> bool:
    return bool(np.all(np.abs(places - centres) <= _ROUNDING * np.abs(centres).max(axis=0)))
