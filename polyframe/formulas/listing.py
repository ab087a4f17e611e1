"""Writing a formula out as a function of CUDA C or Triton, for the kernels of a GPU plugin.

The generated functions call these primitives, which each plugin defines:

    where(condition, chosen, other), at_least(x, limit), square_root(x)
    fast_log2(x), fast_exp2(x)       the hardware's, in float32
    rough_reciprocal(x)              the hardware's, in float64: about 23 bits
    octave(x), within_octave(x)      e and t with x = 2^e t, and t from sqrt(1/2) to sqrt(2)
    as_exponent(x)                   see `SeriesArithmetic.as_exponent`
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from polyframe.formulas.arithmetic import Number
from polyframe.formulas.elementary import SeriesArithmetic, exp2_less_near_zero

Language: TypeAlias = Literal["c", "triton"]

_NEAR_ZERO = 0.25


class Listing:
    """The statements of one function, in order."""

    def __init__(self, language: Language) -> None:
        self.language = language
        self.statements: list[str] = []

    def spell(self, number: Number) -> str:
        """A symbol's name, or a constant."""
        if isinstance(number, Symbol):
            return number.name
        return f"(real){float(number)!r}" if self.language == "c" else repr(float(number))

    def assign(self, template: str, *operands: Number) -> "Symbol":
        """Name the value of an expression, with a pair of braces for each operand."""
        name = f"t{len(self.statements)}"
        statement = f"{name} = {template.format(*map(self.spell, operands))}"
        self.statements.append(f"const auto {statement};" if self.language == "c" else statement)
        return Symbol(self, name)

    def call(self, primitive: str, *operands: Number) -> "Symbol":
        """Name the result of a primitive."""
        return self.assign(f"{primitive}({', '.join(['{}'] * len(operands))})", *operands)


def _operator(template: str) -> Callable[["Symbol", Number], "Symbol"]:
    return lambda self, other: self.listing.assign(template, self, other)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A number in a listing. Each operation on it adds a statement."""

    listing: Listing
    name: str

    __add__ = __radd__ = _operator("{} + {}")
    __mul__ = __rmul__ = _operator("{} * {}")
    __sub__ = _operator("{} - {}")
    __rsub__ = _operator("{1} - {0}")
    __truediv__ = _operator("{} / {}")
    __rtruediv__ = _operator("{1} / {0}")
    __lt__ = _operator("{} < {}")
    __le__ = _operator("{} <= {}")
    __gt__ = _operator("{} > {}")

    def __getitem__(self, index: int) -> "Symbol":
        return Symbol(self.listing, f"{self.name}[{index}]")


class GpuArithmetic(SeriesArithmetic):
    """Functions of symbols: the hardware's own in float32, and series in float64."""

    def __init__(self, single: bool) -> None:
        super().__init__("float32" if single else "float64", reach=3 - 2 * math.sqrt(2))
        self._single = single

    def log(self, x: Symbol) -> Number:
        return x.listing.call("fast_log2", x) if self._single else super().log(x)

    def exp2_less(self, y: Symbol, one: Number) -> Number:
        if not self._single:
            return super().exp2_less(y, one)
        near = exp2_less_near_zero(y, _NEAR_ZERO, 8 * float(self.info.eps)) + (1.0 - one)
        return self.where(y * y < _NEAR_ZERO**2, near, y.listing.call("fast_exp2", y) - one)

    def reduce(self, x: Symbol) -> tuple[Symbol, Symbol]:
        """s = (t - 1) / (t + 1), by one cubic step from a rough reciprocal: division is slow."""
        t = x.listing.call("within_octave", x)
        below = t + 1.0
        rough = x.listing.call("rough_reciprocal", below)
        error = 1.0 - below * rough
        first = t * rough - rough
        return first + first * (error * error + error), x.listing.call("octave", x)

    def as_exponent(self, x: Symbol) -> Symbol:
        return x.listing.call("as_exponent", x)

    def sqrt(self, x: Symbol) -> Symbol:
        return x.listing.call("square_root", x)

    def at_least(self, x: Symbol, limit: float) -> Symbol:
        return x.listing.call("at_least", x, limit)

    def where(self, condition: Symbol, chosen: Number, other: Number) -> Symbol:
        return condition.listing.call("where", condition, chosen, other)


def write(language: Language, name: str, formula: Callable[..., Number]) -> str:
    """The source of a function that takes the formula's required parameters.

    Each is a number, except that one called ``numbers`` can be indexed. A formula gives one number
    or two; in C, two are the ``first`` and ``second`` of a ``Two``.
    """
    listing = Listing(language)
    parameters = inspect.signature(formula).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    found = formula(*(Symbol(listing, name) for name in names))
    two = isinstance(found, tuple)
    results = ", ".join(map(listing.spell, found if two else [found]))
    if language == "triton":
        head = f"def {name}({', '.join(names)}):"
        return "\n    ".join([head, *listing.statements, f"return {results}"]) + "\n"
    typed = ", ".join(f"{'const real*' if n == 'numbers' else 'real'} {n}" for n in names)
    head = f"__device__ inline {'Two' if two else 'real'} {name}({typed}) {{"
    return "\n    ".join([head, *listing.statements, f"return {{{results}}};"]) + "\n}\n"
