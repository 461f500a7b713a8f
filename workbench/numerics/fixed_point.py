"""Plain iteration of a monotone fixed-point map on a batch of runs, and the stopping rule that its variants share."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from workbench.numerics.active_set import BatchState, OptimizationResult, run_active_set
from workbench.utils.typing import Array

# At a linear convergence rate λ, a gain g leaves an optimality gap of g / (1 − λ²). λ is never known exactly, so the
# gap is held to a hundredth of the documented 1e-6 nats, at the slowest observed rate or at 0.999.
MAX_OPTIMALITY_GAP = 1e-8
MIN_INVERSE_CONVERGENCE_GAP = 1e3  # 1 / (1 − λ)
RELATIVE_ROUNDING_ERROR = 1e-15
MAX_ITERATIONS = 10_000


class FixedPointMap(Protocol):
    def __call__(self, vectors: Array, run_indices: Array, /) -> tuple[Array, Array]:
        """Return the objective values at `vectors`, [runs], and the next vectors, [runs, size].

        `run_indices` gives the position of each vector's run in the initial batch.
        """


@dataclass(eq=False)
class _State(BatchState):
    next_vectors: Array
    gains: Array
    is_converged: Array

    def get_converged_mask(self) -> Array:
        return self.is_converged


def iterate_fixed_point(
    step: FixedPointMap, starts: Array, max_iterations: int = MAX_ITERATIONS, *, record_trace: bool = False
) -> list[OptimizationResult]:
    """Apply `step` to `starts`, [runs, size], until each run converges."""

    def advance(state: _State) -> None:
        values, next_vectors = step(state.next_vectors, state.run_indices)
        gains = np.abs(values - state.objective_values)
        inverse_gaps = np.maximum(MIN_INVERSE_CONVERGENCE_GAP, 1 / np.abs(1 - gains / state.gains))
        state.is_converged = (
            (gains * inverse_gaps < MAX_OPTIMALITY_GAP)
            | (gains <= RELATIVE_ROUNDING_ERROR * np.abs(values))
            | (next_vectors == state.next_vectors).all(1)
        )
        state.is_nonfinite = ~np.isfinite(values)
        state.is_done = state.is_converged | state.is_nonfinite
        state.vectors = np.where(state.is_nonfinite[:, None], state.vectors, state.next_vectors)
        state.objective_values = np.where(state.is_nonfinite, state.objective_values, values)
        state.next_vectors, state.gains = next_vectors, gains

    run_count = len(starts)
    values, next_vectors = step(starts, np.arange(run_count))
    state = _State(starts, values, next_vectors, np.full(run_count, np.inf), np.zeros(run_count, dtype=bool))
    state.is_done = state.is_nonfinite = is_invalid_start(values)
    return run_active_set(advance, state, max_iterations, record_trace=record_trace)


def is_invalid_start(objective_values: Array) -> Array:
    """Test for NaN and +∞. −∞, as from a prior density of zero, is valid because one step makes it finite."""
    return ~(objective_values < np.inf)


def estimate_rounding_error(step: FixedPointMap, vectors: Array, run_indices: Array, scales: Array) -> Array:
    """Return the rounding error of each objective value, which cancellation can raise far above 1e-15 of it.

    The second difference of a smooth function vanishes over so short a distance, so what remains is rounding error.
    """
    magnitudes = np.minimum(np.abs(vectors), np.abs(1 - vectors))  # a probability must stay inside both bounds
    lengths = 2e-8 * np.minimum(magnitudes, scales) + 2 * np.spacing(magnitudes)
    offsets = [(vectors + lengths * np.sin(phase + np.arange(vectors.shape[1]) ** 2)) - vectors for phase in (1, 2)]
    sums = [step(vectors + offset, run_indices)[0] + step(vectors - offset, run_indices)[0] for offset in offsets]
    second_differences = sums - 2 * step(vectors, run_indices)[0]
    return np.nan_to_num(2 * np.abs(second_differences).max(0), posinf=0)
