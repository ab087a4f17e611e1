"""Embeddings."""

import datetime as dt
import pickle
import warnings

import harmless
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

import polyframe as pf
from benchmarks.shapes import explained, lifted, rigid_error, roll, sheet, sphere
from polyframe.backend.choice import host
from polyframe.backend.mesh import ParticleMesh
from polyframe.backend.radial import Radial
from polyframe.fitting.embeddings import gse, principal, spectral
from polyframe.fitting.embeddings.edges import Edges
from polyframe.fitting.embeddings.multigrid import Laplacian

SPECTRAL = ["lle", "laplacian", "ltsa"]


def unbent(X):
    """The flat coordinates of a `sheet`."""
    return np.c_[np.arctan2(X[:, 1], X[:, 0]), X[:, 2]]


def blobs(random, rows, inputs=10, clusters=5, apart=4.0):
    labels = np.arange(rows) % clusters
    centres = apart * np.random.default_rng(1).normal(size=(clusters, inputs))
    return centres[labels] + random.normal(size=(rows, inputs)), labels


def accuracy(Z, labels):
    return np.mean(KNeighborsClassifier(10).fit(Z, labels).predict(None) == labels)


@pytest.mark.parametrize("hole", [False, True])
def test_a_roll_is_unrolled(random, hole):
    (X, flat), (fresh, fresh_flat) = (roll(random, rows, hole=hole) for rows in (5000, 1000))
    e = pf.fit_embedding(X)
    assert rigid_error(e.coordinates, flat) < 0.003
    assert rigid_error(e(fresh), fresh_flat) < 2 * rigid_error(e.coordinates, flat)
    assert np.linalg.norm(e.inverse(e(fresh)) - fresh, axis=1).max() < 0.005 * np.ptp(X)
    assert e.distortion < 0.01
    assert e.domain.contains(fresh).mean() > 0.97


@pytest.mark.parametrize(
    ("method", "factorised"),
    [("gse", 0), ("laplacian", 0), ("lle", 0), ("ltsa", 0), ("lle", 2000), ("ltsa", 2000)],
)
def test_each_method_goes_both_ways(monkeypatch, random, method, factorised):
    monkeypatch.setitem(spectral._FACTORISED, 2, factorised)
    X = sheet(random, 1700) * [1, 1, 1.5]
    e = pf.fit_embedding(X[:1500], method=method)
    assert explained(e(X), unbent(X)).min() > 0.9
    spacing = np.sqrt(3 / 1500)  # the Laplacian's modes are ragged at this scale
    assert np.median(np.linalg.norm(e.inverse(e(X[1500:])) - X[1500:], axis=1)) < spacing / 4


def test_guided_frames_also_unroll(monkeypatch, random):
    monkeypatch.setattr(gse, "_RELIABLE", 2)
    X, flat = roll(random, 3000)
    assert rigid_error(pf.fit_embedding(X).coordinates, flat) < 0.05


@pytest.mark.parametrize("method", ["gse", "tsne"])
def test_derivatives(random, method):
    e = pf.fit_embedding(sample := sheet(random, 300), method=method, scale=[1, 2, 1.5])
    X = np.r_[sheet(random, 10), sample[:3]]
    changes = np.stack([e(X + h) - e(X - h) for h in 1e-7 * np.eye(3)], axis=-1) / 2e-7
    assert_allclose(e.jacobian(X), changes, atol=1e-6 * np.ptp(e.coordinates))
    tensor = torch.tensor(X, requires_grad=True)
    e(tensor).sum().backward()
    assert_allclose(tensor.grad, e.vjp(X, np.ones((13, 2))), atol=1e-9)


def test_a_disconnected_sample_keeps_every_row(random):
    X = np.r_[sheet(random, 200), 10 + sheet(random, 500)]
    e = pf.fit_embedding(X)
    assert_array_equal(e.components, np.repeat([1, 0], [200, 500]))
    assert e.coordinates[:200, 0].min() > e.coordinates[200:, 0].max()
    assert_allclose(e.inverse(e(X + 1e-4)), X, atol=1e-3)


@pytest.mark.parametrize("method", ["gse", "laplacian"])
@pytest.mark.parametrize("dim", [1, 2])
def test_a_manifold_without_a_chart_is_reported(random, dim, method):
    with pytest.warns(UserWarning, match="distortion of .* no single chart"):
        assert pf.fit_embedding(sphere(random, 1500, dim), method=method).distortion > 0.3


