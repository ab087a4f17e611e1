"""Checks of each operation that a backend may override."""

import json
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from polyframe import FactorisationError
from polyframe.backend.arrays import Array
from polyframe.backend.hulls import NEARNESS, Hulls
from polyframe.backend.radial import Radial
from polyframe.backend.sums import Expansion
from polyframe_conformance.probe import Check, Probe, raises, require
from polyframe_conformance.references import Reference, references

DOUBLE = ("float64",)


def checks() -> Iterator[Check]:
    """The checks of this area."""
    for name, case in references("sum").items():
        yield Check("kernel sums", name, partial(_sums, case))
        yield Check("kernel sums", f"{name}, curvature", partial(_curvature, case), DOUBLE)
        yield Check("kernel matrix", name, partial(_matrix, case), DOUBLE)
    yield Check("kernel sums", "phi of each distance", _radial)
    yield Check("kernel sums", "cosines", _cosines, DOUBLE)
    yield Check("kernel sums", "a shift for each member", _shifts)
    for name, case in references("layer").items():
        yield Check("cascade layer", name, partial(_layer, case))
    yield Check("cascade layer", "profiles", _profiles)
    for name, case in references("domain").items():
        yield Check("neighbours", name, partial(_search, case), DOUBLE)
    yield Check("neighbours", "approximate search", _approximate_search, DOUBLE)
    yield Check("neighbours", "hulls", _hulls, DOUBLE)
    for method in ("cholesky", "pivoted"):
        yield Check("linear algebra", method, partial(_factorise, method), DOUBLE)
    yield Check("linear algebra", "failed factorisation", _indefinite, DOUBLE)
    yield Check("linear algebra", "eigenproblems", _eigenproblems, DOUBLE)
    yield Check("linear algebra", "products", _products)
    yield Check("linear algebra", "sums of rows", _sum_rows, DOUBLE)
    yield Check("linear algebra", "sparse products", _sparse)
    yield Check("kernel sums", "over listed pairs", _sparse_gradient)
    yield Check("kernel sums", "spreading on a grid", _spread)


def cotangent(like: Array) -> Array:
    """Fixed numbers that both dtypes hold exactly."""
    return np.random.default_rng(0).integers(-64, 64, like.shape) / 64


def _phi(case: Reference) -> Radial:
    return Radial(**json.loads(str(case["kernel"])))


def _sums(case: Reference, probe: Probe) -> None:
    """Many rows, a NaN among them, none at all, and stacks that broadcast."""
    backend, radial = probe.backend, _phi(case)
    rows = np.arange(601) % len(case["X"])
    X, f, jacobian = (case[key][rows] for key in ("X", "f", "jacobian"))
    X[7, 0] = f[7] = jacobian[7] = np.nan
    G = cotangent(f)
    gradient = np.einsum("rm,rmn->rn", G, jacobian)

    expansion = Expansion(radial, *(probe.put(case[key]) for key in ("centres", "weights", "tail")))
    values, gradients = backend.kernel_sum(expansion), backend.kernel_gradient(expansion)
    for part in (slice(None), slice(0)):
        probe.expect("kernel_sum", values(probe.put(X[part])), f[part])
        found = gradients(probe.put(X[part]), probe.put(G[part]))
        probe.expect("kernel_gradient", found, gradient[part])

    twice = np.array([1, -2])[:, None, None, None]
    stacked = Expansion(
        radial, expansion.centres, *(probe.put(twice * case[k]) for k in ("weights", "tail"))
    )
    X, G, f, gradient = (a[:9].reshape(3, 3, -1) for a in (X, G, f, gradient))
    probe.expect("stacked kernel_sum", backend.kernel_sum(stacked)(probe.put(X)), twice * f)
    found = backend.kernel_gradient(stacked)(probe.put(X), probe.put(G))
    probe.expect("stacked kernel_gradient", found, twice * gradient)


def _curvature(case: Reference, probe: Probe) -> None:
    """A stack of queries, none of them at a centre."""
    X = case["X"][1:].reshape(2, 2, -1)
    offsets = X[..., None, :].astype(float) - case["centres"]
    bend = case["bend"].reshape(2, 2, -1)
    expected = np.einsum("srk,km,srki,srkj->srmij", bend, case["weights"], offsets, offsets)
    arrays = (probe.put(case[key]) for key in ("centres", "weights", "tail"))
    found = probe.backend.kernel_curvature(Expansion(_phi(case), *arrays))(probe.put(X))
    probe.expect("kernel_curvature", found, expected.reshape(2, 2, -1))


