"""Index arrays for thinning and padding."""

import numpy as np

from workbench.utils.typing import Array


def select_evenly_spaced(length: int, count: int) -> Array:
    """Return `count` evenly spaced indices from 0 to `length` − 1. They repeat if `count` > `length`."""
    return np.linspace(0, length - 1, count).astype(int)


def pad_indices(start: int, count: int, length: int) -> Array:
    """Return `count` consecutive indices from `start`, where `length` − 1 replaces those out of range."""
    return np.minimum(np.arange(start, start + count), length - 1)
