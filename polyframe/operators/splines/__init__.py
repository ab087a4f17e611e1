"""Packages of polyharmonic splines: their kernels, solvers and sums."""
