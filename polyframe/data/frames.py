"""The labels that pandas puts on rows and columns."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from polyframe.errors import InputError


def column_names(data: Any) -> tuple[Hashable, ...] | None:
    """The columns of a DataFrame, or None for anything else."""
    return tuple(data.columns) if hasattr(data, "columns") else None


def by_name(X: Any, names: tuple[Hashable, ...] | None) -> Any:
    """Pick the named columns of a DataFrame, a record or a list of records.

    A record is a dictionary, or a row of a DataFrame. Anything else is unchanged.
    """
    if names is None:
        return X
    if isinstance(X, list | tuple) and X and _fields(X[0], names):
        return [by_name(record, names) for record in X]
    given = column_names(X) or _fields(X, names)
    if given is None or (given == names and not isinstance(X, Mapping)):
        return X
    if missing := [name for name in names if name not in given]:
        raise InputError(f"`X` lacks the columns {missing}")
    if len(set(given)) < len(given) and (twice := [n for n in names if given.count(n) > 1]):
        raise InputError(f"`X` has more than one column for each of {twice}")
    if isinstance(X, Mapping):
        return np.array([X[name] for name in names], object).T
    return X[list(names)]


def _fields(record: Any, names: tuple[Hashable, ...]) -> tuple[Hashable, ...] | None:
    """A Series with other labels than text, or for a single input, is a column and no record."""
    if isinstance(record, Mapping):
        return tuple(record)
    is_row = len(names) > 1 and _has_labels(record) and record.ndim == 1
    return tuple(record.index) if is_row and any(isinstance(a, str) for a in record.index) else None


def same_order(**tables: Any) -> None:
    """Refuse tables with the same row labels in different orders, which could pair either way."""
    labelled = [(name, table.index) for name, table in tables.items() if _has_labels(table)]
    for name, index in labelled[1:]:
        first, order = labelled[0]
        if len(index) == len(order) and not index.equals(order) and index.isin(order).all():
            raise InputError(
                f"`{first}` and `{name}` have the same row labels in different orders; pass "
                f"{name}.loc[{first}.index] to pair them by label, or {name}.to_numpy() by position"
            )


def other_than_numbers(data: Any) -> list[Hashable]:
    """The columns of a DataFrame whose types are not numeric."""
    types = data.dtypes.items() if _has_labels(data) and hasattr(data, "columns") else ()
    return [name for name, dtype in types if dtype.kind not in "biufc"]


def _has_labels(data: Any) -> bool:
    return hasattr(data, "iloc") and hasattr(data.index, "equals")
