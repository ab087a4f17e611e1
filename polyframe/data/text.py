"""Telling categories from numbers and dates that were left as text."""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

from polyframe.errors import InputError

PARSERS: dict[str, Callable[[str], Any]] = {
    "number": float,
    "boolean": lambda text: float({"true": "1", "false": "0"}.get(text.lower(), text)),
    "datetime": dt.datetime.fromisoformat,
    "time": dt.time.fromisoformat,
}
"""How text, such as a row of JSON, is read for each kind of column. Dates are in ISO 8601."""

_SAMPLE, _STRAYS = 500, 3
_FEW, _MANY, _ROWS_A_LEVEL = 12, 64, 10
"""Few levels always serve as a category, and many never. In between, each needs so many rows."""
_DIGITS = re.compile(r"\d+")
_NUMBER = re.compile(r"\W{0,3}\d[\d.,'\s]*([eE][-+]?\d+)?\W{0,3}|-?\d+[.,]\d+ ?[^\d\s]{1,4}")
_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}([ T]\d\d?:.*)?")
_TIME = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?")


def parsed(labels: list[str], rows: int, title: str) -> list[Any] | None:
    """What the distinct labels of a column of text spell, or None if they are categories.

    Digits alone are ids or zip codes. Many numbers or dates that cannot all be read without a
    guess are refused, because nearly every new row would have an unseen level.
    """
    labels = [label.strip() for label in labels]
    some = labels[:: -(-len(labels) // _SAMPLE)]
    if all(map(_DIGITS.fullmatch, some)):
        return None
    for kind, pattern in (("datetime", _DATE), ("time", _TIME), ("number", _NUMBER)):
        alike = list(filter(pattern.fullmatch, some))
        if not alike or len(some) - len(alike) > _STRAYS:
            continue
        values = []
        try:
            for label in labels:
                values.append(PARSERS[kind](label))
        except ValueError:
            codes = all(map(_DIGITS.fullmatch, alike)) and len(set(map(len, alike))) == 1
            if codes or len(alike) < min(max(_FEW, rows / _ROWS_A_LEVEL), _MANY):
                return None
            what = {"datetime": "dates", "time": "times", "number": "numbers"}[kind]
            raise InputError(
                f"{title} holds {what} as text, and {labels[len(values)]!r} cannot be read without "
                f"a guess; convert the column to {what}, with None for a missing cell, or give it "
                "a categorical type"
            ) from None
        return values
    return None
