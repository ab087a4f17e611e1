"""Fused kernel sums in Triton. `polyframe.backend.launch.Launcher` describes their arguments."""

import triton
import triton.language as tl

from polyframe.backend import launch

_GRADIENT, _MATRIX = tl.constexpr(launch.GRADIENT), tl.constexpr(launch.MATRIX)
_SIZES = ["r", "k"]


@triton.jit
def _locate(
    X: tl.tensor, G: tl.tensor, points: tl.tensor, weights: tl.tensor, uses: tl.tensor,
    r: tl.tensor, padded: tl.tensor, N: tl.constexpr, M: tl.constexpr, READS: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """This block's matrices, its member, the number of members, and its rows."""
    per_member = tl.cdiv(r, ROWS)
    member = (tl.program_id(0) // per_member).to(tl.int64)
    uses += 4 * member
    X += tl.load(uses) * N * r
    G += tl.load(uses + 1) * M * r
    points += tl.load(uses + 2) * (N + 3 if READS else N + 2) * padded
    weights += tl.load(uses + 3) * M * padded
    rows = tl.program_id(0) % per_member * ROWS + tl.arange(0, ROWS)
    return X, G, points, weights, member, (tl.num_programs(0) // per_member).to(tl.int64), rows


@triton.jit(do_not_specialize=_SIZES)
def narrow(
    X: tl.tensor, G: tl.tensor, points: tl.tensor, weights: tl.tensor, uses: tl.tensor,
    result: tl.tensor, r: tl.tensor, k: tl.tensor, padded: tl.tensor, span: tl.tensor,
    MODE: tl.constexpr, N: tl.constexpr, M: tl.constexpr, WIDTH: tl.constexpr, READS: tl.constexpr,
    TINY: tl.constexpr, RADIAL: tl.constexpr, SCALED: tl.constexpr,
    ROWS: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    """For few columns: each thread keeps its rows in registers, and reads one centre at a time."""
    X, G, points, weights, member, members, rows = _locate(
        X, G, points, weights, uses, r, padded, N, M, READS, ROWS
    )
    numbers: tl.tuple = ()
    for i in tl.static_range(READS):
        numbers += (tl.load(points + (N + 2) * padded + i),)
    zero = tl.zeros([ROWS], X.dtype.element_ty)
    x: tl.tuple = ()
    g: tl.tuple = ()
    totals: tl.tuple = ()
    for j in tl.static_range(N):
        x += (tl.load(X + j * r + rows, rows < r, 0.0),)
    for t in tl.static_range(M if MODE == _GRADIENT else 0):
        g += (tl.load(G + t * r + rows, rows < r, 0.0),)
    for _ in tl.static_range(WIDTH):
        totals += (zero,)
    table = points if MODE == _GRADIENT else weights
    start = tl.program_id(2) * span
    for first in range(start, tl.minimum(start + span, padded), GROUP):
        phis: tl.tuple = ()
        for p in tl.static_range(GROUP):
            squared = zero + TINY
            for j in tl.static_range(N):
                difference = x[j] - tl.load(points + j * padded + first + p)
                squared += difference * difference
            phi = RADIAL(squared, numbers)
            if MODE == _GRADIENT:
                pulled = g[0] * tl.load(weights + first + p)
                for t in tl.static_range(1, M):
                    pulled += g[t] * tl.load(weights + t * padded + first + p)
                phi *= pulled
            phis += (phi,)
        updated: tl.tuple = ()
        for t in tl.static_range(WIDTH):
            part = phis[0] * tl.load(table + t * padded + first)
            for p in tl.static_range(1, GROUP):
                part += phis[p] * tl.load(table + t * padded + first + p)
            updated += (totals[t] + part,)
        totals = updated
    result += ((tl.program_id(2) * members + member) * r + rows) * WIDTH
    for t in tl.static_range(WIDTH):
        tl.store(result + t, SCALED(totals[t], numbers), rows < r)


@triton.jit
def _slab(
    matrix: tl.tensor,
    stride: tl.tensor,
    top: tl.tensor,
    columns: tl.tensor,
    inside: tl.tensor,
    HEIGHT: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Rows ``top`` to ``top + DEPTH`` of a matrix with HEIGHT rows, and zeros past its edges."""
    j = top + tl.arange(0, DEPTH)[:, None]
    return tl.load(matrix + j * stride + columns[None, :], (j < HEIGHT) & inside, 0.0)


@triton.jit
def _product(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    # In float32, three passes through the tensor cores give the precision of one plain product.
    precision: tl.constexpr = "tf32x3" if a.dtype == tl.float32 else "ieee"
    return tl.dot(a, b, total, input_precision=precision, out_dtype=a.dtype)


@triton.jit
def _inner(
    A: tl.tensor, B: tl.tensor, r: tl.tensor, padded: tl.tensor, rows: tl.tensor, near: tl.tensor,
    total: tl.tensor, HEIGHT: tl.constexpr, DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Add the inner products of A's columns `rows` with B's columns `near`."""
    for top in range(0, HEIGHT, DEPTH):
        a = _slab(A, r, top, rows, rows[None, :] < r, HEIGHT, DEPTH)
        total = _product(a.T, _slab(B, padded, top, near, True, HEIGHT, DEPTH), total)
    return total


@triton.jit(do_not_specialize=_SIZES)
def wide(
    X: tl.tensor, G: tl.tensor, points: tl.tensor, weights: tl.tensor, uses: tl.tensor,
    result: tl.tensor, r: tl.tensor, k: tl.tensor, padded: tl.tensor, span: tl.tensor,
    MODE: tl.constexpr, N: tl.constexpr, M: tl.constexpr, WIDTH: tl.constexpr, READS: tl.constexpr,
    TINY: tl.constexpr, RADIAL: tl.constexpr, SCALED: tl.constexpr,
    ROWS: tl.constexpr, GROUP: tl.constexpr, COLUMNS: tl.constexpr, N_DEPTH: tl.constexpr,
    M_DEPTH: tl.constexpr, DIFFERENCES: tl.constexpr,
) -> None:  # fmt: skip
    """For many columns: tiles of rows by centres, with the products on the tensor cores."""
    X, G, points, weights, member, members, rows = _locate(
        X, G, points, weights, uses, r, padded, N, M, READS, ROWS
    )
    numbers: tl.tuple = ()
    for i in tl.static_range(READS):
        numbers += (tl.load(points + (N + 2) * padded + i),)
    zero = tl.zeros([ROWS, GROUP], X.dtype.element_ty)
    totals = tl.zeros([ROWS, COLUMNS], X.dtype.element_ty)
    norms = tl.zeros([ROWS], X.dtype.element_ty)
    for top in range(0, N, N_DEPTH):
        x = _slab(X, r, top, rows, rows[None, :] < r, N, N_DEPTH)
        norms += tl.sum(x * x, 0)
    table = points if MODE == _GRADIENT else weights
    left, start = tl.program_id(1) * COLUMNS, tl.program_id(2) * span
    for first in range(start, tl.minimum(start + span, padded), GROUP):
        near = first + tl.arange(0, GROUP)
        if DIFFERENCES:
            squared = zero + TINY
            for j in range(N):
                coordinate = tl.load(X + j * r + rows, rows < r, 0.0)
                difference = coordinate[:, None] - tl.load(points + j * padded + near)[None, :]
                squared += difference * difference
        else:
            squared = norms[:, None] + tl.load(points + (N + 1) * padded + near)[None, :]
            squared -= 2.0 * _inner(X, points, r, padded, rows, near, zero, N, N_DEPTH)
            squared = tl.maximum(squared, zero + TINY)
        phi = RADIAL(squared, numbers)
        if MODE == _MATRIX:
            phi = SCALED(phi, numbers)
            entries = _inner(G, weights, r, padded, rows, near, phi, M, M_DEPTH)
            inside = (rows[:, None] < r) & (near[None, :] < k)
            tl.store(result + (member * k + near[None, :]) * r + rows[:, None], entries, inside)
        else:
            if MODE == _GRADIENT:
                phi *= _inner(G, weights, r, padded, rows, near, zero, M, M_DEPTH)
            slab = _slab(table, padded, left, near, True, WIDTH, COLUMNS)
            totals = _product(phi, slab.T, totals)
    if MODE != _MATRIX:
        columns = left + tl.arange(0, COLUMNS)[None, :]
        result += ((tl.program_id(2) * members + member) * r + rows[:, None]) * WIDTH
        totals = SCALED(totals, numbers)
        tl.store(result + columns, totals, (rows[:, None] < r) & (columns < WIDTH))
