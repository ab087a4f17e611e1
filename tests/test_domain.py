"""Domains: P2's quantities, its theorem, and the shell that its rule leaves."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import directed_hausdorff

import polyframe as pf


def sheet(u, v, radius=1.0):
    return np.stack([radius * np.cos(2 * u), radius * np.sin(2 * u), v + 0 * u], axis=-1)


def test_fresh_points_are_inside_and_others_are_not(backend, random):
    domain = pf.Domain(sheet(*random.random((2, 2000))), dim=2, radius=0.15)
    u, v = random.random((2, 300))
    assert domain.contains(sheet(u, v)).mean() > 0.98
    assert not domain.contains(sheet(u, v, radius=1.5)).any()
    assert not domain.contains(sheet(u, 4)).any()


@pytest.mark.parametrize("noise", [0, 0.004])
@pytest.mark.parametrize("dim", [1, 2])
def test_there_is_no_shell(random, dim, noise):
    sample = np.c_[random.uniform(-1, 1, (4000, dim)), noise * random.normal(size=4000)]
    domain = pf.Domain(sample, dim=dim, radius=0.1)
    X = np.c_[random.uniform(-0.8, 0.8, (4000, dim)), random.uniform(0.05, 0.12, 4000)]
    assert (domain.rank(X) == dim).mean() > 0.1  # P2's own rule accepts these
    assert not domain.contains(X).any()


def test_the_score_grows_with_the_offset(backend):
    domain = pf.Domain(np.c_[np.linspace(-1, 1, 2001), np.zeros(2001)], dim=1, radius=0.1)
    X = np.c_[np.zeros(5), [0, 0.01, 0.03, 0.2, 5]]
    assert_allclose(domain.score(X), X[:, 1] / 0.1 * math.sqrt(6), atol=0.02)
    assert_array_equal(domain.contains(X), domain.score(X) <= 1)
    assert_array_equal(domain.spectrum(X)[3:], 0)
    assert np.isnan(domain.tangent(X)[3:]).all()


def test_the_domain_converges_to_the_manifold(random):
    """P2's theorem, for a radius of N^(-1/4), which meets its conditions when dim is 1."""

    def arc(t):
        return np.c_[np.cos(t), np.sin(t)]

    manifold, distances = arc(np.linspace(0, 4, 4000)), []
    plane = np.mgrid[-1.4:1.4:0.01, -1.4:1.4:0.01].reshape(2, -1).T
    for size in (50, 800, 12_800):
        domain = pf.Domain(arc(4 * random.random(size)), dim=1, radius=size**-0.25)
        distances.append(pf.hausdorff(plane[domain.contains(plane)], manifold))
        assert distances[-1] < size**-0.25
    assert distances[0] > 1.5 * distances[1] > 1.5**2 * distances[2]


@pytest.mark.parametrize(
    ("weight", "moment"),
    [
        (None, 1 / 4),
        ("epanechnikov", 1 / 6),
        ("biweight", 1 / 8),
        (lambda r: math.exp(-9 * r * r), 0.05549),
    ],
)
def test_flat_dense_data_has_the_spectrum_of_the_weight(weight, moment):
    grid = np.mgrid[-1:1:201j, -1:1:201j, 0:1].reshape(3, -1).T
    domain = pf.Domain(grid, dim=2, radius=0.5, weight=weight)
    assert_allclose(domain.spectrum([0.003, 0.001, 0]), [[moment, moment, 0]], atol=1e-3)
    assert domain.threshold == pytest.approx(moment / 2, rel=1e-3)


def test_a_dense_cluster_is_counted_in_full(backend, random):
    sample = np.r_[random.random((3000, 2)), 0.5 + 0.002 * random.normal(size=(200, 2))]
    X = np.array([[0.1, 0.1], [0.51, 0.5], [0.9, 0.2]])
    near = [(d := (sample - x) / 0.05)[np.linalg.norm(d, axis=1) <= 1] for x in X]
    expected = [np.linalg.eigvalsh(d.T @ d / len(d))[::-1] for d in near]
    assert_allclose(pf.Domain(sample, dim=2, radius=0.05).spectrum(X), expected, atol=1e-12)


def test_rows_are_independent(backend, random):
    domain = pf.Domain(sheet(*random.random((2, 500))), dim=2, radius=0.3)
    X = sheet(*random.random((2, 6)))
    expected = domain.score(X)
    X[2, 0] = expected[2] = np.nan
    assert_allclose(domain.score(X), expected)
    assert_allclose(domain.to("numpy").score(X[4]), expected[4:5])
    assert not domain.contains(X)[2]
    assert domain.tangent(X[:0]).shape == (0, 3, 2)


@pytest.mark.parametrize("inputs", [2, 40])
def test_hausdorff_matches_scipy(backend, random, inputs):
    A, B = 1e6 + random.random((300, inputs)), 1e6 + random.random((500, inputs))
    expected = max(directed_hausdorff(A, B)[0], directed_hausdorff(B, A)[0])
    assert pf.hausdorff(A, B) == pytest.approx(expected, rel=1e-12)
