"""Checks of the fitting functions, through the public API."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import polyframe as pf
from polyframe.backend.arrays import Array
from polyframe_conformance.operators import expect_function
from polyframe_conformance.probe import Check, Probe, require
from polyframe_conformance.references import Reference, references


def checks() -> Iterator[Check]:
    """The checks of this area."""
    for name, case in references("fit").items():
        yield Check("fit_spline", name, partial(_spline, case))
    yield Check("fit_spline", "a quadratic", _quadratic)
    yield Check("fit_spline", "chosen settings", _chosen_settings, ("float64",))
    yield Check("fit_spline", "missing cells, and draws", _cells_and_draws, ("float64",))
    yield Check("fit_cascade", "regression", _training)
    yield Check("fit_cascade", "classification", _classifier, ("float32",))
    yield Check("fit_domain", "a flat patch", _flat_domain)
    yield Check("fit_domain", "a flat patch in 40 columns", _wide_domain, ("float64",))
    yield Check("fit_embedding", "a flat patch", _flat_embedding)
    yield Check("fit_embedding", "a bent sheet", _bent_embedding, ("float64",))


def _training(probe: Probe) -> None:
    X = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + X[:, 2]
    data = probe.put(X[:512]), probe.put(y[:512])
    model = pf.fit_cascade(
        *data,
        widths=[8, 8],
        epochs=32,
        members=2,
        dtype=probe.dtype,
        backend=probe.backend,
        progress=False,
    )
    error = np.std(probe.get("model(X)", model(probe.put(X[512:]))) - y[512:]) / np.std(y)
    require(error < 0.1, f"a trained cascade errs by {error:.2f} of the spread; 0.1 is allowed")


def _spline(case: Reference, probe: Probe) -> None:
    X, Y, weights = (probe.put(case[key]) for key in ("centres", "values", "weights"))
    smoothing = float(case["smoothing"])
    model = pf.fit_spline(
        X, Y, smoothing=smoothing, scale="none", weights=weights, backend=probe.backend
    )
    expect_function(probe, model, case, float(np.ptp(case["values"])))
    probe.compare("loo_error", np.asarray(model.report.loo_error), case["loo"])


def _quadratic(probe: Probe) -> None:
    """A spline with a quadratic tail reproduces a quadratic, and is sure of it."""
    points = np.random.default_rng(0).integers(0, 512, (300, 2)) / 512
    form, X = np.array([[1.0, 0.5], [0.5, -2.0]]), points[200:]
    values, kernel = np.sum(points @ form * points, axis=1), pf.Kernel.classical(3, degree=2)
    data = probe.put(points[:200]), probe.put(values[:200])
    model = pf.fit_spline(
        *data, smoothing=0, scale="none", kernel=kernel, backend=probe.backend, progress=False
    )
    expect_function(probe, model, {"X": X, "f": values[200:], "jacobian": 2 * X @ form}, 3.0)
    probe.expect("hessian", model.hessian(probe.put(X)), np.tile(2 * form, (len(X), 1, 1)))
    probe.expect("std", model.std(probe.put(X)), np.zeros(len(X)), 3.0)


def _chosen_settings(probe: Probe) -> None:
    random = np.random.default_rng(0)
    X = random.random((400, 3))
    y = np.sin(8 * X[:, 0]) + X[:, 1] ** 2 + random.normal(0, 0.02, 400)
    report = pf.fit_spline(probe.put(X), probe.put(y), backend=probe.backend).report
    noise, scales = np.asarray(report.noise), np.asarray(report.scale)
    require(0.016 < noise < 0.024, f"a noise of 0.02 was estimated as {noise}")
    require(scales[0] < scales[1] < scales[2], f"inputs of falling importance got scales {scales}")


def _cells_and_draws(probe: Probe) -> None:
    """An output is the spline of its own cells, and its draws pass through those."""
    X = np.random.default_rng(0).random((30, 2))
    Y = np.sin(X @ np.arange(20).reshape(2, 10) / 4)
    Y[np.arange(10), np.arange(10)] = np.nan
    settings: dict[str, Any] = {"smoothing": 0, "scale": "none", "backend": probe.backend}
    model = pf.fit_spline(probe.put(X), probe.put(Y), **settings)
    alone = pf.fit_spline(probe.put(X[1:]), probe.put(Y[1:, 0]), **settings)
    expected = probe.get("model(X)", alone(probe.put(X)))
    probe.expect("a first output", model(probe.put(X))[:, 0], expected)
    probe.expect("sample", alone.sample(probe.put(X[1:]), 2), np.tile(Y[1:, 0], (2, 1)))


def _classifier(probe: Probe) -> None:
    X = np.random.default_rng(0).random((600, 2))
    labels = np.array(["even", "odd"])[(X[:, 0] * 8).astype(int) % 2]
    model = pf.fit_cascade(
        probe.put(X[:512]),
        labels[:512],
        loss="cross-entropy",
        widths=[8],
        epochs=16,
        members=2,
        backend=probe.backend,
        progress=False,
    )
    chances = probe.get("model(X)", model(probe.put(X[512:])))
    probe.compare("the probabilities' sum", chances.sum(axis=1), np.ones(88))
    right = np.mean((chances[:, 1] > 0.5) == (labels[512:] == "odd"))
    require(right > 0.85, f"a classifier gets {right:.0%} of stripes right; 85% is needed")


def _patch() -> tuple[Array, Array, Array]:
    """Plane coordinates, the last 20 well inside; the plane's axes in 4-D; and its normal."""
    flat = np.random.default_rng(0).integers(0, 2**16, (320, 2)) / 2**16
    flat[300:] = flat[300:] / 2 + 0.25
    return flat, np.array([[1, 1, 1, 1], [1, -1, 1, -1]]) / 2, np.array([1, 1, -1, -1]) / 2


