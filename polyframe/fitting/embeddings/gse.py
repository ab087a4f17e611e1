"""Grassmann-Stiefel eigenmaps: align the tangent frames, then integrate them."""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, gather
from polyframe.backend.base import Backend
from polyframe.backend.sparse import Sparse
from polyframe.fitting.embeddings.graph import Graph, in_blocks, median
from polyframe.fitting.embeddings.lobpcg import lowest
from polyframe.fitting.embeddings.multigrid import Laplacian

_STEPS = 12
_SETTLED = 0.1
"""The sample alone leaves errors of a few over its rows, so frames need settle no further."""
_TOLERANCE = 1e-7
_LEAST_WEIGHT = 1e-4
_RELIABLE = 0.7
"""Below this median weight, neighbouring tangents differ too much to align each other."""
_LANDMARKS = 64


@dataclass(frozen=True, eq=False)
class Unrolled:
    """``(N, dim)`` `coordinates`, their ``(N, n, dim)`` `frames`, and what was learned on the way.

    The graph is `smooth` if neighbouring tangents agree. They weigh the edges of the `laplacian`.
    """

    coordinates: Array
    frames: Array
    laplacian: Laplacian
    smooth: bool


def embed(graph: Graph) -> Unrolled:
    """The coordinates that best keep the lengths and directions of the edges."""
    backend, xp, Q, dim = graph.backend, graph.backend.xp, graph.tangents, graph.dim

    def transport(i: Array, j: Array) -> Array:
        turn, squared_determinant = polar(backend, gather(xp, Q, i).mT @ gather(xp, Q, j))
        return xp.concat([squared_determinant[:, None], xp.reshape(turn, (-1, dim**2))], axis=1)

    found = graph.along_edges(transport)
    weights = found[:, 0] + _LEAST_WEIGHT
    turns = xp.reshape(found[:, 1:], (-1, dim, dim))
    laplacian = Laplacian(graph.edges, weights)
    smooth = median(backend, weights) >= _RELIABLE
    frames = Q @ _aligned(laplacian, turns) if smooth else _guided(graph)

    def step(i: Array, j: Array) -> Array:
        both = gather(xp, frames, i) + gather(xp, frames, j)
        return (graph.rises(graph.points, i, j)[:, None, :] @ both)[:, 0, :] / 2

    sides = graph.edges.inflow(weights[:, None] * graph.along_edges(step))
    coordinates = laplacian.solve(sides / laplacian.roots, _TOLERANCE) / laplacian.roots
    return Unrolled(coordinates, frames, laplacian, smooth)


def polar(backend: Backend, M: Array) -> tuple[Array, Array]:
    """The nearest orthonormal columns to ``(r, n, d)``, and the determinants of M'M."""
    xp = backend.xp
    values, vectors = backend.eigh(M.mT @ M)
    found = (M @ vectors / xp.sqrt(xp.clip(values, min=1e-300))[:, None, :]) @ vectors.mT
    singular = values[:, 0] <= 1e-6 * values[:, -1]
    if xp.any(singular):
        left, _, right = xp.linalg.svd(M[singular], full_matrices=False)
        places = xp.clip(xp.cumulative_sum(xp.astype(singular, xp.int64)) - 1, min=0)
        found = xp.where(singular[:, None, None], gather(xp, left @ right, places), found)
    return found, xp.prod(values, axis=1)


def _orthogonal(backend: Backend, M: Array) -> Array:
    return in_blocks(backend, lambda M: polar(backend, M)[0], [M], M.shape[1] * M.shape[2])


def _aligned(laplacian: Laplacian, turns: Array) -> Array:
    """Orthogonal v with ``v[i]`` near ``turns[e] @ v[j]``: the connection Laplacian's lowest modes.

    Seen from frames that roughly agree already, it is close to the plain Laplacian, which
    therefore preconditions it.
    """
    edges, dim = laplacian.edges, turns.shape[1]
    backend, xp, rows = edges.backend, edges.backend.xp, edges.nodes
    rough = _roughly_aligned(laplacian, turns)

    def remaining(i: Array, j: Array, turn: Array, share: Array) -> Array:
        return gather(xp, rough, i).mT @ turn @ gather(xp, rough, j) * share[:, None, None]

    arrays = [edges.first, edges.second, turns, laplacian.shares]
    upper = _of_blocks(laplacian, in_blocks(backend, remaining, arrays, dim**2))

    def times(V: Array) -> Array:
        return V - upper.times(V) - upper.transposed_times(V)

    def precondition(B: Array) -> Array:
        return xp.reshape(laplacian.roughly(xp.reshape(B, (rows, -1))), B.shape)

    eye = xp.eye(dim, dtype=xp.float64, device=backend.device)
    start = xp.reshape(laplacian.roots[..., None] * eye, (-1, dim))
    modes = lowest(backend, times, precondition, start, _STEPS, _SETTLED / rows)
    return rough @ _orthogonal(backend, xp.reshape(modes, (rows, dim, dim)))


