"""What the mathematics promises, on seeded random problems of many shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyframe as pf
from benchmarks.shapes import lifted, rigid_error, sheet
from polyframe.backend.choice import host

KERNELS = [None, *map(pf.Kernel.classical, range(1, 6))]
PLAIN = pf.Backend("plain", np, "cpu")


class Cramped(pf.Backend):
    chunk = 64


@pytest.fixture(params=range(12))
def problem(request):
    random = np.random.default_rng(request.param)
    k, n, m = random.integers(25, 60), random.choice([2, 3, 5]), random.choice([1, 2, 9])
    arrays = (random.normal(size=shape) for shape in [(k, n), (k, m), (37, n)])
    return random, KERNELS[request.param % 6], *arrays


def test_a_package_interpolates_and_is_linear_in_its_values(problem):
    random, kernel, centres, values, X = problem
    p, other = pf.Package(centres, values, kernel=kernel), random.normal(size=values.shape)
    assert_allclose(p(centres), values, atol=1e-7)
    assert_allclose(
        p.with_values(2 * values - other)(X), 2 * p(X) - p.with_values(other)(X), atol=1e-6
    )


def test_a_package_ignores_shift_rotation_scale_and_order(problem):
    random, kernel, centres, values, X = problem
    turn = 37 * np.linalg.qr(random.normal(size=(X.shape[1],) * 2))[0]
    order = random.permutation(len(values))
    moved = pf.Package(centres[order] @ turn + 1e3, values[order], kernel=kernel)
    assert_allclose(moved(X @ turn + 1e3), pf.Package(centres, values, kernel=kernel)(X), atol=1e-6)


def test_a_stack_is_a_loop_and_vjp_is_the_jacobian(problem):
    random, kernel, centres, values, X = problem
    stack = pf.Package(np.stack([centres, -2 * centres]), values, kernel=kernel)
    loop = [pf.Package(c, values, kernel=kernel).jacobian(X) for c in stack.centres]
    G = random.normal(size=(2, len(X), values.shape[1]))
    assert_allclose(stack.vjp(X, G), np.einsum("srm,srmn->srn", G, loop), atol=1e-6)


def test_fused_whole_and_chunked_code_agree(problem):
    _, kernel, centres, values, X = problem
    package = pf.Package(centres, values, kernel=kernel)
    model = pf.fit_cascade(centres, values, epochs=2)
    domain, e = pf.fit_domain(centres), pf.fit_embedding(centres, dim=X.shape[1])
    for backend in (PLAIN, Cramped("cramped", np, "cpu")):
        for op in (package, model, e):
            assert_allclose(op.to(backend).jacobian(X), op.jacobian(X), rtol=1e-7, atol=1e-7)
        assert_allclose(domain.to(backend).score(X), domain.score(X), rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 1, 1), (15, 3, 17), (33, 17, 5), (64, 100, 32)]
)
def test_the_fused_layer_is_the_generic_one(random, dtype, rows, inputs, outputs):
    shapes = [(3, 1, rows, inputs), (2, 2 * inputs + 1, outputs), (3, 2, rows, outputs)]
    X, values, G = (random.normal(size=shape).astype(dtype) / inputs**0.5 for shape in shapes)
    (Y, pull_back), (expected, generic) = (b.polytope_layer(X, values) for b in (host(), PLAIN))
    for found, true in zip((Y, *pull_back(G)), (expected, *generic(G)), strict=True):
        assert_allclose(
            found, true, atol=(1e-4 if dtype == np.float32 else 1e-9) * np.abs(true).max()
        )


def test_a_cascade_ignores_the_units_of_its_columns(random):
    X, units = random.normal(size=(300, 3)), np.array([2.0**-40, 1, 2.0**30])
    y = X[:, 0] * X[:, 1]
    first, second = pf.fit_cascade(X, y, epochs=5), pf.fit_cascade(X * units, 1024 * y, epochs=5)
    assert_allclose(second(X * units), 1024 * first(X), rtol=1e-9)


def test_domains_and_embeddings_ignore_shift_rotation_and_scale(random):
    points = sheet(random, 450) + random.normal(0, 0.003, (450, 3))
    (sample, X), (moved, Y) = (
        np.split(a, [400]) for a in (points, 50 * lifted(random, points, 7) + 1e4)
    )
    first, second = pf.fit_embedding(sample), pf.fit_embedding(moved)
    assert rigid_error(second(Y), 50 * first(X)) < 1e-6
    # A domain also watches each column, so a rotation changes its scores, but not its verdicts.
    scores = first.domain.score(X)
    assert np.mean(second.domain.contains(Y) == (scores <= 1)) > 0.95
    assert_allclose(pf.fit_embedding(50 * sample + 1e4).domain.score(50 * X + 1e4), scores, 1e-6)
