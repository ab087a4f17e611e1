"""Fitting a domain to a sample."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.base import Backend
from polyframe.data import Dataset, read_dataset
from polyframe.data.inputs import read_scale
from polyframe.errors import InputError
from polyframe.fitting.domains import calibration, dependence, outliers, units
from polyframe.fitting.domains.dimension import sizes
from polyframe.fitting.domains.gaps import Filler, features
from polyframe.fitting.domains.misfits import MOST_NEIGHBOURS, Reference, hull_size, slack_of
from polyframe.fitting.domains.model import FittedDomain
from polyframe.fitting.domains.ranges import known_levels, ranges
from polyframe.fitting.domains.sample import Sample
from polyframe.fitting.encoders import PlainEncoder
from polyframe.operators.manifolds.weight import second_moment, tabulate
from polyframe.storage import carried

_RANGES, _LEVELS = 0.2, 0.4
"""The shares of the fresh points outside that ranges, and new levels, may account for."""


def fit_domain(
    X: Any,
    *,
    groups: Any = None,
    lonlat: Any = None,
    periods: Any = None,
    dim: int | None = None,
    coverage: float = 0.99,
    neighbours: int | None = None,
    scale: Any = "auto",
    backend: str | Backend | None = None,
    seed: int = 0,
    progress: bool = True,
) -> FittedDomain:
    """Find where a sample's source puts its points, with nothing to tune.

    Parameters
    ----------
    X
        A table, which may have categories, times and missing cells; or ``(rows,)`` numbers.
        Copies of a row and repeated readings count once, and a series is recognised.
    groups
        A label for each row, such as its survey line. Fresh points are then those of a new group.
    lonlat
        The two columns, by name or position, that are longitude and latitude in degrees.
    periods
        The period of each column that repeats, such as ``{"hour": 24}``.
    dim
        The dimension of the manifold. By default it is estimated.
    coverage
        The share of fresh points from the same source that the domain should contain.
    neighbours
        The rows in a neighbourhood. By default it follows the dimension and the noise.
    scale
        What to divide each column by: ``(n,)`` numbers, "none" or "spread". "auto" takes the
        spreads if the columns seem to have different units.
    backend
        A name such as ``"torch:cuda"``. By default, the library that holds the data.
    seed
        Fixes the rows on which the dimension and the scale are judged, and the folds of `groups`.
    progress
        Show a bar, if standard error is a terminal.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> u, v = np.random.default_rng(0).random((2, 1000))
    >>> d = pf.fit_domain(np.c_[np.cos(2 * u), np.sin(2 * u), v])
    >>> d.dim, d.contains([[0.6, 0.8, 0.5], [0.66, 0.88, 0.5]])
    (2, array([ True, False]))
    """
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise InputError(f"`coverage` is {coverage!r}; it must be between 0 and 1")
    data = read_dataset(
        X, groups=groups, lonlat=lonlat, periods=periods, backend=backend, missing_inputs=True
    )
    return domain_of(
        data,
        dim=dim,
        coverage=float(coverage),
        neighbours=neighbours,
        scale=scale,
        seed=seed,
        progress=progress,
    )


def domain_of(
    data: Dataset,
    *,
    dim: int | None = None,
    coverage: float = 0.99,
    neighbours: int | None = None,
    scale: Any = "auto",
    seed: int = 0,
    progress: bool = False,
) -> FittedDomain:
    """`fit_domain`, for rows that have been read."""
    backend, xp, random = data.backend, data.backend.xp, np.random.default_rng(seed)
    scale = read_scale(scale, data.schema.inputs, units.RULES)
    with backend.scope():
        encoder, filler = _encoding(data)
        X = backend.asarray(data.X)
        Z = features(xp, encoder, filler, X)
        sample, divisors = _scaled_sites(backend, encoder, Z, scale, random)
        given = neighbours is not None
        dim, neighbours = sizes(sample, dim, neighbours, random)

        by_chance = dependence.repeats_by_chance(sample)
        if data.groups is None:
            folds = None if by_chance else dependence.folds_of_series(sample)
        else:
            folds = dependence.folds_of_groups(sample, data.groups, random)
        repeats = dependence.repeats(sample, by_chance)
        occurrences = repeats if by_chance else xp.ones_like(repeats)

        centre, remoteness, doubts = outliers.remoteness(sample, occurrences)
        probes, weights = calibration.choose_probes(sample, occurrences, doubts, coverage)
        count = min(neighbours, MOST_NEIGHBOURS) if given else hull_size(sample, dim, doubts)
        slack = slack_of(xp, doubts, repeats)
        reference = Reference(backend, sample.rows, slack, repeats, sample.resolution)
        misfits = calibration.left_out_misfits(
            sample,
            reference,
            probes,
            count=count,
            folds=folds,
            # A query that is a site leaves out one row, so a probe leaves out that and itself.
            left_out=2.0 if by_chance else np.inf,
            progress=progress,
        )
        edges = calibration.edges(misfits, backend.to_numpy(weights), coverage, sample.size)
        independent = slice(None) if by_chance else backend.to_numpy(sample.sources)
        levels = known_levels(data.schema, data.X, independent, _LEVELS * (1 - coverage))
        return FittedDomain(
            reference,
            sample.search,
            schema=data.schema,
            single=data.single,
            encoder=encoder,
            filler=filler,
            rows=None if encoder.is_identity else xp.take(X, sample.sources, axis=0),
            scale=backend.asarray(divisors),
            dim=dim,
            neighbours=neighbours,
            count=count,
            threshold=second_moment(tabulate("epanechnikov"), dim) / 2,
            centre=centre,
            ranges=ranges(
                backend, outliers.sound_rows(sample, remoteness), _RANGES * (1 - coverage)
            ),
            levels=backend.asarray(levels),
            edges=backend.asarray(edges),
            common=(1 - coverage) * float(xp.sum(repeats)),
        )


def _encoding(data: Dataset) -> tuple[PlainEncoder, Filler | None]:
    """What turns rows into features, on the backend."""
    encoder = PlainEncoder.fitted(data.schema, data.X)
    filler = Filler.fitted(encoder, data.X)
    place = data.backend.asarray
    return carried(encoder, place), None if filler is None else carried(filler, place)


def _scaled_sites(
    backend: Backend,
    encoder: PlainEncoder,
    Z: Array,
    scale: str | HostArray,
    random: np.random.Generator,
) -> tuple[Sample, HostArray]:
    """The sites of the features Z in scaled units, and the ``(e,)`` divisors."""
    xp = backend.xp
    sample = Sample.distinct(backend, Z)
    divisors = units.divisors(scale, encoder, sample, random)
    if np.any(divisors != 1):
        sample = replace(sample, rows=sample.rows / backend.asarray(divisors))
    merged = sample.merged()
    if merged is sample:
        return sample, divisors

    # Repeated readings agree on every column, which had hidden the columns' units.
    rows = xp.take(Z, merged.sources, axis=0)
    again = units.divisors(scale, encoder, replace(merged, rows=rows), random)
    jitter = merged.jitter * float(np.max(divisors / again))
    return replace(merged, rows=rows / backend.asarray(again), jitter=jitter), again
