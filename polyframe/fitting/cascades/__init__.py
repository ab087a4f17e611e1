"""`fit_cascade` and its trainer."""
