"""The public functions, one module for each command, and the classes of their results."""
