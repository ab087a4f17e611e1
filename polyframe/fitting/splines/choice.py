"""Choosing the settings of all outputs: which of them share one random function, and what it is."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.fitting.splines.chooser import Chooser
from polyframe.fitting.splines.even import even_places
from polyframe.fitting.splines.family import Member
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.settings import Metric, Request, Settings
from polyframe.fitting.splines.sites import Sites
from polyframe.fitting.splines.space import Space
from polyframe.operators.splines.kernel import Kernel
from polyframe.operators.splines.tail import tail_terms

_FEWEST = 6
"""Fewer sites say nothing about the kernel."""
_TRIED_OUTPUTS = 6
"""Among more, only the best and the worst fitted are tried alone."""
_MOST_SPLITS = 5
_QUERIES = 4000


class Choice(NamedTuple):
    """The settings of some outputs, and the numbers of the sites that proved wild on the way."""

    settings: Settings
    wild: HostArray = np.empty(0, np.int64)


def choose_settings(
    rows: Rows, sites: Sites, request: Request, seed: int, shared: bool = False
) -> list[Choice]:
    """Fill in what the request leaves open, for the sites of some rows.

    If the settings are to be `shared`, there is one for all outputs.
    """
    everything = tuple(range(sites.Y.shape[1]))
    kernel, smoothing = request.kernel, request.smoothing
    if kernel is not None and smoothing is not None and isinstance(request.scale, Metric):
        return [Choice(Settings(everything, kernel, request.scale, smoothing, automatic=False))]

    space = Space.around(sites.X, rows.encoder, request.scale)
    spread = np.sqrt(sites.Y.var(axis=0) + sites.scatter.sum(axis=0) / sites.weights.sum())
    spread = np.where(spread > 0, spread, 1)
    Y = (sites.Y - sites.Y.mean(axis=0)) / spread
    standard = replace(sites, X=space(sites.X), Y=Y, scatter=sites.scatter / spread**2)
    plain = Settings(
        everything, kernel or Kernel.classical(), space.start, smoothing or 0.0, smoothing is None
    )
    if _is_settled(standard, space, request):
        return [Choice(plain)]

    @cache
    def queries() -> HostArray:
        count = min(_QUERIES, 2 * len(sites))
        return space(even_places(rows.encoder, sites.X, count, np.random.default_rng(seed)))

    def chooser(outputs: HostArray) -> Chooser:
        return Chooser(standard.outputs(outputs), space, request, queries, seed)

    found = []
    with host().serial():
        splits = _MOST_SPLITS if smoothing is None and not shared else 0
        for outputs, own in _groups(np.array(everything), standard, chooser, splits):
            settings = replace(plain, outputs=tuple(outputs.tolist()))
            if (member := own.best()) is not None:
                settings = _in_units(settings, member, space, request)
            found.append(Choice(settings, own.wild))
    return sorted(found, key=lambda choice: choice.settings.outputs)


def _is_settled(sites: Sites, space: Space, request: Request) -> bool:
    """Whether there is nothing to learn: too few sites, or values that a plane fits exactly."""
    kernel = request.kernel
    if kernel is not None and request.smoothing is not None and space.ties is None:
        return True
    terms = 1 if kernel is None else tail_terms(int(space.varied.sum()), kernel.degree)
    if len(sites) < max(terms + 2, 3 if sites.replicates.any() else _FEWEST):
        return True
    some = slice(None, None, -(-len(sites) // 2000))
    X, Y = sites.X[some], sites.Y[some]
    if sites.replicates.any() or X.shape[1] * len(X) * min(X.shape) > 1e9:
        return False
    X, Y = X - X.mean(axis=0), Y - Y.mean(axis=0)
    slopes, _, rank, _ = np.linalg.lstsq(X, Y, rcond=1e-9)
    if rank + 3 > len(X) or np.abs(X @ slopes - Y).max() > 1e-5:
        return False
    return bool(np.ptp(sites.X @ slopes - sites.Y, axis=0).max() < 1e-4)


def _groups(
    outputs: HostArray, sites: Sites, chooser: Callable[[HostArray], Chooser], splits: int
) -> Iterator[tuple[HostArray, Chooser]]:
    """Split the outputs until none is clearly likelier under settings of its own."""
    shared = chooser(outputs)
    if len(outputs) > 1 and splits and math.isfinite(shared.likeliest.loss):
        own = sites.outputs(outputs)
        common = shared.deviances(shared.likeliest.member, own)
        # The more outputs there are, the more the luckiest gains by chance.
        margin = shared.likeliest.family.size / 2 + 2 * math.log2(len(outputs))
        ranked = np.argsort(common)
        for tried in ranked if len(outputs) <= _TRIED_OUTPUTS else ranked[[0, -1]]:
            member = chooser(outputs[[tried]]).likeliest.member
            gains = common - shared.deviances(member, own)
            leaving = gains > min(gains[tried] / 2, margin)
            if gains[tried] > margin and not leaving.all():
                yield from _groups(outputs[leaving], sites, chooser, splits - 1)
                yield from _groups(outputs[~leaving], sites, chooser, splits - 1)
                return
    yield outputs, shared


def _in_units(plain: Settings, member: Member, space: Space, request: Request) -> Settings:
    """Put what was to be chosen into the settings, in the caller's units."""
    metric, unit = space.metric(member.root)
    order = 2 * member.power
    kernel = request.kernel or Kernel.classical(order, member.degree, float(member.shift * unit))
    smoothing = member.smoothing * unit**order if request.smoothing is None else request.smoothing
    return replace(plain, kernel=kernel, metric=metric, smoothing=float(smoothing))
