"""`fit_embedding`: neighbourhoods, one sparse problem, and the extension to new points."""
