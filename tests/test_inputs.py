"""Data as people hold it works, and bad data gets an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

import polyframe as pf

FIVE = np.array([[0, 0], [2, 0], [0, 2], [2, 2], [1, 0.5]]), np.array([0.0, 1, 2, 0, 3])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.array,
        read_only,
        scipy.sparse.csr_array,
        scipy.sparse.dok_matrix,
        pd.DataFrame,
        lambda a: pd.DataFrame(a).astype("Int64"),
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(object),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.longdouble),
        lambda a: a[::-1].repeat(2, axis=1)[::-1, ::2],
        lambda a: torch.tensor(a).long(),
    ],
)
def test_any_holder_gives_the_clean_result(backend, hold):
    centres, values, X = 2 * FIVE[0], np.c_[FIVE[1], FIVE[1] ** 2], np.array([[1.0, 2], [3, 1]])
    found = pf.Package(hold(centres), hold(values))(hold(X))
    assert_allclose(found, pf.Package(centres, values)(X), atol=1e-12)


@pytest.mark.parametrize(
    ("data", "query", "result"),
    [
        ("f4", "f4", "f4"),
        ("f2", "f2", "f4"),
        ("f4", "f8", "f8"),
        ("f8", "f4", "f8"),
        ("f4", "i4", "f8"),
    ],
)
def test_results_are_single_only_if_everything_is(backend, data, query, result):
    package, X = pf.Package(*(a.astype(data) for a in FIVE)), np.ones((3, 2), query)
    assert (
        package(X).dtype == package.jacobian(X).dtype == package.vjp(X, [1, 2, 3]).dtype == result
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_query_row_spoils_only_itself(backend, field, dtype, bad):
    centres, values, X = (a.astype(dtype) for a in field)
    package, spoiled = pf.Package(centres, np.c_[values, values]), X.copy()
    spoiled[3, 1] = bad
    for method in (package, package.jacobian, lambda X: package.vjp(X, np.ones((25, 2)))):
        with np.errstate(invalid="ignore"):
            found, expected = method(spoiled), method(X)
        expected[3] = np.nan
        assert_allclose(found, expected, atol=1e-4 if dtype == "f4" else 0)


def test_a_masked_query_cell_is_missing():
    X = np.ma.array([[1, 1], [0, 0]], mask=[[0, 1], [0, 0]])
    assert_array_equal(np.isnan(pf.Package(*FIVE)(X)), [True, False])


def with_cell(value, dtype):
    centres = FIVE[0].astype(dtype)
    centres[3, 1] = value
    return centres


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"centres": with_cell(np.nan, float)}, "`centres` has nan in row 3, column 1"),
        ({"centres": with_cell(None, object)}, "`centres` has nan in row 3, column 1"),
        ({"centres": pd.DataFrame(with_cell(pd.NA, object)).astype("Float64")}, "row 3, column 1"),
        ({"centres": np.ma.masked_equal(FIVE[0], 0.5)}, "row 4, column 1"),
        ({"values": [0, 1, -np.inf, 0, 3]}, "`values` has -inf in row 2"),
        ({"values": FIVE[1] * 1j}, "`values` is complex"),
        ({"centres": with_cell(np.complex128(1j), object)}, "`centres` is complex"),
        ({"centres": [[0, 1], [2]]}, "not a rectangular array"),
        ({"values": list("abcde")}, "must hold numbers"),
        ({"centres": np.empty((0, 2))}, "at least one row"),
        ({"values": FIVE[1][:4]}, r"shape \(4,\) and there are 5 centres"),
        ({"centres": np.stack([FIVE[0]] * 2), "values": np.ones((3, 5, 1))}, "do not broadcast"),
        ({"smoothing": -1}, "`smoothing` must not be negative"),
        ({"smoothing": [1, 2]}, "one number, or 5"),
        ({"kernel": "cubic"}, "pass a Kernel"),
        ({"centres": FIVE[0][[0, 1, 2, 3, 1]]}, "rows 1 and 4 of `centres` coincide"),
        ({"centres": np.r_[FIVE[0][:4], [[2, 1e-11]]]}, "too close together|singular"),
    ],
)
def test_a_bad_package_is_refused(backend, change, message):
    with pytest.raises(pf.InputError, match=message):
        pf.Package(**{"centres": FIVE[0], "values": FIVE[1]} | change)


def test_smoothing_lets_repeated_centres_differ():
    package = pf.Package(FIVE[0][[0, 1, 2, 3, 4, 4]], [*FIVE[1], 5], smoothing=1e-7)
    assert_allclose(package([1, 0.5]), [4], atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p(np.ones((4, 3))), "2 columns"),
        (lambda p: p([1, 2, 3]), "2 columns"),
        (lambda p: p.vjp(np.ones((4, 2)), np.ones(3)), r"must end in \(4,\)"),
        (lambda p: pf.Cascade([p, p]), "package 0 has 1 outputs, but package 1 takes 2"),
        (lambda p: pf.Cascade([]), "one or more"),
        (lambda p: pf.Kernel.classical(6), "must be below 6"),
        (lambda p: pf.Kernel.classical(4, degree=1), "`degree` is 1.*from 2"),
        (lambda p: pf.Kernel.from_cutoff(0), "positive"),
        (lambda p: pf.Kernel(b=np.nan), "finite"),
        (lambda p: pf.fit_cascade(FIVE[0], [1, 2]), "5 rows and `Y` 2"),
        (lambda p: pf.fit_cascade(*FIVE, epochs=0), "`epochs` is 0"),
        (lambda p: pf.hausdorff(*FIVE), "2 columns and `B` 1"),
        (lambda p: pf.Domain(np.ones((30, 2)), dim=1, radius=1), "distinct rows"),
        (lambda p: pf.Domain(FIVE[0], dim=3, radius=1), "from 1 to 2"),
        (lambda p: pf.Domain(FIVE[0], dim=1, radius=0), "must be positive"),
        (lambda p: pf.Domain(FIVE[0], dim=1, radius=1, threshold=2), "between 0 and 1"),
        (lambda p: pf.Domain(FIVE[0], dim=1, radius=1, weight=np.exp), "never rise"),
        (lambda p: pf.Domain(FIVE[0], dim=1, radius=1, weight="box"), "one of constant"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    with pytest.raises(pf.PolyframeError, match=message) as caught:
        call(pf.Package(*FIVE))
    assert isinstance(caught.value, ValueError)
