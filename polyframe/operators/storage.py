"""What an operator is made of: moving it between backends, and to and from a file."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.errors import InputError

T = TypeVar("T")

_TYPES: dict[str, Any] = {}


def stored(kind: type[T]) -> type[T]:
    """Let a class into files. Its name, and those of its fields or parts, are then fixed."""
    _TYPES[kind.__name__] = kind
    return kind


class Stored:
    """An object that is determined by some attributes. Any others are derived from them.

    Those in `_PARTS` hold arrays of the backend, and those in `_HOST_PARTS` NumPy's. Either may
    also hold numbers, strings, tuples, and `stored` objects.
    """

    _PARTS: ClassVar[tuple[str, ...]] = ()
    _HOST_PARTS: ClassVar[tuple[str, ...]] = ()
    _backend: Backend

    def __init_subclass__(cls) -> None:
        stored(cls)


def carried(value: Any, carry: Callable[[Array], Array], target: Backend | None = None) -> Any:
    """Apply `carry` to each array in a part. The objects in it go to the `target` backend."""
    if isinstance(value, Stored):
        parts = {name: carried(getattr(value, name), carry, target) for name in value._PARTS}
        parts |= {name: getattr(value, name) for name in value._HOST_PARTS}
        return _assembled(type(value), target, parts)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{f.name: carried(getattr(value, f.name), carry) for f in fields(value)}
        )
    if isinstance(value, tuple):
        return tuple(carried(item, carry, target) for item in value)
    return carry(value) if hasattr(value, "shape") and not np.isscalar(value) else value


def encoded(value: Any) -> Any:
    """Turn a value whose arrays are on the host into a tree for `write_tree`."""
    if isinstance(value, Stored):
        names = (*value._PARTS, *value._HOST_PARTS)
        return {"$type": type(value).__name__} | {n[1:]: encoded(getattr(value, n)) for n in names}
    if is_dataclass(value):
        parts = {field.name: encoded(getattr(value, field.name)) for field in fields(value)}
        return {"$type": type(value).__name__} | parts
    if isinstance(value, tuple):
        return list(map(encoded, value))
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "US":
            text = value.dtype.kind == "U"
            return {
                "$text": text,
                "items": (value if text else np.char.decode(value, "latin-1")).tolist(),
            }
        return value
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if not isinstance(value, str | int | float | None):
        raise InputError(f"{value!r} cannot be saved; name columns by strings or numbers")
    return value


def decoded(tree: Any, backend: Backend, place: Callable[[Array], Array]) -> Any:
    """The inverse of `encoded`."""
    if isinstance(tree, list):
        return tuple(decoded(item, backend, place) for item in tree)
    if not isinstance(tree, dict):
        return place(tree) if isinstance(tree, np.ndarray) else tree
    if "$text" in tree:
        items = np.array(tree["items"], str)
        return items if tree["$text"] else np.char.encode(items, "latin-1")
    kind = _TYPES[tree["$type"]]
    if is_dataclass(kind):
        return _TYPES[tree["$type"]](
            **{f.name: decoded(tree[f.name], backend, place) for f in fields(kind)}
        )
    parts = {name: decoded(tree[name[1:]], backend, place) for name in kind._PARTS}
    parts |= {name: decoded(tree[name[1:]], backend, np.asarray) for name in kind._HOST_PARTS}
    return _assembled(kind, backend, parts)


def _assembled(kind: Any, backend: Backend | None, parts: dict[str, Any]) -> Any:
    whole = object.__new__(kind)
    vars(whole).update(parts, _backend=backend)
    return whole
