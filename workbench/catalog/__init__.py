"""Names and descriptions of the built-in models, methods and selection criteria. Nothing here imports torch."""
