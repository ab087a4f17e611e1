"""Trees of arrays: lists and named tuples of them, in which a branch may be None."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from polyframe.backend.arrays import Array

T = TypeVar("T")
_BRANCHES = (list, tuple)


def leaves(tree: Any) -> list[Array]:
    """The arrays, in order."""
    found = []
    for branch in tree:
        if isinstance(branch, _BRANCHES):
            found += leaves(branch)
        elif branch is not None:
            found.append(branch)
    return found


def rebuilt(tree: T, arrays: Iterable[Array]) -> T:
    """A tree of the same structure, with these `leaves`."""
    supply = iter(arrays)

    def build(node: Any) -> Any:
        branches = [
            build(own) if isinstance(own, _BRANCHES) else own if own is None else next(supply)
            for own in node
        ]
        return branches if isinstance(node, list) else node._make(branches)

    return cast(T, build(tree))


def mapped(function: Callable[..., Array], tree: T, *others: T) -> T:
    """Apply a function to the arrays at each place in some trees of one structure."""
    return rebuilt(tree, map(function, leaves(tree), *map(leaves, others)))
