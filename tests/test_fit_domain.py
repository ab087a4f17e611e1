"""Fitted domains."""

import harmless
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

import polyframe as pf
from benchmarks.shapes import lifted, roll, sheet, sphere
from polyframe import plot

SOURCES = {
    "smooth": lambda random, rows: roll(random, rows)[0],
    "noisy": lambda random, rows: roll(random, rows, noise=0.3)[0],
    "uneven": lambda random, rows: np.c_[sphere(random, rows, 1), random.random(rows) ** 3],
    "mixed units": lambda random, rows: random.normal(size=(rows, 4)) * [1, 1e3, 1e-3, 50],
    "heavy tails and codes": lambda random, rows: np.c_[
        random.lognormal(size=(rows, 3)), random.integers(0, 3, rows), np.ones(rows)
    ],
    "components": lambda random, rows: sphere(random, rows, 2) * random.choice([1, 9], (rows, 1)),
    "one column": lambda random, rows: random.normal(size=rows),
}


@pytest.mark.parametrize("source", SOURCES)
def test_fresh_points_are_accepted_at_the_stated_rate(random, source):
    sample, fresh = (SOURCES[source](random, rows) for rows in (4000, 8000))
    assert 0.98 < pf.fit_domain(sample).contains(fresh).mean() < 0.997
    assert 0.87 < pf.fit_domain(sample, coverage=0.9).contains(fresh).mean() < 0.93


def test_a_sparse_part_is_covered_too(random):
    dense, sparse, fresh = (random.random((rows, 2)) for rows in (5000, 500, 2000))
    domain = pf.fit_domain(np.r_[dense, 2 + 10 * sparse])
    assert domain.contains(2 + 10 * fresh).mean() > 0.93
    assert not domain.contains([[1.2, 0.5]])


def test_outliers_in_the_sample_are_outside_unless_they_recur(random):
    X = random.normal(size=(2000, 3))
    assert 0.985 < pf.fit_domain(X).contains(X).mean() < 0.995
    assert not pf.fit_domain(np.r_[X, [[9, 9, 9]]]).contains([9, 9, 9])
    assert pf.fit_domain(np.r_[X, [[9, 9, 9]] * 500]).contains([9, 9, 9])


def test_a_small_offset_is_seen(random):
    domain = pf.fit_domain(roll(random, 5000)[0])
    X = [roll(random, 1000, off=d)[0] for d in (0, 0.1)]
    assert roc_auc_score(np.repeat([0, 1], 1000), domain.score(np.concatenate(X))) > 0.98


@pytest.mark.parametrize("dim", [1, 2, 3, 5, 8])
def test_the_dimension_is_exact(random, dim):
    for X in (sphere(random, 1500, dim), random.random((1500, dim))):
        assert pf.fit_domain(lifted(random, X, 40, noise=0.005)).dim == dim
        assert pf.fit_domain(X).dim == dim


def test_units_repeats_and_order_do_not_matter(random):
    sample, X = sheet(random, 500), sheet(random, 50) * [1.02, 1.02, 1]
    expected = pf.fit_domain(sample).score(X)
    assert_array_equal(
        pf.fit_domain(random.permutation(np.tile(sample, (3, 1)))).score(X), expected
    )
    stretched = pf.fit_domain(sample * [1, 1, 1e4] + 6e6)
    expected = pf.fit_domain(sample, scale="spread").score(X)
    assert_allclose(stretched.score(X * [1, 1, 1e4] + 6e6), expected, rtol=1e-4)
    tangents = stretched.tangent(X * [1, 1, 1e4] + 6e6)
    assert_allclose(tangents.mT @ tangents, np.tile(np.eye(2), (50, 1, 1)), atol=1e-12)


