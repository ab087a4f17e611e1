"""The tracer, which compiles Python functions of SIMD vectors, and its building blocks."""
