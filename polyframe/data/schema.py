"""The columns that an operator's queries must have."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend
from polyframe.data.frames import by_name
from polyframe.data.inputs import read
from polyframe.storage import Many, Maybe, Name, Whole, stored


@stored("schema", inputs=Whole(1, axis="n"), names=Maybe(Many(Name(), axis="n")))
@dataclass(frozen=True)
class Schema:
    """How many columns there are, and their names if they have any."""

    inputs: int
    names: tuple[Hashable, ...] | None

    @classmethod
    def numeric(cls, inputs: int, names: tuple[Hashable, ...] | None = None) -> "Schema":
        """The schema of columns that are all numbers."""
        return cls(inputs, names)

    def read(self, X: Any) -> tuple[Array, Backend]:
        """A query as numbers in its own library, and that library's backend."""
        return read(by_name(X, self.names), "X")
