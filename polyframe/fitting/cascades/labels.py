"""Reading a classifier's labels."""

from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.data.inputs import on_host
from polyframe.errors import InputError


def read_labels(data: Any, name: str) -> Array:
    """One string or whole number for each row, on the host."""
    labels = np.asarray(on_host(data))
    if labels.shape[1:] not in ((), (1,)) or labels.ndim == 0:
        raise InputError(f"`{name}` has shape {labels.shape}; it must hold one label for each row")
    labels = labels.reshape(-1)
    if hasattr(data, "isna") or np.ma.is_masked(data):
        missing = np.asarray(data.isna() if hasattr(data, "isna") else data.mask).reshape(-1)
    elif labels.dtype == object:
        missing = np.array([cell is None or cell != cell for cell in labels], bool)
    else:
        missing = ~np.isfinite(labels) if labels.dtype.kind == "f" else np.zeros(1, bool)
    if missing.any():
        raise InputError(f"`{name}` has no label in row {missing.argmax()}; drop that row")
    if labels.dtype == object:
        if len({isinstance(cell, str) for cell in labels}) > 1:
            raise InputError(f"`{name}` mixes strings with other labels; convert them to one type")
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biufUS" or (labels.dtype.kind == "f" and np.any(labels % 1)):
        raise InputError(
            f"labels must be strings or whole numbers, and `{name}` holds other {labels.dtype} "
            "items; for continuous targets, pass loss='squared'"
        )
    return labels