def test_projection(backend, random):
    sample, feet = sheet(random, 2000), sheet(random, 40)
    for domain in (pf.fit_domain(sample), pf.Domain(sample, dim=2, radius=0.15)):
        assert_allclose(domain.project(feet * [1.03, 1.03, 1]), feet, atol=3e-3)
        beyond = domain.project(feet * [1, 1, 0] + [0, 0, 4])
        assert_allclose(beyond[:, 2], 1, atol=0.05)
        assert_allclose(np.hypot(*beyond.T[:2]), 1, atol=3e-3)


def test_rows_are_independent(backend, random):
    frame = pd.DataFrame(sheet(random, 300), columns=list("abc"))
    domain, X = pf.fit_domain(frame), sheet(random, 6)
    for method in (domain.score, domain.project):
        broken, expected = X.copy(), method(X)
        broken[2, 0] = expected[2] = np.nan
        assert_allclose(method(broken), expected)
        assert_allclose(method(pd.DataFrame(X[4:5, ::-1], columns=list("cba"))), expected[4:5])
        assert len(method(X[:0])) == 0


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        (np.ones((30, 3)), {}, "1 distinct rows"),
        (np.eye(9), {"coverage": 99}, "between 0 and 1"),
        (np.eye(9), {"dim": 10}, "dim"),
        (np.eye(9), {"dim": 3, "neighbours": 3}, "neighbours"),
        (np.eye(9), {"scale": "minmax"}, "spread"),
        (np.eye(9), {"groups": [7] * 9}, "more groups"),
    ],
)
def test_bad_input_is_named(X, settings, message):
    with pytest.raises(pf.InputError, match=message):
        pf.fit_domain(X, **settings)


@pytest.mark.parametrize("unit", [1, 1e-3, 1e-9])
def test_a_gaussian_column_in_small_units_is_watched(random, unit):
    sample, fresh = (
        np.c_[random.uniform(0, 1000, 2000), random.normal(0, unit, 2000)] for _ in "ab"
    )
    domain = pf.fit_domain(sample)
    assert domain.contains(fresh).mean() > 0.98
    assert not domain.contains(fresh * [1, 0] + [0, 12 * unit]).any()


@pytest.mark.parametrize("bad", [2, 5])
def test_a_few_rows_with_a_code_for_missing_do_not_excuse_each_other(random, bad):
    sample, fresh = random.normal(size=(2, 800, 6))
    sample[:bad, 3] = -999
    domain = pf.fit_domain(sample, scale="spread")
    assert domain.contains(fresh).mean() > 0.97
    for code in (-999, -500):
        assert not domain.contains(np.where(np.arange(6) == 3, code, fresh)).any()


@pytest.mark.parametrize("change", harmless.CHANGES)
def test_a_harmless_change_keeps_the_coverage_and_the_guard(random, change):
    fresh = sheet(random, 2000)
    queries = np.r_[fresh, fresh * [1.1, 1.1, 1]]
    table = change(harmless.Table(sheet(random, 1500), None, queries), random)
    on, off = np.split(pf.fit_domain(table.X).contains(table.queries), 2)
    assert 0.97 < on.mean() < 0.999
    assert off.mean() < 0.02


@pytest.mark.parametrize(("readings", "jitter"), [(3, 1e-6), (12, 1e-6), (12, 1e-3), (60, 1e-4)])
def test_repeated_readings_are_one_row(backend, random, readings, jitter):
    def read(X):
        return X + random.normal(0, jitter, X.shape)

    sites = sheet(random, 300)
    domain = pf.fit_domain(read(np.repeat(sites, random.integers(2, readings + 1, 300), axis=0)))
    assert 270 < domain.sample.shape[0] <= 300
    assert domain.dim == 2
    assert domain.contains(read(sheet(random, 500))).mean() > 0.96


def test_the_reading_that_stands_for_its_site_is_a_typical_one(random):
    sample, fresh = (
        np.c_[random.integers(0, 200, 3000), random.normal(0, 1e-3, 3000)] for _ in "ab"
    )
    assert pf.fit_domain(sample).contains(fresh).mean() > 0.96


