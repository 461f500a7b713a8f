"""Verify a hand-derived EM step, and show EM one iteration at a time."""
