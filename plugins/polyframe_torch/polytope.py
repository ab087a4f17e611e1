"""The cascade layer in Triton. The steps in capitals are those of `polyframe.formulas.polytope`."""

import triton
import triton.language as tl


@triton.jit
def _load(
    X: tl.tensor, r: tl.tensor, N: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tuple:
    """This block's rows and columns, which of them exist, x, and q."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.arange(0, COLUMNS)[None, :]
    inside = (rows < r) & (j < N)
    x = tl.load(X + rows * N + j, inside, 0.0)
    return rows, j, inside, x, tl.sum(x * x, 1, keep_dims=True)


@triton.jit(do_not_specialize=["r"])
def basis(
    X: tl.tensor, result: tl.tensor, r: tl.tensor, N: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, SQUARES: tl.constexpr, PHI: tl.constexpr, COMMON: tl.constexpr,
    VERTICES: tl.constexpr,
) -> None:  # fmt: skip
    """The cardinal functions of r rows."""
    rows, j, inside, x, q = _load(X, r, N, ROWS, COLUMNS)
    plus, minus = SQUARES(q, x)
    plus, minus = PHI(plus), PHI(minus)
    total = tl.sum(tl.where(inside, plus + minus, 0.0), 1, keep_dims=True)
    origin, vertex = COMMON(q, PHI(q), total)
    plus, minus = VERTICES(vertex, plus, minus, x)
    result += rows * (2 * N + 1)
    tl.store(result, origin, rows < r)
    tl.store(result + 1 + j, plus, inside)
    tl.store(result + 1 + N + j, minus, inside)


@triton.jit(do_not_specialize=["r"])
def gradient(
    X: tl.tensor, G: tl.tensor, result: tl.tensor, r: tl.tensor, N: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, SQUARES: tl.constexpr, SLOPE: tl.constexpr,
    BY_TOTAL: tl.constexpr, PULLS: tl.constexpr, ALONG: tl.constexpr,
) -> None:  # fmt: skip
    """The gradient by r rows, given that by their cardinal functions."""
    rows, j, inside, x, q = _load(X, r, N, ROWS, COLUMNS)
    G += rows * (2 * N + 1)
    by_origin = tl.load(G, rows < r, 0.0)
    by_plus = tl.load(G + 1 + j, inside, 0.0)
    by_minus = tl.load(G + 1 + N + j, inside, 0.0)
    by_vertex = tl.sum(by_plus + by_minus, 1, keep_dims=True)
    plus, minus = SQUARES(q, x)
    by_total = BY_TOTAL(by_origin, by_vertex)
    pulls, steps = PULLS(SLOPE(plus), SLOPE(minus), by_total, by_plus, by_minus)
    total = tl.sum(tl.where(inside, pulls, 0.0), 1, keep_dims=True)
    along = ALONG(SLOPE(q), by_origin, by_vertex, total)
    tl.store(result + rows * N + j, x * along + steps, inside)