def test_a_table_of_categories_alone(random):
    frame = pd.DataFrame({name: random.choice(list("abc"), 600) for name in "xy"})
    assert not pf.fit_domain(frame[["x"]]).contains(pd.DataFrame({"x": ["q"]})).any()
    domain = pf.fit_domain(frame.assign(twin=frame.x))
    queries = pd.DataFrame([list("aba"), list("abc")], columns=["x", "y", "twin"])
    assert domain.contains(queries).tolist() == [True, False]


def test_tight_clusters_are_not_repeated_readings(random):
    centres = random.normal(0, 30, (20, 4))
    domain = pf.fit_domain(np.repeat(centres, 50, axis=0) + random.normal(size=(1000, 4)))
    assert len(domain.sample) == 1000
    assert domain.contains(centres).all()
    assert not domain.contains(centres + 5).any()


def test_copies_of_some_rows_are_not_taken_for_fresh_points(random):
    X = random.normal(size=(2000, 4)).round(2)
    domain = pf.fit_domain(X[random.integers(0, 2000, 4000)])
    assert 0.98 < domain.contains(random.normal(size=(3000, 4))).mean() < 0.998


def test_a_series_is_recognised(backend, random):
    series = lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], random.normal(size=(3500, 3)), axis=0)
    domain = pf.fit_domain(series[500:])
    assert domain.contains(random.normal(size=(1000, 3))).mean() > 0.9
    assert not domain.contains([5, 5, -5])


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_curve_that_is_listed_in_order_is_no_series(random, noise):
    def helix(t, radius=1):
        points = np.c_[radius * np.cos(t), radius * np.sin(t), t]
        return points + random.normal(0, noise, points.shape)

    domain, fresh = pf.fit_domain(helix(np.linspace(0, 9, 1000))), random.uniform(0, 9, 500)
    assert domain.contains(helix(fresh)).mean() > 0.97
    assert domain.contains(helix(fresh, 1.15)).mean() < 0.02


def test_a_hole_is_outside_though_neighbours_surround_it(random):
    X = random.uniform(-1, 1, (4000, 2))
    X = X[(np.linalg.norm(X, axis=1) > 0.25) & (np.abs(X[:, 0] - 0.6) > 0.15)]
    slit = np.c_[np.full(50, 0.6), np.linspace(-0.9, 0.9, 50)]
    assert not pf.fit_domain(X).contains(np.r_[slit, [[0, 0]]]).any()


def test_the_middle_of_a_sphere_is_outside(random):
    domain = pf.fit_domain(sphere(random, 2000, 4))
    assert not domain.contains(random.normal(0, 0.02, (200, 5))).any()


def test_given_groups_the_places_between_lines_are_inside(backend, random):
    line = np.repeat(np.arange(20), 200)
    X = np.c_[5 * random.random(4000), line + random.normal(0, 0.01, 4000)]
    between = np.c_[random.uniform(0.5, 4.5, 300), random.integers(0, 19, 300) + 0.5]
    assert pf.fit_domain(X).contains(between).mean() < 0.05
    domain = pf.fit_domain(X, groups=[f"line {number}" for number in line])
    assert domain.contains(between).mean() > 0.98
    assert not domain.contains([2, 25])


def test_a_cluster_of_bad_training_rows_does_not_blind_it(random):
    mixing = random.normal(size=(12, 12))
    normal = random.normal(size=(5000, 12)) @ mixing
    bad = (random.normal(0, 0.5, (120, 12)) + 2) @ mixing
    domain = pf.fit_domain(np.r_[normal[:4000], bad[:20]])
    scores = domain.score(np.r_[normal[4000:], bad[20:]])
    assert roc_auc_score(np.arange(1100) >= 1000, scores) > 0.99
    assert np.mean(scores[1000:] > 1) > 0.5


