"""The cascade layer in Triton. `polyframe.backend.polytope` has the formulas."""

import triton
import triton.language as tl

from polyframe_torch.radial import LN2, radial


@triton.jit
def _phi(m: tl.tensor) -> tl.tensor:
    m = tl.maximum(m, 1e-30, propagate_nan=tl.PropagateNan.ALL)
    return radial(m, 2, True, 0.0, 1e-30) * (LN2 / 2)


@triton.jit
def _slope(m: tl.tensor) -> tl.tensor:
    m = tl.maximum(m, 1e-30, propagate_nan=tl.PropagateNan.ALL)
    return radial(m, 0, True, 1 / LN2, 1e-30) * LN2


@triton.jit(do_not_specialize=["r"])
def layer(
    X: tl.tensor, G: tl.tensor, result: tl.tensor, r: tl.tensor, N: tl.constexpr, H: tl.constexpr,
    GRADIENT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """The basis, or its gradient, for r rows. H holds the numbers of `Cardinal`, flattened."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.arange(0, COLUMNS)[None, :]
    inside = (rows < r) & (j < N)
    x = tl.load(X + rows * N + j, inside, 0.0)
    q = tl.sum(x * x, 1, keep_dims=True)
    if GRADIENT:
        G += rows * (2 * N + 1)
        by_origin = tl.load(G, rows < r, 0.0)
        by_plus, by_minus = tl.load(G + 1 + j, inside, 0.0), tl.load(G + 1 + N + j, inside, 0.0)
        by_vertex = tl.sum(by_plus + by_minus, 1, keep_dims=True)
        shared = by_origin * (H[1] / (2 * N)) + by_vertex * (H[5] / (2 * N))
        plus = _slope(q + 1.0 - 2.0 * x) * (shared + by_plus * H[8] + by_minus * H[9])
        minus = _slope(q + 1.0 + 2.0 * x) * (shared + by_minus * H[8] + by_plus * H[9])
        along = tl.sum(tl.where(inside, plus + minus, 0.0), 1, keep_dims=True)
        along += _slope(q) * (by_origin * H[0] + by_vertex * H[4])
        along += 2.0 * (by_origin * H[2] + by_vertex * H[6])
        gradient = x * along - plus + minus + (by_plus - by_minus) * H[10]
        tl.store(result + rows * N + j, gradient, inside)
    else:
        phi, plus, minus = _phi(q), _phi(q + 1.0 - 2.0 * x), _phi(q + 1.0 + 2.0 * x)
        mean = tl.sum(tl.where(inside, plus + minus, 0.0), 1, keep_dims=True) * (0.5 / N)
        vertex = phi * H[4] + mean * H[5] + q * H[6] + H[7]
        result += rows * (2 * N + 1)
        tl.store(result, phi * H[0] + mean * H[1] + q * H[2] + H[3], rows < r)
        tl.store(result + 1 + j, vertex + plus * H[8] + minus * H[9] + x * H[10], inside)
        tl.store(result + 1 + N + j, vertex + minus * H[8] + plus * H[9] - x * H[10], inside)
