"""The three cost functions of P2 section 2.5, whose lowest modes are the coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from polyframe.backend.arrays import Array
from polyframe.fitting.embeddings import gse
from polyframe.fitting.embeddings.graph import Graph, factorised, lowest


def _locally(graph: Graph, function: Callable[[Array, Array], Array]) -> Array:
    """Apply ``function(rows, offsets)``, with the ``(r, k, n)`` offsets to their neighbours."""
    points = graph.points
    return graph.at_points(
        lambda rows: function(rows, points[graph.neighbours[rows]] - points[rows, None])
    )


def _rows(graph: Graph, entries: Array) -> Any:
    """A sparse matrix with c rows for each point, from ``(N, c, 1 + k)``: it and its neighbours."""
    count, each, width = entries.shape
    columns = np.repeat(np.c_[np.arange(count), graph.neighbours], each, axis=0).ravel()
    starts = np.arange(0, entries.size + 1, width)
    return sparse.csr_array((entries.ravel(), columns, starts), (count * each, count))


def _lle(graph: Graph) -> tuple[Any, Array]:
    def barycentric(_: Array, offsets: Array) -> Array:
        gram, k = offsets @ offsets.mT, offsets.shape[1]
        gram += 1e-3 * np.trace(gram, axis1=1, axis2=2)[:, None, None] * np.eye(k)
        weights = np.linalg.solve(gram, np.ones(k))
        return np.c_[-np.ones(len(gram)), weights / weights.sum(axis=1, keepdims=True)]

    residual = _rows(graph, _locally(graph, barycentric)[:, None])
    return residual.T @ residual, np.ones(len(graph.points))


def _laplacian(graph: Graph) -> tuple[Any, Array]:
    adjacency = graph.adjacency(np.ones(len(graph.edges)))
    return sparse.diags_array(degrees := adjacency.sum(axis=1)) - adjacency, degrees


def _ltsa(graph: Graph) -> tuple[Any, Array]:
    def affine(rows: Array, offsets: Array) -> Array:
        places = np.pad(offsets @ graph.tangents[rows], [(0, 0), (1, 0), (0, 0)])
        return np.linalg.qr(np.pad(places, [(0, 0), (0, 0), (1, 0)], constant_values=1))[0].mT

    count, k = graph.neighbours.shape
    fitted = _rows(graph, _locally(graph, affine).reshape(count, -1, k + 1))
    uses = 1.0 + np.bincount(graph.neighbours.ravel(), minlength=count)
    return sparse.diags_array(uses) - fitted.T @ fitted, np.ones(count)


COSTS = {"lle": _lle, "laplacian": _laplacian, "ltsa": _ltsa}
"""Each gives the matrix of its quadratic form, and the weight of each point in the constraint."""


def embed(graph: Graph, method: str) -> tuple[Array, Array]:
    """``(N, dim)`` coordinates in the units of the points, and ``(N, n, dim)`` frames."""
    (cost, mass), dim = COSTS[method](graph), graph.dim
    root = np.sqrt(mass)[:, None]
    cost = sparse.diags_array(mass**-0.5) @ cost @ sparse.diags_array(mass**-0.5)
    if len(mass) < 100:
        modes = np.linalg.eigh(cost.toarray())[1][:, : dim + 1]
    elif graph.factorises:
        shift = 1e-12 * cost.diagonal().max()
        inverse = factorised(cost + shift * sparse.eye_array(len(mass)))
        values, modes = linalg.eigsh(
            cost, dim + 1, sigma=-shift, OPinv=inverse, v0=np.cos(np.arange(len(mass)))
        )
        modes = modes[:, np.argsort(values)]
    else:
        start, _, laplacian = gse.embed(graph)

        def precondition(B: Array) -> Array:
            B = laplacian.roughly(B)
            return B if method == "laplacian" else laplacian.roughly(B)  # those are of fourth order

        start = np.linalg.qr(root * np.c_[np.ones(len(mass)), start])[0]
        modes = lowest(cost, start, precondition, 60)
    # The constant is among the modes, but may be mixed with others that also cost nothing.
    rest = np.linalg.svd(root.T @ modes)[2][1:].T
    coordinates = _in_units(graph, modes @ rest / root)

    def slopes(rows: Array) -> Array:
        places = graph.patches(graph.points, rows) @ (tangents := graph.tangents[rows])
        return tangents @ (np.linalg.pinv(places, rtol=1e-4) @ graph.patches(coordinates, rows))

    return coordinates, graph.at_points(slopes).reshape(graph.tangents.shape)


def _in_units(graph: Graph, Z: Array) -> Array:
    """Stretch coordinates by the linear map that best restores the lengths of the edges."""
    first, second = graph.edges[:: -(-len(graph.edges) // 20_000)].T
    rises = Z[second] - Z[first]
    lengths = np.sum((graph.points[second] - graph.points[first]) ** 2, axis=1)
    products = (rises[:, :, None] * rises[:, None]).reshape(len(rises), -1)
    metric = np.linalg.lstsq(products, lengths)[0].reshape(graph.dim, graph.dim)
    values, axes = np.linalg.eigh(metric)
    return Z @ (axes * np.sqrt(np.maximum(values, 1e-4 * values[-1])))
