"""Kernels, in the caller's units."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from polyframe.data.inputs import whole
from polyframe.errors import InputError
from polyframe.storage import (
    Maybe,
    Number,
    Whole,
    stored,
)


@stored(
    "kernel",
    b=Number(),
    c=Number(),
    order=Whole(1, 5),
    degree=Maybe(Whole()),
    cutoff=Maybe(Number(above=0)),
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

    Examples
    --------
    >>> import polyframe as pf
    >>> round(pf.Kernel.from_cutoff(0.001).b, 5)
    7.33054
    """

    b: float = 7.33054
    c: float = 1e6
    order: int = 2
    degree: int | None = None
    cutoff: float | None = None

    def __post_init__(self) -> None:
        for name in ("b", "c"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not math.isfinite(value):
                raise InputError(f"`{name}` is {value!r}; it must be a finite number")
            object.__setattr__(self, name, float(value))
        if self.degree is not None:
            whole(self.degree, "degree", whole(self.order, "order", 1, 5) // 2)
        elif self.order != 2:
            raise InputError(f"only Kernel.classical has order {self.order}")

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
    def classical(cls, order: int = 2, degree: int | None = None) -> "Kernel":
        """-r, r^2 ln r, r^3, -r^4 ln r or -r^5, with a tail of degree at least ``order // 2``.

        Examples
        --------
        >>> Kernel.classical(3)
        Kernel.classical(order=3, degree=1)
        """
        order = whole(order, "order", 1, 5)
        return cls(b=0.0, c=0.0, order=order, degree=order // 2 if degree is None else degree)

    def __repr__(self) -> str:
        if self.degree is not None:
            return f"Kernel.classical(order={self.order}, degree={self.degree})"
        if self.cutoff is not None:
            return f"Kernel.from_cutoff({self.cutoff!r}, exact=True)"
        return f"Kernel(b={self.b!r}, c={self.c!r})"
