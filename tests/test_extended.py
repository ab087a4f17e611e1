"""Packages with more centres."""

import numpy as np
import pytest

import polyframe as pf

KERNELS = [None, pf.Kernel.classical(3), pf.Kernel.classical(0.6, shift=0.1), pf.Kernel()]
KERNELS.append(pf.Kernel.classical(-1, -1, shift=0.2))


def largest_factorised(monkeypatch, backend):
    sizes, cholesky = [0], backend.cholesky
    monkeypatch.setattr(backend, "cholesky", lambda A: sizes.append(A.shape[-1]) or cholesky(A))
    return sizes


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_it_is_the_package_of_all_centres(kernel, backend, random, monkeypatch):
    C, X, smoothing = random.random((50, 2)), random.random((9, 2)), random.random(50) / 1000
    Y = np.sin(3 * C)
    package = pf.Package(C[:40], Y[:40], kernel=kernel, smoothing=smoothing[:40])
    fresh = pf.Package(C, Y, kernel=package.kernel, smoothing=smoothing)
    sizes = largest_factorised(monkeypatch, backend)
    for start, stop in [(40, 41), (41, 50)]:
        package = package.extended(C[start:stop], Y[:stop], smoothing=smoothing[start:stop])
    assert max(sizes) == 10
    np.testing.assert_allclose(package(X), fresh(X), atol=1e-9)
    np.testing.assert_allclose(package.std(X), fresh.std(X), rtol=1e-6)
    for ours, theirs in zip(package.left_out(), fresh.left_out(), strict=True):
        np.testing.assert_allclose(backend.to_numpy(ours), backend.to_numpy(theirs), atol=1e-8)


def test_a_centre_off_the_line_of_the_others_tilts_the_plane(random):
    C = np.r_[np.c_[np.arange(9.0), np.zeros(9)], [[3, 1]]]
    y = C @ [1, 2]
    package = pf.Package(C[:9], y[:9], kernel=pf.Kernel.classical()).extended(C[9:], y)
    assert package([[20, 30]]) == pytest.approx(80)


def test_a_repeated_centre_must_agree(field):
    centres, values, X = field
    package = pf.Package(centres, values)
    again = package.extended(centres[:1], np.r_[values, values[0]])
    np.testing.assert_allclose(again(X), package(X), atol=1e-9)
    with pytest.raises(pf.InputError, match="coincide"):
        package.extended(centres[:1], np.r_[values, 7])