def test_a_grid_has_no_trouble_with_ties():
    flat = np.indices((20, 30)).reshape(2, -1).T
    assert rigid_error(pf.fit_embedding(np.c_[flat, np.zeros(600)]).coordinates, flat) < 1e-6


@pytest.mark.parametrize("method", ["gse", "tsne", *SPECTRAL])
def test_every_backend_fits(backend, random, method):
    """Two parts, one large enough for several levels, with a stray row and a copy."""
    X = np.r_[sheet(random, 500), 10 + sheet(random, 60), [[0, 0, -9999]]]
    e = pf.fit_embedding(np.r_[X, X[:1]], method=method)
    Z = backend.to_numpy(e.coordinates)
    assert trustworthiness(X[:500], Z[:500], n_neighbors=10) > 0.98
    assert_allclose(e(X), Z[:-1], atol=1e-9)
    assert_allclose(e.inverse(Z[:560]), X[:560], atol=1e-9)


def test_multigrid_solves_a_graph_with_weak_edges(backend, random):
    nodes = np.arange(3600).reshape(60, 60)
    ends = (
        np.r_[nodes[1:].ravel() - 60, nodes[:, 1:].ravel() - 1],
        np.r_[nodes[1:].ravel(), nodes[:, 1:].ravel()],
    )
    edges = Edges.distinct(backend, nodes.size, *map(backend.asarray, ends))
    weights = np.where(random.random(len(ends[0])) < 0.2, 1e-4, 1.0)
    laplacian = Laplacian(edges, backend.asarray(weights))
    B = laplacian.times(backend.asarray(random.normal(size=(nodes.size, 2))))
    found = laplacian.times(laplacian.solve(B, 1e-8))
    assert_allclose(backend.to_numpy(found), backend.to_numpy(B), atol=1e-6)


# Faults, and their causes


@pytest.mark.parametrize("method", SPECTRAL)
def test_a_mode_that_repeats_a_direction_is_passed_over(random, method):
    X, flat = roll(random, 2500)
    assert explained(pf.fit_embedding(X, method=method).coordinates, flat).min() > 0.85


