// The cascade layer, one warp to a row. Its steps are those of polyframe.formulas.polytope.

__device__ inline real warp_sum(real value) {
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

#define EACH_INPUT for (int j = threadIdx.x; j < N; j += 32)

extern "C" __global__ void kernel(const real* __restrict__ x, const real* __restrict__ g,
                                  real* __restrict__ result, long long r) {
    const long long row = (long long)blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= r) return;
    x += row * N;
    real q = 0, total = 0;
    EACH_INPUT q += x[j] * x[j];
    q = warp_sum(q);
#if BACKWARD
    g += row * (2 * N + 1);
    result += row * N;
    real by_vertex = 0;
    EACH_INPUT by_vertex += g[1 + j] + g[1 + N + j];
    by_vertex = warp_sum(by_vertex);
    const real shared = by_total(g[0], by_vertex);
    EACH_INPUT {
        const Two m = squares(q, x[j]);
        const Two found = pulls(slope(m.first), slope(m.second), shared, g[1 + j], g[1 + N + j]);
        total += found.first;
        result[j] = found.second;
    }
    const real multiple = along(slope(q), g[0], by_vertex, warp_sum(total));
    EACH_INPUT result[j] += x[j] * multiple;
#else
    result += row * (2 * N + 1);
    EACH_INPUT {
        const Two m = squares(q, x[j]);
        total += phi(m.first) + phi(m.second);
    }
    const Two shared = common(q, phi(q), warp_sum(total));
    if (threadIdx.x == 0) result[0] = shared.first;
    EACH_INPUT {
        const Two m = squares(q, x[j]);
        const Two H = vertices(shared.second, phi(m.first), phi(m.second), x[j]);
        result[1 + j] = H.first;
        result[1 + N + j] = H.second;
    }
#endif
}
