"""Trees of arrays: lists and named tuples of them, in which a branch may be None."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from polyframe.backend.arrays import Array

T = TypeVar("T")


def leaves(tree: Any) -> list[Array]:
    """The arrays, in order."""
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [tree]


def mapped(function: Callable[..., Array], tree: T, *others: T) -> T:
    """Apply a function to the arrays at each place in some trees of one structure."""
    if not isinstance(tree, list | tuple):
        return tree if tree is None else function(tree, *others)
    branches = [mapped(function, *own) for own in zip(tree, *others, strict=True)]
    return branches if isinstance(tree, list) else type(tree)(*branches)  # type: ignore[return-value]


def rebuilt(tree: T, arrays: Iterable[Array]) -> T:
    """A tree of the same structure, with these `leaves`."""
    supply = iter(arrays)
    return mapped(lambda _: next(supply), tree)
