// Stacked matrix products for CUDA graphs, in which CuPy refuses to call cuBLAS.
//
// A block of SIDE x SIDE threads makes TILE x TILE of one member's (r, m) result. Each operand
// comes with its strides, in elements, between members, rows and columns.

constexpr int EACH = TILE / SIDE;

// Copy a tile to shared memory, with zeros past the edges. Neighbouring threads read along
// whichever axis is consecutive in memory.
__device__ inline void stage(real (&tile)[TILE][TILE + 1], const real* matrix, long long down,
                             long long across, int top, int left, int rows, int columns) {
    for (int slow = threadIdx.y; slow < TILE; slow += SIDE)
        for (int fast = threadIdx.x; fast < TILE; fast += SIDE) {
            const int i = across == 1 ? slow : fast, j = across == 1 ? fast : slow;
            const bool inside = top + i < rows && left + j < columns;
            tile[i][j] = inside ? matrix[(top + i) * down + (left + j) * across] : 0;
        }
}

extern "C" __global__ void __launch_bounds__(SIDE * SIDE)
kernel(const real* __restrict__ a, const real* __restrict__ b, real* __restrict__ result,
       long long a_member, long long a_down, long long a_across,
       long long b_member, long long b_down, long long b_across,
       long long r, long long k, long long m) {
    __shared__ real first[TILE][TILE + 1], second[TILE][TILE + 1];
    const int per_member = (r + TILE - 1) / TILE;
    const long long member = blockIdx.x / per_member;
    const int top = blockIdx.x % per_member * TILE, left = blockIdx.y * TILE;
    real totals[EACH][EACH] = {};
    for (int start = 0; start < k; start += TILE) {
        stage(first, a + member * a_member, a_down, a_across, top, start, r, k);
        stage(second, b + member * b_member, b_down, b_across, start, left, k, m);
        __syncthreads();
#pragma unroll
        for (int p = 0; p < TILE; p++)
            for (int i = 0; i < EACH; i++)
                for (int j = 0; j < EACH; j++)
                    totals[i][j] += first[threadIdx.y + i * SIDE][p] * second[p][threadIdx.x + j * SIDE];
        __syncthreads();
    }
    for (int i = 0; i < EACH; i++)
        for (int j = 0; j < EACH; j++) {
            const int row = top + threadIdx.y + i * SIDE, column = left + threadIdx.x + j * SIDE;
            if (row < r && column < m) result[(member * r + row) * m + column] = totals[i][j];
        }
}
