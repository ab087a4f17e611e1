"""The restricted likelihood (REML) of blocks of rows, and their leave-one-out errors.

Small data is one block, which gives the exact likelihood. Several blocks give a composite one.
Each block and output has its own amplitude, at its most likely value, so rough and calm parts of
a field agree on everything else.

G is the matrix that maps a block's values to its spline's coefficients.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.choice import host
from polyframe.fitting.splines.family import NOISE, SCALARS, Member
from polyframe.fitting.splines.sites import Sites
from polyframe.operators.splines.tail import Tail

Pairs = tuple[HostArray, HostArray]

_CURVATURE_OUTPUTS = 4
"""The Hessian is estimated from this many outputs."""
_WIDE = 32
"""In more inputs, distances come from inner products."""


class Blocks:
    """The sites with these ``(b, k)`` numbers, beside a tail of this degree.

    `say` is the ``(b, m)`` weight of each block and output in a loss. It is below 1 where blocks
    overlap, and 0 where an output is flat.
    """

    def __init__(self, sites: Sites, chosen: HostArray, degree: int) -> None:
        X, Y = sites.X[chosen], sites.Y[chosen]
        self.X = X - X.mean(axis=1, keepdims=True)
        self.weights = sites.weights[chosen]
        self.scatter = sites.scatter[chosen].sum(axis=1)
        self.replicates = sites.replicates[chosen].sum(axis=1, keepdims=True)
        extent = np.abs(self.X).max(axis=(1, 2), keepdims=True) + 1e-300
        terms = Tail(host(), X.shape[2], max(degree, 0)).basis(self.X / extent)
        basis, sizes, _ = np.linalg.svd(terms, full_matrices=False)
        kept = sizes > 1e-9 * sizes[:, :1]
        self.tail = basis * kept[:, None]
        self.freedom = X.shape[1] - kept.sum(axis=1, keepdims=True)
        self.Y = Y - self.tail @ (self.tail.mT @ Y)
        self.variation = np.einsum("bk,bkm->bm", self.weights, self.Y**2)
        variation = self.variation + self.scatter
        self.say = (variation > 1e-8 * variation.max(axis=0)) * min(len(sites) / chosen.size, 1)


class Solved:
    """The blocks under one member of the family. Raises `LinAlgError` if rounding defeats it."""

    def __init__(self, blocks: Blocks, member: Member) -> None:
        from scipy.linalg.lapack import dpotrf, dpotrs

        self._blocks = blocks
        self._noise = member.noise / blocks.weights
        self._covariance = member.covariance(_squared_distances(member.mapped(blocks.X)))
        matrix, tail = self._covariance.values(), blocks.tail
        _diagonal(matrix)[...] += self._noise

        # With P = I - Q Q' for the tail's basis Q, factorise P K P + level Q Q'.
        size, terms = tail.shape[1:]
        product = matrix @ tail
        corner = tail.mT @ product
        trace = _diagonal(matrix).sum(axis=1) - _diagonal(corner).sum(axis=1)
        self._level = (np.abs(trace) / size + 1e-300)[:, None, None]
        product -= tail @ (corner + self._level * np.eye(terms)) / 2
        matrix -= np.concatenate([tail, product], 2) @ np.concatenate([product, tail], 2).mT

        self.coefficients = np.empty_like(blocks.Y)
        for block, values, found in zip(matrix, blocks.Y, self.coefficients, strict=True):
            if dpotrf(block.T, lower=1, overwrite_a=1)[1]:
                raise np.linalg.LinAlgError
            found[...] = dpotrs(block.T, values, lower=1)[0]
        self._factors = matrix
        self._log_noise = np.log(member.noise)
        self._scatter = blocks.scatter / member.noise
        self._energy = np.abs(np.einsum("bkm,bkm->bm", self.coefficients, blocks.Y))
        self._energy += self._scatter + 1e-100
        self._freedom = np.maximum(blocks.freedom + blocks.replicates, 1)

    @property
    def amplitude(self) -> HostArray:
        """``(b, m)``, the most likely factor on the covariance."""
        return np.asarray(self._energy / self._freedom)

    def deviance(self) -> HostArray:
        """``(m,)``, each output's negative log likelihood, up to a constant."""
        blocks = self._blocks
        terms = blocks.X.shape[1] - blocks.freedom
        determinant = 2 * np.log(_diagonal(self._factors)).sum(axis=1, keepdims=True)
        determinant -= terms * np.log(self._level[:, 0])
        determinant += blocks.replicates * self._log_noise
        return np.asarray(
            (blocks.say * (determinant + self._freedom * np.log(self._energy))).sum(axis=0) / 2
        )

    def deviance_derivatives(self, pairs: Pairs) -> tuple[HostArray, HostArray]:
        """The gradient of the total `deviance`, and the average information matrix."""
        blocks, coefficients = self._blocks, self.coefficients
        precision = blocks.say / self.amplitude
        by_matrix = self.inverse * blocks.say.sum(axis=1)[:, None, None]
        by_matrix -= _outer(coefficients * precision[:, None], coefficients)
        gradient = self._pulled_back(by_matrix, pairs) / 2
        gradient[NOISE] += np.sum(blocks.say * blocks.replicates - precision * self._scatter) / 2

        hessian = np.zeros((len(gradient),) * 2)
        for output, count, changes in self._changes(pairs):
            root = np.sqrt(count * precision[:, output] / 2)
            changes = changes * root[:, None, None]
            along = (coefficients[:, None, :, output] @ changes)[:, 0]
            along[:, NOISE] += root * self._scatter[:, output]
            hessian[NOISE, NOISE] += root**2 @ self._scatter[:, output]
            hessian += (changes.mT @ (self.inverse @ changes)).sum(axis=0)
            hessian -= along.T @ (along / self._energy[:, output, None])
        return gradient, hessian

    @cached_property
    def _precisions(self) -> HostArray:
        """``(b, k, 1)``, G's diagonal; infinite for a row that alone fixes a term of the tail."""
        needed = (self._blocks.tail**2).sum(axis=2) > 1 - 1e-9
        return np.where(needed, np.inf, np.abs(_diagonal(self.inverse)))[..., None]

    def left_out(self) -> tuple[HostArray, HostArray]:
        """The ``(b, k, m)`` leave-one-out errors, and their ``(b, k, 1)`` variances."""
        return self.coefficients / self._precisions, 1 / self._precisions + 1e-300

    def squared_errors(self) -> HostArray:
        """``(b, m)``, the weighted sums of squared leave-one-out errors."""
        errors = self.coefficients / self._precisions
        return np.asarray(np.einsum("bk,bkm->bm", self._blocks.weights, errors**2))

    def error_derivatives(self, factors: HostArray, pairs: Pairs) -> tuple[HostArray, HostArray]:
        """The gradient of ``sum(factors * squared_errors())``, and a Gauss-Newton matrix."""
        G, precisions = self.inverse, self._precisions
        errors = self.coefficients / precisions
        weights = self._blocks.weights[..., None] * factors[:, None]
        pull = weights * errors / precisions
        # dG = -G dK G, both in the coefficients and in the diagonal that divides them.
        root = G * np.sqrt((pull * errors).sum(axis=2, keepdims=True))
        by_matrix = root.mT @ root - _outer(G @ pull, self.coefficients)
        gradient = self._pulled_back(by_matrix + by_matrix.mT, pairs)

        hessian = np.zeros((len(gradient),) * 2)
        for output, count, changes in self._changes(pairs):
            # A change of the whole matrix's size moves no error, so take it out.
            own = self.coefficients[:, None, :, output] @ changes
            own /= self._energy[:, output, None, None]
            slopes = (G @ changes - self.coefficients[..., output, None] * own) / precisions
            hessian += 2 * count * (slopes.mT @ (weights[..., output, None] * slopes)).sum(axis=0)
        return gradient, hessian

    @cached_property
    def inverse(self) -> HostArray:
        """G."""
        from scipy.linalg.lapack import dpotri

        half = self._factors.copy()
        for block in half:
            dpotri(block.T, lower=1, overwrite_c=1)
        inverse = half + half.mT
        _diagonal(inverse)[...] /= 2
        inverse -= _outer(self._blocks.tail / self._level, self._blocks.tail)
        return inverse

    @cached_property
    def _slopes(self) -> tuple[HostArray, HostArray, HostArray]:
        """The covariance's derivatives by h, the log shift and the squared distance."""
        by_squared = self._covariance.by_squared()
        by_shift = self._covariance.by_log_shift(by_squared)
        _diagonal(by_squared)[...] = 0
        return self._covariance.by_power(), by_shift, by_squared

    def _pulled_back(self, by_matrix: HostArray, pairs: Pairs) -> HostArray:
        """Turn a symmetric gradient by the matrices into one by the member's parameters."""
        (by_power, by_shift, by_squared), (rows, columns) = self._slopes, pairs
        scalars = [
            np.vdot(by_matrix, by_power),
            np.vdot(by_matrix, by_shift),
            np.vdot(_diagonal(by_matrix), self._noise),
        ]
        if not len(rows):
            return np.array(scalars)
        X = self._blocks.X
        by_matrix *= by_squared
        moments = (X.mT @ (by_matrix.sum(axis=2, keepdims=True) * X - by_matrix @ X)).sum(axis=0)
        return np.concatenate([scalars, 2 * (1 + (rows != columns)) * moments[rows, columns]])

    def _changes(self, pairs: Pairs) -> Iterator[tuple[int, float, HostArray]]:
        """Some outputs, how many each stands for, and its ``(b, k, p)`` dK @ coefficients."""
        (by_power, by_shift, by_squared), (rows, columns) = self._slopes, pairs
        X, outputs = self._blocks.X, self.coefficients.shape[2]
        chosen = range(0, outputs, -(-outputs // _CURVATURE_OUTPUTS))
        for output in chosen:
            own = self.coefficients[..., output, None]
            changes = np.empty((*X.shape[:2], SCALARS + len(rows)))
            changes[..., :1] = by_power @ own
            changes[..., 1:2] = by_shift @ own
            changes[..., NOISE] = self._noise * own[..., 0]
            if len(rows):
                # Expand (x - y)_i (x - y)_j, so that all sums over y are matrix products.
                first, second = X[..., rows], X[..., columns]
                linear = by_squared @ (own * X)
                metric = first * second * (by_squared @ own) + by_squared @ (own * first * second)
                metric -= first * linear[..., columns] + second * linear[..., rows]
                changes[..., SCALARS:] = metric * (1 + (rows != columns))
            yield output, outputs / len(chosen), changes


def _diagonal(matrices: HostArray) -> HostArray:
    """A writable view."""
    return np.asarray(np.einsum("bii->bi", matrices))


def _outer(left: HostArray, right: HostArray) -> HostArray:
    """``left @ right.mT``, at which NumPy is slow for a single column."""
    return left * right.mT if left.shape[2] == 1 else left @ right.mT


def _squared_distances(X: HostArray) -> HostArray:
    from scipy.spatial.distance import cdist

    if X.shape[2] > _WIDE:
        squared = X @ X.mT
        norms = _diagonal(squared).copy()
        squared *= -2
        squared += norms[..., None]
        squared += norms[:, None]
        return np.asarray(np.abs(squared, out=squared))
    squared = np.empty((*X.shape[:2], X.shape[1]))
    for block, out in zip(X, squared, strict=True):
        cdist(block, block, "sqeuclidean", out=out)
    return squared
