"""Checks of automatic differentiation, for the backends whose library has it."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from polyframe import Backend
from polyframe.backend.arrays import Array
from polyframe_conformance.operations import cotangent
from polyframe_conformance.operators import make_cascade, make_package
from polyframe_conformance.probe import Check, Probe, require
from polyframe_conformance.references import Reference, references

_KERNELS = ("default kernel", "exact kernel", "order 1", "order 3", "order 0.625, shift 0.25")


def checks() -> Iterator[Check]:
    """The checks of this area."""
    check = partial(Check, "autograd", applies=_has_autograd)
    packages = references("package")
    for name in _KERNELS:
        yield check(f"{name}, by the queries", partial(_by_queries, packages[name]))
        yield check(f"{name}, twice", partial(_twice, packages[name]), ("float64",))
        yield check(f"{name}, by the data", partial(_by_data, packages[name]), ("float64",))
    yield check("by the smoothing", partial(_by_smoothing, packages["smoothing"]), ("float64",))
    for name, case in references("cascade").items():
        yield check(name, partial(_cascade, case))
    yield check("tracked and detach", _detach)


def _has_autograd(backend: Backend) -> bool:
    return type(backend).gradient is not Backend.gradient


def _pulled_back(probe: Probe, function: Callable[[Array], Array], G: Array, by: Array) -> Array:
    """The gradient of ``sum(G * function(by))``."""
    weights = probe.put(G)
    return probe.backend.gradient(lambda by: probe.backend.xp.sum(weights * function(by)), by)


def _by_queries(case: Reference, probe: Probe) -> None:
    G = cotangent(case["f"])
    found = _pulled_back(probe, make_package(probe, case), G, probe.put(case["X"]))
    probe.expect("the gradient by X", found, np.einsum("rm,rmn->rn", G, case["jacobian"]))


def _twice(case: Reference, probe: Probe) -> None:
    X = case["X"][:2]
    G = cotangent(case["f"][:2])
    direction = cotangent(X)
    first = partial(_pulled_back, probe, make_package(probe, case), G)
    expected = np.einsum("rm,ri,rmij->rj", G, direction, case["hessian"])
    found = _pulled_back(probe, first, direction, probe.put(X))
    probe.expect("the second gradient by X", found, expected)


def _by_data(case: Reference, probe: Probe) -> None:
    """A package is linear in its values, and moves with its centres."""
    X = probe.put(case["X"][:10])  # the rest are centres, where some kernels have a corner
    G = cotangent(case["f"][:10])

    def gradient(key: str) -> Array:
        def values(array: Array) -> Array:
            return make_package(probe, case, **{key: array})(X)

        return probe.get(key, _pulled_back(probe, values, G, probe.put(case[key])))

    along = np.sum(gradient("values") * case["values"], axis=0)
    probe.compare("the gradient by the values", along, np.sum(G * case["f"][:10], axis=0))
    expected = -np.einsum("rm,rmn->n", G, case["jacobian"][:10])
    probe.compare("the gradient by the centres", gradient("centres").sum(axis=0), expected)


def _by_smoothing(case: Reference, probe: Probe) -> None:
    """The derivative by the smoothing is minus the package whose values are the coefficients."""
    X = probe.put(case["X"])
    G = cotangent(case["f"])
    slope = make_package(probe, case).with_values(probe.put(-case["coefficients"]))
    expected = np.sum(G * probe.get("with_values", slope(X)))

    def values(smoothing: Array) -> Array:
        return make_package(probe, case, smoothing=smoothing)(X)

    found = _pulled_back(probe, values, G, probe.put(case["smoothing"]))
    probe.expect("the gradient by the smoothing", found, np.asarray(expected))


def _cascade(case: Reference, probe: Probe) -> None:
    G = cotangent(case["f"])
    found = _pulled_back(probe, make_cascade(probe, case), G, probe.put(case["X"]))
    probe.expect("the gradient by X", found, np.einsum("srm,srmn->rn", G, case["jacobian"]))


def _detach(probe: Probe) -> None:
    backend = probe.backend
    x = cotangent(np.empty((3, 2)))

    def product(x: Array) -> Array:
        require(backend.tracked(x), "an array that is being differentiated should be tracked")
        return x * backend.detach(x)

    require(not backend.tracked(probe.put(x)), "a plain array should not be tracked")
    probe.expect("a gradient past detach", _pulled_back(probe, product, 1 + 0 * x, probe.put(x)), x)
