"""Seeded accuracy suites: `python -m benchmarks.accuracy.optima` and `python -m benchmarks.accuracy.posterior`."""
