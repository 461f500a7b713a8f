"""Statistics of a fit: estimates, standard errors, predictive scores, provenance and plot data."""
