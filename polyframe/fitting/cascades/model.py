"""A trained ensemble of cascades, in the caller's units."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from polyframe.backend.arrays import Array
from polyframe.backend.profiles import look_up
from polyframe.errors import InputError
from polyframe.fitting.cascades.encoding import Knots, Squashing
from polyframe.fitting.cascades.losses import softmax
from polyframe.fitting.cascades.report import CascadeReport
from polyframe.fitting.model import MODEL, Model
from polyframe.operators.cascades.cascade import Cascade
from polyframe.storage import (
    Floats,
    Labels,
    Maybe,
    Nested,
    require,
    stored,
)


@stored(
    "cascade-model",
    **MODEL,
    operator=Nested(Cascade, "m"),
    squashing=Nested(Squashing, "n"),
    knots=Maybe(Nested(Knots, "n p K")),
    heights=Maybe(Floats("members channels p K")),
    scale=Floats("1 m|1", least=0),
    offset=Floats("1 m|1"),
    report=Nested(CascadeReport, host=True),
    classes=Maybe(Labels("m"), host=True),
)
class CascadeModel(Model):
    """Squashed inputs and their profiles, a stack of cascades, a link, and the mean of the stack.

    `heights` is ``(members, channels, p, K + 1)``, the profiles at their `knots`. The outputs of
    a classifier, once scaled, are the logarithms of its odds.
    """

    def __init__(
        self,
        operator: Cascade,
        *,
        squashing: Squashing,
        knots: Knots | None,
        heights: Array | None,
        scale: Array,
        offset: Array,
        classes: Array | None,
        **parts: Any,
    ) -> None:
        super().__init__(operator, **parts)
        self._squashing, self._knots, self._heights = squashing, knots, heights
        self._scale, self._offset, self._classes = scale, offset, classes

    def __check__(self) -> None:
        require(len(self._operator.stack) == 1, "a model needs one stack of cascades")
        require((self._knots is None) == (self._heights is None), "profiles lack knots or heights")
        spare = self._operator.inputs - self.inputs
        require(spare >= 0, "the cascades take too few inputs")
        if self._heights is not None:
            members, channels, profiles, _ = self._heights.shape
            fitting = (members, channels * profiles) == (self._members, spare)
            require(fitting, "the profiles do not suit the cascades")

    @property
    def classes(self) -> Array | None:
        return None if self._classes is None else self._classes.copy()

    @property
    def _members(self) -> int:
        return self._operator.stack[0]

    @cached_property
    def block_width(self) -> int:
        return self._members * (self._operator.inputs + 128)

    def block_std(self, X: Array) -> Array:
        if self._members == 1:
            raise InputError("`std` is the spread of an ensemble; fit with `members` above 1")
        xp = self._backend.xp
        return xp.astype(xp.std(self._each(X), axis=-3, correction=1), X.dtype)

    def block_interval(self, X: Array, coverage: float) -> Array:
        raise InputError("this cascade holds no estimate of its noise, so it has no interval")

    def _enter(self, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The ``(..., members, r, inputs)`` that the cascades take, and the map of G back to X."""
        xp, knots, n = self._backend.xp, self._knots, self.inputs
        dtype = X.dtype if self._operator.single else xp.float64
        X = xp.astype(X, xp.float64, copy=False)[..., None, :, :]
        X = xp.where(xp.isinf(X), xp.full_like(X, np.nan), X)
        Z = self._squashing(xp, X)
        if knots is None or self._heights is None:
            spare = (*Z.shape[:-1], self._operator.inputs - n)
            Z = xp.concat([Z, xp.zeros(spare, dtype=Z.dtype, device=Z.device)], axis=-1)
            return xp.astype(Z, dtype), lambda G: G[..., :n] * self._squashing.slope(xp, X)
        knot, share, slope = (array.mT for array in knots.locate(xp, Z))
        low, rise, _ = look_up(xp, self._heights, knot)
        *stack, channels, p, r = low.shape
        found = xp.reshape(low + rise * share[..., None, :, :], (*stack, channels * p, r))
        columns = xp.concat([xp.broadcast_to(Z.mT, (*stack, n, r)), found], axis=-2)

        def pull_back(G: Array) -> Array:
            G = xp.astype(G, xp.float64)
            by_height = xp.reshape(G.mT[..., n:, :], (*G.shape[:-2], channels, p, r))
            by_column = (xp.sum(by_height * rise, axis=-3) * slope).mT
            chosen = knots.columns[:, None] == xp.arange(n, device=Z.device)
            by_input = G[..., :n] + by_column @ xp.astype(chosen, G.dtype)
            return by_input * self._squashing.slope(xp, X)

        return xp.astype(columns, dtype, copy=False).mT, pull_back

    def _each(self, X: Array) -> Array:
        """Each member's float64 prediction."""
        return self._leave(self._operator.block_values(self._enter(X)[0]))

    def _leave(self, Y: Array) -> Array:
        Y = Y * self._scale + self._offset
        return Y if self._classes is None else softmax(self._backend.xp, Y)

    def block_values(self, X: Array) -> Array:
        xp = self._backend.xp
        return xp.astype(xp.sum(self._each(X), axis=-3) / self._members, X.dtype)

    def block_vjp(self, X: Array, G: Array) -> Array:
        return self._pull_back(X)(G)

    def block_jacobian(self, X: Array) -> Array:
        return self._by_output(X, self._pull_back(X))

    def _pull_back(self, X: Array) -> Callable[[Array], Array]:
        xp, (Z, by_input) = self._backend.xp, self._enter(X)
        Y, through_cascades = self._operator.block_linearised(Z)
        chances = self._leave(Y)

        def pull_back(G: Array) -> Array:
            G = xp.astype(G, xp.float64)[..., None, :, :]
            if self._classes is not None:
                G = chances * (G - xp.sum(G * chances, axis=-1, keepdims=True))
            G = xp.astype(xp.ones_like(Y) * self._scale * G, Z.dtype)
            return xp.astype(xp.mean(by_input(through_cascades(G)), axis=-3), X.dtype)

        return pull_back
