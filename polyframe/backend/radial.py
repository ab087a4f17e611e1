"""The radial part of a kernel, as a function of the squared distance."""

import math
from dataclasses import dataclass, replace

import numpy as np

from polyframe.backend.arrays import Array, Namespace
from polyframe.formulas.arithmetic import ArrayArithmetic
from polyframe.formulas.radial import Form, Terms, classical, phi


@dataclass(frozen=True, eq=False)
class Radial:
    """phi, or one of its slopes. `polyframe.formulas.radial` defines it.

    Attributes
    ----------
    order
        Any number below 6. 1 to 5 give -r, r^2 ln r, r^3, -r^4 ln r and -r^5.
    derivative
        How often `slope` has been taken.
    cutoff
        ``(..., 1, 1)`` frequencies of the exact kernel, which adds a smooth remainder to phi.
        None for every other kernel.
    degree
        That of the polynomial tail beside phi, or -1 for none.
    shift
        phi is a function of ``r^2 + shift^2``. A number, or a ``(..., 1, 1)`` array that is not
        `tracked`, whose stack broadcasts with that of the centres.
    """

    order: float
    derivative: int = 0
    cutoff: Array | None = None
    degree: int = 2
    shift: Array | float = 0.0

    @property
    def slope(self) -> "Radial":
        """2 dphi/dm, which times ``x - c`` is the gradient. P1 (48)."""
        return replace(self, derivative=self.derivative + 1)

    @property
    def terms(self) -> Terms:
        """The coefficients of the formula."""
        return classical(float(self.order), self.degree, self.derivative)

    @property
    def form(self) -> Form:
        """What a fused kernel is compiled for."""
        return self.terms.form

    @property
    def shifts(self) -> tuple[Array, ...]:
        """The shift if it is an array, else nothing."""
        return () if isinstance(self.shift, int | float) else (self.shift,)

    @property
    def is_shifted(self) -> bool:
        """Whether any member may have a shift."""
        return bool(self.shifts or self.shift)

    @property
    def needs_differences(self) -> bool:
        """Whether phi would magnify the error of eps that inner products leave in each square."""
        return self.order < 2 or (self.order % 1 != 0 and self.order / 2 - self.derivative < 1)

    def shifted(self, xp: Namespace, squared: Array) -> Array:
        """m, given the squared distances."""
        if self.shifts:
            return squared + xp.astype(self.shift**2, squared.dtype)
        return squared + float(self.shift) ** 2 if self.shift else squared

    def __call__(self, xp: Namespace, squared: Array, *, shortcuts: bool = True) -> Array:
        """phi of each squared distance. At zero it is phi's limit, or 0 if there is none.

        Without `shortcuts`, the work does not depend on the distances, so it can be recorded.
        """
        arithmetic = ArrayArithmetic(xp)
        numbers = self.terms.numbers(arithmetic.nats)
        m = self.shifted(xp, squared)
        # The argument is replaced too: masking only the result gives NaN gradients.
        at_centre = m <= xp.finfo(m.dtype).smallest_normal
        m = arithmetic.where(at_centre, 1.0, m)
        value = phi(arithmetic, self.form, numbers, m) * numbers.factor
        if self.cutoff is not None:
            value = value + _remainder(xp, m, self.cutoff, self.derivative, shortcuts)
        return arithmetic.where(at_centre, numbers.at_zero * numbers.factor, value)


def _remainder(xp: Namespace, m: Array, cutoff: Array, derivative: int, shortcuts: bool) -> Array:
    """What P1 (3)-(5) adds to ``phi - (b + 1/2) m + c``, or a slope of it."""
    u = cutoff * xp.sqrt(m)
    sinc = xp.sin(u) / u
    if derivative == 0:
        # cos(u) - 1 is written as a square, or dividing by cutoff^2 would magnify its rounding.
        return m * (1.5 - sinc - _cin(xp, u, shortcuts) - 2 * (xp.sin(u / 2) / u) ** 2)
    if derivative == 1:
        return 2 * (1 - sinc - _cin(xp, u, shortcuts))
    return 2 * (sinc - 1) / m


def _cin(xp: Namespace, u: Array, shortcuts: bool) -> Array:
    """The integral of (1 - cos w) / w from 0 to u: a series up to 4, a continued fraction past."""
    square = xp.clip(u, max=4.0) ** 2
    series = xp.zeros_like(u)
    for j in range(16, 0, -1):
        series = square * (1 / (2 * j * math.factorial(2 * j)) - series)
    if shortcuts and not xp.any(u > 4):
        return series
    far = xp.clip(u, min=4.0)
    real, imaginary = xp.ones_like(far), far
    for j in range(48, 0, -1):  # E1(iu) = exp(-iu) / (real + i imaginary)
        ratio = j * j / (real**2 + imaginary**2)
        real, imaginary = 2 * j - 1 - ratio * real, far + ratio * imaginary
    minus_ci = (real * xp.cos(far) - imaginary * xp.sin(far)) / (real**2 + imaginary**2)
    return xp.where(u > 4, np.euler_gamma + xp.log(far) + minus_ci, series)
