"""`fit_domain`, and what it estimates from a sample."""

from polyframe.fitting.domains import planar as planar  # registers its tag
