"""The kinds of value that a schema is made of: how each is written, and checked when it is read.

A shape is a string of axes, such as ``"... k n"``. A number is a fixed length. A name has one
length throughout a record, and ``k|1`` may also be 1. A leading ``...`` stands for axes that
broadcast to the record's `Stack`.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.errors import InputError

Sizes: TypeAlias = dict[str, Any]
"""The lengths of the axes that a record has named so far, and its stack under ``"..."``."""

REQUIRED: Any = object()


def require(condition: object, rule: str) -> None:
    """Refuse a stored value that breaks a rule. `load` reports that as a `FileError`."""
    if not condition:
        raise ValueError(rule)


def bind(sizes: Sizes, axis: str, length: Any) -> None:
    """Give a named axis its length, or check it against the one that it has."""
    known = sizes.setdefault(axis, length)
    require(known == length, f"the axis {axis} has length {length} here, and {known} elsewhere")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Field:
    """One entry of a schema.

    Attributes
    ----------
    attribute
        Where the object keeps it. By default that is its key in the file, with a leading
        underscore unless the class is a dataclass. Set this to rename an attribute.
    default
        Its value in files that were written before the entry was added.
    host
        Whether its arrays stay NumPy's, whichever backend the object is on.
    """

    attribute: str | None = None
    default: Any = REQUIRED
    host: bool = False

    def write(self, value: Any) -> Any:
        """Turn a value, whose arrays are on the host, into JSON's types and arrays."""
        return value.item() if isinstance(value, np.generic) else value

    def read(self, node: Any, sizes: Sizes) -> Any:
        """The inverse of `write`. It raises ValueError unless the node is valid."""
        raise NotImplementedError

    def carry(self, value: Any, move: Callable[[Array], Array], target: Backend | None) -> Any:
        """Apply `move` to each array in a value."""
        return value


@dataclass(frozen=True, eq=False, repr=False)
class Flag(Field):
    """True or False."""

    def read(self, node: Any, sizes: Sizes) -> Any:
        require(type(node) is bool, "it must be true or false")
        return node


@dataclass(frozen=True, eq=False, repr=False)
class Whole(Field):
    """An integer from `least` to `most`, which may be an axis. It can give an `axis` its length."""

    least: int = 0
    most: int | str = 2**53
    axis: str | None = None

    def read(self, node: Any, sizes: Sizes) -> Any:
        most = sizes[self.most] if isinstance(self.most, str) else self.most
        valid = type(node) is int and self.least <= node <= most
        require(valid, f"it must be an integer from {self.least} to {most}")
        if self.axis:
            bind(sizes, self.axis, node)
        return node


@dataclass(frozen=True, eq=False, repr=False)
class _Bounded(Field):
    """Real numbers from `least` to `most`, or strictly `above` a bound."""

    _: KW_ONLY
    least: float = -math.inf
    above: float | None = None
    most: float = math.inf
    finite: bool = True

    def _check_range(self, low: float, high: float) -> None:
        require(not self.finite or (math.isfinite(low) and math.isfinite(high)), "it is not finite")
        require(not low < self.least, f"it must be at least {self.least}")
        require(self.above is None or not low <= self.above, f"it must be above {self.above}")
        require(not high > self.most, f"it must be at most {self.most}")


@dataclass(frozen=True, eq=False, repr=False)
class Number(_Bounded):
    """A real number."""

    def read(self, node: Any, sizes: Sizes) -> Any:
        require(type(node) in (int, float), "it must be a number")
        self._check_range(node, node)
        return node


@dataclass(frozen=True, eq=False, repr=False)
class Text(Field):
    """A string; one of the `allowed`, if any are given."""

    allowed: tuple[str, ...] = ()

    def read(self, node: Any, sizes: Sizes) -> Any:
        require(type(node) is str, "it must be a string")
        require(not self.allowed or node in self.allowed, f"it must be one of {self.allowed}")
        return node


