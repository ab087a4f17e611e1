// The primitives that polyframe.formulas.listing describes, for the type `real`.

struct Two { real first, second; };

__device__ inline real where(bool condition, real chosen, real other) { return condition ? chosen : other; }

__device__ inline real at_least(real x, real limit) { return max(x, limit); }

__device__ inline real square_root(real x) { return sqrt(x); }

__device__ inline float fast_log2(float x) {
    float result;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

__device__ inline float fast_exp2(float x) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

__device__ inline double rough_reciprocal(double x) {
    double result;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(result) : "d"(x));
    return result;
}

// The constant is the high word of sqrt(1/2).
__device__ inline int octave(double x) { return (__double2hiint(x) - 0x3FE6A09E) >> 20; }

__device__ inline double within_octave(double x) {
    return __hiloint2double(__double2hiint(x) - octave(x) * (1 << 20), __double2loint(x));
}

__device__ inline double as_exponent(double x) { return __hiloint2double(__double2loint(x) << 20, 0); }
