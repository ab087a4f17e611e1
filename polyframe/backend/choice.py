"""Choosing a backend at run time."""

import copyreg
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_dask_array

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.plugins import BackendSpec, Broken, discover
from polyframe.errors import BackendError, InputError

_current: ContextVar[Backend | None] = ContextVar("polyframe_backend", default=None)
_loaded: dict[tuple[BackendSpec, str | None], Backend] = {}


@dataclass(frozen=True)
class BackendStatus:
    """One plugin: each ``backend=`` string that it accepts here, or why there is none.

    A `remark` says what else users should know, such as why a fast path is off.
    """

    name: str
    devices: tuple[str, ...] = ()
    problem: str | None = None
    remark: str | None = None

    @property
    def available(self) -> bool:
        """Whether the backend can be used."""
        return self.problem is None


def backends() -> list[BackendStatus]:
    """List every installed plugin, importing its array library to see whether it works.

    Examples
    --------
    >>> import polyframe as pf
    >>> [status.devices for status in pf.backends() if status.name == "numpy"]
    [('numpy',)]
    """
    return [_status(spec) for spec in discover()]


@contextmanager
def use_backend(backend: str | Backend) -> Iterator[Backend]:
    """Make operators on `backend` inside the block, in this thread or task only.

    Examples
    --------
    >>> import polyframe as pf
    >>> with pf.use_backend("torch:cpu"):
    ...     pf.Package([0.0, 1.0], [1.0, 3.0]).backend
    <Backend torch:cpu>
    """
    loaded = load(backend)
    token = _current.set(loaded)
    try:
        yield loaded
    finally:
        _current.reset(token)


def choose(backend: str | Backend | None, *data: object) -> Backend:
    """Pick the backend for a new operator on `data`."""
    if backend is not None:
        return load(backend)
    owners = (_plugin_owner(array) for array in data)
    chosen = _current.get() or next((found for found in owners if found), None)
    return chosen or load(os.environ.get("POLYFRAME_BACKEND") or "numpy")


def load(backend: str | Backend) -> Backend:
    """Load ``"name"`` or ``"name:device"``."""
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise InputError(f"`backend` is {backend!r}; pass a name such as 'numpy' or 'torch:cuda'")
    name, _, place = backend.partition(":")
    spec = _find(name)
    if isinstance(spec, Broken):
        raise BackendError(f"backend {name!r} is unavailable: {spec.problem}")
    return _start(spec, place or None)


@cache
def host() -> Backend:
    """The backend of NumPy arrays, lists and tables."""
    return load("numpy")


def owner(array: object) -> Backend:
    """The backend for an array's own library and device."""
    if not _is_foreign(array):
        return host()
    if found := _plugin_owner(array):
        return found.holder
    foreign: Array = array
    xp = array_namespace(foreign)
    return Backend(xp.__name__, xp, foreign.device)


def move(array: Array, source: Backend, target: Backend) -> Array:
    """Carry an array between backends, without a copy where they share a device."""
    if source is target:
        return array
    if source.xp is target.xp:
        return target.asarray(array)
    if source.tracked(array):
        raise InputError(
            f"an array that requires grad cannot move from {source} to {target} with its graph; "
            f"use backend={str(source)!r}, or detach it first"
        )
    if source.place and source.place == target.place and source.place.startswith("cuda"):
        with target.scope():
            array = source.detach(array)
            if min(getattr(array, "strides", ()), default=0) < 0:  # Torch would abort the process
                array = source.xp.asarray(array, copy=True)
            return target.asarray(target.xp.from_dlpack(array))
    return target.asarray(source.to_numpy(array))


def _is_foreign(array: object) -> bool:
    return (
        not isinstance(array, np.ndarray | np.generic)
        and is_array_api_obj(array)
        and not is_dask_array(array)
    )


def _plugin_owner(array: object) -> Backend | None:
    if _is_foreign(array):
        for spec in discover(type(array).__module__.partition(".")[0]):
            try:
                place = None if isinstance(spec, Broken) else spec.owns(array)
            except Exception:  # a faulty plugin must not stop the others from being asked
                continue
            if place is not None:
                return load(f"{spec.name}:{place}")
    return None


@cache
def _find(name: str) -> BackendSpec | Broken:
    for spec in discover(name):
        if spec.name == name:
            return spec
    names = ", ".join(sorted({spec.name for spec in discover()}))
    raise InputError(f"there is no backend named {name!r}; the installed ones are {names}")


def _start(spec: BackendSpec, place: str | None) -> Backend:
    # A request such as "torch:cuda" means the current device, so only exact places are kept.
    if (spec, place) in _loaded:
        return _loaded[spec, place]
    try:
        backend = spec.load(place)
    except Exception as error:
        label = f"{spec.name}:{place}" if place else spec.name
        raise BackendError(
            f"backend {label!r} is unavailable: {type(error).__name__}: {error}. "
            f"{spec.install_hint}"
        ) from error
    copyreg.pickle(type(backend), _by_name)
    return _loaded.setdefault((spec, backend.place), backend)


def _by_name(backend: Backend) -> tuple[Callable[[str], Backend], tuple[str]]:
    """A namespace does not pickle, so a backend is loaded again by its name."""
    return load, (str(backend),)


def _status(spec: BackendSpec | Broken) -> BackendStatus:
    if isinstance(spec, Broken):
        return BackendStatus(spec.name, problem=spec.problem)
    if _find(spec.name) is not spec:
        return BackendStatus(spec.name, problem="another plugin has this name, and is used instead")
    try:
        backend = _start(spec, None)
        devices = tuple(f"{spec.name}:{p}" if p else spec.name for p in backend.places())
        return BackendStatus(spec.name, devices, remark=backend.remark())
    except Exception as error:
        return BackendStatus(spec.name, problem=str(error))