def _cosines(probe: Probe) -> None:
    turns = np.r_[np.nan, np.arange(-500, 501) * 37 / 1024].reshape(2, -1)
    found = probe.backend.cosine(probe.backend.asarray(turns.copy()))
    probe.expect("cosine", found, np.cos(2 * np.pi * (turns % 1)))


def _radial(probe: Probe) -> None:
    squared = np.r_[0, np.nan, np.arange(1, 200) / 64]
    lengths, logs = np.sqrt(squared), np.log(squared + (squared == 0))
    for radial, expected in [
        (Radial(2), squared * logs / 2),
        (Radial(2).slope, logs + (squared > 0)),
        (Radial(3), lengths**3),
    ]:
        given = probe.backend.asarray(squared.astype(probe.dtype))
        probe.expect("radial", probe.backend.radial(radial, given), expected)


def _shifts(probe: Probe) -> None:
    """A stack in which only the shift differs, against the power itself."""
    shifts = np.array([0.25, 0.5, 2.0])[:, None, None]
    points = cotangent(np.empty((50, 3)))
    centres, X, weights = points[:30, :2], points[30:, :2], points[:30, 2:]
    m = np.sum((X[:, None] - centres) ** 2, axis=-1) + shifts**2
    for order in (1.0, 1.25):
        radial = Radial(order, degree=0, shift=probe.backend.asarray(shifts))
        expansion = Expansion(radial, *map(probe.put, (centres, weights, np.zeros((4, 1)))))
        found = probe.backend.kernel_sum(expansion)(probe.put(X))
        probe.expect("kernel_sum", found, -(m ** (order / 2)) / order @ weights)


def _matrix(case: Reference, probe: Probe) -> None:
    orders = np.stack([np.arange(20), np.arange(20)[::-1]])
    left, diagonal = cotangent(np.empty((2, 20, 8))), cotangent(np.empty((2, 20, 1)))
    expected = (
        case["phi"][orders[..., None], orders[:, None]] + diagonal * np.eye(20) - left @ left.mT
    )
    arrays = map(probe.put, (case["centres"][orders], diagonal, left, -left))
    found = probe.backend.kernel_matrix(_phi(case), *arrays)
    probe.expect("kernel_matrix", found, expected)


def _layer(case: Reference, probe: Probe) -> None:
    rows = np.arange(70).reshape(2, 35) % len(case["X"])
    X, G = probe.put(case["X"][rows]), cotangent(case["f"][rows])
    probe.expect("polytope_basis", probe.backend.polytope_basis(X), case["f"][rows])
    gradient = np.einsum("srm,srmn->srn", G, case["jacobian"][rows])
    probe.expect("polytope_gradient", probe.backend.polytope_gradient(X, probe.put(G)), gradient)

    # The whole layer, with a stack of values that shares X, against the general package.
    for m in (1, 19):
        values, X = cotangent(np.empty((2, G.shape[-1], m))), probe.put(case["X"][rows[0]])
        H, jacobian = case["f"][rows[0]], case["jacobian"][rows[0]]
        Y, pull_back = probe.backend.polytope_layer(X, probe.put(values))
        probe.expect("polytope_layer", Y, H @ values)
        given = probe.put(by_output := cotangent(H @ values))
        gradient = np.einsum("srk,rkn->srn", by_output @ values.mT, jacobian)
        for both in (True, False):
            probe.expect("its gradient by X", pull_back(given, by_values=both)[0], gradient)
            probe.expect("that by the values", pull_back(given, by_input=both)[1], H.T @ by_output)


def _profiles(probe: Probe) -> None:
    heights, places = cotangent(np.empty((3, 2, 4, 9))), 4 + 4 * cotangent(np.empty((3, 4, 50)))
    hats = np.maximum(1 - np.abs(places[..., None] - np.arange(9)), 0)
    knots = probe.backend.asarray(places.astype(int))
    found, pull_back = probe.backend.interpolate(probe.put(heights), knots, probe.put(places % 1))
    probe.expect("interpolate", found, expected := np.einsum("scpk,sprk->scpr", heights, hats))
    G = cotangent(expected)
    probe.expect("its gradient", pull_back(probe.put(G)), np.einsum("scpr,sprk->scpk", G, hats))


def _search(case: Reference, probe: Probe) -> None:
    search = probe.backend.search(probe.put(case["sample"]))
    for count in (1, 7):
        found = probe.get("search", search(probe.put(case["X"]), count), "int64")
        probe.compare("search", found, case["nearest"][:, :count])


