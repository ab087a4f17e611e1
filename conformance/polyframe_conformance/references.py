"""The oracle's stored inputs and results."""

from collections import defaultdict
from importlib.resources import files
from typing import TypeAlias

import numpy as np

from polyframe.backend.arrays import Array

Reference: TypeAlias = dict[str, Array]


def references(area: str) -> dict[str, Reference]:
    """The named cases of one area."""
    cases: dict[str, Reference] = defaultdict(dict)
    with files(__package__).joinpath("references.npz").open("rb") as file, np.load(file) as stored:
        for key in stored:
            owner, case, field = key.split("/")
            if owner == area:
                cases[case][field] = stored[key]
    return dict(cases)
