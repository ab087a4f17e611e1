"""t-distributed stochastic neighbour embedding, of van der Maaten and Hinton."""

import math
from collections.abc import Callable

import numpy as np

from polyframe.backend.arrays import Array, gather
from polyframe.backend.base import Backend
from polyframe.backend.mesh import ParticleMesh
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion
from polyframe.fitting.embeddings import principal
from polyframe.fitting.embeddings.edges import Edges
from polyframe.fitting.embeddings.graph import in_blocks
from polyframe.progress import counting

NEIGHBOURS = 40
MOST_DIMENSIONS = 3

_PERPLEXITY = 25 / NEIGHBOURS
"""The effective number of neighbours, as a share of all."""
_STEPS, _FEW_ROWS = 200, 4000
"""With more rows, the steps grow as their fourth root."""
_EXAGGERATION = 12.0
_MOMENTUM = 0.9
_LONGEST_STEP = 5.0
_START = 0.1
_SPACING = 0.8

_LOGARITHM = Radial(0, degree=0, shift=1.0)
"""-ln(1 + r^2) / 2"""
_CAUCHY = Radial(-2, degree=-1, shift=1.0)
"""q / 2, with q = 1 / (1 + r^2)"""
_SQUARED_CAUCHY = Radial(-4, degree=-1, shift=1.0)
"""q^2 / 4"""


