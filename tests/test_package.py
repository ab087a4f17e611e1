"""Packages against SciPy, finite differences and what the mathematics promises."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RBFInterpolator

import polyframe as pf

KERNELS = [
    None,
    pf.Kernel(),
    pf.Kernel.from_cutoff(0.3, exact=True),
    *map(pf.Kernel.classical, range(1, 6)),
    pf.Kernel.classical(2, degree=3),
]


@pytest.mark.parametrize("smoothing", [0.0, 0.01])
@pytest.mark.parametrize("inputs", [1, 2, 3, 8])
@pytest.mark.parametrize(("order", "name"), [(1, "linear"), (2, "thin_plate_spline"), (3, "cubic")])
def test_classical_kernels_match_scipy(backend, random, order, name, inputs, smoothing):
    centres, X = 3 * random.random((2, 100 * inputs, inputs))
    values = np.sin(centres @ random.normal(size=(inputs, 2)))
    package = pf.Package(centres, values, kernel=pf.Kernel.classical(order), smoothing=smoothing)
    expected = RBFInterpolator(centres, values, kernel=name, smoothing=smoothing)(X)
    assert_allclose(package(X), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_derivatives_match_finite_differences(backend, field, random, kernel):
    centres, values, X = field
    package = pf.Package(centres, np.c_[values, values**2], kernel=kernel)
    slopes = np.stack([(package(X + h) - package(X - h)) / 2e-6 for h in 1e-6 * np.eye(2)], -1)
    G = random.normal(size=(len(X), 2))
    assert_allclose(package.jacobian(X), slopes, atol=1e-5)
    assert_allclose(package.vjp(X, G), np.einsum("rm,rmn->rn", G, slopes), atol=1e-5)


@pytest.mark.parametrize("kernel", [None, *KERNELS[3:]], ids=repr)
def test_a_change_of_frame_changes_nothing(field, kernel):
    centres, values, X = field
    turn = 50 * np.array([[0.6, 0.8], [-0.8, 0.6]])
    shift = np.array([4.3e5, 6.1e6])
    moved = pf.Package(centres @ turn + shift, values, kernel=kernel)
    assert_allclose(
        moved(X @ turn + shift), pf.Package(centres, values, kernel=kernel)(X), atol=1e-8
    )


def test_attributes_rebuild_the_printed_formula(field):
    centres, values, X = field
    package = pf.Package(centres, values, smoothing=0.01)
    r, kernel = np.linalg.norm(X[:, None] - centres, axis=2), package.kernel
    printed = (r**2 * (np.log(r) - kernel.b) + kernel.c) @ package.coefficients
    assert_allclose(package(X), printed, atol=1e-7)
    assert package.smoothing == 0.01
    assert_array_equal(package.centres, centres)
    assert_array_equal(package.values, values)


@pytest.mark.parametrize("diameter", [1e-6, np.exp(7.33054), 1e5])
def test_the_papers_kernel_interpolates_at_any_size(backend, field, diameter):
    centres, values, _ = field
    centres = centres * diameter / (2 * np.linalg.norm(centres - centres.mean(0), axis=1).max())
    assert_allclose(pf.Package(centres, values, kernel=pf.Kernel())(centres), values, atol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_a_stack_equals_a_loop(backend, random, kernel):
    centres, values, X = (random.random(s) for s in [(3, 20, 2), (2, 1, 20, 2), (3, 7, 2)])
    centres[1, :, 1] = 0.5  # a member of lower rank
    centres[1, :, 0] = np.linspace(0, 1, 20)
    stack = pf.Package(centres, values, kernel=kernel)
    for method in ("__call__", "jacobian"):
        loop = [
            [
                getattr(pf.Package(c, v[0], kernel=kernel), method)(x)
                for c, x in zip(centres, X, strict=True)
            ]
            for v in values
        ]
        assert_allclose(getattr(stack, method)(X), loop, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rounding_does_not_tilt_the_plane_through_a_line(dtype):
    t = np.linspace(0, 50, 30)
    line = (np.c_[0.6 * t, 0.8 * t] + [4300, 6100]).astype(dtype)
    package = pf.Package(line, np.sin(t / 10), kernel=pf.Kernel.classical())
    beside = line[15] + np.array([[0.8, -0.6], [-0.8, 0.6]])
    assert_allclose(package(beside), np.sin(t[[15, 15]] / 10), atol=0.02)


def test_float32_stays_accurate_far_from_the_data(backend, field):
    centres, values, X = (a.astype("f4") for a in field)
    single = pf.Package(centres, values, kernel=pf.Kernel.classical(3))
    assert_allclose(single(300 * X), single((300 * X).astype("f8")), rtol=1e-6)


def test_a_failed_cholesky_falls_back_on_pivoting(backend, random):
    centres = random.random((300, 1))
    package = pf.Package(centres, np.sin(3 * centres), kernel=pf.Kernel.classical(5))
    X = np.linspace(0.1, 0.9, 50)[:, None]
    assert_allclose(package(X), np.sin(3 * X), atol=1e-6)


def test_shapes(backend, field):
    centres, values, X = field
    one, many = pf.Package(centres, values), pf.Package(centres, np.c_[values, values, values])
    for query, rows in [(X, (25,)), (X[0], (1,)), (X[:0], (0,)), (X.reshape(5, 5, 2), (5, 5))]:
        for package, outputs in [(one, ()), (many, (3,))]:
            assert package(query).shape == (*rows, *outputs)
            assert package.jacobian(query).shape == (*rows, *outputs, 2)
            assert package.vjp(query, np.ones((*rows, *outputs))).shape == (*rows, 2)
    line = pf.Package(centres[:, 0], values, smoothing=1)
    assert_array_equal(line(X[:, 0]), line(X[:, :1]))
    assert line(0.5).shape == (1,)


def test_an_operator_is_immutable(backend, field):
    centres, values, X = field
    package = pf.Package(centres, values)
    before = package(X)
    for array in (centres, values, package.centres, package.values, package.coefficients):
        array[...] = 0
    assert_array_equal(package(X), before)
    assert_array_equal(package.with_values(package.values)(X), before)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda op: pickle.loads(pickle.dumps(op))])
def test_copies_predict_alike_and_carry_no_factor(random, clone):
    centres, values = random.random((500, 2)), random.random(500)
    package = pf.Package(centres, values)
    expected = package(centres / 2)
    assert_array_equal(clone(package)(centres / 2), expected)
    assert len(pickle.dumps(package)) < 50_000


def test_std_is_the_same_in_threads_when_the_tail_is_long(random):
    package, X = pf.Package(random.random((300, 40)), random.random(300)), random.random((9000, 40))
    assert_allclose(package.std(X)[::100], package.std(X[::100]), rtol=1e-9)


@pytest.mark.parametrize("kernel", [None, pf.Kernel(), pf.Kernel.classical(2)], ids=repr)
def test_a_few_centres_in_many_inputs_need_only_their_span(backend, monkeypatch, random, kernel):
    centres, values, X = (random.random(shape) for shape in [(2, 12, 40), (12, 3), (5, 40)])
    found = pf.Package(centres, values, kernel=kernel)
    monkeypatch.setattr("polyframe.operators.splines.equations.Equations.is_wide", False)
    expected = pf.Package(centres, values, kernel=kernel)
    for name in ("__call__", "jacobian", "std"):
        assert_allclose(getattr(found, name)(X), getattr(expected, name)(X), atol=1e-9)


REAL_ORDERS = [
    pf.Kernel.classical(0.6, shift=0.05),
    pf.Kernel.classical(0, shift=0.2),
    pf.Kernel.classical(-1.5, degree=-1, shift=0.3),
    pf.Kernel.classical(1.9, degree=1),
    pf.Kernel.classical(4.5, shift=0.1),
]


@pytest.mark.parametrize(
    ("name", "order", "degree", "factor"),
    [
        ("multiquadric", 1, 0, 1 / 4),
        ("inverse_multiquadric", -1, 0, 4),
        ("inverse_multiquadric", -1, -1, 4),
        ("inverse_quadratic", -2, 1, 4**2 / 2),
    ],
)
def test_shifted_kernels_match_scipys_multiquadrics(backend, field, name, order, degree, factor):
    centres, values, X = (2 * array for array in field)
    scipys = RBFInterpolator(centres, values, kernel=name, epsilon=4, degree=degree, smoothing=0.01)
    kernel = pf.Kernel.classical(order, degree, shift=1 / 4)
    package = pf.Package(centres, values, kernel=kernel, smoothing=0.01 * factor)
    assert_allclose(package(X), scipys(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("kernel", REAL_ORDERS, ids=repr)
def test_real_orders_have_derivatives_and_stacks(backend, field, kernel):
    centres, values, X = field
    package = pf.Package(centres, values, kernel=kernel)
    for function, derivative in [(package, package.jacobian), (package.jacobian, package.hessian)]:
        slopes = np.stack(
            [(function(X + h) - function(X - h)) / 2e-5 for h in 1e-5 * np.eye(2)], -1
        )
        assert_allclose(derivative(X), slopes, atol=1e-4 * np.abs(slopes).max())
    stack = pf.Package(np.stack([3 * centres, centres]), values[:, None], kernel=kernel)
    assert_allclose(stack(X)[1, :, 0], package(X), atol=1e-8)
    assert_allclose(stack.std(X)[1, :, 0], package.std(X), atol=1e-6)


@pytest.mark.parametrize("kernel", [None, *REAL_ORDERS], ids=repr)
def test_a_left_out_value_is_predicted_by_the_others(backend, field, kernel):
    centres, values, _ = field
    kernel = pf.Package(centres, values, kernel=kernel).kernel
    others = pf.Package(centres[1:], values[1:], kernel=kernel, smoothing=1e-3)
    found = pf.Package(centres, values, kernel=kernel, smoothing=1e-3).left_out()
    errors, variances = map(backend.to_numpy, found)
    assert_allclose(errors[0], values[0] - others(centres[:1]), rtol=1e-6)
    variance = backend.to_numpy(others.block_variance(backend.asarray(centres[:1])))
    assert_allclose(variances[0], variance[0] + 1e-3, rtol=1e-6)


def test_left_out_repeats_and_indispensable_centres():
    centres = [[0, 0], [1, 0], [2, 0], [1, 1], [0, 0]]
    errors, variances = pf.Package(centres, [1, 3, 2, 5, 1], kernel=KERNELS[4]).left_out()
    assert_array_equal(variances[[0, 3, 4], 0], [0, np.inf, 0])
    assert_allclose(errors[[0, 3, 4], 0], 0)


def test_the_spline_is_continuous_in_the_order(field):
    centres, values, X = field
    kernels = (pf.Kernel.classical(order, degree=1) for order in (2 - 1e-9, 2, 2 + 1e-9))
    below, at, above = (pf.Package(centres, values, kernel=k, smoothing=0.01)(X) for k in kernels)
    assert_allclose([below, above], [at, at], atol=1e-8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"order": 6}, "below 6"),
        ({"order": "2"}, "finite number"),
        ({"order": 0}, "pass shift"),
        ({"shift": -1}, "not be negative"),
        ({"order": 0.5, "degree": -1}, "from 0 to"),
        ({"order": 4.2, "degree": 1}, "from 2 to"),
        ({"degree": 100_000}, "from 1 to 50"),
    ],
)
def test_an_invalid_kernel_is_refused(settings, message):
    with pytest.raises(pf.InputError, match=message):
        pf.Kernel.classical(**settings)


@pytest.mark.parametrize("smoothing", [1e12, 1e16, 1e20])
@pytest.mark.parametrize("collinear", [False, True])
def test_huge_smoothing_gives_the_least_squares_plane(backend, field, smoothing, collinear):
    centres, values, _ = field
    centres = centres[:, :1] * [0.6, 0.8] if collinear else centres
    terms = np.c_[np.ones(40), centres]
    package = pf.Package(centres, values, kernel=KERNELS[4], smoothing=smoothing)
    assert_allclose(package(centres), terms @ np.linalg.lstsq(terms, values)[0], atol=1e-10)


@pytest.mark.parametrize("loose", [1, 20, 38])
@pytest.mark.parametrize("level", [1e12, 1e20])
def test_rows_with_huge_smoothing_leave_the_others_exact(backend, field, loose, level):
    centres, values, X = field
    smoothing = level * (np.arange(40) < loose)
    package = pf.Package(centres, values, kernel=KERNELS[4], smoothing=smoothing)
    assert_allclose(package(X), RBFInterpolator(centres, values, smoothing=smoothing)(X), atol=1e-8)
