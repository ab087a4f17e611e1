"""The stand-ins that a traced function computes with. Each operation records an instruction."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

INDEX = ir.IntType(64)


def _operator(integer: str, real: str = "") -> Callable[..., "Value"]:
    def apply(self: "Value", other: "Value | float") -> "Value":
        operands = [self.node, self.like(other).node]
        if isinstance(getattr(self.node.type, "element", self.node.type), ir.IntType):
            return Value(self.builder, getattr(self.builder, integer)(*operands))
        return Value(self.builder, getattr(self.builder, real)(*operands, flags=["contract"]))

    return apply


def _comparison(sign: str) -> Callable[..., "Value"]:
    def apply(self: "Value", other: "Value | float") -> "Value":
        compare = self.builder.icmp_signed if self.node.type == INDEX else self.builder.fcmp_ordered
        return Value(self.builder, compare(sign, self.node, self.like(other).node))

    return apply


class Value:
    """An index, a number, a vector or a comparison, in the code being recorded."""

    def __init__(self, builder: Any, node: Any) -> None:
        self.builder, self.node = builder, node

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__ = _operator("sub", "fsub")
    __truediv__ = _operator("", "fdiv")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __rshift__ = _operator("lshr")
    __lshift__ = _operator("shl")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")

    def like(self, other: "Value | float") -> "Value":
        """Give a Python number this value's type."""
        if isinstance(other, Value):
            return other
        kind = self.node.type
        constant = [other] * kind.count if isinstance(kind, ir.VectorType) else other
        return Value(self.builder, kind(constant))

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self * -1

    def __invert__(self) -> "Value":
        return Value(self.builder, self.builder.not_(self.node))

    def __abs__(self) -> "Value":
        return self._intrinsic("fabs")

    def choose(self, marked: "Value", unmarked: "Value") -> "Value":
        """Pick by this comparison, lane by lane if it is a vector."""
        return Value(self.builder, self.builder.select(self.node, marked.node, unmarked.node))

    def at_most(self, limit: "Value | float") -> "Value":
        """The smaller of the two."""
        return (self < limit).choose(self, self.like(limit))

    def at_least(self, limit: "Value | float") -> "Value":
        """The larger of the two."""
        return (self > limit).choose(self, self.like(limit))

    def sqrt(self) -> "Value":
        """The square root of each lane."""
        return self._intrinsic("sqrt")

    def signed_as(self, other: "Value") -> "Value":
        """Each lane's size, with the other's sign."""
        return self._intrinsic("copysign", other)

    def single(self) -> "Value":
        """A float64 number, rounded to float32."""
        return Value(self.builder, self.builder.fptrunc(self.node, ir.FloatType()))

    def double(self) -> "Value":
        """A float32 number, as float64."""
        return Value(self.builder, self.builder.fpext(self.node, ir.DoubleType()))

    def fold(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Combine all lanes into one number."""
        if (half := self.node.type.count // 2) == 0:
            return Value(self.builder, self.builder.extract_element(self.node, INDEX(0)))
        masks = (ir.VectorType(ir.IntType(32), half)([*range(i, i + half)]) for i in (0, half))
        halves = (self.builder.shuffle_vector(self.node, self.node, mask) for mask in masks)
        return combine(*(Value(self.builder, node) for node in halves)).fold(combine)

    def marks(self) -> "Value":
        """A comparison of vectors as an index, with a bit for each lane."""
        if self.node.type == INDEX:
            return self
        packed = self.builder.bitcast(self.node, ir.IntType(self.node.type.count))
        return Value(self.builder, self.builder.zext(packed, INDEX))

    def any(self) -> "Value":
        """Whether a comparison holds in any lane."""
        return self.marks() > 0

    def first(self) -> "Value":
        """The first lane in which a comparison holds."""
        return Value(self.builder, self.builder.cttz(self.marks().node, ir.IntType(1)(1)))

    def _intrinsic(self, name: str, *others: "Value") -> "Value":
        kind, nodes = self.node.type, [value.node for value in (self, *others)]
        function = self.builder.module.declare_intrinsic(
            f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}",
            fnty=ir.FunctionType(kind, [kind] * len(nodes)),
        )
        return Value(self.builder, self.builder.call(function, nodes))


class Memory:
    """Consecutive scalars or vectors. Adding an index moves the start."""

    def __init__(self, builder: Any, node: Any, kind: Any) -> None:
        self.builder, self.kind = builder, kind
        self.node = builder.bitcast(node, kind.as_pointer())

    def __add__(self, index: Value | int) -> "Memory":
        offset = index.node if isinstance(index, Value) else INDEX(index)
        return Memory(self.builder, self.builder.gep(self.node, [offset]), self.kind)

    def __getitem__(self, index: Value | int) -> Value:
        return Value(self.builder, self.builder.load((self + index).node, align=4))

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self.builder.store(value.node, (self + index).node, align=4)
