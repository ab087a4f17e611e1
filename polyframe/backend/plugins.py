"""Finding plugins, so that one which is broken or slow affects no other."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import pluggy

from polyframe.backend.base import Backend

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

API_VERSION = 1

hookimpl = pluggy.HookimplMarker("polyframe")


@dataclass(frozen=True)
class BackendSpec:
    """What a plugin tells polyframe before its array library is imported.

    Attributes
    ----------
    name
        What users pass as ``backend=``. Give the entry point the same name.
    api_version
        The version of `Backend` that the plugin was written for, as a literal: 1.
    load
        Makes the backend for a device, or for the default one given None.
    owns
        Names an array's device if it belongs to this library, else returns None. Imports nothing.
    install_hint
        What to do when `load` fails.
    """

    name: str
    api_version: int
    load: Callable[[str | None], Backend]
    owns: Callable[[object], str | None]
    install_hint: str


@dataclass(frozen=True)
class Broken:
    """A plugin that cannot be used, and why."""

    name: str
    problem: str


class _Hooks:
    @pluggy.HookspecMarker("polyframe")
    def polyframe_backends(self) -> Iterable[BackendSpec]:
        """Yield a spec for each backend that the plugin supplies."""
        return ()


def discover(first: str | None = None) -> Iterator[BackendSpec | Broken]:
    """Import plugins one at a time, starting with the entry point named `first`."""
    for entry in sorted(_entry_points(), key=lambda entry: entry.name != first):
        yield from _specs(entry)


@cache
def _entry_points() -> list["EntryPoint"]:
    from importlib.metadata import entry_points

    # Of two plugins with one name the earlier is used, so ours lead and the order is fixed.
    return sorted(
        entry_points(group="polyframe"),
        key=lambda e: (e.dist is None or e.dist.name != "polyframe-splines", e.name, e.value),
    )


@cache
def _specs(entry: "EntryPoint") -> list[BackendSpec | Broken]:
    manager = pluggy.PluginManager("polyframe")
    manager.add_hookspecs(_Hooks)
    try:
        manager.register(entry.load())
        specs = [_versioned(s) for found in manager.hook.polyframe_backends() for s in found]
    except (Exception, SystemExit) as error:
        return [Broken(entry.name, f"{entry.value} raised {type(error).__name__}: {error}")]
    return specs or [Broken(entry.name, f"{entry.value} has no polyframe_backends hook")]


def _versioned(spec: BackendSpec) -> BackendSpec | Broken:
    if spec.api_version == API_VERSION:
        return spec
    problem = f"it was written for backend API {spec.api_version}, and this is {API_VERSION}"
    return Broken(spec.name, problem)
