"""Splitting a sample into connected parts, and laying those out."""

import math

import numpy as np
from scipy.sparse import csgraph, csr_array

from polyframe.backend.arrays import Array
from polyframe.fitting.embeddings import gse, spectral
from polyframe.fitting.embeddings.graph import Graph
from polyframe.progress import counting


def split(
    points: Array, tangents: Array, around: Array, joined: int
) -> tuple[Array, list[tuple[Array, Graph]]]:
    """Number the connected parts from the largest, and give each one's rows and graph."""
    rows, ends = len(points), around[:, :joined].ravel()
    links = csr_array((np.ones(len(ends), bool), ends, joined * np.arange(rows + 1)), (rows, rows))
    labels = csgraph.connected_components(links, directed=False)[1]
    parts = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
    graphs, local = [], np.empty(rows, int)
    for own in np.split(np.argsort(parts, kind="stable"), np.cumsum(np.bincount(parts))[:-1]):
        local[own], near = np.arange(len(own)), around[own]
        near = np.where(parts[near] == parts[own[0]], near, own[:, None])
        graphs.append((own, Graph(points[own], tangents[own], local[near], joined)))
    return parts, graphs


def lay_out(
    parts: Array, graphs: list[tuple[Array, Graph]], method: str, progress: bool
) -> tuple[Array, Array, float]:
    """Embed each connected part along its principal axes, and set the parts in a row."""
    (largest, n, dim), edge, distortion = graphs[0][1].tangents.shape, None, 0.0
    coordinates, slopes = np.empty((len(parts), dim)), np.empty((len(parts), n, dim))
    for number in counting(len(graphs), "embedding", progress):
        own, graph = graphs[number]
        Z, frames = gse.embed(graph)[:2] if method == "gse" else spectral.embed(graph, method)
        Z = Z - Z.mean(axis=0)
        axes = np.linalg.eigh(Z.T @ Z)[1][:, ::-1]
        axes = axes * np.where(np.sum((Z @ axes) ** 3, axis=0) < 0, -1, 1)
        Z, slopes[own] = Z @ axes, frames @ axes
        change, spacing = _distortion(graph, Z)
        gap = 0.1 * np.ptp(Z[:, 0]) + 2 * spacing
        Z[:, 0] += 0 if edge is None else edge + gap - Z[:, 0].min()
        coordinates[own], edge = Z, Z[:, 0].max() + gap
        if 20 * len(own) >= largest:  # a few stray rows say little about the manifold
            distortion = max(distortion, change)
    return coordinates, slopes, distortion


def _distortion(graph: Graph, Z: Array) -> tuple[float, float]:
    """The edges' change of length, against their lengths along the tangents, and a typical one."""

    def lengths(i: Array, j: Array) -> Array:
        offsets = (graph.points[j] - graph.points[i])[:, None]
        before = sum(np.linalg.norm(offsets @ graph.tangents[end], axis=2) for end in (i, j)) / 2
        return np.c_[before, np.linalg.norm(Z[j] - Z[i], axis=1)]

    before, after = graph.along_edges(lengths).T
    return math.sqrt(np.sum((after - before) ** 2) / np.sum(before**2)), float(before.mean())
