"""Splitting a sample into connected parts, and laying those out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, HostArray, gather
from polyframe.backend.base import Backend
from polyframe.fitting.embeddings import gse, spectral
from polyframe.fitting.embeddings.faults import Cause, Verdict, compared, judged
from polyframe.fitting.embeddings.graph import Graph
from polyframe.progress import counting

_MINOR = 20
"""A part that is this many times smaller than the largest says little about the manifold."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Each point's `coordinates`, `slopes` and part, and the verdict on the worst large part."""

    coordinates: Array
    slopes: Array
    parts: Array
    verdict: Verdict


def connected(backend: Backend, neighbours: Array) -> HostArray:
    """Number the connected parts from the largest, given each point's ``(N, k)`` neighbours."""
    from scipy.sparse import csgraph, csr_array  # SciPy is slow to import

    xp, (rows, count) = backend.xp, neighbours.shape
    ends = backend.to_numpy(xp.reshape(xp.astype(neighbours, xp.int32), (-1,)))
    starts = count * np.arange(rows + 1, dtype=np.int32)
    links = csr_array((np.ones(len(ends)), ends, starts), (rows, rows))
    labels = csgraph.connected_components(links, directed=False)[1]
    ranks: HostArray = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
    return ranks[labels]


def lay_out(whole: Graph, method: str, progress: bool) -> Layout:
    """Embed each connected part along its principal axes, and set the parts in a row."""
    backend, xp = whole.backend, whole.backend.xp
    parts = connected(backend, whole.neighbours)
    sizes = np.bincount(parts)
    order = np.argsort(parts, kind="stable")
    places = backend.asarray(np.argsort(order, kind="stable"))
    graphs = _split(whole, backend.asarray(parts), backend.asarray(order), places, sizes)
    coordinates, slopes, verdicts, edge = [], [], [], None
    for _, graph in zip(counting(len(sizes), "embedding", progress), graphs, strict=True):
        Z, frames, verdict = _embedded(graph, method)
        low, high = float(xp.min(Z[:, 0])), float(xp.max(Z[:, 0]))
        spacing = xp.mean(xp.linalg.vector_norm(graph.rises(Z, *graph.some_edges(1000)), axis=1))
        gap = 0.1 * (high - low) + 2 * float(spacing)
        shift = 0.0 if edge is None else edge + gap - low
        edge = high + shift + gap
        coordinates.append(Z + backend.asarray(shift * np.eye(whole.dim)[0]))
        slopes.append(frames)
        if _MINOR * graph.rows >= sizes[0]:
            verdicts.append(verdict)
    worst = max(verdicts, key=lambda verdict: (verdict.fault is not None, verdict.distortion))
    Z, frames = (gather(xp, xp.concat(blocks), places) for blocks in (coordinates, slopes))
    return Layout(Z, frames, backend.asarray(parts), worst)


def _split(
    whole: Graph, parts: Array, order: Array, places: Array, sizes: HostArray
) -> Iterator[Graph]:
    """Each part's graph. `order` sorts the points by their parts, and `places` undoes it."""
    backend, xp, start = whole.backend, whole.backend.xp, 0
    if len(sizes) == 1:
        yield whole
        return
    for number, size in enumerate(sizes.tolist()):
        own = order[start : start + size]
        around = gather(xp, whole.around, own)
        around = xp.where(gather(xp, parts, around) == number, around, own[:, None])
        points, tangents = (gather(xp, array, own) for array in (whole.points, whole.tangents))
        yield Graph(backend, points, tangents, gather(xp, places, around) - start, whole.joined)
        start += size


def _embedded(graph: Graph, method: str) -> tuple[Array, Array, Verdict]:
    xp, unrolled = graph.backend.xp, gse.embed(graph)
    Z, frames = unrolled.coordinates, unrolled.frames
    verdict = best = judged(graph, unrolled)
    if method != "gse":
        for Z, frames in spectral.embeddings(graph, unrolled, method):
            verdict = compared(graph, unrolled, best, Z, frames)
            if verdict.cause is not Cause.METHOD:
                break
    Z = Z - xp.mean(Z, axis=0)
    axes = xp.flip(xp.linalg.eigh(Z.mT @ Z)[1], axis=1)
    along = Z @ axes
    along = along / (xp.max(xp.abs(along)) + 1e-300)
    axes = xp.where(xp.sum(along * along * along, axis=0) < 0, -axes, axes)
    return Z @ axes, frames @ axes, verdict
