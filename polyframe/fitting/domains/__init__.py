"""`fit_domain`, and what it estimates from a sample."""
