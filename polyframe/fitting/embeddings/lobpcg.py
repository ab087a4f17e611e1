"""The lowest eigenvectors of a large symmetric matrix, by Knyazev's LOBPCG."""

from collections.abc import Callable

import numpy as np

from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.base import Backend

_DEPENDENT = 1e-11
"""A direction with less than this share of a basis's variance is rounding error."""


def lowest(
    backend: Backend,
    times: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    start: Array,
    steps: int,
    tolerance: float,
) -> Array:
    """Improve ``(N, m)`` guesses into orthonormal eigenvectors, in ascending order.

    It stops after so many `steps`, or when a step moves them by less than the `tolerance`.
    """
    xp = backend.xp
    X = xp.linalg.qr(start)[0]
    count, image, step = X.shape[1], times(X), X[:, :0]
    energies = X.mT @ image
    for _ in range(steps):
        D = xp.concat([precondition(image - X @ energies), step], axis=1)
        D = D - X @ (X.mT @ D)
        # Orthonormal before the product, or its rounding would swamp the smallest eigenvalues.
        D = D @ backend.asarray(_whitening(backend.to_numpy(D.mT @ D)))
        if not D.shape[1]:
            break
        added = times(D)
        gram = _symmetric(backend, X.mT @ X, X.mT @ D, D.mT @ D)
        energy = _symmetric(backend, energies, image.mT @ D, D.mT @ added)
        whitening = _whitening(gram)
        mix = whitening @ np.linalg.eigh(whitening.T @ energy @ whitening)[1][:, :count]
        old, new = backend.asarray(mix[:count]), backend.asarray(mix[count:])
        step = D @ new
        X = X @ old + step
        image = image @ old + added @ new
        energies = X.mT @ image
        if xp.linalg.vector_norm(step) < tolerance:
            break
    return X


def _symmetric(backend: Backend, *blocks: Array) -> HostArray:
    """The matrix with these top left, top right and bottom right blocks, on the host."""
    first, across, last = map(backend.to_numpy, blocks)
    return np.block([[first, across], [across.T, last]])


def _whitening(gram: HostArray) -> HostArray:
    """The mixes of columns that are orthonormal, given their inner products. Some may be lost."""
    sizes = np.sqrt(np.diag(gram)) + 1e-150
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    kept = values > _DEPENDENT
    found: HostArray = vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]
    return found
