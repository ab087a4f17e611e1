// Fused kernel sums. polyframe.seam.launch.Kernel describes the arguments.
// A thread holds a tile of ROWS queries by GROUP centres in registers. All threads read the same
// centres at once, so the first-level cache broadcasts them and nothing needs a barrier.

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define EACH_PAIR UNROLLED(i, ROWS) UNROLLED(p, GROUP)

struct alignas(16) Group { real of[GROUP]; };

// Add to the tile the inner products of the columns of `left` and `right`, or the squares of
// their differences.
template <int height, bool differences>
__device__ inline void meet(real (&tile)[ROWS][GROUP], const real* __restrict__ left,
                            const int (&rows)[ROWS], int r, const real* __restrict__ right,
                            int padded) {
#pragma unroll 8
    for (int j = 0; j < height; j++) {
        const Group b = *(const Group*)(right + (long long)j * padded);
        UNROLLED(i, ROWS) {
            const real a = left[(long long)j * r + rows[i]];
            UNROLLED(p, GROUP) tile[i][p] += differences ? (a - b.of[p]) * (a - b.of[p]) : a * b.of[p];
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
kernel(const real* __restrict__ X, const real* __restrict__ G, const real* __restrict__ points,
       const real* __restrict__ weights, const long long* __restrict__ uses,
       real* __restrict__ result, int r, int k, int padded, int span) {
    const int per_member = (r + ROWS * THREADS - 1) / (ROWS * THREADS);
    const long long member = blockIdx.x / per_member, members = gridDim.x / per_member;
    const int top = blockIdx.x % per_member * ROWS * THREADS + threadIdx.x;
    const int left = blockIdx.y * COLUMNS;
    X += uses[4 * member] * N * r;
    G += uses[4 * member + 1] * M * r;
    points += uses[4 * member + 2] * (N + 2) * padded;
    weights += uses[4 * member + 3] * M * padded;
    const real* table = MODE == GRADIENT ? points : weights;

    int rows[ROWS];
    real norms[ROWS] = {}, totals[ROWS][COLUMNS] = {};
    UNROLLED(i, ROWS) rows[i] = min(top + i * THREADS, r - 1);
    for (int j = 0; j < N && !DIFFERENCES; j++) UNROLLED(i, ROWS) {
        const real x = X[(long long)j * r + rows[i]];
        norms[i] += x * x;
    }

    for (int first = blockIdx.z * span; first < min((int)(blockIdx.z + 1) * span, padded); first += GROUP) {
        real phi[ROWS][GROUP], pulled[ROWS][GROUP] = {};
        const Group squares = *(const Group*)(points + (long long)(N + 1) * padded + first);
        EACH_PAIR phi[i][p] = DIFFERENCES ? (real)TINY : (norms[i] + squares.of[p]) * (real)-0.5;
        meet<N, DIFFERENCES>(phi, X, rows, r, points + first, padded);
        EACH_PAIR {
            const real squared = DIFFERENCES ? phi[i][p] : max(-2 * phi[i][p], (real)TINY);
            phi[i][p] = radial<HALVES, LOG>(squared, SHIFT);
        }
        if (MODE != SUM) meet<M, false>(pulled, G, rows, r, weights + first, padded);
        if (MODE == MATRIX) {
            EACH_PAIR if (first + p < k)
                result[(member * k + first + p) * r + rows[i]] = phi[i][p] * (real)FACTOR + pulled[i][p];
            continue;
        }
        if (MODE == GRADIENT) EACH_PAIR phi[i][p] *= pulled[i][p];
        UNROLLED(t, COLUMNS) {
            const Group b = *(const Group*)(table + (long long)min(left + t, WIDTH - 1) * padded + first);
            UNROLLED(i, ROWS) {
                // In float32 a group is summed apart, which slows the growth of rounding error.
                real part = sizeof(real) == 4 ? (real)-0.0 : totals[i][t];
                UNROLLED(p, GROUP) part += phi[i][p] * b.of[p];
                totals[i][t] = sizeof(real) == 4 ? totals[i][t] + part : part;
            }
        }
    }

    if (MODE == MATRIX) return;
    result += (blockIdx.z * members + member) * r * WIDTH + left;
    UNROLLED(i, ROWS) UNROLLED(t, COLUMNS) if (top + i * THREADS < r && left + t < WIDTH)
        result[(long long)rows[i] * WIDTH + t] = totals[i][t] * (real)FACTOR;
}
