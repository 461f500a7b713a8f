"""Verify a fast density at the answer, and fall back to a slower one where it is inaccurate."""

from collections.abc import Callable

from workbench.density.batched import BatchedDensity
from workbench.utils.typing import Array


def run_with_verified_density[T](
    density: BatchedDensity, run: Callable[[BatchedDensity], tuple[T, Array]], *, packed: bool = False
) -> T:
    """Return the result of `run` on the first of `density` and its fallbacks that is accurate.

    `run` returns its result and the vectors, [..., size], at which to verify the density.
    """
    while True:
        result, vectors = run(density)
        if density.is_accurate_at(vectors, packed=packed) or density.fallback is None:
            return result
        density = density.fallback


def select_verified_density(density: BatchedDensity, vectors: Array, *, packed: bool = False) -> BatchedDensity:
    """Return the first of `density` and its fallbacks that is accurate at `vectors`."""
    return run_with_verified_density(density, lambda candidate: (candidate, vectors), packed=packed)
