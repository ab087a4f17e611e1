"""Opening a saved operator."""

from typing import Any

from polyframe.backend.base import Backend
from polyframe.backend.choice import choose
from polyframe.operators.base import Operator
from polyframe.storage.files import Location
from polyframe.storage.saving import read_operator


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
    target = choose(backend)
    return read_operator(path, Operator).to(target)
