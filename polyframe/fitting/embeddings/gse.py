"""Grassmann-Stiefel eigenmaps: align the tangent frames, then integrate them."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from polyframe.backend.arrays import Array
from polyframe.backend.choice import host
from polyframe.fitting.embeddings.graph import Graph, Laplacian, lowest

_STEPS, _LEAST_WEIGHT = 12, 1e-4
_RELIABLE, _LANDMARKS = 0.7, 64
"""Below this median weight, neighbouring tangents differ too much to align each other."""


def embed(graph: Graph) -> tuple[Array, Array, Laplacian]:
    """The ``(N, dim)`` coordinates, their ``(N, n, dim)`` frames, and the weighted Laplacian."""
    Q, dim, (first, second) = graph.tangents, graph.dim, graph.edges.T

    def transport(i: Array, j: Array) -> Array:
        turn, squared_determinant = polar(Q[i].mT @ Q[j])
        return np.column_stack([squared_determinant, turn.reshape(len(i), -1)])

    found = graph.along_edges(transport)
    weights, turns = found[:, 0] + _LEAST_WEIGHT, found[:, 1:].reshape(-1, dim, dim)
    laplacian = Laplacian(graph, weights)
    reliable = np.median(weights) >= _RELIABLE
    frames = Q @ _align(graph, laplacian, weights, turns) if reliable else _guided(graph)

    def step(i: Array, j: Array) -> Array:
        return ((graph.points[j] - graph.points[i])[:, None] @ (frames[i] + frames[j]))[:, 0] / 2

    pulls, rows = weights * graph.along_edges(step).T, len(Q)
    sides = [np.bincount(second, pull, rows) - np.bincount(first, pull, rows) for pull in pulls]
    return laplacian.solve(np.transpose(sides)), frames, laplacian


def polar(M: Array) -> tuple[Array, Array]:
    """The nearest orthonormal columns to ``(r, n, d)``, and the determinants of M'M."""
    values, vectors = host().eigh(M.mT @ M)
    found = (M @ vectors / np.sqrt(np.maximum(values, 1e-300))[:, None]) @ vectors.mT
    (singular,) = np.nonzero(values[:, 0] <= 1e-6 * values[:, -1])
    left, _, right = np.linalg.svd(M[singular], full_matrices=False)
    found[singular] = left @ right
    return found, np.prod(values, axis=1)


def _align(graph: Graph, laplacian: Laplacian, weights: Array, turns: Array) -> Array:
    """Orthogonal v with ``v[i]`` near ``turns[e] @ v[j]``: the connection Laplacian's lowest modes.

    Seen from frames that roughly agree already, it is close to the plain Laplacian, which
    therefore preconditions it.
    """
    rows, dim, (first, second) = len(graph.points), graph.dim, graph.edges.T
    rough, size = _along_a_tree(graph, weights, turns), np.sqrt(laplacian.degrees)
    blocks = turns * (weights / (size[first] * size[second]))[:, None, None]
    starts = np.searchsorted(first, np.arange(rows + 1))
    upper = sparse.bsr_array((blocks, second, starts), shape=(rows * dim,) * 2).tocsr()
    gauge = sparse.bsr_array(
        (rough * size[:, None, None], np.arange(rows), np.arange(rows + 1))
    ).tocsr()

    def precondition(B: Array) -> Array:
        B = (gauge.T @ B).reshape(rows, -1)
        return gauge @ laplacian.roughly(B).reshape(rows * dim, -1)

    start = gauge @ np.tile(np.eye(dim), (rows, 1))
    modes = lowest(lambda V: V - upper @ V - upper.T @ V, start, precondition, _STEPS)
    return polar(modes.reshape(rows, dim, dim))[0]


def _guided(graph: Graph) -> Array:
    """Frames that follow the principal coordinates of the path lengths to a few landmarks."""
    points, dim = graph.points, graph.dim
    lengths = graph.along_edges(lambda i, j: np.linalg.norm(points[j] - points[i], axis=1)[:, None])
    landmarks = np.linspace(0, len(points) - 1, max(_LANDMARKS, 4 * dim)).astype(int)
    squares = csgraph.dijkstra(graph.adjacency(lengths[:, 0]), indices=landmarks).T ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    values, axes = np.linalg.eigh(squares.T @ squares)
    guide = squares @ axes[:, -dim:] / np.maximum(values[-dim:], 1e-12 * values[-1]) ** 0.25

    def frames(rows: Array) -> Array:
        places = graph.patches(guide, rows)
        gram = places.mT @ places
        gram += 0.01 * np.trace(gram, axis1=1, axis2=2)[:, None, None] * np.eye(dim)
        return polar(np.linalg.solve(gram, places.mT @ graph.patches(points, rows)).mT)[0]

    return graph.at_points(frames).reshape(graph.tangents.shape)


def _along_a_tree(graph: Graph, weights: Array, turns: Array) -> Array:
    """Carry the first point's frame to the others, along the most reliable short paths."""
    rows, own = len(graph.points), np.arange(len(graph.points))
    lengths = graph.adjacency(1.001 + _LEAST_WEIGHT - weights)
    parent = csgraph.dijkstra(lengths, True, [0], True)[1][0].astype(int)
    parent[0] = 0
    keys = np.minimum(own, parent) * rows + np.maximum(own, parent)
    found = turns[np.searchsorted(graph.edges @ [rows, 1], keys)]
    found = np.where((own < parent)[:, None, None], found, found.mT)
    found[0] = np.eye(graph.dim)
    while parent.any():  # each pass doubles the length of path that is covered
        found, parent = found @ found[parent], parent[parent]
    return found
