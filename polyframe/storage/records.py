"""Stored classes. Each has a tag and a schema, which alone decide how it looks in a file.

The schema also says which attributes hold arrays, so it moves an object between backends.
"""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Any, TypeVar

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.backend.choice import host
from polyframe.storage.fields import REQUIRED, Field, Sizes, bind, require

T = TypeVar("T")

TAG = "$tag"


class Resident:
    """A stored object that knows which backend its arrays are on."""

    _backend: Backend

    @property
    def backend(self) -> Backend:
        """Where calls run."""
        return self._backend


@dataclass(frozen=True)
class Record:
    """A stored class, with its `fields` and their `attributes` by their keys in a file."""

    kind: type
    tag: str
    fields: dict[str, Field]
    attributes: dict[str, str]


_BY_TAG: dict[str, Record] = {}
_BY_CLASS: dict[type, Record] = {}


def stored(tag: str, /, **fields: Field) -> Callable[[type[T]], type[T]]:
    """Let a class into files, as the `fields` that determine it. Other attributes are caches.

    Fields are read in order. A dataclass is then made by its constructor. Rules between fields go
    in a method ``__check__``, which calls `require` and sees NumPy arrays. A subclass with no tag
    of its own is saved as its parent.
    """

    def register(kind: type[T]) -> type[T]:
        prefix = "" if is_dataclass(kind) else "_"
        attributes = {key: field.attribute or prefix + key for key, field in fields.items()}
        _BY_TAG[tag] = _BY_CLASS[kind] = Record(kind, tag, fields, attributes)
        return kind

    return register


def carried(value: T, move: Callable[[Array], Array], target: Backend | None = None) -> T:
    """Copy a stored object to the `target` backend, with `move` applied to each of its arrays."""
    record = _record_of(value)
    parts = {}
    for key, field in record.fields.items():
        attribute = record.attributes[key]
        part = getattr(value, attribute)
        parts[attribute] = part if field.host else field.carry(part, move, target)
    return _assembled(type(value), parts, target)


@dataclass(frozen=True)
class Nested(Field):
    """A stored object of some `kind`.

    `axes` are those that it shares with the enclosing record, such as ``"... n"``. With ``n=e``,
    its own axis n is the enclosing record's e.
    """

    kind: Any
    axes: str = ""

    def write(self, value: Any) -> Any:
        record = _record_of(value)
        node = {TAG: record.tag}
        for key, field in record.fields.items():
            node[key] = field.write(getattr(value, record.attributes[key]))
        return node

    def read(self, node: Any, sizes: Sizes) -> Any:
        require(isinstance(node, dict) and node.get(TAG) in _BY_TAG, "it has no known tag")
        record = _BY_TAG[node[TAG]]
        shared = {axis.split("=")[0]: axis.split("=")[-1] for axis in self.axes.split()}
        own = {inner: sizes[outer] for inner, outer in shared.items() if outer in sizes}
        value = _decoded(record, node, own)
        require(isinstance(value, self.kind), f"a {record.tag} does not belong here")
        for inner, outer in shared.items():
            if inner in own:
                bind(sizes, outer, own[inner])
        return value

    def carry(self, value: Any, move: Callable[[Array], Array], target: Backend | None) -> Any:
        return carried(value, move, target)


def _decoded(record: Record, node: dict[str, Any], sizes: Sizes) -> Any:
    """Check a node against its schema, and make the object on the host."""
    parts = {}
    for key, field in record.fields.items():
        try:
            require(key in node or field.default is not REQUIRED, "it is missing")
            part = field.read(node[key], sizes) if key in node else field.default
        except ValueError as error:
            raise ValueError(f"{record.tag}.{key}: {error}") from error
        parts[record.attributes[key]] = part
    value: Any = _assembled(record.kind, parts, host())
    if hasattr(value, "__check__"):
        value.__check__()
    return value


def _record_of(value: object) -> Record:
    for kind in type(value).__mro__:
        if kind in _BY_CLASS:
            return _BY_CLASS[kind]
    raise TypeError(f"{type(value).__name__} is not a stored class")


def _assembled(kind: type[T], parts: dict[str, Any], backend: Backend | None) -> T:
    if is_dataclass(kind):
        return kind(**parts)
    whole = object.__new__(kind)
    vars(whole).update(parts)
    if isinstance(whole, Resident):
        vars(whole).update(_backend=backend)
    return whole
