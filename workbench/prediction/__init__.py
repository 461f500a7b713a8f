"""Use a fit: membership probabilities, scores, simulation and the bootstrap."""
