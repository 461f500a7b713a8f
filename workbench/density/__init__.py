"""Batched, verified evaluation of a program's density."""