def _approximate_search(probe: Probe) -> None:
    """Enough rows and columns for an index to pay, in clusters."""
    random = np.random.default_rng(0)
    sample = np.repeat(random.normal(size=(50, 24)), 420, axis=0)
    sample += 0.3 * random.normal(size=sample.shape)
    own = np.arange(0, len(sample), 100)
    X = probe.put(sample[own])
    found = probe.backend.approximate_search(probe.put(sample))(X, 16)
    found = probe.get("approximate_search", found, "int64")
    probe.compare("a row's nearest", found[:, 0], own)
    squares = np.sum(sample**2, axis=1) - 2 * sample[own] @ sample.T
    nearest = np.argpartition(squares, 16, axis=1)[:, :16]
    recall = np.mean(np.any(found[:, :, None] == nearest[:, None], axis=1))
    require(recall >= 0.98, f"approximate_search found {recall:.1%} of the neighbours")


def _hulls(probe: Probe) -> None:
    """Beside least squares with a constraint, solved for the query and for each neighbour."""

    def rebuilt(offsets: Array, ridges: Array) -> tuple[Array, float]:
        weights = np.linalg.solve(offsets @ offsets.T + np.diag(ridges), np.ones(len(ridges)))
        weights /= weights.sum()
        return weights, np.sum((weights @ offsets) ** 2) + ridges @ weights**2

    random = np.random.default_rng(0)
    for n, count in [(1, 2), (3, 13), (21, 6)]:
        sample, X = random.normal(size=(40, n)), random.normal(size=(11, n))
        rows = np.argsort(random.random((11, 40)))[:, :count]
        slack = 0.01 + random.random(rows.shape)
        offsets = sample[rows] - X[:, None]
        squares = np.sum(offsets**2, axis=2)
        ridges = slack * (squares + NEARNESS * squares.mean(axis=1, keepdims=True))
        shares, misfit = zip(*map(rebuilt, offsets, ridges), strict=True)
        theirs = [
            [rebuilt(np.delete(o - o[j], j, axis=0), np.delete(r, j))[1] for j in range(count)]
            for o, r in zip(offsets, ridges, strict=True)
        ]
        arrays = probe.put(sample), probe.put(X), probe.backend.asarray(rows.copy())
        found = probe.backend.fit_hulls(*arrays, probe.put(slack))
        apart = np.sort(np.linalg.norm(offsets[:, None] - offsets[:, :, None], axis=3))
        spacing = apart[..., 1].mean(axis=1, keepdims=True)
        expected = np.array(shares), np.array(misfit)[:, None], np.array(theirs), squares, spacing
        for name, ours, true in zip(Hulls._fields, found, expected, strict=True):
            probe.expect(f"fit_hulls: {name}", ours, true)


def _factorise(method: str, probe: Probe) -> None:
    """Integer systems, whose right-hand sides are exact."""
    random = np.random.default_rng(0)
    for stack, sides, size in [((), (), 300), ((), (2,), 5), ((3,), (2, 1), 40)]:
        half = random.integers(-3, 4, (*stack, size, size))
        signs = 1 if method == "cholesky" else (-1) ** np.arange(size)
        matrix = (
            half + half.mT * (1 if method == "cholesky" else 0) + 6 * size * np.eye(size) * signs
        )
        solution = random.integers(-9, 10, (*np.broadcast_shapes(stack, sides), size, 3))
        solver = getattr(probe.backend, method)(probe.backend.asarray(matrix.copy()))
        for _ in range(2):
            probe.expect(method, solver(probe.put(matrix @ solution)), solution)
        if method == "cholesky":
            sides = probe.put(np.linalg.cholesky(matrix) @ solution)
            probe.expect("half a solve", solver(sides, half=True), solution)


def _indefinite(probe: Probe) -> None:
    bad = np.array([[1.0, 3.0], [3.0, 1.0]])
    for matrix in (bad, np.stack([np.eye(2), bad]), np.full((2, 2), np.nan)):
        with raises(f"cholesky({matrix.tolist()})", FactorisationError):
            probe.backend.cholesky(probe.backend.asarray(matrix.copy()))


def _eigenproblems(probe: Probe) -> None:
    """Reflected diagonal matrices, one of them zero; more than some GPU solvers take at once."""
    random = np.random.default_rng(0)
    for count, n in [(70_000, 3), (50, 20), (3, 40)]:
        normals = random.normal(size=(count, n, 1))
        spectra = np.sort(random.normal(size=(count, n)))
        spectra[1] = 0
        reflections = np.eye(n) - 2 * normals * normals.mT / (normals.mT @ normals)
        matrices = reflections * spectra[:, None] @ reflections
        probe.expect("eigvalsh", probe.backend.eigvalsh(probe.put(matrices)), spectra)
        values, vectors = probe.backend.eigh(probe.put(matrices))
        probe.expect("eigh values", values, spectra)
        vectors = probe.get("eigh vectors", vectors)
        probe.compare("eigh, recomposed", vectors * spectra[:, None] @ vectors.mT, matrices)
        probe.compare("eigh, orthogonality", vectors @ vectors.mT, np.eye(n) + 0 * matrices)


