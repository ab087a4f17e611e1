"""The three cost functions of P2 section 2.5, whose lowest modes are the coordinates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, gather
from polyframe.backend.choice import host
from polyframe.fitting.embeddings.graph import Graph
from polyframe.fitting.embeddings.gse import Unrolled
from polyframe.fitting.embeddings.lobpcg import lowest
from polyframe.fitting.embeddings.multigrid import Laplacian

_SPARE = 8
"""So many more modes are found if the lowest make a faulty chart."""
_STEPS = 60
_TOLERANCE = 1e-3
_FACTORISED = {1: 10**7, 2: 30_000, 3: 4000}
"""By dimension, the rows up to which a sparse factor stays small."""


@dataclass(frozen=True, eq=False)
class _Cost:
    """A quadratic form in ``roots * Z``, a preconditioner, and whether that `converges` fast."""

    times: Callable[[Array], Array]
    precondition: Callable[[Array], Array]
    roots: Array
    converges: bool = True


def _laplacian(graph: Graph, _: Unrolled) -> _Cost:
    xp = graph.backend.xp
    laplacian = Laplacian(graph.edges, xp.ones_like(graph.edges.first, dtype=xp.float64))
    return _Cost(laplacian.times, laplacian.roughly, laplacian.roots)


def _lle(graph: Graph, unrolled: Unrolled) -> _Cost:
    xp = graph.backend.xp
    eye = xp.eye(graph.joined, dtype=xp.float64, device=graph.backend.device)

    def barycentric(rows: Array) -> Array:
        offsets = _offsets(graph, rows)
        gram = offsets @ offsets.mT
        gram = gram + 1e-3 * xp.linalg.trace(gram)[:, None, None] * eye
        weights = xp.linalg.solve(gram, xp.ones_like(gram[..., :1])).mT
        weights = weights / xp.sum(weights, axis=2, keepdims=True)
        return xp.concat([-xp.ones_like(weights[..., :1]), weights], axis=2)

    return _sum_of_squares(graph, unrolled, graph.at_points(barycentric))


def _ltsa(graph: Graph, unrolled: Unrolled) -> _Cost:
    xp = graph.backend.xp

    def not_affine(rows: Array) -> Array:
        places = _offsets(graph, rows) @ gather(xp, graph.tangents, rows)
        places = xp.concat([xp.zeros_like(places[:, :1, :]), places], axis=1)
        affine = xp.concat([xp.ones_like(places[..., :1]), places], axis=2)
        return xp.linalg.qr(affine, mode="complete")[0][..., graph.dim + 1 :].mT

    return _sum_of_squares(graph, unrolled, graph.at_points(not_affine))


COSTS = {"lle": _lle, "laplacian": _laplacian, "ltsa": _ltsa}


def _offsets(graph: Graph, rows: Array) -> Array:
    """``(r, k, n)``, from each row to its neighbours."""
    neighbours = gather(graph.backend.xp, graph.around, rows)[:, : graph.joined]
    return graph.rises(graph.points, rows[:, None], neighbours)


def _sum_of_squares(graph: Graph, unrolled: Unrolled, residuals: Array) -> _Cost:
    """Each point has c residuals, the ``(N, c, 1 + k)`` mixes of itself and its neighbours."""
    backend, xp, (rows, each, width) = graph.backend, graph.backend.xp, residuals.shape
    own = xp.arange(rows, device=backend.device)[:, None]
    columns = xp.concat([own, graph.neighbours], axis=1)[:, None, :]
    columns = xp.reshape(xp.broadcast_to(columns, residuals.shape), (-1,))
    starts = width * xp.arange(rows * each + 1, device=backend.device)
    arrays = starts, columns, xp.reshape(residuals, (-1,))
    matrix = backend.sparse(*arrays, rows)
    ones = xp.ones_like(own, dtype=xp.float64)

    def times(V: Array) -> Array:
        return matrix.transposed_times(matrix.times(V))

    def inverse(B: Array) -> Array:
        roots = unrolled.laplacian.roots
        return unrolled.laplacian.roughly(B / roots) / roots

    if rows <= _FACTORISED.get(graph.dim, 1500):
        return _Cost(times, _factorised(graph, *arrays), ones)
    return _Cost(times, lambda B: inverse(inverse(B)), ones, False)  # the cost is of fourth order


def _factorised(
    graph: Graph, starts: Array, columns: Array, entries: Array
) -> Callable[[Array], Array]:
    """The inverse of R'R, for R in compressed rows, by SuperLU on the host."""
    from scipy import sparse  # SciPy is slow to import
    from scipy.sparse.linalg import splu

    backend = graph.backend
    layout = tuple(map(backend.to_numpy, (entries, columns, starts)))
    residuals = sparse.csr_array(layout, (starts.shape[0] - 1, graph.rows))
    cost = residuals.T @ residuals
    cost = cost + 1e-12 * cost.diagonal().max() * sparse.eye_array(graph.rows)
    with host().serial():
        factor = splu(cost.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    return lambda B: backend.asarray(factor.solve(backend.to_numpy(B)))


def embeddings(graph: Graph, unrolled: Unrolled, method: str) -> Iterator[tuple[Array, Array]]:
    """``(N, dim)`` coordinates in the units of the points, and ``(N, n, dim)`` frames.

    First come the lowest modes. On a long sheet those all vary along its length, so next comes the
    mix of a few more modes that is nearest to the `unrolled` coordinates.
    """
    xp = graph.backend.xp
    cost = COSTS[method](graph, unrolled)
    modes = _lowest_modes(graph, cost, unrolled.coordinates, 0)
    Z = modes @ _stretch(graph, modes)
    yield Z, _frames(graph, Z)

    if cost.converges:
        modes = _lowest_modes(graph, cost, modes, min(_SPARE, graph.rows - 1 - graph.dim))
        modes = modes - xp.mean(modes, axis=0)
        Z = modes @ xp.linalg.solve(modes.mT @ modes, modes.mT @ unrolled.coordinates)
        yield Z, _frames(graph, Z)


def _frames(graph: Graph, Z: Array) -> Array:
    """The gradients of the coordinates along the tangents, by local least squares."""
    xp = graph.backend.xp
    eye = xp.eye(graph.dim, dtype=xp.float64, device=graph.backend.device)

    def block(rows: Array) -> Array:
        tangents = gather(xp, graph.tangents, rows)
        places = graph.patches(graph.points, rows) @ tangents
        gram = places.mT @ places
        gram = gram + (1e-10 * xp.linalg.trace(gram)[:, None, None] + 1e-300) * eye
        return tangents @ xp.linalg.solve(gram, places.mT @ graph.patches(Z, rows))

    return graph.at_points(block)


def _lowest_modes(graph: Graph, cost: _Cost, guesses: Array, spare: int) -> Array:
    """The lowest modes but the constant: as many as the `guesses`, and `spare` more."""
    backend, xp = graph.backend, graph.backend.xp
    constant = cost.roots / xp.linalg.vector_norm(cost.roots)

    def varying(V: Array) -> Array:
        return V - constant @ (constant.mT @ V)

    def times(V: Array) -> Array:
        return cost.times(V) + graph.rows * constant @ (
            constant.mT @ V
        )  # it is raised out of reach

    def precondition(B: Array) -> Array:
        return varying(cost.precondition(varying(B)))

    start = varying(cost.roots * guesses)
    if spare:
        noise = backend.asarray(np.random.default_rng(0).normal(size=(graph.rows, spare)))
        start = xp.concat([start, precondition(noise)], axis=1)
    return lowest(backend, times, precondition, start, _STEPS, _TOLERANCE) / cost.roots


def _stretch(graph: Graph, Z: Array) -> Array:
    """The ``(dim, dim)`` linear map of coordinates that best restores the lengths of the edges."""
    xp, ends = graph.backend.xp, graph.some_edges(20_000)
    rises = graph.rises(Z, *ends)
    lengths = xp.sum(graph.rises(graph.points, *ends) ** 2, axis=1, keepdims=True)
    products = xp.reshape(rises[:, :, None] * rises[:, None, :], (rises.shape[0], -1))
    metric = xp.linalg.pinv(products.mT @ products, rtol=1e-13) @ (products.mT @ lengths)
    values, axes = xp.linalg.eigh(xp.reshape(metric, (graph.dim, graph.dim)))
    return axes * xp.sqrt(xp.maximum(values, 1e-4 * values[-1]))
