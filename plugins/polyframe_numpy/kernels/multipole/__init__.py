"""Fused kernels for the steps of the fast multipole method."""