@pytest.mark.parametrize("method", SPECTRAL)
@pytest.mark.parametrize("shape", ["strip", "curve", "noisy roll"])
def test_a_spectral_chart_is_sound_or_reported(random, method, shape):
    if shape == "strip":
        X = flat = random.random((3000, 2)) * [40, 1]
    elif shape == "curve":
        flat = 30 * random.random((1500, 1))
        X = np.c_[np.cos(flat), np.sin(flat), flat / 3]
    else:
        X, flat = roll(random, 3000, noise=0.2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        Z = pf.fit_embedding(X, method=method, dim=flat.shape[1]).coordinates
    reported = any('use method="gse"' in str(warning.message) for warning in caught)
    assert reported != (explained(Z, flat).min() > 0.75)


def test_each_warning_names_its_cause(random):
    digits = load_digits().data[:600]
    with pytest.warns(UserWarning, match=r'about \d+ dimensions, and `dim` is 2.*"tsne"'):
        pf.fit_embedding(digits, dim=2)
    with pytest.warns(UserWarning, match='clusters, noise or too few.*"tsne"'):
        pf.fit_embedding(np.sin(3 * random.normal(size=(500, 3)) @ random.normal(size=(3, 50))))
    with pytest.warns(UserWarning, match="jump between folds"):
        pf.fit_embedding(roll(random, 500)[0])


def test_a_chart_that_overlaps_itself_is_reported(random):
    """A ramp of two turns keeps its distances when it is flattened, but covers itself."""
    angle, radius = random.uniform([0, 4], [4 * np.pi, 6], (4000, 2)).T
    X = np.c_[
        radius * np.cos(angle), radius * np.sin(angle), 2 * np.cos(angle / 4), 2 * np.sin(angle / 4)
    ]
    with pytest.warns(UserWarning, match="is folded"):
        assert pf.fit_embedding(X).distortion < 0.1


# Data as people hold it


@pytest.mark.parametrize(
    "change",
    [change for change in harmless.CHANGES if change is not harmless.other_units],
    ids=lambda change: change.__name__,
)
def test_a_harmless_change_leaves_the_chart(random, change):
    clean = harmless.Table(sheet(random, 300), None, sheet(random, 1000))
    changed, flat = change(clean, random), unbent(clean.queries)
    e, unit = pf.fit_embedding(changed.X), 1000 if change is harmless.null_island else 1
    assert (e.dim, e.components.max()) == (2, 0)
    error = rigid_error(pf.fit_embedding(clean.X)(clean.queries), flat)
    assert rigid_error(e(changed.queries) / unit, flat) < 1.1 * error
    assert_allclose(e(changed.X), e.coordinates, atol=1e-9 * unit)
    assert e.domain.contains(changed.queries).mean() > 0.97


@pytest.mark.parametrize("change", harmless.CHANGES, ids=lambda change: change.__name__)
def test_a_harmless_change_leaves_the_picture(random, change):
    X, labels = blobs(random, 400, apart=2.0)
    changed = change(harmless.Table(X[:300], None, X[300:]), random)
    assert (
        accuracy(pf.fit_embedding(changed.X, method="tsne")(changed.queries), labels[300:]) > 0.95
    )


@pytest.mark.parametrize("units", [[1000, 1, 1], [1, 1000, 1], [20, 1, 1], [1, 0.001, 1]])
def test_a_column_in_other_units_is_mended_and_reported(random, units):
    X, flat = roll(random, 2500)
    with pytest.warns(UserWarning, match="other units, and rescaled"):
        e = pf.fit_embedding(X * units)
    assert e.dim == 2
    assert explained(e.coordinates, flat).min() > 0.99
    assert_allclose(e.inverse(e.coordinates), X * units, atol=1e-8)
    assert rigid_error(pf.fit_embedding(X * units, scale=units).coordinates, flat) < 0.005


def test_units_are_kept_where_they_hide_nothing(random):
    strip = random.random((2000, 2)) * [30, 1]
    assert rigid_error(pf.fit_embedding(strip, dim=2).coordinates, strip) < 1e-6
    X = sheet(random, 500)
    noisy = np.c_[X, random.normal(0, 1e-3, (500, 5))]
    assert rigid_error(pf.fit_embedding(noisy).coordinates, unbent(X)) < 0.01
    scores = random.normal(size=(200, 30)) * 0.8 ** np.arange(30)
    assert_array_equal(pf.fit_embedding(scores, method="tsne").scale, 1)


def test_columns_that_share_a_unit_keep_their_proportions(random):
    """Even beside a column in other units, a rare flag and a row of zeros."""
    X = random.normal(size=(300, 10)) * 0.7 ** np.arange(10) + 50
    X = np.c_[1000 * X[:, 0], X[:, 1:], np.arange(300) < 3]
    X[7] = 0
    assert_allclose(pf.fit_embedding(X, method="tsne").scale[:10], [1000] + [0.7] * 9, rtol=0.15)


def test_a_line_in_noise_is_ambiguous(random):
    X = np.c_[random.random(500), random.normal(0, 1e-4, (500, 6))]
    with pytest.warns(UserWarning, match="treats them as noise"):
        assert pf.fit_embedding(X).dim == 1


def test_a_few_anomalies_join_no_folds(random):
    X, flat = roll(random, 4000)
    e = pf.fit_embedding(np.r_[X, random.uniform(X.min(axis=0), X.max(axis=0), (20, 3))])
    assert rigid_error(e.coordinates[:4000], flat) < 0.005


def test_groups_join_the_lines_of_a_survey(random):
    lines = np.arange(25).repeat(300)
    u, v = random.random(len(lines)), lines / 24
    e = pf.fit_embedding(np.c_[np.cos(2 * u), np.sin(2 * u), v], groups=lines)
    between = sheet(random, 500)
    assert (e.dim, e.components.max()) == (2, 0)
    assert rigid_error(e.coordinates, np.c_[2 * u, v]) < 0.005
    assert e.domain.contains(between).mean() > 0.9


def test_groups_that_crowd_nowhere_leave_the_chart(random):
    X = sheet(random, 1000)
    tiles = (8 * unbent(X)).astype(int) @ [100, 1]
    assert_array_equal(
        pf.fit_embedding(X, groups=tiles).coordinates, pf.fit_embedding(X).coordinates
    )


def test_a_mixed_table_goes_both_ways(random, tmp_path):
    rows, start = 300, pd.Timestamp("2024-01-01")
    table = pd.DataFrame(
        {
            "kind": random.choice(["a", "b", "c"], rows),
            "income": random.lognormal(10, 0.5, rows),
            "height": random.normal(1.7, 0.1, rows),
            "member": random.random(rows) < 0.5,
            "joined": start + pd.to_timedelta(random.integers(0, 1000, rows), "D"),
            "wakes": [dt.time(hour) for hour in random.integers(0, 24, rows)],
        }
    )
    e = pf.fit_embedding(table, method="tsne")
    assert_allclose(e.scale[1:3], table[["income", "height"]].std(), rtol=0.2)
    assert accuracy(e.coordinates, table["kind"]) > 0.6
    e.save(tmp_path / "e")
    for copy in (e, pf.load(tmp_path / "e"), pickle.loads(pickle.dumps(e))):
        assert_allclose(copy(table[table.columns[::-1]]), e.coordinates, atol=1e-9)
        back = pd.DataFrame(copy.inverse(e.coordinates)).astype({"member": bool})
        pd.testing.assert_frame_equal(back, table, check_dtype=False)
        assert not copy.domain.contains(table[:5].assign(kind="never seen")).any()
    assert_array_equal(e.jacobian(table[:5])[..., 0], 0)
    assert pd.DataFrame(e.inverse([[np.nan, 0.0]])).isna().all(axis=None)
    with pytest.raises(pf.InputError, match="nan in row 0, column 'height'"):
        pf.fit_embedding(table.assign(height=np.nan))


def test_the_domain_is_of_the_rows_as_they_were_given(random):
    e = pf.fit_embedding(X := sheet(random, 300))
    X += 5
    assert e.domain.contains(X - 5).mean() > 0.95


# t-SNE


def test_digits_are_drawn_apart_and_new_ones_placed(random):
    X, labels = load_digits(return_X_y=True)
    new = np.arange(len(X)) % 4 == 0
    e = pf.fit_embedding(X[~new], method="tsne")
    assert trustworthiness(X[~new], e.coordinates, n_neighbors=10) > 0.988
    vote = KNeighborsClassifier(10).fit(e.coordinates, labels[~new])
    assert vote.score(e(X[new]), labels[new]) > accuracy(e.coordinates, labels[~new]) - 0.01
    assert np.mean((e.inverse(e(X[new])) - X[new]) ** 2) < 0.35 * X.var(axis=0).mean()
    assert e.domain.contains(X[new]).mean() > 0.96
    assert not e.domain.contains(random.uniform(0, 16, (50, 64))).any()


@pytest.mark.parametrize("dim", [1, 3])
def test_pictures_of_other_dimensions(random, dim):
    X, labels = blobs(random, 500)
    e = pf.fit_embedding(X, method="tsne", dim=dim)
    assert (e.dim, e.components.max()) == (dim, 4)
    assert accuracy(e.coordinates, labels) == 1
    with pytest.raises(pf.InputError, match="`dim` is 4"):
        pf.fit_embedding(X, method="tsne", dim=4)


@pytest.mark.parametrize("method", ["gse", "tsne", *SPECTRAL])
@pytest.mark.parametrize("rows", [3, 4, 7, 20])
@pytest.mark.filterwarnings("ignore:the embedding has a distortion")
def test_very_few_rows(random, method, rows):
    X = random.random((rows, 3))
    e = pf.fit_embedding(X, method=method)
    assert np.isfinite(e(X + 0.01)).all()
    assert_allclose(e(X), e.coordinates, atol=1e-9)
    assert e.domain.contains(X).any()


def test_the_search_is_shortened_only_if_that_keeps_the_neighbours(random):
    flat = lifted(random, random.normal(size=(4000, 20)), 150, noise=0.05)
    assert principal.shortened(host(), flat, random).shape == (4000, 64)
    noise = random.normal(size=(4000, 150))
    assert principal.shortened(host(), noise, random) is noise


@pytest.mark.parametrize(
    "radial", [Radial(-2, degree=-1, shift=1.0), Radial(0.5, degree=0, shift=1.5)]
)
@pytest.mark.parametrize("n", [1, 2, 3])
def test_the_mesh_sums_any_smooth_kernel(backend, random, radial, n):
    X = random.normal(size=(200, n)) * [3, 2, 1][:n]
    offsets = X[:, None] - X
    squares = np.sum(offsets**2, axis=2)
    expected = np.sum(radial.slope(np, squares)[..., None] * offsets, axis=1)
    mesh = ParticleMesh(backend, radial, 0.3)
    total, gradients = mesh(*map(backend.asarray, (X, X.min(axis=0))), np.ptp(X, axis=0).tolist())
    assert_allclose(float(total), radial(np, squares).sum(), rtol=1e-3)
    assert_allclose(backend.to_numpy(gradients), expected, atol=0.01 * np.abs(expected).max())
