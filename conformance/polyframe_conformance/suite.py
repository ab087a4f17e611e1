"""Running the checks."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from polyframe import Backend, InputError, PolyframeError
from polyframe.backend.choice import load
from polyframe_conformance import autograd, fits, multipole, neighbourhoods, operations, operators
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
    found = (
        *operations.checks(),
        *multipole.checks(),
        *neighbourhoods.checks(),
        *operators.checks(),
        *autograd.checks(),
        *fits.checks(),
    )
    return [(check, dtype) for check in found for dtype in check.dtypes]


def _chosen(backend: Backend, areas: Collection[str]) -> list[tuple[Check, str]]:
    offered = [(check, dtype) for check, dtype in cases() if check.applies(backend)]
    known = dict.fromkeys(check.area for check, _ in offered)
    if unknown := [area for area in areas if area not in known]:
        raise InputError(
            f"{backend} has no checks in the area {unknown[0]!r}; its areas are {', '.join(known)}"
        )
    return [(check, dtype) for check, dtype in offered if not areas or check.area in areas]


def perform(check: Check, probe: Probe) -> None:
    """Run one check, raising what it raises."""
    with probe.backend.scope():
        check.function(probe)
        probe.check_inputs()


def run(backend: str | Backend, *, areas: Collection[str] = ()) -> list[Outcome]:
    """Run every check, or those of some `areas`, and report each. A missing backend is an error.

    Examples
    --------
    >>> [outcome for outcome in run("numpy", areas=["Cascade"]) if outcome.failure]
    []
    """
    loaded = load(backend)
    outcomes = []
    for check, dtype in _chosen(loaded, areas):
        probe, failure = Probe(loaded, dtype), None
        try:
            perform(check, probe)
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
        outcomes.append(Outcome(check.area, check.name, dtype, *probe.worst, failure))
    return outcomes


def check(backend: str | Backend, *, areas: Collection[str] = ()) -> list[Outcome]:
    """Like `run`, but raise `ConformanceError`, which lists the failures, unless all pass.

    Examples
    --------
    >>> max(o.error for o in check("numpy", areas=["Domain"]) if o.dtype == "float64") < 1e-9
    True
    """
    outcomes = run(backend, areas=areas)
    if failed := [str(outcome) for outcome in outcomes if outcome.failure]:
        raise ConformanceError("\n".join([f"{backend} failed {len(failed)} checks:", *failed]))
    return outcomes
