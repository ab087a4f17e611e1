"""Fitting coordinates to a sample from a manifold."""

import warnings
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import host
from polyframe.backend.memory import require_memory
from polyframe.data import read_dataset
from polyframe.data.inputs import one_of
from polyframe.fitting.domains.dimension import sizes
from polyframe.fitting.domains.fit import domain_of
from polyframe.fitting.domains.sample import Sample
from polyframe.fitting.embeddings.embedding import Embedding
from polyframe.operators.manifolds.finders import Nearest
from polyframe.operators.manifolds.neighbourhoods import Neighbourhoods

_JOINED, _FOLDED = 8, 0.35
"""The usual edges from a row, and a distortion that no manifold with one chart should need."""


def fit_embedding(
    X: Any,
    *,
    dim: int | None = None,
    method: str = "gse",
    neighbours: int | None = None,
    backend: str | Backend | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Embedding:
    """Give a manifold coordinates that keep its distances, for its sample and for new points.

    It warns if the manifold, like a sphere or a loop, cannot be laid flat in one piece.

    Parameters
    ----------
    X
        ``(rows, n)``, with all columns in one unit.
    dim
        The number of coordinates. By default, the estimated dimension of the manifold.
    method
        "gse" (Grassmann-Stiefel eigenmaps), "lle", "laplacian" or "ltsa".
    neighbours
        How many rows each row is joined to. Tangents are fitted to twice as many.
    backend
        A name such as ``"torch:cuda"``. By default, the library that holds the data.
    seed
        Fixes the rows on which the dimension is judged.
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
    from polyframe.fitting.embeddings.parts import lay_out, split  # SciPy is slow to import

    one_of(method, "method", ("gse", "lle", "laplacian", "ltsa"))
    data = read_dataset(X, backend=backend)
    backend = data.backend
    with backend.scope():
        sample = Sample.of(backend, backend.asarray(data.X))
        rows, n = sample.rows.shape
        dim, count = sizes(sample, dim, neighbours, np.random.default_rng(seed))
        work = f"embedding {rows:,} rows of {n:,} columns in {dim} dimensions"
        needed = 8 * rows * (5 * n * dim + 40 * dim**2 + 150)  # tangents, and the edges' rotations
        require_memory(host(), needed, work, "fit a sample of the rows, and call it on the rest")
        joined = count if neighbours else _joined(rows, dim, count, method)
        fitted = max(min(2 * count, rows // 4), joined + 1, count + 1)
        finder = Nearest(backend, sample.rows, count, sample.search)
        nearest = sample.nearest(sample.evenly(rows), fitted)
        domain = domain_of(data, dim=dim, neighbours=count, scale="none", seed=seed)
        tangents = _tangents(finder, nearest, dim)
        points, nearest = backend.to_numpy(sample.rows), backend.to_numpy(nearest)
        parts, graphs = split(points, tangents, nearest[:, 1:], joined)
        coordinates, slopes, distortion = lay_out(parts, graphs, method, progress)
        # The other methods distort by their nature, which is no evidence against the manifold.
        if distortion > _FOLDED and (
            method == "gse" or lay_out(parts, graphs, "gse", False)[2] > _FOLDED
        ):
            warnings.warn(
                f"the embedding has a distortion of {distortion:.2f}: the manifold may have no "
                f"single chart of dimension {dim}, as a sphere or a loop has none; raise `dim`, or "
                "embed it in pieces",
                stacklevel=2,
            )
        arrays = {"values": coordinates, "slopes": slopes, "parts": parts, "places": sample.places}
        arrays = {name: backend.asarray(array) for name, array in arrays.items()}
        return Embedding(domain, count=joined + 1, distortion=distortion, **arrays)


def _joined(rows: int, dim: int, count: int, method: str) -> int:
    """Chance gaps cut a curve unless each row reaches far; elsewhere long edges cut corners."""
    if dim == 1:
        return min(_JOINED + rows.bit_length(), max(rows // 8, count))
    return min(count, _JOINED if method == "gse" else max(_JOINED, 2 * dim))


def _tangents(finder: Nearest, rows: Array, dim: int) -> Array:
    """Each sample row's ``(n, dim)`` tangents, fitted to its ``(N, c)`` rows."""

    def measure(near: Neighbourhoods) -> Array:
        return finder.backend.xp.reshape(near.plane(dim)[1], (near.rows.shape[0], -1))

    found = finder.backend.to_numpy(finder.among(rows[:, :1], rows, measure))
    return found.reshape(rows.shape[0], -1, dim)
