"""Fitting a spline to rows that stay in Dask's blocks.

The workers replace the rows by their means in small cells of space, and the usual fit runs on
those. `fit` is the procedure, `windows` samples every length scale, `averaging` is one pass over
the rows, and `grid` and `anchors` are the two ways to divide space.
"""
