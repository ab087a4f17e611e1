"""Draws of a random function, before and after the data."""

import numpy as np
import pytest

import polyframe as pf
from polyframe.backend.choice import host
from polyframe.backend.radial import Radial
from polyframe.operators.splines.waves import Waves


@pytest.mark.parametrize(
    ("inputs", "order", "degree", "shift"),
    [(1, 1, 0, 0), (2, 2, 1, 0), (2, 1.9, 0, 0), (2, 0.3, 0, 0), (2, -1, -1, 0.3), (8, 1, 0, 4)],
)
def test_a_spline_misses_waves_by_its_own_variance(inputs, order, degree, shift, random):
    centres, queries = random.random((50, inputs)), random.uniform(-0.2, 1.2, (60, inputs))
    waves = Waves(host(), Radial(order, degree=degree, shift=shift), centres, 400, random)
    kernel = pf.Kernel.classical(order, degree, shift)
    package = pf.Package(centres, waves.values(centres), kernel=kernel)
    misses = (waves.values(queries) - package(queries)).std(axis=1)
    ratios = misses / np.sqrt(package.block_variance(queries)[:, 0])
    assert np.percentile(ratios, [10, 90]) == pytest.approx(1, abs=0.12)


def test_the_gradients_of_waves_are_their_slopes(backend, random):
    X = random.random((20, 2))
    waves = Waves(backend, Radial(3, degree=1, shift=0.3), backend.asarray(X), 3, random)
    step = np.array([0, 1e-5])
    ahead, behind = (waves.values(backend.asarray(moved)) for moved in (X + step, X - step))
    slopes = backend.to_numpy(ahead - behind) / 2e-5
    gradients = backend.to_numpy(waves.gradients(backend.asarray(X)))
    np.testing.assert_allclose(gradients[..., 1], slopes, atol=1e-5)
