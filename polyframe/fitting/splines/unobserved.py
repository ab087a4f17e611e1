"""Many outputs on one factorisation, though each lacks or weighs down some of its own cells.

Let G map the values at the centres to the coefficients. A cell with the extra noise D moves its
value by a, where ``(G + inv(D)) a = G y`` on that output's uneven cells; a missing cell has
``inv(D) = 0``. The shared package through the moved values is exactly that output's own spline.
This is Woodbury's identity.
"""

from dataclasses import dataclass

import numpy as np

from polyframe.backend.arrays import Array, HostArray, Namespace, gather
from polyframe.backend.choice import host
from polyframe.fitting.splines.rows import Rows
from polyframe.fitting.splines.sites import Sites
from polyframe.operators.splines.package import Package
from polyframe.operators.splines.system import System
from polyframe.storage import Floats, Integers, stored


@stored("spline-unobserved", centres=Integers("m p", below="k"), roots=Floats("m p p"))
@dataclass(frozen=True, eq=False)
class Unobserved:
    """What each output does not know about its values at some centres.

    Attributes
    ----------
    centres
        ``(m, p)``, those of each output's uneven cells, padded with others.
    roots
        ``(m, p, p)`` square roots of the covariances of those values, at unit amplitude.
    """

    centres: Array
    roots: Array

    def variance(self, package: Package, places: Array) -> Array:
        """``(..., r, m)``, what each output has beyond the package's own variance."""
        xp: Namespace = package.backend.xp
        cardinal = dense_solver(package).cardinal(places)
        by_centre = xp.reshape(cardinal, (-1, cardinal.shape[-1])).T
        parts = self.roots.mT @ gather(xp, by_centre, self.centres)
        return xp.reshape(xp.sum(parts**2, axis=1).T, (*places.shape[:-1], parts.shape[0]))

    def drawn(self, centres: int, count: int, random: np.random.Generator) -> HostArray:
        """``(k, count, m)`` draws of what the values lack, from a record on the host."""
        outputs, size = self.centres.shape
        own = self.roots @ random.normal(size=(count, outputs, size)).transpose(1, 2, 0)
        draws = np.zeros((centres, count, outputs))
        draws[self.centres, :, np.arange(outputs)[:, None]] = own
        return draws


class Completion:
    """The values at a package's centres, which are these `sites` of rows with uneven cells.

    Attributes
    ----------
    values
        ``(k, m)``, through which the package is each output's own spline.
    moves
        ``(k, m)``, by how much they differ from those given, or from zero if none was.
    amplitude
        ``(m,)``, the most likely factor on each output's covariance.
    """

    def __init__(
        self, package: Package, smoothing: float, rows: Rows, sites: Sites, offset: HostArray
    ) -> None:
        backend = package.backend
        shares, given = _by_site(rows, sites)
        given = np.where(shares > 0, given - offset, 0)
        noise = smoothing / sites.weights[:, None] * (1 - shares)  # which is D times the share
        uneven = (shares == 0) | ((noise > 0) & (shares < 1 - 1e-12))

        size = max(uneven.sum(axis=0).max(), 1)
        centres = np.argsort(~uneven.T, axis=1, kind="stable")[:, :size]
        cells = centres, np.arange(given.shape[1])[:, None]
        real = uneven[cells]
        inverse = backend.to_numpy(backend.detach(dense_solver(package).inverse()))
        matrices = inverse[centres[:, :, None], centres[:, None]] * (
            real[:, None] & real[..., None]
        )
        extra = shares[cells] / (noise[cells] + 1e-300 + ~real)
        np.einsum("mpp->mp", matrices)[...] += np.where(real, extra, 1)
        roots = _inverse_roots(matrices) * real[..., None]

        self.values = given.copy()
        # The second pass mends what the first lost by starting from zeros in the missing cells.
        for _ in range(2):
            pulls = (inverse @ self.values)[cells] - extra * (given - self.values)[cells]
            self.values[cells] -= (roots @ (roots.mT @ (pulls * real)[..., None]))[..., 0]
        self.unobserved = Unobserved(centres, roots)
        self.moves = self.values - given
        freedom = (shares > 0).sum(axis=0) - backend.largest(package.solver.free)
        energy = np.einsum("km,km->m", inverse @ self.values, given)
        self.amplitude = np.abs(energy) / np.maximum(freedom, 1)


def dense_solver(package: Package) -> System:
    """The factorisation of a package. Uneven cells are only given to one that has it."""
    assert isinstance(package.solver, System)
    return package.solver


def _by_site(rows: Rows, sites: Sites) -> tuple[HostArray, HostArray]:
    """``(k, m)``: each cell's share of its site's weight, and the mean of its readings."""
    from scipy.sparse import coo_array

    (counted,) = np.nonzero(sites.of_row >= 0)
    weights = np.where(np.isnan(rows.Y), 0, rows.weights_by_cell())[counted]
    columns = np.c_[rows.weights[counted], weights, weights * np.nan_to_num(rows.Y[counted])]
    members = (np.ones(len(counted)), (sites.of_row[counted], np.arange(len(counted))))
    totals = coo_array(members, shape=(len(sites), len(counted))).tocsr() @ columns
    whole, own, sums = np.split(totals, [1, 1 + weights.shape[1]], axis=1)
    return own / whole, sums / np.where(own > 0, own, 1)


def _inverse_roots(matrices: HostArray) -> HostArray:
    """R with ``R R' = inv(A)``. A direction that rounding has lost gets a huge variance."""
    scales = np.abs(np.einsum("mpp->mp", matrices))[..., None] ** -0.5
    values, vectors = host().eigh(scales * (matrices + matrices.mT) / 2 * scales.mT)
    return np.asarray(scales * vectors / np.sqrt(np.maximum(values, 1e-13))[:, None])
