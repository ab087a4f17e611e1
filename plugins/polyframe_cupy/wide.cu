// Kernel sums for many columns, on the tensor cores of compute capability 8.0 and up.
//
// A warp holds TILES tiles of 16 queries by 8 centres. With g = lane / 4 and t = lane % 4, a thread
// owns entry e of a tile, at row g + 8 (e / 2) and column 2t + e % 2. Inner indices are numbered
// like columns, so the result of one product is the left operand of the next without moving.

#define EACH_ENTRY UNROLLED(i, TILES) UNROLLED(e, 4)

// total += a b, where b holds the inner indices 2t and 2t + 1 of column g.
#if SINGLE
// Two TF32 numbers hold a float32, and three of their four products matter.
__device__ inline float high(float x) { return __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1FFF); }

__device__ inline void multiply(float (&total)[4], const float (&a)[4], const float (&b)[2]) {
    UNROLLED(pass, 3) {
        unsigned x[4], y[2];
        UNROLLED(e, 4) x[e] = __float_as_uint(pass == 0 ? a[e] - high(a[e]) : high(a[e]));
        UNROLLED(e, 2) y[e] = __float_as_uint(pass == 1 ? b[e] - high(b[e]) : high(b[e]));
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(total[0]), "+f"(total[1]), "+f"(total[2]), "+f"(total[3])
            : "r"(x[0]), "r"(x[2]), "r"(x[1]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
    }
}
#else
__device__ inline void multiply(double (&total)[4], const double (&a)[4], const double (&b)[2]) {
#if CAPABILITY >= 90
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+d"(total[0]), "+d"(total[1]), "+d"(total[2]), "+d"(total[3])
        : "d"(a[0]), "d"(a[2]), "d"(a[1]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
    UNROLLED(e, 4)
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(total[e & 2]), "+d"(total[e | 1]) : "d"(a[e]), "d"(b[e % 2]));
#endif
}
#endif

// The warp's rows of X or G, kept in registers if they fit.
template <int height>
struct Queries {
    static constexpr int steps = (height + 7) / 8;
    static constexpr bool kept = steps <= 4;
    const Block& b;
    const real* matrix;
    const int (&rows)[TILES][2];
    real held[kept ? steps : 1][TILES][4];

    __device__ Queries(const Block& b, const real* matrix, const int (&rows)[TILES][2])
        : b(b), matrix(matrix), rows(rows) {
        UNROLLED(step, kept ? steps : 0) EACH_ENTRY held[step][i][e] = read(step, i, e);
    }

    __device__ static int inner(int step, int e) { return 8 * step + threadIdx.x % 4 * 2 + e % 2; }

    __device__ real read(int step, int i, int e) const {
        return inner(step, e) < height ? at(matrix, inner(step, e), b.r, rows[i][e / 2]) : 0;
    }

    // Add to the tiles the inner products with eight columns of `right`.
    __device__ void meet(real (&tiles)[TILES][4], const real* right, int first) const {
#pragma unroll 4
        for (int step = 0; step < steps; step++) {
            real x[4], c[2];
            UNROLLED(e, 2)
                c[e] = at(right, min(inner(step, e), height - 1), b.padded, first + threadIdx.x % 32 / 4);
            UNROLLED(i, TILES) {
                UNROLLED(e, 4) x[e] = kept ? held[kept ? step : 0][i][e] : read(step, i, e);
                multiply(tiles[i], x, c);
            }
        }
    }
};

struct alignas(2 * sizeof(real)) Pair { real of[2]; };

__device__ inline void work(const Block& b) {
    const int g = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    const int top = b.top + threadIdx.x / 32 * 16 * TILES + g;
    const Numbers numbers(b);
    int rows[TILES][2];
    real norms[TILES][2], totals[COLUMNS / 8][TILES][4] = {};
    UNROLLED(i, TILES) UNROLLED(half, 2) {
        rows[i][half] = min(top + 16 * i + 8 * half, b.r - 1);
        norms[i][half] = squared_norm(b, rows[i][half]);
    }
    const Queries<N> queries(b, b.X, rows);
    const Queries<MODE == GRADIENT ? M : 1> cotangents(b, b.G, rows);

#pragma unroll 2
    for (int first = b.start; first < b.stop; first += 8) {
        real phi[TILES][4] = {}, pulled[TILES][4] = {};
        if (DIFFERENCES) {
            EACH_ENTRY phi[i][e] = TINY;
            for (int j = 0; j < N; j++) EACH_ENTRY {
                const real difference =
                    at(b.X, j, b.r, rows[i][e / 2]) - at(b.points, j, b.padded, first + column + e % 2);
                phi[i][e] += difference * difference;
            }
        } else {
            const Pair squares = (const Pair&)at(b.points, N + 1, b.padded, first + column);
            queries.meet(phi, b.points, first);
            EACH_ENTRY phi[i][e] = max(norms[i][e / 2] + squares.of[e % 2] - 2 * phi[i][e], (real)TINY);
        }
        EACH_ENTRY phi[i][e] = radial(phi[i][e], numbers.of);
        if (MODE == GRADIENT) {
            cotangents.meet(pulled, b.weights, first);
            EACH_ENTRY phi[i][e] *= pulled[i][e];
        }
        UNROLLED(t, COLUMNS / 8) {
            const Pair w = (const Pair&)at(b.table, min(b.left + 8 * t + g, WIDTH - 1), b.padded, first + column);
            UNROLLED(i, TILES) {
                // TF32 products round towards zero, so a long sum of them would drift.
                real part[4] = {};
                multiply(SINGLE ? part : totals[t][i], phi[i], w.of);
                if (SINGLE) UNROLLED(e, 4) totals[t][i][e] += part[e];
            }
        }
    }

    UNROLLED(t, COLUMNS / 8) EACH_ENTRY {
        const int row = top + 16 * i + 8 * (e / 2), output = b.left + 8 * t + column + e % 2;
        if (row < b.r && output < WIDTH)
            b.result[(long long)row * WIDTH + output] = scaled(totals[t][i][e], numbers.of);
    }
}
