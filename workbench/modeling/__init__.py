"""Load a model file and run its program eagerly under Pyro."""
