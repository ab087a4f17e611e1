"""A JAX backend for polyframe. This module does not import JAX."""

import sys
from collections.abc import Iterator
from typing import Any

import polyframe as pf


def load(place: str | None) -> pf.Backend:
    from polyframe_jax.backend import JaxBackend

    return JaxBackend(place)


def owns(array: Any) -> str | None:
    jax = sys.modules.get("jax")
    return array.device.platform if jax and isinstance(array, jax.Array) else None


@pf.hookimpl
def polyframe_backends() -> Iterator[pf.BackendSpec]:
    yield pf.BackendSpec("jax", 1, load, owns, "Install it with: pip install jax")
