"""Records to documents, and documents to files. Nothing here imports torch."""
