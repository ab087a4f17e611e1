"""Inputs that are known to break similar libraries, each with its right result."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

import polyframe as pf
from benchmarks.shapes import lifted, sheet

FIVE = np.array([[0, 0], [2, 0], [0, 2], [2, 2], [1, 0.5]]), np.array([0.0, 1, 2, 0, 3])
KERNELS = [
    None,
    pf.Kernel(),
    pf.Kernel.from_cutoff(0.01, exact=True),
    *map(pf.Kernel.classical, range(1, 6)),
]

FITS = {
    "Package": pf.Package,
    "fit_spline": pf.fit_spline,
    "fit_cascade": lambda X, y: pf.fit_cascade(X, y, epochs=2, members=2),
    "Domain": lambda X, _: pf.Domain(X, dim=1, radius=300).score,
    "fit_domain": lambda X, _: pf.fit_domain(X).score,
    "fit_embedding": lambda X, _: pf.fit_embedding(X),
}
TAKE_GAPS = FITS["fit_domain"], FITS["fit_cascade"]
every_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


@pytest.fixture
def whole(field):
    """The field at integer places, so that any type can hold it."""
    return (1000 * field[0]).round(), field[1], (1000 * field[2]).round()


def test_a_repeated_centre_is_named_or_averaged(backend):
    X, y = np.r_[FIVE[0], [[1, 0.5]]], np.r_[FIVE[1], 5]
    with pytest.raises(pf.InputError, match="rows 4 and 5"):
        pf.Package(X, y)
    assert_allclose(pf.fit_spline(X, y, smoothing=0)([1, 0.5]), [4], atol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_constant_and_one_hot_columns_are_ordinary(backend, kernel):
    t = np.arange(6.0)
    found = pf.Package(np.c_[t, 9 + 0 * t], 2 * t + 1, kernel=kernel)([2.5, 9])
    exact = kernel and kernel.degree is not None
    assert_allclose(found, [6], atol=1e-9 if exact else 0.05)
    X = np.c_[t, np.tile(np.eye(3), (2, 1))]
    assert_allclose(pf.Package(X, np.sin(t), kernel=kernel)(X), np.sin(t), atol=1e-8)


@pytest.mark.parametrize(("fit", "atol"), [(pf.Package, 1e-8), (pf.fit_spline, 1e-6)])
def test_map_coordinates_lose_no_digits(backend, field, fit, atol):
    (X, y, queries), shift = field, [4.3e5, 6.1e6]
    assert_allclose(fit(50 * X + shift, y)(50 * queries + shift), fit(X, y)(queries), atol=atol)


def test_an_offset_of_the_values_or_a_stretched_axis_does_no_harm(backend, field):
    X, y, queries = field
    plain = pf.fit_spline(X, y)(queries)
    true = np.sin(3 * queries[:, 0]) + np.cos(4 * queries[:, 1])
    assert_allclose(pf.fit_spline(X, y + 978_000)(queries) - 978_000, plain, atol=1e-6)
    stretched = pf.fit_spline(X * [1, 1e4], y)(queries * [1, 1e4])
    assert np.linalg.norm(stretched - true) < 1.2 * np.linalg.norm(plain - true)


def test_rough_float32_data_gets_its_values_back(backend, random):
    for centres in (np.mgrid[:20, :20].reshape(2, -1).T, random.random((3000, 2))):
        centres, values = centres.astype("f4"), random.random(len(centres)).astype("f4")
        found = pf.Package(centres, values)(centres)
        assert found.dtype == np.float32
        assert_allclose(found, values, atol=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_value_and_gradient_at_a_centre(backend, field, dtype):
    X, y, _ = (array.astype(dtype) for array in field)
    package, exact = pf.Package(X, y), X.astype(float)
    slopes = (
        np.transpose([package(exact + h) - package(exact - h) for h in 1e-6 * np.eye(2)]) / 2e-6
    )
    assert_allclose(package(X), y, atol=1e-5)
    assert_allclose(package.jacobian(X), slopes, atol=1e-4)
    package(tensor := torch.tensor(X, requires_grad=True)).sum().backward()
    assert_allclose(tensor.grad, slopes, atol=1e-4)


@every_fit
@pytest.mark.parametrize("bad", [np.nan, np.inf, pd.NA])
def test_a_missing_training_cell_is_named(whole, fit, bad):
    frame = pd.DataFrame(whole[0]).astype("Float64" if bad is pd.NA else float)
    frame.iloc[7, 1] = np.inf if fit in TAKE_GAPS else bad
    with pytest.raises(
        pf.InputError, match=r"`(X|centres|sample)` has (nan|inf) in row 7, column 1"
    ):
        fit(frame, whole[1])


@every_fit
def test_a_missing_query_cell_spoils_only_its_row(backend, whole, fit):
    answer, X = fit(*whole[:2]), whole[2]
    expected = answer(X)
    X[3, 0] = expected[3] = np.nan
    assert_allclose(answer(X), expected, rtol=1e-12)


@every_fit
def test_nothing_is_cast_silently(whole, fit):
    X, y, _ = whole
    for odd, message in [
        (X * (1 + 1j), "complex"),
        (np.ma.masked_equal(X, X[7, 1]), "row 7, column 1"),
        (pd.DataFrame(X).assign(when=pd.Timestamp("2020")), r"\['when'\].*times as seconds"),
        (X * 1e200, "missing data, or change the units"),
        (X * 1e-200, "change the units"),
    ]:
        if fit in TAKE_GAPS and type(odd) is not np.ndarray:
            continue  # it takes missing cells and times
        if fit in (FITS["fit_embedding"], pf.fit_spline) and isinstance(odd, pd.DataFrame):
            continue
        with pytest.raises(pf.InputError, match=message):
            fit(odd, y)


@every_fit
def test_any_layout_is_as_good_as_a_clean_array(whole, fit):
    X, y, queries = whole
    expected = fit(X, y)(queries)
    for hold in (
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        scipy.sparse.csr_array,
        lambda a: a.astype(int),
        lambda a: a.repeat(2, axis=1)[:, ::2],
        lambda a: np.broadcast_to(a, a.shape),
    ):
        assert_allclose(fit(hold(X), y)(hold(queries)), expected, rtol=1e-9, atol=1e-9)
    assert fit(X, y)(queries[:0]).shape == (0, *expected.shape[1:])
    line = np.arange(40.0) ** 1.1
    assert_array_equal(fit(line, y)(line + 0.5), fit(line[:, None], y)(line[:, None] + 0.5))


@every_fit
def test_columns_are_matched_by_name(whole, fit):
    frame, queries = (pd.DataFrame(a, columns=["east", "north"]) for a in whole[::2])
    answer, swapped = fit(frame, whole[1]), queries[["north", "east"]]
    assert_array_equal(answer(swapped), answer(whole[2]))
    assert_array_equal(answer(swapped.iloc[4]), answer(whole[2][4]))
    assert_array_equal(answer(swapped.iloc[4].to_dict()), answer(whole[2][4]))
    for records in (
        swapped.to_dict("records"),
        swapped.to_dict("list"),
        [row for _, row in swapped.iterrows()],
    ):
        assert_array_equal(answer(records), answer(whole[2]))
    assert pf.hausdorff(queries, swapped) == 0


@pytest.mark.parametrize("fit", list(FITS)[:3])
def test_rows_that_could_pair_either_way_are_refused(whole, fit):
    with pytest.raises(pf.InputError, match="same row labels in different orders"):
        FITS[fit](pd.DataFrame(whole[0]), pd.Series(whole[1]).sort_values())


def test_300_000_centres_are_too_many_to_factorise(backend):
    with pytest.raises(pf.InputError, match=r"300,000 centres .* 720.1 GB.*method='auto'"):
        pf.Package(np.arange(3e5), np.arange(3e5), method="dense")


def test_a_million_queries_and_4000_outputs_are_chunked_alike(field, monkeypatch, random):
    package = pf.Package(*field[:2])
    X = random.random((10**6, 2))
    weights = random.normal(size=4000)
    assert_array_equal(package(X)[-100_003:], package(X[-100_003:]))
    monkeypatch.setattr(package.backend, "cholesky", None)
    many, X = package.with_values(np.outer(field[1], weights)), X[:600]
    for rows in (X, X[:9]):
        assert_allclose(many(rows), np.outer(package(rows), weights), atol=1e-10)
        slopes = package.jacobian(rows)[:, None] * weights[:, None]
        assert_allclose(many.jacobian(rows), slopes, atol=1e-9)


def test_survey_lines_are_joined():
    a, b = (axis.ravel() for axis in np.meshgrid(np.arange(0, 20, 0.01), [0, 5, 10]))
    for values, expected in [(a + b, 1.7), (np.sin(a / 3) + b, np.sin(0.5) + 0.2)]:
        model = pf.fit_spline(np.c_[a, b], values)
        assert_allclose(model([1.5, 0.2]), [expected], atol=1e-8 if expected == 1.7 else 0.02)


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_copies_from_any_device_predict_alike_on_numpy(backend, whole, fit, tmp_path):
    answer = fit(*whole[:2])
    op, method = (answer.__self__, "score") if hasattr(answer, "__self__") else (answer, "__call__")
    op.save(tmp_path / "model")
    copies = [copy.deepcopy(op), pf.load(tmp_path / "model", backend="numpy")]
    if backend.name != "strict":  # which is no plugin, so a pickle could not name it
        copies.append(pickle.loads(pickle.dumps(op)))
    for other in copies:
        assert_allclose(getattr(other, method)(whole[2]), answer(whole[2]), rtol=1e-7, atol=1e-9)


def test_tensors_with_string_labels_predict_on_numpy(random):
    X = random.normal(size=(200, 2))
    labels = np.where(X[:, 0] > 0, "right", "left")
    model = pf.fit_cascade(torch.tensor(X), labels, loss="cross-entropy", epochs=10)
    chances = model(np.array([[-2.0, 0], [2, 0]]))
    assert (model.backend.name, type(chances)) == ("torch", np.ndarray)
    assert model.classes[chances.argmax(axis=1)].tolist() == ["left", "right"]


@every_fit
@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_torchs_global_settings_do_not_matter(whole, fit, device):
    X, y, queries = (torch.tensor(a, dtype=torch.float32, device=device) for a in whole)
    before = fit(X, y)
    expected = before(queries)
    torch.set_default_dtype(torch.float16)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device):
            during = fit(X, y)
            found = [before(queries), during(queries)]
        assert torch.get_float32_matmul_precision() == "medium"
        assert torch.get_default_dtype() == torch.float16
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
    if fit is FITS["fit_cascade"]:  # training magnifies rounding, so only its quality repeats
        assert found.pop().dtype == torch.float32
        assert during.report.history[-1] == pytest.approx(before.report.history[-1], rel=0.05)
    for result in found:
        assert_allclose(result.cpu(), expected.cpu(), atol=1e-5 * float(expected.abs().max()))


def test_an_indefinite_matrix_gives_one_error(backend):
    with pytest.raises(pf.FactorisationError, match="not positive definite"):
        backend.cholesky(backend.asarray(np.array([[1.0, 3], [3, 1]])))


def test_a_million_small_eigenproblems(backend, random):
    normals = random.normal(size=(1000, 4, 1))
    projectors = normals @ normals.mT / (normals.mT @ normals)
    matrices = np.tile(np.eye(4) + projectors, (1000, 1, 1))
    matrices[0] = 0
    values, vectors = map(backend.to_numpy, backend.eigh(backend.asarray(matrices)))
    assert_array_equal(values[0], 0)
    assert np.abs(values[1:] - [1, 1, 1, 2]).max() < 1e-13
    top = vectors[-1000:, :, -1:]
    assert_allclose(top @ top.mT, projectors, atol=1e-13)


@pytest.mark.parametrize("stray", [0, 1, 3])
def test_points_off_a_sheet_are_rejected_even_with_outliers(backend, random, stray):
    domain = pf.fit_domain(np.r_[sheet(random, 200), 50 * np.eye(3)[:stray]])
    fresh = sheet(random, 300)
    assert domain.dim == 2
    assert domain.contains(fresh).mean() > 0.96
    assert not domain.contains(50 * np.eye(3)).any()
    assert not domain.contains(fresh * [1.5, 1.5, 1]).any()
    assert not domain.contains(fresh * [1, 1, 0] + [0, 0, 4]).any()


@pytest.mark.parametrize("fit", list(FITS)[3:])
def test_identical_rows_make_no_domain(fit):
    with pytest.raises(pf.InputError, match="distinct rows"):
        FITS[fit](np.ones((30, 2)), None)


def test_an_embeddings_calls_agree_with_its_fit_and_are_continuous(backend, random):
    X = np.tile(sheet(random, 200), (2, 1))
    e = pf.fit_embedding(X)
    coordinates = backend.to_numpy(e.coordinates)
    assert_allclose(e(X), coordinates, atol=1e-14)
    assert_allclose(e(X + 1e-7), coordinates, atol=1e-6)
    assert_allclose(e.inverse(coordinates), X, atol=1e-14)


def test_round_trips_of_a_helix_and_a_flat_patch(random):
    t, patch = 20 * random.random(2200), lifted(random, random.random((2200, 8)), 20)
    for X, dim in [(np.c_[np.cos(t), np.sin(t), t / 4], 1), (patch, 8)]:
        e = pf.fit_embedding(X[:2000])
        assert (e.dim, e.components.max()) == (dim, 0)
        assert_allclose(e.inverse(e(X[2000:])), X[2000:], atol=2e-3)


def test_nothing_is_written_and_no_home_is_needed(tmp_path):
    """Root may write anywhere, so the process refuses for itself what a read-only install would."""
    code = """
import os, sys
def refuse(event, arguments):
    if event == "os.mkdir" or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        os._exit(3)
sys.addaudithook(refuse)
import numpy as np, polyframe as pf
X = np.random.default_rng(0).random((99, 2))
print(pf.fit_spline(X, X[:, 0])([0.5, 0.5]).round(6), pf.fit_domain(X).contains([0.5, 0.5]))
"""
    settings = os.environ | {"HOME": str(tmp_path / "missing")}
    output = subprocess.check_output([sys.executable, "-Bc", code], env=settings, cwd=tmp_path)
    assert output.split() == [b"[0.5]", b"[", b"True]"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@every_fit
def test_threads_and_forked_workers_agree(whole, fit, random):
    answer, X = fit(*whole[:2]), 1000 * random.random((30_000, 2))
    expected = answer(X)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(answer, [X] * 4))
    if hasattr(os, "fork"):
        with multiprocessing.get_context("fork").Pool(2) as workers:
            found += workers.map_async(answer, [X] * 2).get(timeout=60)
    for result in found:
        assert_allclose(result, expected, rtol=1e-12, atol=1e-12)
