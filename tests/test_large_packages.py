"""The iterative solver and the fast sum, against the dense solver and the direct sum."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyframe as pf

classical = pf.Kernel.classical


def bumps(X):
    return np.sin(6 * X[:, 0]) * np.cos(5 * X[:, -1]) + np.exp(-20 * ((X - 0.5) ** 2).sum(axis=1))


def with_a_void(random, k, n):
    X = random.random((3 * k, n))
    return X[np.linalg.norm(X - 0.5, axis=1) > 0.25][:k]


def both(centres, values, **settings):
    return [pf.Package(centres, values, method=m, **settings) for m in ("iterative", "dense")]


@pytest.mark.parametrize(
    ("n", "kernel", "smoothing"),
    [
        (1, classical(3), 1e-7),
        (2, None, 0),
        (2, pf.Kernel(), 1e-3),
        (2, classical(2), 0),
        (2, classical(5), 1e-6),
        (2, classical(2, degree=3), 1e-4),
        (2, classical(-1, degree=-1, shift=0.05), 1e-3),
        (3, classical(0.6, shift=0.05), 1e-4),
        (3, classical(3), 0),
        (6, classical(1), 1e-3),
    ],
    ids=repr,
)
def test_iterating_gives_the_dense_spline_even_in_a_void(random, n, kernel, smoothing):
    centres, X = with_a_void(random, 900, n), random.random((200, n))
    values = np.c_[bumps(centres), 1e-6 * np.sin(4 * centres[:, 0]) + 1e-3]
    found, expected = both(centres, values, kernel=kernel, smoothing=smoothing)
    ranges = np.ptp(values, axis=0)
    assert_allclose(found(X) / ranges, expected(X) / ranges, rtol=0, atol=1e-4)
    assert_allclose(found.jacobian(X)[:, 0], expected.jacobian(X)[:, 0], atol=2e-3)
    ratios = found.std(np.r_[X, X + 10]) / expected.std(np.r_[X, X + 10])
    assert 0.9 < ratios.min() < np.median(ratios) < 1.1
    assert ratios.max() < 1.5


def test_every_backend_iterates(backend, random):
    centres, X = with_a_void(random, 400, 2), random.random((50, 2))
    X[3] = np.nan
    values = bumps(centres) + random.normal(0, 0.1, 400)
    found, expected = both(centres, values, smoothing=0.3)
    assert_allclose(found(X), expected(X), atol=1e-5)
    assert_allclose(found.std(X), expected.std(X), rtol=0.2)
    assert_allclose(found.with_values(values**2)(X), expected.with_values(values**2)(X), atol=1e-5)
    assert found.std(X[:0]).shape == (0,)


@pytest.mark.parametrize("smoothing", [0, 1e-4, 0.1])
def test_left_out_errors_come_from_neighbours(random, smoothing):
    centres = random.random((1500, 2))
    values = bumps(centres) + random.normal(0, 0.1, 1500)
    packages = both(centres, values, kernel=classical(2), smoothing=smoothing)
    found, expected = (package.left_out(np.arange(0, 1500, 5)) for package in packages)
    assert_allclose(found, expected, rtol=0.1, atol=1e-5)


def test_heavy_smoothing_takes_few_iterations(random):
    centres = random.random((12_000, 2))
    values = bumps(centres) + random.normal(0, 0.1, 12_000)
    package = pf.Package(centres, values, kernel=classical(3), smoothing=0.1)
    assert package.method == "iterative"
    assert package.solver.iterations < 20
    assert_allclose(package(centres) + 0.1 * package.coefficients, values, atol=2e-5)


def test_a_very_smooth_kernel_gets_a_stronger_preconditioner(random):
    centres, X = random.random((2, 1500, 3))
    found, expected = both(centres, bumps(centres), kernel=classical(3, shift=0.3), smoothing=1e-9)
    assert_allclose(found(X), expected(X), atol=1e-4)


@pytest.mark.parametrize("layout", ["line", "repeats", "uneven", "huge", "constant", "stacked"])
def test_awkward_systems_are_solved_alike(random, layout):
    centres, X, smoothing = random.random((600, 2)), random.random((50, 2)), 0
    if layout == "line":
        centres = np.linspace(0, 1, 600)[:, None] * [0.6, 0.8]
    if layout == "repeats":
        centres[300:] = centres[:300]
    if layout in ("uneven", "huge"):
        smoothing = 1e16 * (np.arange(600) % 2 + (layout == "huge"))
    values = bumps(centres) * (layout != "constant") + 3
    if layout == "stacked":
        values = np.stack([values, values**2])[..., None]
    found, expected = both(centres, values, kernel=classical(2), smoothing=smoothing)
    assert_allclose(found(X), expected(X), atol=2e-4)


@pytest.mark.parametrize("sites", [1, 5])
def test_many_readings_at_a_few_sites_are_averaged(random, sites):
    centres, values = np.tile(random.random((sites, 2)), (600 // sites, 1)), random.random(600)
    found, expected = both(centres, values, kernel=classical(1), smoothing=0.1)
    assert_allclose(found(centres[:5]), expected(centres[:5]), atol=1e-5)
    assert_allclose(found.std(centres[:5]), expected.std(centres[:5]), rtol=0.01)


def test_no_half_solved_spline_is_returned(random):
    centres = random.random((300, 2))
    centres[1] = centres[0] + 1e-13
    with pytest.raises(pf.FactorisationError, match="pass smoothing"):
        pf.Package(centres, random.random(300), kernel=classical(3), method="iterative")


def test_an_iterative_package_is_saved_without_its_solver(random, tmp_path):
    centres, X = random.random((2, 300, 2))
    package = pf.Package(centres, bumps(centres), method="iterative")
    package.save(tmp_path / "package")
    for copy in (pf.load(tmp_path / "package"), pickle.loads(pickle.dumps(package))):
        assert copy.method == "iterative"
        assert_allclose([copy(X), copy.std(X)], [package(X), package.std(X)], rtol=1e-12)


def test_autograd_passes_through_the_iterations(random):
    torch = pytest.importorskip("torch")
    centres, X = random.random((2, 300, 2))
    gradients = []
    for method in ("iterative", "dense"):
        given = [torch.tensor(a, requires_grad=True) for a in (centres, bumps(centres), 1e-3)]
        settings = {"kernel": classical(3), "smoothing": given[2], "method": method}
        pf.Package(*given[:2], **settings)(torch.tensor(X)).square().sum().backward()
        gradients.append([array.grad.numpy() for array in given])
    for found, expected in zip(*gradients, strict=True):
        assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("kernel", [None, classical(3, degree=2)], ids=repr)
def test_a_large_query_gives_the_rows_of_small_ones(random, kernel):
    centres, X = random.random((3000, 2)), 1.2 * random.random((150_000, 2)) - 0.1
    package = pf.Package(centres, bumps(centres), kernel=kernel)
    X[5000] = np.nan
    assert_allclose(package(X)[::500], package(X[::500]), rtol=0, atol=2e-9)
    assert_allclose(package.jacobian(X)[::500], package.jacobian(X[::500]), atol=1e-7)
    assert_allclose(package.hessian(X)[::500], package.hessian(X[::500]), atol=1e-5)


def test_progress_shows_on_a_terminal_only(monkeypatch, random):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    centres = random.random((200, 2))
    monkeypatch.setenv("TERM", "xterm")
    for stream, progress in [(Terminal(), True), (Terminal(), False), (io.StringIO(), True)]:
        monkeypatch.setattr("sys.stderr", stream)
        pf.Package(centres, bumps(centres), method="iterative", progress=progress)
        assert ("solving" in stream.getvalue()) == (progress and stream.isatty())


def test_a_surface_between_two_offset_shells_keeps_its_inside(random):
    sphere = random.normal(size=(1400, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    offsets = np.repeat([0, 0.002, -0.002], 1400)
    centres = np.tile(sphere, (3, 1)) * (1 + offsets[:, None])
    package = pf.Package(centres, offsets, kernel=classical(2), method="iterative")
    assert_allclose(package([0, 0, 0]), -0.59, atol=0.02)


def test_an_interrupt_stops_the_iterations(monkeypatch, random):
    def interrupted(*_arguments, **_settings):
        raise KeyboardInterrupt

    centres = random.random((300, 2))
    package = pf.Package(centres, bumps(centres), method="iterative")
    with monkeypatch.context() as patch:
        patch.setattr("polyframe.backend.multipole.KernelProduct.__call__", interrupted)
        with pytest.raises(KeyboardInterrupt):
            package.with_values(centres[:, 0] ** 2)
    assert_allclose(package.with_values(centres**2)(centres), centres**2, atol=1e-5)
