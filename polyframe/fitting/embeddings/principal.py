"""Principal components, as a start for t-SNE and to shorten its search for neighbours."""

import numpy as np

from polyframe.backend.arrays import Array, by_rows, squared_norms
from polyframe.backend.base import Backend
from polyframe.fitting.embeddings.graph import median

_ROWS = 2048
"""The axes are those of so many rows."""
_RANKS = (64, 128, 256)
_PROBES, _NEAREST, _RECALL = 128, 10, 0.75
_WORTHWHILE = 4000
"""With fewer rows, a search in all columns is quicker than finding the axes."""


def centred(backend: Backend, points: Array) -> tuple[Array, Array]:
    """Some of the rows, less their centre and without far outliers; and that centre."""
    xp = backend.xp
    some = points[:: -(-points.shape[0] // _ROWS), :]
    squares = squared_norms(xp, some - xp.mean(some, axis=0))[:, 0]
    some = some[squares <= 100 * median(backend, squares)]
    centre = xp.mean(some, axis=0)
    return some - centre, centre


def axes(backend: Backend, rows: Array, count: int, random: np.random.Generator) -> Array:
    """The leading `count` directions of centred rows, at most, by randomised subspace iteration."""
    xp = backend.xp
    basis = backend.asarray(random.normal(size=(rows.shape[1], min(count + 10, *rows.shape))))
    for _ in range(3):
        basis = xp.linalg.qr(rows.mT @ (rows @ basis))[0]
    scores = rows @ basis
    return (
        basis
        @ xp.flip(xp.linalg.eigh(scores.mT @ scores)[1], axis=1)[:, : min(count, basis.shape[1])]
    )


def shortened(backend: Backend, points: Array, random: np.random.Generator) -> Array:
    """The fewest principal components that keep most nearest neighbours, or else the points."""
    xp, (rows, n) = backend.xp, points.shape
    ranks = [rank for rank in _RANKS if 2 * rank <= n]
    if rows < _WORTHWHILE or not ranks:
        return points
    some, centre = centred(backend, points)
    true = _nearest(backend, some)
    for rank in ranks:
        basis = axes(backend, some, rank, random)
        found = xp.any(true[..., None] == _nearest(backend, some @ basis)[:, None, :], axis=2)
        if float(xp.mean(xp.astype(found, xp.float64))) >= _RECALL:
            step = 4 * backend.chunk // n
            return by_rows(xp, lambda X, basis=basis: (X - centre) @ basis, [points], step, backend)
    return points


def _nearest(backend: Backend, rows: Array) -> Array:
    """The neighbours of some probes, without themselves."""
    xp = backend.xp
    probes = rows[:: -(-rows.shape[0] // _PROBES), :]
    return backend.smallest(squared_norms(xp, rows).mT - 2 * probes @ rows.mT, _NEAREST + 1)[:, 1:]
