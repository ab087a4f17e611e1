"""Fused kernels, and the code that runs them on NumPy arrays."""
