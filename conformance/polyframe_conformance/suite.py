"""Running the checks."""

from dataclasses import dataclass
from functools import cache

from polyframe import Backend, PolyframeError
from polyframe.backend.choice import load
from polyframe_conformance import fits, operations, operators
from polyframe_conformance.probe import Check, Probe


class ConformanceError(PolyframeError, AssertionError):
    """A backend failed at least one check."""


@dataclass(frozen=True)
class Outcome:
    """One check in one dtype: its worst error, the tolerance, and what failed, if anything."""

    area: str
    name: str
    dtype: str
    error: float
    tolerance: float
    failure: str | None

    def __str__(self) -> str:
        return f"{self.area}: {self.name} ({self.dtype}): {self.failure or 'passed'}"


@cache
def cases() -> list[tuple[Check, str]]:
    """Every check, with each of its dtypes."""
    found = (*operations.checks(), *operators.checks(), *fits.checks())
    return [(check, dtype) for check in found for dtype in check.dtypes]


def perform(check: Check, probe: Probe) -> None:
    """Run one check, raising what it raises."""
    with probe.backend.scope():
        check.function(probe)
        probe.check_inputs()


def run(backend: str | Backend) -> list[Outcome]:
    """Run every check, and report each. A backend that is missing is an error.

    Examples
    --------
    >>> [outcome for outcome in run("numpy") if outcome.failure]
    []
    """
    loaded, outcomes = load(backend), []
    for check, dtype in cases():
        probe, failure = Probe(loaded, dtype), None
        try:
            perform(check, probe)
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
        outcomes.append(Outcome(check.area, check.name, dtype, *probe.worst, failure))
    return outcomes


def check(backend: str | Backend) -> list[Outcome]:
    """Like `run`, but raise `ConformanceError`, which lists the failures, unless all pass.

    Examples
    --------
    >>> max(o.error for o in check("numpy") if o.dtype == "float64") < 1e-9
    True
    """
    outcomes = run(backend)
    if failed := [str(outcome) for outcome in outcomes if outcome.failure]:
        raise ConformanceError("\n".join([f"{backend} failed {len(failed)} checks:", *failed]))
    return outcomes
