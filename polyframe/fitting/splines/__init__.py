"""`fit_spline`: merging points, choosing scales and smoothing, and the methods for large data."""
