"""Domain-free helpers. Nothing here imports torch."""