def _flat_domain(probe: Probe) -> None:
    flat, axes, normal = _patch()
    sample, X = np.split(flat @ axes, [300])
    domain = pf.fit_domain(probe.put(sample), backend=probe.backend, progress=False)
    require(domain.dim == 2, f"a plane was given the dimension {domain.dim}")
    lifted = probe.put(X + normal / 32)
    probe.expect("project", domain.project(lifted), X)
    inside = [probe.get("contains", domain.contains(Q), "bool") for Q in (probe.put(X), lifted)]
    probe.compare("contains", np.array(inside, float), np.outer([1, 0], np.ones(20)))


def _wide_domain(probe: Probe) -> None:
    """With more columns than neighbours, the geometry comes from inner products."""
    flat, axes, normal = _patch()
    sample, X = np.split(np.tile(flat @ axes, 10), [300])
    domain = pf.fit_domain(probe.put(sample), backend=probe.backend, progress=False)
    probe.expect("project", domain.project(probe.put(X + np.tile(normal, 10) / 32)), X)


def _aligned(found: Array, true: Array) -> Array:
    """Move `found` rigidly onto `true`."""
    found = found - found.mean(axis=0)
    left, _, right = np.linalg.svd(found.T @ (true - true.mean(axis=0)))
    return found @ left @ right + true.mean(axis=0)


def _flat_embedding(probe: Probe) -> None:
    flat, axes, _ = _patch()
    X = flat @ axes
    e = pf.fit_embedding(probe.put(X[:300]), backend=probe.backend, progress=False)
    Z = e(probe.put(X))
    probe.compare("e(X), aligned", _aligned(probe.get("e(X)", Z), flat), flat)
    probe.expect("coordinates", e.coordinates, probe.get("e(X)", Z)[:300])
    probe.expect("inverse", e.inverse(Z), X)
    J = probe.get("jacobian", e.jacobian(probe.put(X)))
    probe.compare("the jacobian's projector", J.mT @ J, np.tile(axes.T @ axes, (320, 1, 1)))


def _bent_embedding(probe: Probe) -> None:
    flat = _patch()[0]
    X = np.c_[np.cos(flat[:, 0]), np.sin(flat[:, 0]), flat[:, 1]]
    Z = pf.fit_embedding(probe.put(X[:300]), backend=probe.backend, progress=False)(probe.put(X))
    error = np.abs(_aligned(probe.get("e(X)", Z), flat) - flat).max()
    require(error < 0.003, f"a bent sheet was flattened with an error of {error:.1e}")
