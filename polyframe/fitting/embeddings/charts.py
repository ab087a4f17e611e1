"""One chart of a sample, by any of the methods."""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.memory import require_memory
from polyframe.data.inputs import whole
from polyframe.fitting.domains.dimension import sizes
from polyframe.fitting.domains.sample import Sample
from polyframe.fitting.embeddings import principal, tsne
from polyframe.fitting.embeddings.faults import Verdict
from polyframe.fitting.embeddings.graph import Graph, median
from polyframe.fitting.embeddings.parts import connected, lay_out
from polyframe.fitting.embeddings.sites import kept, strays, survey
from polyframe.operators.manifolds.chart import Chart, TornChart
from polyframe.operators.manifolds.finders import Nearest
from polyframe.operators.manifolds.neighbourhoods import Neighbourhoods

_JOINED = 8
"""The usual edges from a row."""
_BLENDED = 16
"""The rows that place a new point in a picture of t-SNE."""
_WIDTH = 3.0
"""Rows that lie about this near to each other in the picture agree on that place."""
_HUBS = 0.7
"""A squared distance counts for less by this share of the row's squared spacing."""
_REMEDY = "fit a sample of the rows, and call it on the rest"


@dataclass(frozen=True)
class Settings:
    """The caller's choices. `fit_embedding` describes them."""

    method: str
    dim: int | None
    neighbours: int | None
    seed: int
    progress: bool


@dataclass(frozen=True, eq=False)
class Charted:
    """A `chart` whose points are the `sites`, their `coordinates` and `parts`, and a `verdict`."""

    sites: Sample
    chart: Chart
    coordinates: Array
    parts: Array
    verdict: Verdict

    @property
    def is_sound(self) -> bool:
        """Whether no fault was found."""
        return self.verdict.fault is None

    @property
    def pieces(self) -> int:
        """The number of connected parts."""
        return int(self.sites.backend.xp.max(self.parts)) + 1


def charted(sites: Sample, settings: Settings) -> Charted:
    """Embed the sites, or all of them but a few strays."""
    return (_picture if settings.method == "tsne" else _flattened)(sites, settings)


def _flattened(sites: Sample, settings: Settings) -> Charted:
    backend, xp, (rows, n) = sites.backend, sites.backend.xp, sites.rows.shape
    random = np.random.default_rng(settings.seed)
    dim, count = sizes(sites, settings.dim, settings.neighbours, random)
    joined = count if settings.neighbours else _joined(rows, dim, count, settings.method)
    fitted = max(min(2 * count, rows // 4), joined + 1, count + 1)
    work = f"embedding {rows:,} rows of {n:,} columns in {dim} dimensions"
    needed = 8 * rows * (5 * n * dim + 5 * joined * dim**2 + 15 * joined + 2 * fitted)
    require_memory(backend, needed, work, _REMEDY)

    nearest = survey(sites, fitted, settings.progress)
    stray = strays(sites, nearest[:, 1:], joined)
    if 0 < int(xp.count_nonzero(stray)) <= rows - fitted:
        sites = kept(sites, xp.nonzero(~stray)[0])
        nearest = survey(sites, fitted, settings.progress)
    graph = Graph(backend, sites.rows, _tangents(sites, nearest, dim), nearest[:, 1:], joined)
    layout = lay_out(graph, settings.method, settings.progress)
    arrays = {"values": layout.coordinates, "slopes": layout.slopes, "parts": layout.parts}
    chart = Chart(backend, points=sites.rows, count=joined + 1, **arrays)
    return Charted(sites, chart, layout.coordinates, layout.parts, layout.verdict)


def _joined(rows: int, dim: int, count: int, method: str) -> int:
    """Chance gaps cut a curve unless each row reaches far; elsewhere long edges cut corners."""
    if dim == 1:
        return min(_JOINED + rows.bit_length(), max(rows // 8, count))
    return min(count, _JOINED if method == "gse" else max(_JOINED, 2 * dim))


def _tangents(sites: Sample, nearest: Array, dim: int) -> Array:
    """Each site's ``(n, dim)`` tangents, fitted to its ``(N, c)`` nearest."""
    backend, xp = sites.backend, sites.backend.xp

    def measure(near: Neighbourhoods) -> Array:
        return xp.reshape(near.plane(dim)[1], (near.rows.shape[0], -1))

    finder = Nearest(backend, sites.rows, nearest.shape[1], sites.search)
    own = xp.arange(sites.size, device=backend.device)[:, None]
    return xp.reshape(finder.among(own, nearest, measure), (sites.size, -1, dim))


def _picture(sites: Sample, settings: Settings) -> Charted:
    backend, xp = sites.backend, sites.backend.xp
    random = np.random.default_rng(settings.seed)
    own = xp.arange(sites.size, device=backend.device)
    short = Sample(backend, principal.shortened(backend, sites.rows, random), own, own).merged()
    if short.size < sites.size:
        sites = kept(sites, short.sources)
    rows, n = sites.rows.shape
    most = min(n, rows - 1, tsne.MOST_DIMENSIONS)
    dim = min(2, most) if settings.dim is None else whole(settings.dim, "dim", 1, most)
    count = min(tsne.NEIGHBOURS, max(rows // 3, 2))
    if settings.neighbours is not None:
        count = whole(settings.neighbours, "neighbours", 2, rows - 1)
    work = f"t-SNE of {rows:,} rows with {count:,} neighbours each"
    require_memory(backend, rows * (160 * count + 8 * n), work, _REMEDY)

    neighbours = survey(short, count + 1, settings.progress)[:, 1:]
    Z, distortion = tsne.embed(backend, short.rows, neighbours, dim, random, settings.progress)
    parts = backend.asarray(connected(backend, neighbours))
    chart = TornChart(
        backend,
        points=sites.rows,
        values=Z,
        parts=parts,
        count=min(_BLENDED, rows),
        handicaps=_handicaps(sites, neighbours),
        width=_WIDTH,
    )
    return Charted(sites, chart, Z, parts, Verdict(distortion))


def _handicaps(sites: Sample, neighbours: Array) -> Array:
    """Larger where rows crowd, for those are near to everything: they are hubs.

    t-SNE makes up for that by joining each row also to those that chose it. This does the same for
    a new point.
    """
    backend, xp = sites.backend, sites.backend.xp
    some = neighbours[:, 1 : min(12, neighbours.shape[1]) : 3]
    squares = xp.mean(sites.distances(sites.evenly(sites.size), some), axis=1) ** 2
    most = 4 * median(backend, squares)
    return xp.sqrt(_HUBS * xp.clip(most - squares, min=0.0))[:, None]
