"""Typed records of results.json, and the run directory. Nothing here imports torch."""
