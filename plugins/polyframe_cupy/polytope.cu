// The cascade layer, one warp to a row. polyframe.backend.polytope has the formulas.

constexpr double LN2 = 0.6931471805599453;

__device__ inline real warp_sum(real value) {
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

__device__ inline real phi(real m) { return radial<2, true>(max(m, (real)TINY), 0) * (real)(LN2 / 2); }

__device__ inline real slope(real m) { return radial<0, true>(max(m, (real)TINY), 1 / LN2) * (real)LN2; }

#define EACH_INPUT for (int j = threadIdx.x; j < N; j += 32)

extern "C" __global__ void kernel(const real* __restrict__ x, const real* __restrict__ g,
                                  real* __restrict__ result, long long r) {
    const real h[] = {CARDINAL};
    const long long row = (long long)blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= r) return;
    x += row * N;
    real q = 0, sum = 0;
    EACH_INPUT q += x[j] * x[j];
    q = warp_sum(q);
    if (BACKWARD) {
        g += row * (2 * N + 1);
        result += row * N;
        real by_vertex = 0;
        EACH_INPUT by_vertex += g[1 + j] + g[1 + N + j];
        by_vertex = warp_sum(by_vertex);
        const real shared = (g[0] * h[1] + by_vertex * h[5]) * (real)(0.5 / N);
        EACH_INPUT {
            const real by_plus = g[1 + j], by_minus = g[1 + N + j];
            const real plus = slope(q + 1 - 2 * x[j]) * (shared + by_plus * h[8] + by_minus * h[9]);
            const real minus = slope(q + 1 + 2 * x[j]) * (shared + by_minus * h[8] + by_plus * h[9]);
            sum += plus + minus;
            result[j] = minus - plus + (by_plus - by_minus) * h[10];
        }
        const real along = warp_sum(sum) + slope(q) * (g[0] * h[0] + by_vertex * h[4])
                           + 2 * (g[0] * h[2] + by_vertex * h[6]);
        EACH_INPUT result[j] += x[j] * along;
    } else {
        result += row * (2 * N + 1);
        EACH_INPUT sum += phi(q + 1 - 2 * x[j]) + phi(q + 1 + 2 * x[j]);
        const real mean = warp_sum(sum) * (real)(0.5 / N);
        const real vertex = phi(q) * h[4] + mean * h[5] + q * h[6] + h[7];
        if (threadIdx.x == 0) result[0] = phi(q) * h[0] + mean * h[1] + q * h[2] + h[3];
        EACH_INPUT {
            const real plus = phi(q + 1 - 2 * x[j]), minus = phi(q + 1 + 2 * x[j]);
            result[1 + j] = vertex + plus * h[8] + minus * h[9] + x[j] * h[10];
            result[1 + N + j] = vertex + minus * h[8] + plus * h[9] - x[j] * h[10];
        }
    }
}
