"""Writing an operator's file in the current format, and reading one of any format."""

from typing import Any

from polyframe.errors import FileError
from polyframe.storage import format1
from polyframe.storage.files import FORMAT, Location, read_tree, write_tree
from polyframe.storage.records import Nested

_MIGRATIONS = {1: format1.upgraded}
"""Each turns the tree of its format into that of the next."""


def write_operator(path: Location, operator: object) -> None:
    """Save a stored object whose arrays are on the host."""
    write_tree(path, "operator", Nested(object).write(operator))


def read_operator(path: Location, kind: type) -> Any:
    """Open a stored object of this `kind`, on the host."""
    tree, written_in = read_tree(path, "operator")
    try:
        for older in range(written_in, FORMAT):
            tree = _MIGRATIONS[older](tree)
        return Nested(kind).read(tree, {})
    except ValueError as error:
        raise FileError(f"{path} holds no valid operator: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
        raise FileError(f"{path} holds no valid operator: {error!r}") from error
