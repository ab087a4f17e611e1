"""The fast multipole sum, beside the sum of every pair."""

import array_api_strict
import numpy as np
import pytest

import polyframe as pf
from polyframe.backend.choice import host
from polyframe.backend.multipole import FastExpansion, KernelProduct, costs, passes
from polyframe.backend.radial import Radial

KERNELS = {
    "thin plate": Radial(2),
    "quintic": Radial(5),
    "rough": Radial(0.6, degree=0, shift=0.004),
    "near thin plate": Radial(1.9, degree=1),
    "Cauchy": Radial(-2, degree=-1, shift=0.02),
    "slope": Radial(3).slope,
}


def layout(name, k, n, seed=0):
    random = np.random.default_rng(seed)
    points = random.random((k, n))
    if name == "track":
        return np.cos(points[:, :1] * [9, 14, 5][:n])
    if name == "clusters":
        return points * 10.0 ** random.integers(-4, 1, (k, 1)) + 3
    if name == "repeats":
        points[: k // 4] = points[0]
    return points


def every_pair(radial, centres, weights, X, derivative=0):
    offsets = X[:, None] - centres
    squared = (offsets**2).sum(-1)
    if derivative == 0:
        return radial(np, squared) @ weights
    theta = radial.slope(np, squared)
    if derivative == 1:
        return np.einsum("rki,km->rmi", theta[..., None] * offsets, weights)
    outer = (
        radial.slope.slope(np, squared)[..., None, None] * offsets[..., None] * offsets[:, :, None]
    )
    return np.einsum("rkij,km->rmij", outer + theta[..., None, None] * np.eye(X.shape[1]), weights)


def relative_error(found, exact):
    """The worst output's."""
    axes = (0, *range(2, exact.ndim))
    return (np.abs(found - exact).max(axes) / np.abs(exact).max(axes)).max()


@pytest.fixture
def always_fast(monkeypatch):
    """Small sums take the fast method too, and a failed check is not covered by the direct sum."""
    monkeypatch.setattr(costs.Work, "beats_direct", lambda *_, **__: True)
    monkeypatch.delattr(KernelProduct, "_direct")


@pytest.mark.usefixtures("always_fast")
@pytest.mark.parametrize(
    ("kernel", "points", "n", "tolerance"),
    [
        *((kernel, "even", 2, 1e-9) for kernel in KERNELS),
        ("thin plate", "even", 1, 1e-10),
        ("thin plate", "clusters", 2, 1e-6),
        ("Cauchy", "repeats", 2, 1e-3),
        ("rough", "track", 3, 1e-5),
        ("thin plate", "even", 3, 1e-4),
    ],
)
def test_product_meets_its_tolerance_in_each_output(kernel, points, n, tolerance):
    centres = layout(points, 20_000, n)
    weights = np.random.default_rng(1).normal(size=(20_000, 2)) * [1, 1e-8] + [0, 1e-8]
    found = KernelProduct(host(), KERNELS[kernel], centres)(weights, tolerance=tolerance)
    exact = every_pair(KERNELS[kernel], centres, weights, centres[::197])
    assert 0 < relative_error(found[::197], exact) < tolerance


@pytest.mark.usefixtures("always_fast")
@pytest.mark.parametrize("derivative", [1, 2])
def test_product_gives_derivatives_at_other_targets(derivative):
    centres, targets = layout("track", 10_000, 2), layout("even", 20_000, 2, seed=1) * 3
    weights = np.random.default_rng(1).normal(size=(10_000, 1))
    found = KernelProduct(host(), Radial(3), centres, targets)(weights, derivative=derivative)
    exact = every_pair(Radial(3), centres, weights, targets[::199], derivative)
    assert relative_error(found[::199], exact) < 1e-6


@pytest.mark.usefixtures("always_fast")
def test_an_absolute_error_replaces_the_tolerance():
    centres, weights = layout("even", 20_000, 2), np.ones((20_000, 1))
    found = KernelProduct(host(), Radial(1), centres)(weights, tolerance=1e-3, error=1e-6)
    exact = every_pair(Radial(1), centres, weights, centres[::197])
    assert np.abs(found[::197] - exact).max() < 1e-6


@pytest.mark.usefixtures("always_fast")
def test_many_outputs_and_a_column_of_zeros():
    centres = layout("even", 5000, 2)
    weights = np.random.default_rng(1).normal(size=(5000, 19))
    weights[:, 0] = 0
    values, gradients = KernelProduct(host(), Radial(2), centres).jet(weights)
    for derivative, found in enumerate([values, gradients]):
        exact = every_pair(Radial(2), centres, weights[:, 1:], centres[::50], derivative)
        assert relative_error(found[::50, 1:], exact) < 1e-6
        assert not found[:, 0].any()


@pytest.mark.usefixtures("always_fast")
def test_the_check_catches_expansions_that_are_too_short(monkeypatch):
    monkeypatch.setitem(passes._SPREAD, 2, 1e-4)
    centres = layout("even", 20_000, 2)
    weights = np.random.default_rng(1).normal(size=(20_000, 1))
    found = KernelProduct(host(), Radial(1), centres)(weights, tolerance=1e-8)
    assert (
        relative_error(found[::197], every_pair(Radial(1), centres, weights, centres[::197])) < 1e-8
    )


@pytest.mark.parametrize(("k", "n"), [(1, 2), (300, 2), (300, 5)])
def test_few_points_or_many_inputs_are_summed_directly(k, n):
    centres, weights = layout("even", k, n), np.ones((k, 2), np.float32)
    values, gradients = KernelProduct(host(), Radial(3), centres).jet(weights, tolerance=0.1)
    assert values.dtype == np.float32
    assert np.allclose(values, every_pair(Radial(3), centres, weights, centres))
    assert np.allclose(gradients, every_pair(Radial(3), centres, weights, centres, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("points", "n"), [("even", 1), ("track", 2), ("clusters", 2), ("track", 3)]
)
def test_expansion_and_its_derivatives_in_the_box(points, n):
    centres = layout(points, 3000, n)
    weights = np.random.default_rng(1).normal(size=(3000, 2))
    X = centres.min(0) + np.ptp(centres, axis=0) * layout("even", 200, n, seed=2)
    X[:100] = centres[:100] + 1e-6
    tolerance = 1e-9 if n < 3 else 1e-4
    error = tolerance * np.abs(every_pair(Radial(3), centres, weights, X)).max(0)
    expansion = FastExpansion(host(), Radial(3), centres, weights, error)
    for derivative in range(3):
        exact = every_pair(Radial(3), centres, weights, X, derivative)
        limit = tolerance * (10 if derivative else 1)
        assert 0 < relative_error(expansion(X, derivative), exact) < limit


@pytest.mark.usefixtures("always_fast")
def test_a_dipole_is_the_limit_of_two_opposite_weights():
    radial, centres, X = Radial(3, shift=0.05), layout("track", 4000, 2), layout("even", 60, 2)
    random = np.random.default_rng(1)
    weights, dipoles = random.normal(size=(4000, 2)), random.normal(size=(4000, 2, 2))

    def exact(X, derivative):
        total = every_pair(radial, centres, weights, X, derivative)
        for mu, step in zip(dipoles.T, 1e-5 * np.eye(2), strict=True):
            ahead, behind = (
                every_pair(radial, centres + s, mu.T, X, derivative) for s in (step, -step)
            )
            total += (ahead - behind) / 2e-5
        return total

    expansion = FastExpansion(host(), radial, centres, weights, 1e-5, dipoles)
    for derivative in range(3):
        assert relative_error(expansion(X, derivative), exact(X, derivative)) < 1e-6
    jet = KernelProduct(host(), radial, centres).jet(weights, dipoles=dipoles)
    for derivative, found in enumerate(jet):
        assert relative_error(found[::70], exact(centres[::70], derivative)) < 1e-6


def test_a_row_is_the_same_alone_and_among_others_inside_or_outside():
    radial, centres = KERNELS["rough"], layout("even", 20_000, 2)
    random = np.random.default_rng(1)
    weights = random.normal(size=(20_000, 1))
    X = random.normal(size=(100_000, 2)) * 10.0 ** random.integers(0, 3, (100_000, 1))
    X[0], X[500, 1] = 1e9, np.nan
    expansion = FastExpansion(host(), radial, centres, weights, 1e-6)
    together = expansion(X)[::500]
    alone = np.concatenate([expansion(row[None]) for row in X[::500]])
    exact = every_pair(radial, centres, weights, X[::500])
    assert expansion.pays(50_000)
    assert not expansion.pays(50)
    assert np.isnan(together[1])
    assert np.isnan(alone[1])
    assert np.abs(together - alone)[2:].max() < 1e-6
    assert np.abs(together - exact)[2:].max() < 1e-6
    assert together[0] == pytest.approx(exact[0])
    assert expansion(X[:0], 2).shape == (0, 1, 2, 2)


def test_the_hessian_is_undefined_at_a_cusp():
    centres = layout("even", 3000, 2)
    expansion = FastExpansion(host(), Radial(2), centres, np.ones((3000, 1)), 1e-6)
    H = expansion(np.vstack([centres[:1], centres[:1] + 1e-5]), 2)
    assert np.isnan(H[0]).all()
    assert np.isfinite(H[1]).all()


@pytest.mark.usefixtures("always_fast")
@pytest.mark.parametrize("library", ["strict", "torch"])
def test_other_backends(library):
    if library == "torch":
        torch = pytest.importorskip("torch")
        backend = pf.Package(torch.rand(4, 1), torch.rand(4)).backend
    else:
        backend = pf.Backend("strict", array_api_strict, array_api_strict.Device("CPU_DEVICE"))
    centres, weights = layout("track", 5000, 2), np.random.default_rng(1).normal(size=(5000, 2))
    radial = Radial(1.3, shift=backend.asarray(np.full((1, 1), 0.01)))
    on_host = Radial(1.3, shift=0.01)
    arrays = backend.asarray(centres), backend.asarray(weights)
    for derivative, found in enumerate(KernelProduct(backend, radial, arrays[0]).jet(arrays[1])):
        exact = every_pair(on_host, centres, weights, centres[::50], derivative)
        assert 0 < relative_error(backend.to_numpy(found)[::50], exact) < 1e-6
    X = layout("even", 100, 2) * 3 - 1.5
    found = backend.to_numpy(FastExpansion(backend, radial, *arrays, 1e-7)(backend.asarray(X)))
    assert np.abs(found - every_pair(on_host, centres, weights, X)).max() < 1e-7
