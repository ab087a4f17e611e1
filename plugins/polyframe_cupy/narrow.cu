// Kernel sums for few columns. A thread holds ROWS queries by GROUP centres in registers. All
// threads read the same centres at once, so the cache broadcasts them and nothing needs a barrier.

#define EACH_PAIR UNROLLED(i, ROWS) UNROLLED(p, GROUP)

struct alignas(16) Group { real of[GROUP]; };

// Add to the tile the inner products of the columns of `left` and `right`, or the squares of
// their differences.
template <int height, bool differences>
__device__ inline void meet(real (&tile)[ROWS][GROUP], const Block& b, const real* left,
                            const int (&rows)[ROWS], const real* right, int first) {
#pragma unroll 8
    for (int j = 0; j < height; j++) {
        const Group c = (const Group&)at(right, j, b.padded, first);
        UNROLLED(i, ROWS) {
            const real x = at(left, j, b.r, rows[i]);
            UNROLLED(p, GROUP)
                tile[i][p] += differences ? (x - c.of[p]) * (x - c.of[p]) : x * c.of[p];
        }
    }
}

__device__ inline void work(const Block& b) {
    const int top = b.top + threadIdx.x;
    const Numbers numbers(b);
    int rows[ROWS];
    UNROLLED(i, ROWS) rows[i] = min(top + i * THREADS, b.r - 1);
    real totals[ROWS][COLUMNS] = {};

    for (int first = b.start; first < b.stop; first += GROUP) {
        real phi[ROWS][GROUP], pulled[ROWS][GROUP] = {};
        EACH_PAIR phi[i][p] = TINY;
        meet<N, true>(phi, b, b.X, rows, b.points, first);
        EACH_PAIR phi[i][p] = radial(phi[i][p], numbers.of);
        if (MODE != SUM) meet<M, false>(pulled, b, b.G, rows, b.weights, first);
        if (MODE == MATRIX) {
            EACH_PAIR if (first + p < b.k)
                b.result[(long long)(first + p) * b.r + rows[i]] =
                    scaled(phi[i][p], numbers.of) + pulled[i][p];
            continue;
        }
        if (MODE == GRADIENT) EACH_PAIR phi[i][p] *= pulled[i][p];
        UNROLLED(t, COLUMNS) {
            const Group w = (const Group&)at(b.table, min(b.left + t, WIDTH - 1), b.padded, first);
            UNROLLED(i, ROWS) {
                // In float32 a group is summed apart, which slows the growth of rounding error.
                real part = SINGLE ? (real)-0.0 : totals[i][t];
                UNROLLED(p, GROUP) part += phi[i][p] * w.of[p];
                totals[i][t] = SINGLE ? totals[i][t] + part : part;
            }
        }
    }

    if (MODE == MATRIX) return;
    UNROLLED(i, ROWS) UNROLLED(t, COLUMNS) if (top + i * THREADS < b.r && b.left + t < WIDTH)
        b.result[(long long)rows[i] * WIDTH + b.left + t] = scaled(totals[i][t], numbers.of);
}
