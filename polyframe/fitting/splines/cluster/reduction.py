"""Combining the results of many tasks, a few at a time, so that no worker holds them all."""

from collections.abc import Callable, Sequence

from dask.delayed import Delayed, delayed

_FAN_IN = 4


def reduced(combine: Callable[..., object], parts: Sequence[Delayed]) -> Delayed:
    """The one result of a tree of calls to an associative function."""
    while len(parts) > 1:
        parts = [delayed(combine)(*parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
    return parts[0]
