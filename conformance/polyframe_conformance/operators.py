"""Checks of the operators, through the public API."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np

import polyframe as pf
from polyframe.backend.arrays import Array
from polyframe.operators.base import Function
from polyframe_conformance.operations import cotangent
from polyframe_conformance.probe import Check, Probe, raises, require
from polyframe_conformance.references import Reference, references


def checks() -> Iterator[Check]:
    """The checks of this area."""
    packages = references("package")
    for name, case in packages.items():
        yield Check("Package", name, partial(_package, case))
    for name, case in references("gradients").items():
        yield Check("Package", f"gradients, {name}", partial(_gradients, case))
    yield Check("Package", "stacks", partial(_stacks, packages["default kernel"]))
    yield Check("Package", "repeated centres", partial(_repeats, packages["order 2"]))
    yield Check("Package", "more centres", partial(_extended, packages["order 2"]))
    yield Check("Package", "to and from NumPy", partial(_moves, packages["order 2"]))
    for name, case in references("cascade").items():
        yield Check("Cascade", name, partial(_cascade, case))
    for name, case in references("domain").items():
        yield Check("Domain", name, partial(_domain, case))


def make_package(probe: Probe, case: Reference, **placed: Array) -> pf.Package:
    """The case's package, with any of its arrays replaced by one on the backend."""
    spec = json.loads(str(case["kernel"]))
    if spec is None or "b" in spec:
        kernel = spec and pf.Kernel(**spec)
    else:
        kernel = pf.Kernel.classical(**spec) if "order" in spec else pf.Kernel.from_cutoff(**spec)
    arrays = {key: probe.put(case[key]) for key in ("centres", "values", "smoothing")}
    return pf.Package(**(arrays | placed), kernel=kernel, backend=probe.backend)


def expect_function(probe: Probe, op: Function, case: Reference, span: float) -> None:
    """Check the values and first derivatives at the case's X."""
    X, G = probe.put(case["X"]), cotangent(case["f"])
    probe.expect("op(X)", op(X), case["f"], span)
    probe.expect("op.jacobian(X)", op.jacobian(X), case["jacobian"])
    gradient = G[..., None] * case["jacobian"]
    gradient = gradient if G.ndim == 1 else gradient.sum(axis=-2)
    probe.expect("op.vjp(X, G)", op.vjp(X, probe.put(G)), gradient)


def _package(case: Reference, probe: Probe) -> None:
    package, span = make_package(probe, case), float(np.ptp(case["values"]))
    expect_function(probe, package, case, span)
    flipped = package.with_values(probe.put(-case["values"][:, ::-1]))
    probe.expect("with_values", flipped(probe.put(case["X"])), -case["f"][:, ::-1], span)
    probe.expect("hessian", package.hessian(probe.put(case["X"][:2])), case["hessian"])
    probe.expect(
        "std", package.std(probe.put(case["X"][:4])), case["std"], max(span, case["std"].max())
    )
    probe.expect("coefficients", package.coefficients, case["coefficients"])


def _gradients(case: Reference, probe: Probe) -> None:
    pair = probe.put(case["places"]), probe.put(case["slopes"])
    package = make_package(probe, case, gradients=pair, gradient_smoothing=case["slope smoothing"])
    span = float(np.ptp(case["values"]))
    expect_function(probe, package, case, span)
    probe.expect("hessian", package.hessian(probe.put(case["X"][:2])), case["hessian"])
    probe.expect("std", package.std(probe.put(case["X"][:4])), case["std"], span)


def _stacks(case: Reference, probe: Probe) -> None:
    """The default kernel ignores units, so members that differ by a power of 2 must agree."""
    units, signs = np.array([1, 4, 0.125])[:, None, None], np.array([1, -1])[:, None, None, None]
    stacked = {"centres": units * case["centres"], "values": signs * case["values"]}
    package = make_package(probe, case | stacked)
    expected = {
        "X": units * case["X"],
        "f": signs * case["f"] * np.ones_like(units),
        "jacobian": signs[..., None] * case["jacobian"] / units[..., None],
    }
    expect_function(probe, package, expected, float(np.ptp(case["values"])))


def _repeats(case: Reference, probe: Probe) -> None:
    rows = [*range(len(case["centres"])), 4, 4, 9]
    centres, values = case["centres"][rows], case["values"][rows]
    package = make_package(probe, case | {"centres": centres, "values": values})
    probe.expect("a package with repeated rows", package(probe.put(case["X"])), case["f"])
    values[-1] += 1
    with raises("different values at one centre", pf.InputError):
        package.with_values(probe.put(values))


def _extended(case: Reference, probe: Probe) -> None:
    fewer = {key: case[key][:-3] for key in ("centres", "values")}
    more = probe.put(case["centres"][-3:]), probe.put(case["values"])
    package = make_package(probe, case | fewer).extended(*more)
    expect_function(probe, package, case, float(np.ptp(case["values"])))


def _moves(case: Reference, probe: Probe) -> None:
    package = make_package(probe, case)
    found = package(case["X"].astype(probe.dtype))
    require(type(found) is np.ndarray, f"a NumPy query gave a {type(found)}")
    probe.compare("a NumPy query", found, case["f"])
    back = package.to("numpy").to(probe.backend)
    probe.expect("a moved package", back(probe.put(case["X"])), case["f"])
    negated = back.with_values(probe.put(-case["values"]))
    probe.expect("its with_values", negated(probe.put(case["X"])), -case["f"])


def make_cascade(probe: Probe, case: Reference) -> pf.Cascade:
    """The case's cascade."""
    layers = [(probe.put(case[f"centres {i}"]), probe.put(case[f"values {i}"])) for i in range(3)]
    packages = [pf.Package(*layer, kernel=pf.Kernel(), backend=probe.backend) for layer in layers]
    return pf.Cascade(packages)


def _cascade(case: Reference, probe: Probe) -> None:
    expect_function(probe, make_cascade(probe, case), case, float(np.ptp(case["values 2"])))


def _domain(case: Reference, probe: Probe) -> None:
    sample, X, dim = probe.put(case["sample"]), probe.put(case["X"]), int(case["dim"])
    settings = {"radius": probe.put(case["radius"]), "weight": str(case["weight"])}
    domain = pf.Domain(sample, dim=dim, backend=probe.backend, **settings)
    probe.expect("spectrum", domain.spectrum(X), case["spectrum"])
    probe.compare("rank", probe.get("rank", domain.rank(X), "int64"), case["rank"])
    tangent = probe.get("tangent", domain.tangent(X))
    probe.compare("the tangent's projector", tangent @ tangent.mT, case["projector"])
    planar = case["rank"] == dim
    probe.compare("score", probe.get("score", domain.score(X))[planar], case["offset"][planar])
    inside = probe.get("contains", domain.contains(X), "bool")
    probe.compare("contains", 1.0 * inside, 1.0 * (planar & (case["offset"] <= 1)))
    distance = pf.hausdorff(sample, X, backend=probe.backend)
    probe.compare("hausdorff", np.array([distance]), case["hausdorff"][None])
