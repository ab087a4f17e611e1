"""Handing arrays to a backend, and judging what comes back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from polyframe import Backend
from polyframe.backend.arrays import Array
from polyframe.comparison import TOLERANCES


class Probe:
    """One run of a check, on one backend in one dtype.

    Attributes
    ----------
    worst
        The error that came nearest to its tolerance, and that tolerance.
    """

    def __init__(self, backend: Backend, dtype: str) -> None:
        self.backend, self.dtype = backend, dtype
        self.tolerance = TOLERANCES[dtype]
        self.worst = 0.0, self.tolerance
        self._given: list[tuple[Array, Array]] = []

    def put(self, array: Array) -> Array:
        """Place an input on the backend. It must be unchanged when the check ends."""
        original = np.array(array, self.dtype)
        self._given.append((self.backend.asarray(original.copy()), original))
        return self._given[-1][0]

    def get(self, what: str, array: Array, dtype: str | None = None) -> Array:
        """Check a result's library, device and dtype, and bring it to the host."""
        model = self.backend.asarray(np.zeros(1, dtype or self.dtype))
        for name, found, needed in [
            ("library", array_namespace(array), array_namespace(model)),
            ("device", array.device, model.device),
            ("dtype", array.dtype, model.dtype),
        ]:
            require(found == needed, f"{what} has {name} {found}, and should have {needed}")
        return self.backend.to_numpy(array)

    def expect(self, what: str, array: Array, expected: Array, scale: float | None = None) -> None:
        """Check a result against the reference."""
        self.compare(what, self.get(what, array), expected, scale)

    def compare(self, what: str, found: Array, expected: Array, scale: float | None = None) -> None:
        """Compare host arrays, relative to `scale` or else to the largest expected entry."""
        shapes = f"{what} has shape {found.shape}, and should have {expected.shape}"
        require(found.shape == expected.shape, shapes)
        if not found.size:
            return
        scale = scale or float(np.nanmax(np.abs(expected))) or 1.0
        errors = np.where(np.isnan(found) & np.isnan(expected), 0, np.abs(found - expected)) / scale
        index = np.unravel_index(np.argmax(errors), errors.shape)  # the first NaN, if any
        error = float(errors[index])
        if not error <= self.worst[0]:
            self.worst = error, self.tolerance
        require(
            error <= self.tolerance,
            f"{what}{[int(i) for i in index]} is {found[index]}, and should be {expected[index]}: "
            f"an error of {error:.1e}, where {self.tolerance:.0e} is allowed",
        )

    def check_inputs(self) -> None:
        """Check that nothing from `put` has changed."""
        for array, original in self._given:
            same = np.array_equal(self.backend.to_numpy(array), original, equal_nan=True)
            require(same, f"an input of shape {original.shape} was modified")


@dataclass(frozen=True)
class Check:
    """A named check of one area of the contract, for the backends to which it `applies`."""

    area: str
    name: str
    function: Callable[[Probe], None]
    dtypes: tuple[str, ...] = ("float64", "float32")
    applies: Callable[[Backend], bool] = lambda _: True


def require(condition: object, failure: str) -> None:
    """Like ``assert``, and also under ``python -O``."""
    if not condition:
        raise AssertionError(failure)


@contextmanager
def raises(what: str, kind: type[Exception]) -> Iterator[None]:
    """Require the block to raise."""
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{what} should raise {kind.__name__}")
