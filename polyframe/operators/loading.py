"""Opening a saved operator."""

from typing import Any

from polyframe.backend.base import Backend
from polyframe.backend.choice import choose
from polyframe.errors import FileError
from polyframe.operators.base import Operator
from polyframe.operators.storage import decoded
from polyframe.storage.files import Location, read_tree


def load(path: Location, *, backend: str | Backend | None = None) -> Any:
    """Open an operator, model or embedding from its `save`, on any backend, with no refit.

    Examples
    --------
    >>> import pathlib, tempfile, polyframe as pf
    >>> path = pathlib.Path(tempfile.mkdtemp(), "line.safetensors")
    >>> pf.Package([0.0, 1.0], [1.0, 3.0]).save(path)
    >>> pf.load(path, backend="torch:cpu")
    <Package: 2 centres, 1 -> 1, on torch:cpu>
    """
    backend, tree = choose(backend), read_tree(path, "operator")
    try:
        with backend.scope():
            operator = decoded(tree, backend, backend.asarray)
    except (KeyError, TypeError, ValueError) as error:
        raise FileError(f"{path} holds no operator that this release knows: {error!r}") from error
    if not isinstance(operator, Operator):
        raise FileError(f"{path} holds no operator")
    return operator
