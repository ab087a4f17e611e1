// What the fused kernel sums share. polyframe.backend.launch.Launcher describes their arguments.

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// One block's matrices, its first row and column, and its span of centres.
struct Block {
    const real *X, *G, *points, *weights, *table;
    real* result;
    int r, k, padded, top, left, start, stop;
};

__device__ inline void work(const Block& block);

extern "C" __global__ void __launch_bounds__(THREADS)
kernel(const real* __restrict__ X, const real* __restrict__ G, const real* __restrict__ points,
       const real* __restrict__ weights, const long long* __restrict__ uses,
       real* __restrict__ result, int r, int k, int padded, int span) {
    const int per_member = (r + BLOCK_ROWS - 1) / BLOCK_ROWS, start = blockIdx.z * span;
    const long long member = blockIdx.x / per_member, members = gridDim.x / per_member;
    points += uses[4 * member + 2] * (N + 2 + (READS > 0)) * padded;
    weights += uses[4 * member + 3] * M * padded;
    work({X + uses[4 * member] * N * r, G + uses[4 * member + 1] * M * r, points, weights,
          MODE == GRADIENT ? points : weights,
          result + (MODE == MATRIX ? member * k * r : (blockIdx.z * members + member) * r * WIDTH),
          r, k, padded, (int)(blockIdx.x % per_member * BLOCK_ROWS), (int)(blockIdx.y * COLUMNS),
          start, min(start + span, padded)});
}

// The constants that `radial` and `scaled` take, kept in registers.
struct Numbers {
    real of[READS + 1];

    __device__ Numbers(const Block& b) {
        UNROLLED(i, READS) of[i] = b.points[(long long)(N + 2) * b.padded + i];
    }
};

// An entry of a transposed matrix.
__device__ inline const real& at(const real* matrix, int row, int stride, int column) {
    return matrix[(long long)row * stride + column];
}

__device__ inline real squared_norm(const Block& b, int row) {
    real total = 0;
    for (int j = 0; j < N; j++) total += at(b.X, j, b.r, row) * at(b.X, j, b.r, row);
    return total;
}
