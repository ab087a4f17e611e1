"""The functions that a formula may use beside Python's operators."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

Number: TypeAlias = Any
"""An array, a Python float, or a stand-in for a number in generated code."""

LN2 = math.log(2)


class Arithmetic(Protocol):
    """Elementwise functions of one kind of `Number`."""

    @property
    def nats(self) -> float:
        """What turns `log` into the natural logarithm."""

    def log(self, x: Number) -> Number:
        """The logarithm of a positive, normal x, in whichever base is cheapest."""

    def exp2_less(self, y: Number, one: Number) -> Number:
        """``2**y - one``, where `one` is 0 or 1. It keeps its precision for y near 0."""

    def sqrt(self, x: Number) -> Number:
        """The square root."""

    def at_least(self, x: Number, limit: float) -> Number:
        """The larger of the two. What becomes of a NaN is left open."""

    def where(self, condition: Number, chosen: Number, other: Number) -> Number:
        """Pick by a comparison. `chosen` may be a Python float."""


@dataclass(frozen=True)
class ArrayArithmetic:
    """The `Arithmetic` of an array API namespace, whose own functions are differentiable."""

    xp: Any
    nats = 1.0

    def log(self, x: Number) -> Number:
        return self.xp.log(x)

    def exp2_less(self, y: Number, one: float) -> Number:
        return self.xp.expm1(y * LN2) if one else self.xp.exp(y * LN2)

    def sqrt(self, x: Number) -> Number:
        return self.xp.sqrt(x)

    def at_least(self, x: Number, limit: float) -> Number:
        return self.where(x < limit, limit, x)

    def where(self, condition: Number, chosen: float, other: Number) -> Number:
        return self.xp.where(condition, self.xp.full_like(other, chosen), other)
