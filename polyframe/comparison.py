"""Running one operator on every backend."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyframe.errors import InputError
from polyframe.inputs import read
from polyframe.operators.base import Function
from polyframe.operators.domain import Domain
from polyframe.seam.arrays import Array
from polyframe.seam.choice import backends


@dataclass(frozen=True)
class Comparison:
    """One backend's answer.

    Attributes
    ----------
    error
        Its largest difference from the answer of the operator's own backend, over that answer's
        largest size.
    seconds
        The time of a second call, with the transfers of the query and the result.
    problem
        Why the backend gave no answer, in which case the figures are NaN.
    """

    backend: str
    error: float = np.nan
    seconds: float = np.nan
    problem: str | None = None


def compare(op: Function | Domain, X: Any) -> list[Comparison]:
    """Evaluate `op`, or score it if it is a `Domain`, on each available backend and device.

    Examples
    --------
    >>> import polyframe as pf
    >>> rows = pf.compare(pf.Package([0.0, 1.0, 3.0], [1.0, 3.0, 2.0]), [0.5, 2.0])
    >>> [row.error < 1e-12 for row in rows if row.backend == "torch:cpu"]
    [True]
    """
    if not isinstance(op, Function | Domain):
        raise InputError(f"`op` is {op!r}; pass a Package, Cascade, Domain or Model")
    expected, rows = _answer(op, X), []
    scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected)) or 1.0
    for device in (device for status in backends() for device in status.devices):
        try:
            moved = op.to(device)
            _answer(moved, X)
            start = time.perf_counter()
            found = _answer(moved, X)
            seconds = time.perf_counter() - start
        except Exception as error:  # one backend's fault is a finding, not the end of the table
            rows.append(Comparison(device, problem=f"{type(error).__name__}: {error}"))
            continue
        both_nan = np.isnan(found) & np.isnan(expected)
        difference = np.max(np.abs(found - expected), initial=0, where=~both_nan)
        rows.append(Comparison(device, float(difference / scale), seconds))
    return rows


def _answer(op: Function | Domain, X: Any) -> Array:
    result, source = read(op.score(X) if isinstance(op, Domain) else op(X), "result")
    return source.to_numpy(source.detach(result))
