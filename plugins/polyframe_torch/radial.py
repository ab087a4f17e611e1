"""phi in Triton."""

import math

import triton
import triton.language as tl

from polyframe.backend.radial import log2_series

# Triton's interpreter cannot run PTX, so it takes the exact forms of the approximate instructions.
_PTX = tl.constexpr(not triton.knobs.runtime.interpret)
_SERIES = tl.constexpr(log2_series(7))
LN2 = tl.constexpr(math.log(2))


@triton.jit
def _instruction(text: tl.constexpr, x: tl.tensor) -> tl.tensor:
    operands: tl.constexpr = "=d,d" if x.dtype == tl.float64 else "=f,f"
    return tl.inline_asm_elementwise(text, operands, [x], x.dtype, True, 1)


@triton.jit
def _log2(m: tl.tensor) -> tl.tensor:
    if m.dtype == tl.float32:
        result = _instruction("lg2.approx.ftz.f32 $0, $1;", m) if _PTX else tl.log2(m)
    else:
        # m = 2^e t with t near 1. The logarithm of t is a series in s = (t - 1) / (t + 1).
        bits = m.to(tl.int64, bitcast=True)
        e = ((bits >> 32).to(tl.int32) - 0x3FE6A09E) >> 20
        t = (bits - (e.to(tl.int64) << 52)).to(tl.float64, bitcast=True)
        below = t + 1.0
        rough = _instruction("rcp.approx.ftz.f64 $0, $1;", below) if _PTX else 1.0 / below
        error = 1.0 - below * rough
        s = t * rough - rough
        s += s * (error * error + error)
        square = s * s
        total = square * _SERIES[6] + _SERIES[5]
        for i in tl.static_range(5):
            total = total * square + _SERIES[4 - i]
        result = s * total + e.to(tl.float64)
    return result


@triton.jit
def radial(
    m: tl.tensor, HALVES: tl.constexpr, LOG: tl.constexpr, SHIFT: tl.constexpr, TINY: tl.constexpr
) -> tl.tensor:
    """``m^(HALVES / 2)``, times ``log2 m + SHIFT`` if LOG, for m of at least TINY."""
    if LOG:
        phi = _log2(m)
        if SHIFT != 0:
            phi += SHIFT
    elif HALVES % 2 != 0:
        phi = tl.sqrt(m)
    else:
        phi = tl.full(m.shape, 1.0, m.dtype)
    for _ in tl.static_range(HALVES // 2):
        phi *= m
    for _ in tl.static_range((1 - HALVES) // 2):
        phi /= m
    if HALVES <= 0:
        phi = tl.where(m <= TINY, 0.0, phi)
    return phi
