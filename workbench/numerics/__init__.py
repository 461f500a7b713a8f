"""Model-free NumPy algorithms: optimizers, samplers and convergence diagnostics."""
