"""The primitives that `polyframe.formulas.listing` describes, and the functions built on them."""

import hashlib
import linecache
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from polyframe.formulas.listing import write

# Triton's interpreter cannot run PTX, so it takes the exact forms of the approximate instructions.
_PTX = tl.constexpr(not triton.knobs.runtime.interpret)


def generated(formula: Callable[..., Any]) -> Any:
    """A formula as a Triton function, which a kernel takes as a constant argument."""
    # Triton tells such arguments apart by name, and reads their source through linecache.
    name = "formula_" + hashlib.sha256(write("triton", "", formula).encode()).hexdigest()[:16]
    source = write("triton", name, formula)
    file = f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    namespace = dict(globals())
    exec(compile(source, file, "exec"), namespace)
    return triton.jit(namespace[name])


@triton.jit
def _instruction(text: tl.constexpr, x: tl.tensor) -> tl.tensor:
    operands: tl.constexpr = "=d,d" if x.dtype == tl.float64 else "=f,f"
    return tl.inline_asm_elementwise(text, operands, [x], x.dtype, True, 1)


@triton.jit
def where(condition: tl.tensor, chosen: tl.tensor, other: tl.tensor) -> tl.tensor:
    return tl.where(condition, chosen, other)


@triton.jit
def at_least(x: tl.tensor, limit: tl.constexpr) -> tl.tensor:
    return tl.maximum(x, limit, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def square_root(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


@triton.jit
def fast_log2(x: tl.tensor) -> tl.tensor:
    return _instruction("lg2.approx.ftz.f32 $0, $1;", x) if _PTX else tl.log2(x)


@triton.jit
def fast_exp2(x: tl.tensor) -> tl.tensor:
    return _instruction("ex2.approx.ftz.f32 $0, $1;", x) if _PTX else tl.exp2(x)


@triton.jit
def rough_reciprocal(x: tl.tensor) -> tl.tensor:
    if _PTX:
        result = _instruction("rcp.approx.ftz.f64 $0, $1;", x)
    else:
        result = (1.0 / x).to(tl.float32).to(tl.float64)
    return result


@triton.jit
def octave(x: tl.tensor) -> tl.tensor:
    high = (x.to(tl.int64, bitcast=True) >> 32).to(tl.int32)
    return (high - 0x3FE6A09E) >> 20  # the high word of sqrt(1/2)


@triton.jit
def within_octave(x: tl.tensor) -> tl.tensor:
    bits = x.to(tl.int64, bitcast=True) - (octave(x).to(tl.int64) << 52)
    return bits.to(tl.float64, bitcast=True)


@triton.jit
def as_exponent(x: tl.tensor) -> tl.tensor:
    return (x.to(tl.int64, bitcast=True) << 52).to(tl.float64, bitcast=True)
