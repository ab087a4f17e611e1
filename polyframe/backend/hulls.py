"""How well a point is rebuilt as an affine combination of its neighbours, in generic array code.

With offsets o_j from the point to its neighbours, the shares w that sum to 1 minimise

    |sum of w_j o_j|^2 + sum of ridge_j w_j^2,    ridge_j = slack_j (|o_j|^2 + NEARNESS mean |o|^2).

That is the local problem of locally linear embedding, with a ridge that favours near neighbours.
With M the inverse of the offsets' Gram matrix plus the ridges, w is proportional to M 1, and the
minimum is 1 / (1' M 1). Each neighbour's own misfit among the others follows from the diagonal of
M, as a leave-one-out error does in kriging.
"""

from typing import NamedTuple

from polyframe.backend.arrays import Array, by_rows, gather
from polyframe.backend.core import Core

NEARNESS = 0.03
"""This keeps a ridge on a neighbour that coincides with the point."""
TINY = 1e-280


class Hulls(NamedTuple):
    """How r queries are rebuilt, each from c neighbours.

    Attributes
    ----------
    shares
        ``(r, c)``, the w of each neighbour.
    misfit
        ``(r, 1)``, the minimum.
    theirs
        ``(r, c)``, each neighbour's own misfit among the others.
    squares
        ``(r, c)``, the squared distances from the query.
    spacing
        ``(r, 1)``, the mean distance from a neighbour to the nearest of the others.
    """

    shares: Array
    misfit: Array
    theirs: Array
    squares: Array
    spacing: Array


def fit_hulls(backend: Core, sample: Array, queries: Array, rows: Array, slack: Array) -> Hulls:
    """See `Backend.fit_hulls`."""
    xp, count = backend.xp, rows.shape[1]
    eye = xp.eye(count, dtype=sample.dtype, device=backend.device)

    def block(queries: Array, rows: Array, slack: Array) -> Array:
        offsets = gather(xp, sample, rows) - queries[:, None, :]
        gram = offsets @ offsets.mT
        squares = xp.linalg.diagonal(gram)
        ridges = slack * (squares + NEARNESS * xp.mean(squares, axis=1, keepdims=True) + TINY)
        inverse = xp.linalg.inv(gram + ridges[:, None, :] * eye)

        sums = xp.sum(inverse, axis=2)
        misfit = 1 / xp.sum(sums, axis=1, keepdims=True)
        shares = sums * misfit
        theirs = 1 / (xp.linalg.diagonal(inverse) - sums * shares) - ridges

        apart = xp.where(eye > 0, xp.inf, squares[:, :, None] + squares[:, None, :] - 2 * gram)
        spacing = xp.mean(xp.sqrt(xp.abs(xp.min(apart, axis=2))), axis=1, keepdims=True)
        return xp.concat([shares, theirs, squares, misfit, spacing], axis=1)

    step = backend.chunk // (count * (count + sample.shape[1]))
    found = by_rows(xp, block, [queries, rows, slack], step, backend)
    shares, theirs, squares = (found[:, i * count : (i + 1) * count] for i in range(3))
    return Hulls(shares, found[:, -2:-1], theirs, squares, found[:, -1:])
