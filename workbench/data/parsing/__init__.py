"""Infer the delimiter, the header and the notation of cells, and reject what is ambiguous."""