def test_grades_far_above_the_usual_ones_are_outside(random):
    """Like the cell grades of `breastw`: mostly 1, with a thin tail that reaches 10."""
    benign = np.minimum(random.geometric(0.6, (450, 9)), 10)
    benign[np.arange(9), np.arange(9)] = 10
    domain = pf.fit_domain(benign)
    assert domain.contains(random.integers(3, 11, (200, 9))).mean() < 0.1
    assert not domain.contains([20] * 9)


def test_rare_flags_do_not_excuse_a_number_past_its_range(random):
    shares = 1 / np.arange(1, 61)
    flags = np.eye(60)[random.choice(60, 3000, p=shares / shares.sum())]
    sample, fresh = np.split(np.c_[flags, random.random((3000, 2))], [2000])
    domain = pf.fit_domain(sample)
    assert domain.contains(fresh).mean() > 0.97
    assert not domain.contains(fresh + 2 * np.eye(62)[61]).any()


@pytest.mark.parametrize("columns", [2, 4])
def test_counts_are_covered_at_the_stated_rate(random, columns):
    sample, fresh = random.poisson(3, (2, 3000, columns))
    for coverage in (0.5, 0.9):
        inside = pf.fit_domain(sample, coverage=coverage).contains(fresh).mean()
        assert abs(inside - coverage) < 0.05


def credit(random, rows):
    age = np.minimum(19 + random.gamma(2, 8, rows), 75).round()
    months = random.choice([6, 12, 24, 36, 48], rows)
    return pd.DataFrame(
        {
            "age": age,
            "months": months,
            "amount": months * random.lognormal(5, 0.4, rows),
            "savings": np.where(
                random.random(rows) < 0.1, np.nan, age * random.lognormal(size=rows)
            ),
            "purpose": random.choice(
                ["car", "home", "study", "$x$"], rows, p=[0.6, 0.3, 0.08, 0.02]
            ),
            "owner": random.random(rows) < 0.3,
            "opened": pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 999, rows), "D"),
        }
    )


def test_a_mixed_table_is_guarded_and_explained(backend, random):
    domain, fresh = pf.fit_domain(credit(random, 1000)), credit(random, 300)
    assert domain.contains(fresh).mean() > 0.96
    for column, cells, share in [
        ("age", -fresh.age, 1),
        ("age", 4 * fresh.age, 0.8),
        ("purpose", "yacht", 1),
        ("opened", pd.Timestamp("2031"), 1),
    ]:
        wrong = fresh.assign(**{column: cells})
        outside, shares = ~domain.contains(wrong), domain.explain(wrong)
        assert outside.mean() >= share
        assert_allclose(shares.sum(axis=1), 1)
        assert np.mean(fresh.columns[shares[outside].argmax(axis=1)] == column) > 0.97
    assert np.isnan(domain.score(fresh.assign(age=np.nan))).all()
    with pytest.raises(pf.InputError, match="plain numbers"):
        domain.project(fresh)


def test_a_mixed_domain_is_saved_and_drawn(random, tmp_path):
    domain, fresh = pf.fit_domain(credit(random, 300)), credit(random, 20).assign(age=-30)
    domain.save(tmp_path / "domain")
    assert_array_equal(pf.load(tmp_path / "domain").explain(fresh), domain.explain(fresh))
    ax = plot.explanation(domain, fresh, row=3, ax=Figure().subplots())
    assert ax.get_yticklabels()[0].get_text() == "age"
    assert ax.get_xlabel().endswith("outside")
    assert plot.domain(domain, columns=(0, 4), ax=Figure().subplots()).get_ylabel() == "purpose"


def test_a_new_name_is_no_surprise_where_most_names_are_new(random):
    def table(rows):
        return pd.DataFrame(
            {"x": random.random(rows), "id": random.integers(0, 10**9, rows).astype(str)}
        )

    domain = pf.fit_domain(table(1000))
    assert domain.contains(table(500)).mean() > 0.97
    assert not domain.contains(table(50).assign(x=3.0)).any()


