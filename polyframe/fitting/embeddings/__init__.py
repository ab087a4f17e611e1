"""`fit_embedding`: a neighbour graph, coordinates for it, and their extension to new points."""
