"""The NumPy backend's steps of the fast multipole method, on the memory of CPU tensors."""

from dataclasses import replace

import torch

from polyframe import Backend
from polyframe.backend.arrays import Array, HostArray
from polyframe.backend.choice import host
from polyframe.backend.multipole.boxes import Boxes, Neighbours
from polyframe.backend.multipole.steps import Steps
from polyframe.backend.multipole.translations import Translation
from polyframe.backend.radial import Radial


class BorrowedSteps(Steps):
    """See `Steps`."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._tuned, self._host = host().multipole_steps(), backend.to_numpy

    def pair_cost(self, radial: Radial) -> float:
        return (
            super().pair_cost(radial)
            if radial.cutoff is not None
            else self._tuned.pair_cost(radial)
        )

    def moments(self, centres: Array, weights: Array, boxes: Boxes, size: int) -> Array:
        found = self._tuned.moments(self._host(centres), self._host(weights), boxes, size)
        return torch.from_numpy(found)

    def translate(
        self,
        expansions: Array,
        table: HostArray,
        translation: Translation,
        total: Array | None = None,
    ) -> Array:
        total = None if total is None else self._host(total)
        found = self._tuned.translate(self._host(expansions), table, translation, total)
        return torch.from_numpy(found)

    def evaluate(
        self,
        polynomials: Array,
        size: int,
        numbers: HostArray,
        boxes: Boxes,
        X: Array,
        derivative: int,
        total: Array,
    ) -> Array:
        polynomials, X, total = map(self._host, (polynomials, X, total))
        found = self._tuned.evaluate(polynomials, size, numbers, boxes, X, derivative, total)
        return torch.from_numpy(found)

    def near(
        self,
        radial: Radial,
        power: int,
        centres: Array,
        weights: Array,
        X: Array,
        neighbours: Neighbours,
    ) -> Array:
        if radial.cutoff is not None:
            return super().near(radial, power, centres, weights, X, neighbours)
        if radial.shifts:
            radial = replace(radial, shift=self._host(radial.shift))
        centres, weights, X = map(self._host, (centres, weights, X))
        return torch.from_numpy(self._tuned.near(radial, power, centres, weights, X, neighbours))
