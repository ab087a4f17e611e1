"""Kernels, in the caller's units."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from polyframe.data.inputs import whole
from polyframe.errors import InputError
from polyframe.storage import Maybe, Number, Whole, stored

_HIGHEST_DEGREE = 50
"""Past it, float64 cannot tell the monomials apart even in one input."""


@stored(
    "kernel",
    b=Number(),
    c=Number(),
    order=Number(),
    degree=Maybe(Whole(-1)),
    cutoff=Maybe(Number(above=0)),
    shift=Number(least=0, default=0.0),
)
@dataclass(frozen=True, kw_only=True)
class Kernel:
    """The kernel ``r^2 (ln r - b) + c``; the class methods make the other two forms.

    Parameters
    ----------
    b, c
        The defaults belong to a cutoff of 0.001, and suit distances up to 10.

    Attributes
    ----------
    order
        The power of r.
    degree
        The degree of a classical kernel's polynomial tail, which replaces `b` and `c`; else None.
    cutoff
        The frequency of an exact kernel; else None.
    shift
        The distance under which a classical kernel's random function is smooth.

    Examples
    --------
    >>> import polyframe as pf
    >>> round(pf.Kernel.from_cutoff(0.001).b, 5)
    7.33054
    """

    b: float = 7.33054
    c: float = 1e6
    order: float = 2
    degree: int | None = None
    cutoff: float | None = None
    shift: float = 0.0

    def __post_init__(self) -> None:
        for name in ("b", "c", "shift"):
            object.__setattr__(self, name, _finite(getattr(self, name), name))
        order = _finite(self.order, "order")
        object.__setattr__(self, "order", int(order) if order.is_integer() else order)
        if self.degree is None:
            if order != 2 or self.shift:
                raise InputError("only Kernel.classical has a shift, or an order other than 2")
            return
        if order >= 6:
            raise InputError(f"`order` is {self.order}; it must be below 6")
        if self.shift < 0:
            raise InputError(f"`shift` is {self.shift}; it must not be negative")
        if order <= 0 and not self.shift:
            raise InputError(
                f"a kernel of order {self.order} is infinite at distance zero; pass shift > 0"
            )
        least = max(int(order // 2), -1)
        object.__setattr__(self, "degree", whole(self.degree, "degree", least, _HIGHEST_DEGREE))

    @classmethod
    def from_cutoff(cls, omega0: float, exact: bool = False) -> "Kernel":
        """The kernel of a random function with no frequency below `omega0`.

        With `exact`, b and c stay functions of the distance; otherwise they take their values at
        distance zero, which suits data much smaller than ``1 / omega0``.

        Examples
        --------
        >>> Kernel.from_cutoff(0.5, exact=True)
        Kernel.from_cutoff(0.5, exact=True)
        """
        if not isinstance(omega0, Real) or not 1e-150 < float(omega0) < 1e150:
            raise InputError(f"`omega0` is {omega0!r}; it must be a positive, finite number")
        omega0 = float(omega0)
        b = 1 - math.log(omega0) - np.euler_gamma  # P1 (4)
        return cls(b=b, c=omega0**-2, cutoff=omega0 if exact else None)  # P1 (5)

    @classmethod
    def classical(cls, order: float = 2, degree: int | None = None, shift: float = 0.0) -> "Kernel":
        """A power of ``r^2 + shift^2``, with a polynomial tail.

        Orders 1 to 5 with no shift are -r, r^2 ln r, r^3, -r^4 ln r and -r^5.

        Parameters
        ----------
        order
            Any real number below 6. A higher one makes the function smoother at large distances.
        degree
            That of the tail: at least ``order // 2``, which is the default, or 0 if that is
            higher. A negative order also takes -1, for no tail.
        shift
            The distance under which the function is smooth. Orders of 0 or less need one.

        Examples
        --------
        >>> Kernel.classical(3)
        Kernel.classical(order=3, degree=1)
        >>> Kernel.classical(0.5, shift=2)
        Kernel.classical(order=0.5, degree=0, shift=2.0)
        """
        if degree is None:
            degree = max(int(_finite(order, "order") // 2), 0)
        return cls(b=0.0, c=0.0, order=order, degree=degree, shift=shift)

    def __repr__(self) -> str:
        if self.degree is not None:
            shift = f", shift={self.shift!r}" if self.shift else ""
            return f"Kernel.classical(order={self.order}, degree={self.degree}{shift})"
        if self.cutoff is not None:
            return f"Kernel.from_cutoff({self.cutoff!r}, exact=True)"
        return f"Kernel(b={self.b!r}, c={self.c!r})"


def _finite(value: object, name: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"`{name}` is {value!r}; it must be a finite number")
    return float(value)
