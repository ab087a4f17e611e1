"""The suite as pytest tests, of the backend named by POLYFRAME_BACKEND."""

import pytest

from polyframe import Backend
from polyframe.backend.choice import choose
from polyframe_conformance.probe import Check, Probe
from polyframe_conformance.suite import cases, perform


@pytest.fixture
def backend() -> Backend:
    """A module that imports `test_conforms` can define a fixture of its own."""
    return choose(None)


@pytest.mark.parametrize(
    ("check", "dtype"), [pytest.param(c, d, id=f"{c.area}: {c.name}-{d}") for c, d in cases()]
)
def test_conforms(backend: Backend, check: Check, dtype: str) -> None:
    if not check.applies(backend):
        pytest.skip(f"{backend} does not offer {check.area}")
    perform(check, Probe(backend, dtype))