def _of_blocks(laplacian: Laplacian, blocks: Array) -> Sparse:
    """The matrix with an ``(E, d, d)`` block for each edge, in the rows of its first end."""
    edges, (count, dim, _) = laplacian.edges, blocks.shape
    backend, xp = edges.backend, edges.backend.xp
    axes = xp.arange(dim, device=backend.device)
    lengths = edges.starts[1:] - edges.starts[:-1]
    # A node's d rows come one after another, and each holds one row of every block of the node.
    begin, length = xp.take(edges.starts, edges.first), xp.take(lengths, edges.first)
    own = xp.arange(count, device=backend.device)
    places = (own + (dim - 1) * begin)[:, None] + length[:, None] * axes
    order = xp.argsort(xp.reshape(places, (-1,)), stable=False)
    entries = gather(xp, xp.reshape(blocks, (-1, dim)), order)
    columns = xp.take(edges.second, order // dim)[:, None] * dim + axes
    starts = xp.cumulative_sum(xp.repeat(dim * lengths, dim), include_initial=True)
    columns, entries = (xp.reshape(array, (-1,)) for array in (columns, entries))
    return backend.sparse(starts, columns, entries, edges.nodes * dim)


def _roughly_aligned(laplacian: Laplacian, turns: Array) -> Array:
    """Carry one frame through each aggregate, and align the aggregates in the same way."""
    edges, found = laplacian.edges, laplacian.aggregation
    backend, xp, dim = edges.backend, edges.backend.xp, turns.shape[1]
    own, parents = xp.arange(edges.nodes, device=backend.device), found.parents
    carried = gather(xp, turns, found.links)
    carried = xp.where((own < parents)[:, None, None], carried, carried.mT)
    eye = xp.eye(dim, dtype=xp.float64, device=backend.device)
    carried = xp.where((own == parents)[:, None, None], eye, carried)
    while xp.any((higher := xp.take(parents, parents)) != parents):
        carried = carried @ gather(xp, carried, parents)  # each pass doubles the path covered
        parents = higher
    if found.is_last:
        return carried

    def between(crossing: Array, backwards: Array) -> Array:
        i, j = (gather(xp, carried, xp.take(end, crossing)) for end in (edges.first, edges.second))
        turn = i.mT @ gather(xp, turns, crossing) @ j
        turn = xp.where(backwards[:, None, None], turn.mT, turn)
        return xp.reshape(turn, (-1, dim**2)) * xp.take(laplacian.weights, crossing)[:, None]

    sums = found.adding.times(in_blocks(backend, between, [found.crossing, found.reversed], dim**2))
    coarse = _orthogonal(backend, xp.reshape(sums, (-1, dim, dim)))
    return carried @ gather(xp, _roughly_aligned(laplacian.coarse, coarse), found.labels)


def _guided(graph: Graph) -> Array:
    """Frames that follow the principal coordinates of the path lengths to a few landmarks."""
    backend, xp, dim = graph.backend, graph.backend.xp, graph.dim
    squares = _path_lengths(graph, max(_LANDMARKS, 4 * dim)) ** 2
    squares = squares - xp.mean(squares, axis=0)
    squares = squares - xp.mean(squares, axis=1, keepdims=True)
    squares = squares / xp.max(squares)
    values, axes = xp.linalg.eigh(squares.mT @ squares)
    guide = squares @ axes[:, -dim:] / xp.maximum(values[-dim:], 1e-12 * values[-1]) ** 0.25
    eye = xp.eye(dim, dtype=xp.float64, device=backend.device)

    def frames(rows: Array) -> Array:
        places = graph.patches(guide, rows)
        gram = places.mT @ places
        gram = gram + 0.01 * xp.linalg.trace(gram)[:, None, None] * eye
        slopes = xp.linalg.solve(gram, places.mT @ graph.patches(graph.points, rows))
        return polar(backend, slopes.mT)[0]

    return graph.at_points(frames)


def _path_lengths(graph: Graph, landmarks: int) -> Array:
    """``(N, landmarks)``, by Dijkstra's method, which is serial and so runs on the host."""
    from scipy.sparse import csgraph, csr_array  # SciPy is slow to import

    backend, edges = graph.backend, graph.edges
    lengths = graph.along_edges(
        lambda i, j: backend.xp.linalg.vector_norm(graph.rises(graph.points, i, j), axis=1)
    )
    layout = (backend.to_numpy(array).astype(np.int32) for array in (edges.second, edges.starts))
    upper = csr_array((backend.to_numpy(lengths), *layout), (graph.rows, graph.rows))
    sources = np.linspace(0, graph.rows - 1, landmarks).astype(int)
    return backend.asarray(csgraph.dijkstra(upper, directed=False, indices=sources)).mT
