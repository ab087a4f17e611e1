"""Fitting coordinates to a sample from a manifold."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array, HostArray, by_rows, gather
from polyframe.backend.base import Backend
from polyframe.data import read_dataset
from polyframe.data.inputs import one_of, read_scale
from polyframe.fitting.domains import units as domain_units
from polyframe.fitting.domains.dimension import estimate
from polyframe.fitting.domains.fit import domain_of
from polyframe.fitting.domains.sample import Sample
from polyframe.fitting.embeddings import faults, units
from polyframe.fitting.embeddings.charts import Charted, Settings, charted
from polyframe.fitting.embeddings.embedding import Embedding, labelled_columns
from polyframe.fitting.embeddings.sites import thinned
from polyframe.fitting.encoders import PlainEncoder
from polyframe.storage import carried

_METHODS = ("gse", "tsne", "lle", "laplacian", "ltsa")
_REVEALED = 2
"""If standardising adds more dimensions than this, it has more likely magnified noise."""
_FEWEST_SITES = 30


def fit_embedding(
    X: Any,
    *,
    dim: int | None = None,
    method: str = "gse",
    neighbours: int | None = None,
    groups: Any = None,
    scale: Any = "auto",
    backend: str | Backend | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Embedding:
    """Give rows a few coordinates, which also work for new points and in reverse.

    It warns if the chart is stretched, folded or collapsed, or if the columns' units are in doubt.

    Parameters
    ----------
    X
        A table of ``(rows, n)``, with no missing cell. Repeated rows count once.
    dim
        The number of coordinates. By default, the estimated dimension of the manifold, or 2 for
        "tsne", which gives at most 3.
    method
        "gse" (Grassmann-Stiefel eigenmaps) lays a manifold flat, and keeps its distances. "tsne"
        draws clusters. "lle", "laplacian" and "ltsa" are the classical spectral methods.
    neighbours
        How many rows each row is joined to. Tangents are fitted to twice as many. The perplexity
        of "tsne" is 5/8 of it.
    groups
        A label for each row. Rows that share one belong together, as those of a survey's line do.
    scale
        What to divide each column by: ``(n,)`` numbers, "none" or "spread". "auto" keeps the
        units, unless distances would then overlook some columns.
    backend
        A name such as ``"torch:cuda"``. By default, the library that holds the data.
    seed
        Fixes the rows on which the dimension is judged, and the start of "tsne".
    progress
        Show a bar, if standard error is a terminal.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> u, v = np.random.default_rng(0).random((2, 1000))
    >>> e = pf.fit_embedding(np.c_[np.cos(2 * u), np.sin(2 * u), v])
    >>> np.ptp(e.coordinates, axis=0).round(1)
    array([2., 1.])
    """
    one_of(method, "method", _METHODS)
    data = read_dataset(X, groups=groups, backend=backend)
    backend, xp = data.backend, data.backend.xp
    scale = read_scale(scale, data.schema.inputs, domain_units.RULES)
    settings = Settings(method, dim, neighbours, seed, progress)
    with backend.scope():
        encoder = carried(PlainEncoder.fitted(data.schema, data.X), backend.asarray)
        cells = backend.asarray(data.X)
        distinct = Sample.distinct(backend, encoder.encode(xp, cells))
        members = None
        if data.groups is not None and method != "tsne":
            members = xp.take(backend.asarray(data.groups), distinct.sources)
        table = _Table(distinct, members, encoder, settings)
        if isinstance(scale, str) and scale == "auto":
            divisors, found, doubt = table.in_the_best_units()
        else:
            divisors = domain_units.divisors(scale, encoder, distinct, np.random.default_rng(seed))
            found, doubt = table.charted(table.sites(divisors)), None
        if doubt:
            warnings.warn(doubt, stacklevel=2)
        if not found.is_sound:
            needed = table.dimension(found.sites)
            message = faults.warning(found.verdict, method, found.chart.outputs, needed)
            warnings.warn(message, stacklevel=2)

        coordinates, components = table.placed(found, divisors)
        labelled = backend.asarray(np.array(labelled_columns(data.schema), np.int64))
        sources = xp.take(distinct.sources, found.sites.sources)
        own = replace(data, X=data.X.copy())  # the caller may change theirs before it is used
        fit_domain = partial(domain_of, own, scale=scale, seed=seed)
        if method != "tsne":
            same_units = "none" if np.all(divisors == 1) else scale
            fit_domain = partial(fit_domain, dim=found.chart.outputs, scale=same_units)
        return Embedding(
            found.chart,
            encoder=encoder,
            scale=backend.asarray(divisors),
            labels=gather(xp, xp.take(cells, labelled, axis=1), sources),
            coordinates=coordinates,
            components=components,
            distortion=found.verdict.distortion,
            fit_domain=fit_domain,
            single=data.single,
        )


@dataclass(frozen=True, eq=False)
class _Table:
    """The `distinct` encoded rows, and the `groups` that they are in."""

    distinct: Sample
    groups: Array | None
    encoder: PlainEncoder
    settings: Settings

    def sites(self, divisors: HostArray) -> Sample:
        """In these units, with repeated readings merged. Its `sources` are distinct rows.

        t-SNE merges them itself, in fewer columns.
        """
        backend, rows = self.distinct.backend, self.distinct.rows
        own = backend.xp.arange(self.distinct.size, device=backend.device)
        scaled = rows / backend.asarray(divisors) if np.any(divisors != 1) else rows
        sites = Sample(backend, scaled, own, own)
        return sites if self.settings.method == "tsne" else sites.merged()

    def dimension(self, sites: Sample) -> int:
        """The one that the sites seem to have."""
        return estimate(sites, np.random.default_rng(self.settings.seed))[0]

    def charted(self, sites: Sample) -> Charted:
        """Rows that crowd along their groups hide how the groups join, so try fewer of them too."""
        found = charted(sites, self.settings)
        if self.groups is None:
            return found
        fewer = thinned(sites, self.groups)
        needed = max(_FEWEST_SITES, 4 * (self.settings.neighbours or self.settings.dim or 0))
        if not needed <= fewer.size < sites.size:
            return found
        other = charted(fewer, self.settings)
        joins = other.pieces < found.pieces or other.chart.outputs > found.chart.outputs
        return other if other.is_sound and (joins or not found.is_sound) else found

    def in_the_best_units(self) -> tuple[HostArray, Charted, str | None]:
        """The divisors, their chart, and a warning if the choice was ambiguous."""
        choices = units.Units.of(self.encoder, self.distinct)
        mixed = any(column.kind != "number" for _, column in self.encoder.schema.special)
        if mixed and (choices.small.any() or self.settings.method == "tsne"):
            return choices.rescaled, self.charted(self.sites(choices.rescaled)), None
        sites = self.sites(choices.given)
        if not choices.small.any():
            return choices.given, self.charted(sites), None
        if self.settings.method == "tsne":  # a picture has no units to keep, and so no doubt
            merged = sites.merged()
            if len(choices.overlooked(merged, merged.rows)):
                return choices.rescaled, self.charted(self.sites(choices.rescaled)), None
            return choices.given, self.charted(sites), None

        if self.settings.method == "gse":
            return self._weighed(choices, sites)
        # The faults of another method would be blamed on the units.
        plain = replace(self, settings=replace(self.settings, method="gse"))
        divisors, _, doubt = plain._weighed(choices, sites)
        return divisors, self.charted(self.sites(divisors)), doubt

    def _weighed(
        self, choices: units.Units, sites: Sample
    ) -> tuple[HostArray, Charted, str | None]:
        """Rescale if that mends a chart that loses columns, has a fault, or is too thick."""
        given, standard = self.charted(sites), self.sites(choices.rescaled)
        before, after = self.dimension(sites), self.dimension(standard)
        lost = choices.overlooked(given.sites, given.coordinates)
        if self.settings.dim and self.settings.dim <= before:
            lost = lost[:0]  # the caller asks for no more than these units show
        suspects = self.encoder.sources[lost if len(lost) else choices.small]
        warning = partial(units.warning, self.encoder.schema, suspects)
        thick = after < before and not self.settings.dim
        if (len(lost) or thick or not given.is_sound) and after <= before + _REVEALED:
            found = self.charted(standard)
            if found.is_sound:
                return choices.rescaled, found, warning(rescaled=True)
        return choices.given, given, warning(rescaled=False) if len(lost) else None

    def placed(self, found: Charted, divisors: HostArray) -> tuple[Array, Array]:
        """The coordinates and the part of every given row. The chart places those it left out."""
        backend, xp, chart = self.distinct.backend, self.distinct.backend.xp, found.chart
        coordinates, parts, sources = found.coordinates, found.parts, found.sites.sources
        if sources.shape[0] < self.distinct.size:
            own = xp.arange(self.distinct.size, device=backend.device)
            used = xp.sort(sources)
            others = own[xp.searchsorted(used, own) == xp.searchsorted(used, own, side="right")]
            X = gather(xp, self.distinct.rows, others) / backend.asarray(divisors)
            step = 4 * backend.chunk // chart.block_width
            coordinates = xp.concat([coordinates, by_rows(xp, chart.block_values, [X], step)])
            parts = xp.concat([parts, xp.take(parts, chart.block_nearest(X)[:, 0])])
            sources = xp.concat([sources, others])
        places = xp.take(xp.argsort(sources), self.distinct.places)
        return gather(xp, coordinates, places), xp.take(parts, places)