def embed(
    backend: Backend,
    points: Array,
    neighbours: Array,
    dim: int,
    random: np.random.Generator,
    progress: bool,
) -> tuple[Array, float]:
    """The ``(N, dim)`` picture of points with ``(N, k)`` neighbours, and its distortion."""
    xp = backend.xp
    squares = _squares(backend, points, neighbours)
    attraction = _attraction(backend, neighbours, _affinities(backend, squares))
    start = _start(backend, points, dim, random)
    with backend.serial():
        Z = _descend(backend, start, attraction, progress)
    Z = xp.astype(Z, xp.float64)
    Z = Z - xp.mean(Z, axis=0)
    # The picture has no unit, so it is compared with the data at the scale that suits it best.
    step = -(-points.shape[0] // 2000)
    before = xp.sqrt(squares[::step, :])
    after = xp.linalg.vector_norm(gather(xp, Z, neighbours[::step, :]) - Z[::step, None, :], axis=2)
    cosine = xp.sum(before * after) / xp.linalg.vector_norm(before) / xp.linalg.vector_norm(after)
    return Z, math.sqrt(max(1 - float(cosine) ** 2, 0))


def _squares(backend: Backend, points: Array, neighbours: Array) -> Array:
    xp = backend.xp

    def block(own: Array, rows: Array) -> Array:
        offsets = gather(xp, points, rows)
        offsets -= own[:, None, :]
        return xp.vecdot(offsets, offsets)

    return in_blocks(
        backend, block, [points, neighbours], 2 * neighbours.shape[1] * points.shape[1]
    )


def _affinities(backend: Backend, squares: Array) -> Array:
    """``(N, k)`` Gaussian weights that sum to 1, with each row's width found by bisection."""
    xp, goal = backend.xp, math.log(_PERPLEXITY * squares.shape[1])

    def block(squares: Array) -> Array:
        excess = squares - xp.min(squares, axis=1, keepdims=True)
        excess = xp.astype(excess / (xp.mean(excess, axis=1, keepdims=True) + 1e-300), xp.float32)
        precisions = xp.full_like(excess[:, :1], 4.0)
        for factor in 2 ** (8 / 2 ** np.arange(12)):
            weights = xp.exp(-xp.clip(precisions * excess, max=50.0))
            total = xp.sum(weights, axis=1, keepdims=True)
            entropy = xp.log(total) + precisions * xp.vecdot(weights, excess)[:, None] / total
            precisions = xp.where(
                entropy > goal, precisions * float(factor), precisions / float(factor)
            )
        return weights / total

    return in_blocks(backend, block, [squares], 4 * squares.shape[1])


def _attraction(backend: Backend, neighbours: Array, affinities: Array) -> Callable[[Array], Array]:
    """The map from a picture to the sums of ``N p q (z_j - z_i)``, for the symmetric p."""
    xp, (rows, count) = backend.xp, neighbours.shape
    own, others = (
        xp.arange(rows * count, device=backend.device) // count,
        xp.reshape(neighbours, (-1,)),
    )
    edges, adding = Edges.merged(backend, rows, xp.concat([own, others]), xp.concat([others, own]))
    halves = xp.reshape(xp.astype(affinities, xp.float64), (-1, 1)) / 2
    entries = xp.astype(adding.times(xp.concat([halves, halves]))[:, 0], xp.float32)
    return backend.sparse_gradient(_LOGARITHM, edges.starts, edges.second, entries)


def _start(backend: Backend, points: Array, dim: int, random: np.random.Generator) -> Array:
    """Small principal components, which give the picture the data's large shape."""
    xp = backend.xp
    some, centre = principal.centred(backend, points)
    axes = principal.axes(backend, some, dim, random)
    scores = (points - centre) @ axes / xp.std(some @ axes[:, :1])
    jitter = backend.asarray(random.normal(0, 1e-3, scores.shape))  # parts rows that coincide
    return xp.astype(_START * (xp.clip(scores, -10.0, 10.0) + jitter), xp.float32)


def _descend(
    backend: Backend, Z: Array, attraction: Callable[[Array], Array], progress: bool
) -> Array:
    """Minimise the Kullback-Leibler divergence, with momentum and Jacobs's adaptive gains.

    The attraction is exaggerated at first, so that clusters form, and is released gradually over
    half the steps. The learning rate is N over the exaggeration.
    """
    xp, repulsion = backend.xp, _Repulsion(backend)
    steps = round(_STEPS * max(Z.shape[0] / _FEW_ROWS, 1) ** 0.25)
    velocity, gains = xp.zeros_like(Z), xp.ones_like(Z)
    for step in counting(steps, "embedding", progress):
        exaggeration = _EXAGGERATION ** max(1 - 2 * step / steps, 0)
        if step == steps // 2:
            gains = xp.ones_like(Z)
        force = attraction(Z) + repulsion(Z) * (1 / exaggeration)
        gains = xp.where(force * velocity > 0, gains + 0.2, 0.8 * gains + 0.01)
        velocity = xp.clip(_MOMENTUM * velocity + gains * force, -_LONGEST_STEP, _LONGEST_STEP)
        Z = Z + velocity
    return Z


class _Repulsion:
    """Maps a picture to the sums of ``q^2 (z_i - z_j)``, over the mean of each row's sum of q."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._mesh = ParticleMesh(backend, _CAUCHY, _SPACING)

    def __call__(self, Z: Array) -> Array:
        backend, xp, (rows, dim) = self._backend, self._backend.xp, Z.shape
        columns = [Z[:, axis] for axis in range(dim)]
        low, high = (xp.stack([end(column) for column in columns]) for end in (xp.min, xp.max))
        extents = backend.to_numpy(high - low).tolist()
        # A cell of the transforms costs about as much as 25 pairs, and a point on the mesh as 70.
        if rows**2 < 25 * self._mesh.cells(extents) + 70 * rows + 4e5:
            total, pushes = self._direct(Z)
        else:
            half, gradient = self._mesh(Z, low, extents)
            total, pushes = 2 * half, -gradient
        return pushes * (rows / (total - rows))

    def _direct(self, Z: Array) -> tuple[Array, Array]:
        """One pass gives both sums, as q = q^2 (1 + r^2), and the sum of q^2 r^2 is a virial."""
        xp, dim = self._backend.xp, Z.shape[1]
        Z = Z - Z[0, :]
        weights = 4 * xp.concat([xp.ones_like(Z[:, :1]), Z], axis=1)
        tail = xp.zeros((dim + 2, dim + 1), dtype=Z.dtype, device=Z.device)
        sums = self._backend.kernel_sum(Expansion(_SQUARED_CAUCHY, Z, weights, tail))(Z)
        pushes = Z * sums[:, :1] - sums[:, 1:]
        return xp.sum(sums[:, 0]) + 2 * xp.sum(Z * pushes), pushes
