"""Saved operators: their tags and schemas, the file, and migrations from older formats."""

from polyframe.storage.fields import (
    Either,
    Field,
    Flag,
    Floats,
    Integers,
    Labels,
    Many,
    Maybe,
    Name,
    Number,
    Row,
    Stack,
    Text,
    Whole,
    require,
)
from polyframe.storage.records import Nested, Resident, carried, stored

__all__ = [
    "Either",
    "Field",
    "Flag",
    "Floats",
    "Integers",
    "Labels",
    "Many",
    "Maybe",
    "Name",
    "Nested",
    "Number",
    "Resident",
    "Row",
    "Stack",
    "Text",
    "Whole",
    "carried",
    "require",
    "stored",
]