def test_a_broken_relation_is_blamed_on_its_columns(random):
    X = random.random((3000, 5))
    X[:, 3] = X[:, 1] + random.normal(0, 0.01, 3000)
    domain, wrong = pf.fit_domain(X[:2800]), X[2800:]
    wrong[:, 3] = (wrong[:, 3] + 0.5) % 1
    assert not domain.contains(wrong).any()
    assert np.median(domain.explain(wrong)[:, [1, 3]].sum(axis=1)) > 0.8


def test_gaps_leave_the_other_cells_guarded(random):
    def table(rows):
        X = lifted(np.random.default_rng(1), random.normal(size=(rows, 2)), 12)
        return np.where(random.random(X.shape) < 0.1, np.nan, X + random.normal(0, 0.01, X.shape))

    domain, fresh = pf.fit_domain(table(2000)), table(1000)
    assert 0.975 < domain.contains(fresh).mean() < 0.999
    assert domain.contains(random.permuted(fresh, axis=0)).mean() < 0.05


def test_periods_and_longitudes_wrap(backend, random):
    def table(rows):
        hour = random.normal(0, 1.5, rows) % 24
        lon = (random.uniform(170, 190, rows) + 180) % 360 - 180
        return pd.DataFrame({"hour": hour, "lon": lon, "lat": random.uniform(-10, 10, rows)})

    domain = pf.fit_domain(table(1000), periods={"hour": 24}, lonlat=("lon", "lat"))
    fresh = table(300)
    scores = domain.score(fresh)
    assert np.mean(scores <= 1) > 0.96
    assert_allclose(domain.score(fresh + np.array([48, -360, 0])), scores, rtol=1e-6)
    assert not domain.contains(fresh.assign(hour=12.0)).any()
    assert not domain.contains(fresh.assign(lon=0.0)).any()


@pytest.mark.parametrize("share", [0.2, 0.7])
@pytest.mark.parametrize("dim", [2, 3])
def test_components_may_differ_in_dimension(random, share, dim):
    def curve(rows, radius=1):
        t = np.linspace(0.1, 2.9, rows) if radius != 1 else 3 * random.random(rows)
        return np.c_[4 + radius * np.cos(t), radius * np.sin(t), t / 3]

    def other(rows):
        return sheet(random, rows) if dim == 2 else random.random((rows, 3))

    domain = pf.fit_domain(np.r_[curve(int(3000 * share)), other(int(3000 * (1 - share)))])
    assert domain.dim == dim
    for fresh, rank in ((curve(500), 1), (other(500), dim)):
        assert domain.contains(fresh).mean() > 0.93
        assert np.median(domain.rank(fresh)) == rank
        assert np.abs(domain.project(fresh) - fresh).mean() < 2e-3
    assert not domain.contains(curve(100, 1.02)).any()


@pytest.mark.parametrize("noise", [1e-4, 0.05])
def test_the_approximate_search_keeps_recall_and_coverage(random, noise):
    """With little noise the search is in principal components; with more, in all columns."""
    points = lifted(random, sphere(random, 26_000, 8), 48, noise)
    sample, fresh = np.split(points, [22_000])
    domain = pf.fit_domain(sample, dim=8)
    assert 0.98 < domain.contains(fresh).mean() < 0.997
    found = domain.backend.approximate_search(sample)(fresh[:400], 20)
    true = domain.backend.search(sample)(fresh[:400], 20)
    assert np.any(found[:, :, None] == true[:, None], axis=1).mean() > 0.98


@pytest.mark.parametrize("rows", [3, 4, 7, 17, 40])
def test_a_few_rows_make_a_domain(backend, random, rows):
    X = random.random((rows, 2))
    assert not pf.fit_domain(X).contains([50, 50])
    assert not pf.fit_domain(np.c_[X, X] @ random.random((4, 300))).contains([50] * 300)
