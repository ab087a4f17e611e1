"""Packages that are given gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyframe as pf

classical = pf.Kernel.classical
KERNELS = [
    None,
    classical(2.2),
    classical(5),
    classical(1, shift=0.3),
    classical(-1, degree=-1, shift=0.5),
]


def wave(X):
    """Two outputs, and their Jacobian."""
    rates = np.array([[1.0, 0.4, -0.3], [-0.5, 0.9, 0.2]])[:, : X.shape[1]]
    return np.sin(X @ rates.T), np.cos(X @ rates.T)[..., None] * rates


@pytest.fixture
def observed(random):
    centres, places, X = (3 * random.random((k, 2)) for k in (15, 12, 20))
    places[:4] = centres[:4]
    places[8] = places[9]
    slopes = wave(places)[1]
    slopes[5, :, 0] = slopes[7] = np.nan
    return centres, wave(centres)[0], places, slopes, X


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_values_and_slopes_are_both_met(backend, observed, kernel):
    centres, values, places, slopes, X = observed
    package = pf.Package(centres, values, kernel=kernel, gradients=(places, slopes))
    assert_allclose(package(centres), values, atol=1e-8)
    assert_allclose(package.jacobian(places) + 0 * slopes, slopes, atol=1e-7)
    assert package.std(centres).max() < 1e-5
    for function, derivative in [(package, package.jacobian), (package.jacobian, package.hessian)]:
        steps = [(function(X + h) - function(X - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
        assert_allclose(derivative(X), np.stack(steps, -1), atol=1e-5)
    assert_allclose(package.vjp(X, np.ones((20, 2))), package.jacobian(X).sum(axis=1))


def test_a_noisy_slope_is_the_limit_of_two_values(observed):
    """The same kriging, with each derivative replaced by a central difference."""
    centres, values, places, slopes, X = observed
    kernel, step = classical(-1, degree=-1, shift=0.5), 1e-4
    package = pf.Package(
        centres,
        values[:, 0],
        kernel=kernel,
        smoothing=0.02,
        gradients=(places, slopes[:, 0]),
        gradient_smoothing=0.5,
    )
    place, axis = np.nonzero(~np.isnan(slopes[:, 0]))
    ends = [places[place] + sign * step * np.eye(2)[axis] for sign in (1, -1)]

    def rows(points):
        def phi(to):
            return (((to[:, None] - points) ** 2).sum(axis=-1) + 0.25) ** -0.5

        return np.r_[phi(centres), (phi(ends[0]) - phi(ends[1])) / (2 * step)]

    matrix = np.c_[rows(centres), (rows(ends[0]) - rows(ends[1])) / (2 * step)]
    matrix += np.diag(np.r_[np.full(15, 0.02), np.full(len(place), 0.5)])
    data, weights = np.r_[values[:, 0], slopes[place, 0, axis]], np.linalg.solve(matrix, rows(X))
    amplitude = data @ np.linalg.solve(matrix, data) / len(data)
    assert_allclose(package(X), data @ weights, atol=1e-6)
    assert_allclose(package.std(X) ** 2, amplitude * (2 - (rows(X) * weights).sum(0)), rtol=1e-5)


@pytest.mark.parametrize("together", [True, False])
def test_iterating_gives_the_dense_spline(backend, random, together):
    centres, places, X = 3 * random.random((3, 150, 3))
    places = centres if together else places
    settings = {"gradients": (places, wave(places)[1]), "gradient_smoothing": 1e-4}
    found, expected = (
        pf.Package(centres, wave(centres)[0], method=method, **settings)
        for method in ("iterative", "dense")
    )
    assert_allclose(found(X), expected(X), atol=1e-5)
    assert_allclose(found.std(X[:30]), expected.std(X[:30]), rtol=0.3)


def test_normals_make_a_closed_surface(random):
    normals = random.normal(size=(200, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    package = pf.Package(normals, np.zeros(200), gradients=(normals, normals))
    directions = np.roll(normals, 1, axis=1)
    assert package(0.98 * directions).max() < 0 < package(1.02 * directions).min()


def test_other_values_need_other_slopes_and_all_are_saved(observed, tmp_path):
    centres, values, places, slopes, X = observed
    package = pf.Package(centres, values, gradients=(places, slopes))
    package.save(tmp_path / "package")
    loaded = pf.load(tmp_path / "package")
    assert_array_equal(loaded(X), package(X))
    assert_array_equal(loaded.gradients[1], slopes)
    assert_allclose(loaded.with_values(2 * values[:, 0], 2 * slopes[:, 0])(X), 2 * package(X)[:, 0])
    with pytest.raises(pf.InputError, match="pass `slopes`"):
        package.with_values(values)
    with pytest.raises(pf.InputError, match="NaN where"):
        package.with_values(values, np.nan_to_num(slopes))


def test_autograd_reaches_the_slopes(observed):
    torch = pytest.importorskip("torch")
    centres, values, places, slopes, X = map(torch.tensor, observed)

    def function(values, slopes, X):
        return pf.Package(centres, values, gradients=(places[:8], slopes))(X)

    given = [a.requires_grad_() for a in (values, slopes[:8].nan_to_num(), X)]
    assert torch.autograd.gradcheck(function, given, fast_mode=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": classical(2)}, "too rough"),
        ({"kernel": pf.Kernel()}, "too rough"),
        ({"gradients": np.eye(3, 2)}, "a pair"),
        ({"gradients": (np.eye(3), np.eye(3))}, "2 columns"),
        ({"gradients": (np.eye(3, 2), np.eye(2))}, r"must be \(3, 2\)"),
        ({"gradients": (np.eye(2), np.ones((2, 2, 2)))}, "2 outputs"),
        ({"gradients": (np.eye(2), np.full((2, 2), np.nan))}, "all `slopes` are NaN"),
        ({"gradients": (np.eye(2), [[0, 1], [np.inf, 0]])}, "infinite in row 1"),
        ({"gradients": ([[0, 0]], [[[np.nan, 0], [1, 0]]])}, "some outputs only"),
        ({"gradients": (np.ones((2, 2)), np.eye(2))}, "rows 0 and 1 of `places`"),
        ({"gradient_smoothing": -1}, "not negative"),
    ],
)
def test_bad_gradients_are_refused(settings, message):
    with pytest.raises(pf.InputError, match=message):
        pf.Package(np.eye(3, 2), [1, 2, 3], **{"gradients": (np.eye(2), np.eye(2))} | settings)
