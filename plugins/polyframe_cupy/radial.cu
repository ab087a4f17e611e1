// phi, for the type `real`. sources.py defines the names in capitals.

__device__ inline float fast_log2(float m) {
    float result;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(m));
    return result;
}

// m = 2^e t with t near 1. The logarithm of t is a series in s = (t - 1) / (t + 1).
__device__ inline double fast_log2(double m) {
    const double series[] = {SERIES};
    const int high = __double2hiint(m), e = (high - 0x3FE6A09E) >> 20;
    const double t = __hiloint2double(high - e * (1 << 20), __double2loint(m)), below = t + 1;
    double rough;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(below));
    const double error = 1 - below * rough, first = t * rough - rough;
    const double s = first + first * (error * error + error), square = s * s;
    double total = series[6];
#pragma unroll
    for (int i = 5; i >= 0; i--) total = total * square + series[i];
    return s * total + e;
}

// m^(halves / 2), times log2 m + shift if `logarithm`, for m of at least TINY.
template <int halves, bool logarithm>
__device__ inline real radial(real m, real shift) {
    real phi = logarithm ? fast_log2(m) : halves % 2 ? sqrt(m) : 1;
    if (shift != 0) phi += shift;
#pragma unroll
    for (int i = 2; i <= halves; i += 2) phi *= m;
#pragma unroll
    for (int i = 0; i > halves; i -= 2) phi /= m;
    return halves <= 0 && m <= (real)TINY ? 0 : phi;
}
