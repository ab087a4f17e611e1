"""phi, the radial part of a kernel, as a function of m = r^2 + shift^2.

With h = order / 2, and j the whole number nearest to h whose m^j the polynomial tail absorbs,

    phi = (-1)^(j+1) (m^h - m^j) / (2 (h - j)),

which is ``(-1)^(j+1) m^j ln(m) / 2`` at h = j. The term m^j is there to keep phi bounded as h nears
j. From a distance of 1/4 on it is left out, for it would only add rounding error. Without a tail,
phi is ``m^h / |order|``.
"""

from functools import lru_cache
from typing import NamedTuple

from polyframe.formulas.arithmetic import LN2, Arithmetic, Number

_NEAR = 0.25
_NEGLIGIBLE = 2.0**-60
_LOWEST_FIXED_POWER = -3


class Numbers(NamedTuple):
    """The constants of `phi`: Python floats, or stand-ins if a kernel reads them as it runs."""

    factor: Number
    offset: Number
    exponent: Number = 0.0
    one: Number = 0.0
    at_zero: Number = 0.0


class Form(NamedTuple):
    """What a kernel is compiled for.

    Attributes
    ----------
    halves
        phi holds ``m**(halves / 2)``, which products and a square root make.
    fixed
        The terms of a whole order. Other orders have None, and share their kernels.
    """

    halves: int
    fixed: "Terms | None"

    @property
    def needs_log(self) -> bool:
        """Whether `phi` takes the logarithm of m."""
        return self.fixed is None or self.fixed.log != 0


class Terms(NamedTuple):
    """``m**power * (log * L + constant)``, which is phi or one of its slopes.

    L is the Box-Cox transform ``(m**excess - 1) / excess``, or ln(m) if `excess` is 0.
    """

    power: float
    log: float
    constant: float
    excess: float = 0.0

    @property
    def slope(self) -> "Terms":
        """Twice the derivative by m."""
        power, log, constant, excess = self
        if log and power == 0:
            return Terms(excess - 1, 0.0, 2 * log)
        return Terms(power - 1, 2 * (power + excess) * log, 2 * (power * constant + log), excess)

    @property
    def form(self) -> Form:
        """The part that is fixed when a kernel is compiled."""
        halves = 2 * self.power
        if halves % 1 == 0 and not self.excess and self.power >= _LOWEST_FIXED_POWER:
            return Form(round(halves), self)
        return Form(2 * min(max(round(self.power), 0), 2), None)

    def numbers(self, nats: float) -> Numbers:
        """The constants for an `Arithmetic` with these `nats`."""
        power, log, constant, excess = self
        if excess:
            offset = constant * excess / log
            at_zero = offset - 1 if power == 0 and excess > 0 else 0.0
            return Numbers(log / excess, offset, excess * nats / LN2, 1.0, at_zero)
        if log:
            return Numbers(log * nats, constant / (log * nats))
        return Numbers(constant, 0.0, (power - self.form.halves / 2) * nats / LN2)


@lru_cache(256)
def classical(order: float, degree: int = 2, derivative: int = 0) -> Terms:
    """The terms of phi beside a tail of this degree, after taking the slope so many times."""
    if derivative:
        return classical(order, degree, derivative - 1).slope
    h = order / 2
    j = max(min(round(h), degree, 2), 0)
    half_sign, excess = (-1) ** (j + 1) / 2, h - j
    if degree < 0 or abs(excess) >= _NEAR:
        return Terms(h, 0.0, half_sign / excess)
    return Terms(j, half_sign, 0.0, excess if abs(excess) > _NEGLIGIBLE else 0.0)


def phi(math: Arithmetic, form: Form, numbers: Numbers, m: Number, log: Number = None) -> Number:
    """phi over `Numbers.factor`, for a positive m. A schedule that has ``math.log(m)`` gives it."""
    if form.needs_log and log is None:
        log = math.log(m)
    if form.fixed is None:
        value = math.exp2_less(log * numbers.exponent, numbers.one) + numbers.offset
    elif form.needs_log:
        value = log + numbers.offset if numbers.offset else log
    else:
        value = math.sqrt(m) if form.halves % 2 else 1.0
    for _ in range(form.halves // 2):
        value = value * m
    if form.halves // 2 == -1:
        return value / m
    if form.halves < 0:
        reciprocal = 1.0 / m  # a division costs as much as all the rest
        for _ in range(-(form.halves // 2)):
            value = value * reciprocal
    return value


def mend_zero(
    math: Arithmetic, form: Form, numbers: Numbers, m: Number, value: Number, tiny: float
) -> Number:
    """Correct a value of `phi` where `tiny` stands in for an m of zero.

    It becomes phi's limit there. Where phi has none it becomes zero: a slope is then multiplied by
    an offset of zero.
    """
    return value if form.halves > 0 else math.where(m <= tiny, numbers.at_zero, value)
