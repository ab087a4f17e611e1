"""Running one operator on every backend."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import backends
from polyframe.data.frames import on_host
from polyframe.errors import InputError
from polyframe.operators.base import Function
from polyframe.operators.manifolds.domain import Domain

TOLERANCES = {"float64": 1e-9, "float32": 1e-4}


@dataclass(frozen=True)
class Comparison:
    """One backend's answer.

    Attributes
    ----------
    dtype, tolerance
        Those of the answer, and the error that conformance allows in it.
    error
        Its largest difference from the answer of the operator's own backend, over that answer's
        largest size.
    seconds
        The time of a second call, with the transfers of the query and the result.
    problem
        Why the backend gave no answer, in which case the figures are NaN.
    """

    backend: str
    dtype: str
    tolerance: float
    error: float = np.nan
    seconds: float = np.nan
    problem: str | None = None

    @property
    def passed(self) -> bool:
        """Whether the error is within the tolerance."""
        return self.error <= self.tolerance


class Comparisons(list[Comparison]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        lines = [f"{'backend':14}{'dtype':9}{'error':9}{'tolerance':11}{'seconds':10}verdict"]
        for row in self:
            figures = f"{row.error:<9.1e}{row.tolerance:<11.0e}{row.seconds:<10.2g}"
            verdict = row.problem or ("passed" if row.passed else "FAILED")
            lines.append(f"{row.backend:14}{row.dtype:9}{figures}{verdict}")
        return "\n".join(lines)


def compare(op: Function | Domain, X: Any) -> Comparisons:
    """Evaluate `op`, or score it if it is a `Domain`, on each available backend and device.

    Backends may share a tuned kernel, so the last row, "generic", is plain array code on NumPy.

    Examples
    --------
    >>> import polyframe as pf
    >>> rows = pf.compare(pf.Package([0.0, 1.0, 3.0], [1.0, 3.0, 2.0]), [0.5, 2.0])
    >>> [row.passed for row in rows if row.backend == "torch:cpu"]
    [True]
    """
    if not isinstance(op, Function | Domain):
        raise InputError(f"`op` is {op!r}; pass a Package, Cascade, Domain or Model")
    expected, rows = _answer(op, X), Comparisons()
    precision = expected.dtype.name, TOLERANCES[expected.dtype.name]
    scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected)) or 1.0
    devices = [device for status in backends() for device in status.devices]
    targets: list[str | Backend] = [*devices, Backend("generic", np, "cpu")]
    for target in targets:
        device = str(target)
        try:
            moved = op.to(target)
            _answer(moved, X)
            start = time.perf_counter()
            found = _answer(moved, X)
            seconds = time.perf_counter() - start
        except Exception as error:  # one backend's fault is a finding, not the end of the table
            rows.append(Comparison(device, *precision, problem=f"{type(error).__name__}: {error}"))
            continue
        both_nan = np.isnan(found) & np.isnan(expected)
        difference = np.max(np.abs(found - expected), initial=0, where=~both_nan)
        rows.append(Comparison(device, *precision, float(difference / scale), seconds))
    return rows


def _answer(op: Function | Domain, X: Any) -> Array:
    return np.asarray(on_host(op.score(X) if isinstance(op, Domain) else op(X)))
