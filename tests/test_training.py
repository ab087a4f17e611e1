"""The course of training: repeating, stopping, resuming, recovering and streaming."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import polyframe as pf
from polyframe.fitting.cascades import batches, preconditioned, training, trees

X = np.random.default_rng(0).uniform(-1, 1, (1000, 3))
y = np.sin(3 * X[:, 0]) * X[:, 1]


def fit(**settings):
    return pf.fit_cascade(X, y, **{"widths": [16, 16], "epochs": 10, "members": 6} | settings)


def test_the_seed_fixes_the_result_for_any_number_of_threads():
    wide = {"widths": [96] * 3, "epochs": 2}
    first = fit(seed=1, **wide)(X)
    with threadpool_limits(1):
        assert_array_equal(fit(seed=1, **wide)(X), first)
    assert not np.array_equal(fit(seed=2, **wide)(X), first)


@pytest.mark.parametrize("stop", [1, 3])
def test_a_checkpoint_resumes_exactly(backend, tmp_path, stop):
    def brief(**settings):
        return pf.fit_cascade(X[:100], y[:100], widths=[4], epochs=5, members=3, **settings)

    path, seen = tmp_path / "checkpoint", []
    assert len(brief(checkpoint=path, callback=lambda e: e.number == stop).report.history) == stop
    resumed, whole = brief(checkpoint=path, callback=seen.append), brief()
    assert [epoch.number for epoch in seen] == list(range(stop + 1, 6))
    assert resumed.report.history == whole.report.history
    assert_array_equal(resumed(X), whole(X))
    assert_array_equal(brief(checkpoint=path)(X), whole(X))


def test_a_foreign_checkpoint_is_refused_and_kept(tmp_path):
    fit(checkpoint=(path := tmp_path / "checkpoint"), epochs=1)
    before = path.read_bytes()
    with pytest.raises(pf.InputError, match="other data or settings"):
        pf.fit_cascade(X, -y, widths=[16, 16], epochs=1, checkpoint=path)
    assert path.read_bytes() == before


def test_an_interrupt_loses_only_its_epoch(monkeypatch):
    expected, maintain = fit(callback=lambda epoch: epoch.number == 4), preconditioned.maintain

    def interrupted(backend, moments, step):
        if step == 4 * steps + 3:
            raise KeyboardInterrupt
        return maintain(backend, moments, step)

    steps = batches.FEWEST_STEPS
    monkeypatch.setattr(preconditioned, "maintain", interrupted)
    with pytest.warns(UserWarning, match="after epoch 4"):
        assert_array_equal(fit()(X), expected(X))


def test_the_time_limit_stops_training():
    model = fit(epochs=10**6, time_limit=1e-6)
    assert len(model.report.history) == 1
    assert np.isfinite(model(X)).all()


def test_validation_rows_can_be_given_or_done_without():
    model = fit(validation=(X[:200], y[:200]), members=1)
    loss = np.mean((model(X[:200]) - y[:200]) ** 2) / y.var()
    assert loss == pytest.approx(model.report.validation[model.report.epoch - 1], rel=1e-3)
    assert (fit(validation=0).report.validation, fit(validation=0).report.epoch) == ((), 10)


def test_a_run_that_an_earlier_epoch_spoilt_starts_again_from_its_best(monkeypatch):
    epoch = training.Training.epoch

    def spoiling(self, before, deadline):
        if len(before.losses) == 6:
            run = before.runs[0]
            before.runs[0] = replace(run, moving=trees.mapped(lambda a: a * np.nan, run.moving))
        return epoch(self, before, deadline)

    monkeypatch.setattr(training.Training, "epoch", spoiling)
    model = fit(epochs=20, members=1)
    assert len(model.report.history) > 6
    assert np.std(model(X) - y) < 0.5 * y.std()


def test_divergence_is_recovered_from_or_raised(monkeypatch):
    monkeypatch.setattr(preconditioned, "RATE", 3.0)
    assert np.std(fit(epochs=20)(X) - y) < 0.5 * y.std()
    monkeypatch.setattr(preconditioned, "RATE", 1e9)
    with pytest.raises(pf.PolyframeError, match="diverged"):
        fit()


def test_a_sorted_mapped_file_trains_in_bounded_memory(monkeypatch, tmp_path, random):
    rows = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (400_000, 60))
    rows[:] = random.random(rows.shape, np.float32)
    rows[:, 0].sort()
    targets = rows[:, 0] + rows[:, 1]
    monkeypatch.setattr(batches, "_BUFFER", 2**20)
    monkeypatch.setattr(batches, "_SAMPLE", 2**18)
    monkeypatch.setattr("polyframe.fitting.cascades.table._CELLS", 2**17)
    monkeypatch.setattr("polyframe.fitting.cascades.folds._MOST_HELD", 1000)
    monkeypatch.setattr("polyframe.fitting.cascades.additive._WORK", 1e8)
    fit(epochs=1, members=1)  # imports are not counted
    tracemalloc.start()
    model = pf.fit_cascade(rows, targets, widths=[32, 32], epochs=1, members=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3
    assert np.std(model(rows[::100]) - targets[::100]) < 0.1 * targets.std()