@dataclass(frozen=True, eq=False, repr=False)
class Name(Field):
    """The label of a column or a category: a string, a number, or a tuple of those.

    Any other, such as a date, is refused unless it may be saved `as_text`.
    """

    as_text: bool = False

    def write(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return [self.write(part) for part in value]
        node = value.item() if isinstance(value, np.number | np.bool_) else value
        if isinstance(node, str | int | float | None):
            return node
        if not self.as_text:
            raise InputError(f"{value!r} cannot be saved; name columns by strings or numbers")
        return str(value)

    def read(self, node: Any, sizes: Sizes) -> Any:
        if isinstance(node, list):
            return tuple(self.read(part, sizes) for part in node)
        require(isinstance(node, str | int | float | None), "it must be a string or a number")
        return node


@dataclass(frozen=True, eq=False, repr=False)
class Stack(Field):
    """The leading axes of a stack, as a tuple."""

    def write(self, value: Any) -> Any:
        return [int(length) for length in value]

    def read(self, node: Any, sizes: Sizes) -> Any:
        stack = Many(Whole(1)).read(node, sizes)
        bind(sizes, "...", stack)
        return stack


@dataclass(frozen=True, eq=False, repr=False)
class _Tensor(Field):
    """An array. Its axes have no length of 0, unless it may be `empty`."""

    shape: str
    _: KW_ONLY
    empty: bool = False

    def write(self, value: Any) -> Any:
        return value

    def carry(self, value: Any, move: Callable[[Array], Array], target: Backend | None) -> Any:
        return move(value)

    def _check_array(self, node: Any, dtypes: tuple[str, ...], sizes: Sizes) -> None:
        valid = isinstance(node, np.ndarray) and node.dtype in dtypes
        require(valid, f"it must be an array of {' or '.join(dtypes)}")
        require(node.size or self.empty, "it is empty")
        self._check_shape(node.shape, sizes)

    def _check_shape(self, shape: tuple[int, ...], sizes: Sizes) -> None:
        axes = self.shape.removeprefix("...").split()
        leading = len(shape) - len(axes)
        rule = f"it has shape {shape}, and needs ({self.shape})"
        require(leading == 0 or (leading > 0 and self.shape.startswith("...")), rule)
        if leading:
            stack = sizes.get("...", ())
            require(np.broadcast_shapes(shape[:leading], stack) == stack, f"{rule} in {stack}")
        for axis, length in zip(axes, shape[leading:], strict=True):
            if axis.isdigit():
                require(length == int(axis), rule)
            elif length != 1 or not axis.endswith("|1"):
                bind(sizes, axis.removesuffix("|1"), length)


@dataclass(frozen=True, eq=False, repr=False)
class Floats(_Bounded, _Tensor):
    """An array of float64; or also of float32, if it may be `single`."""

    _: KW_ONLY
    single: bool = False

    def read(self, node: Any, sizes: Sizes) -> Any:
        self._check_array(node, ("float64", "float32") if self.single else ("float64",), sizes)
        if node.size:
            self._check_range(float(node.min()), float(node.max()))
        return node


@dataclass(frozen=True, eq=False, repr=False)
class Integers(_Tensor):
    """An array of integers from `least`. Indices are `below` the length of an axis."""

    _: KW_ONLY
    least: int = 0
    below: str | None = None
    dtypes: tuple[str, ...] = ("int64",)

    def read(self, node: Any, sizes: Sizes) -> Any:
        self._check_array(node, self.dtypes, sizes)
        require(np.all(node >= self.least), f"it must be at least {self.least}")
        if self.below:
            require(np.all(node < sizes[self.below]), f"it must be below {sizes[self.below]}")
        return node


@dataclass(frozen=True, eq=False, repr=False)
class Labels(Field):
    """A host array of one label for each step of an `axis`: numbers, strings or bytes."""

    axis: str

    def write(self, value: Any) -> Any:
        if value.dtype.kind not in "US":
            return value
        text = value.dtype.kind == "U"
        items = value if text else np.char.decode(value, "latin-1")
        return {"$text": text, "items": items.tolist()}

    def read(self, node: Any, sizes: Sizes) -> Any:
        labels = node
        if isinstance(node, dict):
            items = Many(Text()).read(node["items"], sizes)
            padded = len(items) * max(map(len, items), default=0)  # as NumPy holds them
            require(padded <= max(2**26, 100 * sum(map(len, items))), "a label is far too long")
            labels = np.array(items, str)
            labels = labels if node["$text"] else np.char.encode(labels, "latin-1")
        require(isinstance(labels, np.ndarray) and labels.ndim == 1, "it must be a row of labels")
        bind(sizes, self.axis, len(labels))
        return labels


@dataclass(frozen=True, eq=False, repr=False)
class Maybe(Field):
    """None, or an `item`."""

    item: Field

    def write(self, value: Any) -> Any:
        return None if value is None else self.item.write(value)

    def read(self, node: Any, sizes: Sizes) -> Any:
        return None if node is None else self.item.read(node, sizes)

    def carry(self, value: Any, move: Callable[[Array], Array], target: Backend | None) -> Any:
        return None if value is None else self.item.carry(value, move, target)


@dataclass(frozen=True, eq=False, repr=False)
class Either(Field):
    """One `number`, or a host `array` of them."""

    number: Field
    array: Field

    def write(self, value: Any) -> Any:
        return (self.array if isinstance(value, np.ndarray) else self.number).write(value)

    def read(self, node: Any, sizes: Sizes) -> Any:
        return (self.array if isinstance(node, np.ndarray) else self.number).read(node, sizes)


@dataclass(frozen=True, eq=False, repr=False)
class Many(Field):
    """A tuple of at least `least` items of one kind. It can give an `axis` its length."""

    item: Field
    axis: str | None = None
    least: int = 0

    def write(self, value: Any) -> Any:
        return [self.item.write(item) for item in value]

    def read(self, node: Any, sizes: Sizes) -> Any:
        valid = isinstance(node, list) and len(node) >= self.least
        require(valid, f"it must be a list of at least {self.least}")
        if self.axis:
            bind(sizes, self.axis, len(node))
        return tuple(self.item.read(item, sizes) for item in node)

    def carry(self, value: Any, move: Callable[[Array], Array], target: Backend | None) -> Any:
        return tuple(self.item.carry(item, move, target) for item in value)


@dataclass(frozen=True, eq=False, repr=False)
class Row(Field):
    """A tuple with a kind for each place."""

    items: tuple[Field, ...]

    def write(self, value: Any) -> Any:
        return [kind.write(item) for kind, item in zip(self.items, value, strict=True)]

    def read(self, node: Any, sizes: Sizes) -> Any:
        valid = isinstance(node, list) and len(node) == len(self.items)
        require(valid, f"it must be a list of {len(self.items)}")
        return tuple(kind.read(item, sizes) for kind, item in zip(self.items, node, strict=True))

    def carry(self, value: Any, move: Callable[[Array], Array], target: Backend | None) -> Any:
        pairs = zip(self.items, value, strict=True)
        return tuple(kind.carry(item, move, target) for kind, item in pairs)
