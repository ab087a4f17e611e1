"""Replaying a training step as a CUDA graph, which saves launching each of its kernels."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import TypeAlias

from polyframe.backend.arrays import Array, Namespace

Step: TypeAlias = Callable[..., list[Array]]

Capture: TypeAlias = Callable[[Callable[[], None]], Callable[[], object]]
"""Records the kernels that a function launches, without running them, and gives their replay."""

_capturing = Lock()
"""Neither Torch nor CuPy can be trusted with two captures at once."""


class Replay:
    """See `Backend.compile_step`.

    The first call runs the step, which compiles its kernels. The second records a graph that
    updates the state in place. A graph that missed the work would leave a model untrained with no
    error, so unless its first replay changes the state, the step is run plainly from then on.
    """

    def __init__(self, xp: Namespace, step: Step, capture: Capture) -> None:
        self._xp = xp
        self._step = step
        self._capture = capture
        self._next: Step = self._warm_up

    def __call__(self, state: list[Array], *arrays: Array) -> list[Array]:
        return self._next(state, *arrays)

    def _warm_up(self, state: list[Array], *arrays: Array) -> list[Array]:
        self._next = self._record
        return self._step(state, *arrays)

    def _record(self, state: list[Array], *arrays: Array) -> list[Array]:
        xp = self._xp
        self._kept = [xp.asarray(array, copy=True) for array in state]
        self._fed = [xp.asarray(array, copy=True) for array in arrays]
        with _capturing:
            self._launch = self._capture(self._update)
        self._launch()
        if any(xp.any(new != old) for new, old in zip(self._kept, state, strict=True)):
            self._next = self._replay
            return list(self._kept)
        self._next = self._step
        return self._step(state, *arrays)

    def _update(self) -> None:
        state = self._step(list(self._kept), *self._fed)
        # A step may hand an array on to another slot, so it is copied before any is written.
        slots = {id(slot) for slot in self._kept}
        moved = (
            self._xp.asarray(new, copy=True) if new is not slot and id(new) in slots else new
            for slot, new in zip(self._kept, state, strict=True)
        )
        _copy(self._kept, list(moved))

    def _replay(self, state: list[Array], *arrays: Array) -> list[Array]:
        _copy(self._kept, state)
        _copy(self._fed, arrays)
        self._launch()
        return list(self._kept)


def _copy(slots: Sequence[Array], arrays: Sequence[Array]) -> None:
    for slot, array in zip(slots, arrays, strict=True):
        if slot is not array:
            slot[...] = array
