"""Exact errors in gaps, for up to a few hundred sites.

If G maps values to coefficients, the errors of a set H that is left out are ``inv(G_HH)`` times its
coefficients, and that inverse is their covariance.
"""

import numpy as np

from polyframe.backend.arrays import HostArray
from polyframe.backend.radial import Radial
from polyframe.fitting.splines.calibration import NEIGHBOURS
from polyframe.fitting.splines.family import Member
from polyframe.fitting.splines.likelihood import Blocks, Solved
from polyframe.fitting.splines.probes import Left, Probes
from polyframe.fitting.splines.sites import Sites

_SHARES = 4, 10, 30, 100
"""A gap holds one part in so many of the sites."""
_GAPS, _SITES_A_GAP = 24, 6


def held_out(
    sites: Sites, radial: Radial, smoothing: float, random: np.random.Generator
) -> Left | None:
    """Some sites in each of many balls, whose places have plain distances. None if unsolvable."""
    from scipy.spatial.distance import cdist

    count, size = len(sites), float(np.sqrt(sites.X.var(axis=0).sum()))
    scale = np.full(sites.X.shape[1], 1 / size)
    member = Member(radial.order / 2, max(radial.degree, 0), float(radial.shift) / size, 1, scale)
    unit = member.unit * size**radial.order
    noise = max(smoothing / unit, 1e-14 * sites.weights.mean())
    member = Member(member.power, member.degree, member.shift, noise, scale)
    try:
        solved = Solved(Blocks(sites, np.arange(count)[None], member.degree), member)
    except np.linalg.LinAlgError:
        return None
    G, coefficients = solved.inverse[0], solved.coefficients[0]

    distances, found = cdist(sites.X, sites.X, "sqeuclidean"), []
    hidden_counts = sorted({max(count // share, 2) for share in _SHARES})
    nearest = np.argsort(_from_centres(sites.X, distances, random), axis=1)
    for hidden_count in hidden_counts:
        balls = nearest[:, :hidden_count]
        # The ridge bounds the variance where a ball alone fixes a term of the polynomial.
        inner = G[balls[..., None], balls[:, None]] + 1e-4 * np.eye(hidden_count)
        covariance = np.linalg.inv(inner)
        some = slice(None, None, -(-hidden_count // _SITES_A_GAP))
        errors = covariance[:, some] @ coefficients[balls]
        variances = covariance.diagonal(0, 1, 2)[:, some] - noise / sites.weights[balls[:, some]]
        visible = distances[balls[:, some]]
        np.put_along_axis(visible, balls[:, None], np.inf, axis=2)
        shown = min(NEIGHBOURS, count - hidden_counts[-1])
        near = np.argpartition(visible, shown - 1, axis=2)[..., :shown]
        kept = (variances > 0) & (variances < 100)
        found.append((balls[:, some][kept], near[kept], errors[kept], variances[kept] * unit))
    own, near, errors, variances = map(np.concatenate, zip(*found, strict=True))
    return Left(Probes(own, near, np.zeros(near.shape, bool)), errors, variances)


def _from_centres(X: HostArray, distances: HostArray, random: np.random.Generator) -> HostArray:
    """Squared distances from some sites, under which the nearest form the gaps.

    If sites lie along lines, their two nearest are in line with them, and gaps follow the line.
    """
    centres = random.permutation(len(X))[:_GAPS]
    offsets, found = X - X[centres, None], distances[centres]
    near = np.take_along_axis(offsets, np.argsort(found, axis=1)[:, 1:3, None], axis=1)
    near /= np.linalg.norm(near, axis=2, keepdims=True) + 1e-300
    if np.median(np.abs(np.sum(near[:, 0] * near[:, 1], axis=1))) < 0.98:
        return found
    return np.asarray(found - 0.999 * np.einsum("gkn,gn->gk", offsets, near[:, 0]) ** 2)