def _products(probe: Probe) -> None:
    """Differences of entries near 1, which a reduced-precision mode would round away."""
    a = 1 + np.random.default_rng(0).integers(0, 1024, (256, 256)) * 2.0**-23
    b = np.eye(256) - np.eye(256, k=1)
    probe.expect("matmul", probe.backend.matmul(probe.put(a), probe.put(b))[:, 1:], (a @ b)[:, 1:])


def _sum_rows(probe: Probe) -> None:
    groups = np.random.default_rng(0).permutation(np.arange(1000) ** 2 % 97 % 40)
    rows, groups = cotangent(np.empty((1000, 3))), np.unique(groups, return_inverse=True)[1]
    members = np.arange(groups.max() + 1)[:, None] == groups
    found = probe.backend.sum_rows(probe.put(rows), probe.backend.asarray(groups), len(members))
    probe.expect("sum_rows", found, members @ rows)


def _sparse(probe: Probe) -> None:
    """Rows of unlike lengths, with repeated columns; empty rows and columns; no entry at all."""
    backend, random = probe.backend, np.random.default_rng(0)
    for lengths in (np.arange(60) ** 2 % 47, np.zeros(3, int)):
        rows = np.arange(len(lengths)).repeat(lengths)
        columns, entries = random.integers(1, 30, len(rows)), cotangent(rows)
        dense = np.zeros((len(lengths), 31))
        np.add.at(dense, (rows, columns), entries)
        layout = backend.asarray(np.r_[0, lengths.cumsum()]), backend.asarray(columns)
        matrix = backend.sparse(*layout, probe.put(entries), 31)
        for m in (1, 3, 20):
            V, W = cotangent(np.empty((31, m))), cotangent(np.empty((len(lengths), m)))
            probe.expect("times", matrix.times(probe.put(V)), dense @ V)
            probe.expect("transposed_times", matrix.transposed_times(probe.put(W)), dense.T @ W)
        single = backend.sparse(*layout, backend.asarray(entries.astype(np.float32)), 31)
        probe.expect("float32 entries", single.times(probe.put(V[:, :2] / 3)), dense @ V[:, :2] / 3)


def _sparse_gradient(probe: Probe) -> None:
    backend, lengths = probe.backend, np.arange(40) ** 2 % 23
    rows = np.arange(40).repeat(lengths)
    columns, entries = np.random.default_rng(0).integers(0, 40, len(rows)), cotangent(rows)
    layout = backend.asarray(np.r_[0, lengths.cumsum()]), backend.asarray(columns)
    kernels: list[tuple[int, Radial, Callable[[Array], Array]]] = [
        (2, Radial(0, degree=0, shift=1.0), lambda squares: -1 / (1 + squares)),
        (5, Radial(3), lambda squares: 3 * np.sqrt(squares)),
    ]
    for n, radial, slope in kernels:
        points = cotangent(np.empty((40, n)))
        offsets = points[rows] - points[columns]
        pulls = entries * slope(np.sum(offsets**2, axis=1))
        expected = (np.arange(40)[:, None] == rows) * pulls @ offsets
        gradient = backend.sparse_gradient(radial, *layout, probe.put(entries))
        probe.expect("sparse_gradient", gradient(probe.put(points)), expected)


def _spread(probe: Probe) -> None:
    """Beside the B-spline as a sum of truncated powers."""
    for shape in [(9,), (8, 11), (7, 5, 6)]:
        places = (1 + cotangent(np.empty((50, len(shape))))) / 2 * (np.array(shape) - 3)
        offsets = np.indices(shape).reshape(len(shape), -1).T - 1 - places[:, None]
        outer, inner = (np.maximum(reach - np.abs(offsets), 0) for reach in (2, 1))
        weights = (outer**3 - 4 * inner**3) / 6
        slopes = np.sign(offsets) * (outer**2 - 4 * inner**2) / 2
        grid, gradient = probe.backend.spread(probe.put(places), shape)
        probe.expect("spread", grid, weights.prod(axis=2).sum(axis=0).reshape(shape))
        field, along = cotangent(np.empty(shape)), np.eye(len(shape), dtype=bool)[:, None, None]
        expected = np.where(along, slopes, weights).prod(axis=3) @ field.ravel()
        probe.expect("its gradient", gradient(probe.put(field)), expected.T)
