"""The NumPy backend's searches and eigenproblems, and all its kernels on other processors."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from benchmarks.shapes import lifted, roll
from polyframe.backend.choice import host
from polyframe_conformance.suite import cases
from polyframe_numpy.search.screening import Screen
from polyframe_numpy.search.trees import Tree

SAMPLES = {
    "one row": lambda random: random.random((1, 3)),
    "a line": lambda random: np.sort(random.random((700, 1)), axis=0),
    "ties": lambda random: random.integers(0, 3, (999, 5)) * 1.0,
    "wide": lambda random: random.normal(size=(300, 70)),
    "several tiles": lambda random: random.normal(size=(17_001, 9)),
    "tight, distant clusters": lambda random: (
        1e-4 * random.random((500, 20)) + 1e4 * np.eye(20)[np.arange(500) % 3]
    ),
    "an outlier": lambda random: np.r_[random.random((400, 17)), np.full((1, 17), 1e38)],
    "tiny": lambda random: 1e-55 * random.random((400, 17)),
}


def assert_nearest(search, sample, X, count):
    found, distances = search(X, count), cdist(X, sample)
    assert all(len(set(rows)) == count for rows in found)
    nearest = np.sort(distances, axis=1)[:, :count]
    assert_allclose(np.take_along_axis(distances, found, axis=1), nearest, rtol=1e-12)


@pytest.mark.parametrize("search", [Tree, Screen])
@pytest.mark.parametrize("name", SAMPLES)
def test_searches_are_exact(random, search, name):
    sample = SAMPLES[name](random)
    some = sample[random.integers(len(sample), size=12)]
    X = np.r_[some, (some + some[::-1]) / 2, 1.001 * some, -1e9 * some, 1e60 * some]
    for count in {1, min(13, len(sample)), min(500, len(sample))}:
        assert_nearest(search(sample), sample, X, count)


def test_a_thin_sample_in_many_columns_is_searched_exactly(random):
    points = lifted(random, roll(random, 8100)[0], 14)
    assert_nearest(host().search(points[100:]), points[100:], points[:100], 5)


@pytest.mark.parametrize("size", [1, 2, 3, 9, 33, 64])
@pytest.mark.parametrize("unit", [1e-170, 1, 1e170])
def test_small_eigenproblems_of_any_size_and_rank(random, size, unit):
    half = random.normal(size=(99, size, size)) * (random.random((99, 1, size)) < 0.6) / size**0.5
    half[0], half[1], half[2] = np.eye(size), half[1] * 0.1 ** np.arange(size), 1 / size
    matrices = half @ half.mT
    values, vectors = host().eigh(matrices * unit)
    assert_allclose(values / unit, np.linalg.eigvalsh(matrices), atol=1e-12)
    assert_allclose(vectors * (values / unit)[:, None] @ vectors.mT, matrices, atol=1e-12)
    assert_allclose(vectors.mT @ vectors, np.eye(size) + 0 * matrices, atol=1e-12)
    assert np.array_equal(host().eigvalsh(matrices[5:] * unit), values[5:])


@pytest.mark.parametrize(
    "processor",
    [
        "tracing.VECTOR_BYTES = 256",
        "tracing.VECTOR_BYTES = 64; tracing._FEATURES.clear(); "
        "tracing.llvm.get_host_cpu_name = lambda: 'generic'",
    ],
    ids=["the vectors of AVX-512", "no AVX and no fused multiply-add"],
)
def test_the_kernels_conform_with_other_vectors(processor):
    code = f"from polyframe_numpy.jit import tracing; {processor}\n"
    operations = {check.area for check, _ in cases() if check.area.islower()}
    areas = [area for area in operations if not area.startswith(("fit_", "autograd"))]
    code += f"import polyframe_conformance as c; print(len(c.check('numpy', areas={areas})))"
    assert int(subprocess.check_output([sys.executable, "-c", code])) > 100
