"""SQUAREM acceleration of a monotone fixed-point map (Varadhan and Roland, 2008), on a batch of runs."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench.numerics.active_set import BatchState, OptimizationResult, run_active_set
from workbench.numerics.fixed_point import (
    MAX_ITERATIONS,
    MAX_OPTIMALITY_GAP,
    MIN_INVERSE_CONVERGENCE_GAP,
    RELATIVE_ROUNDING_ERROR,
    FixedPointMap,
    estimate_rounding_error,
    is_invalid_start,
)
from workbench.utils.typing import Array


@dataclass(eq=False)
class _State(BatchState):
    next_vectors: Array
    scales: Array
    max_step_lengths: Array
    inverse_convergence_gaps: Array  # the largest observed estimate of 1 / (1 − convergence rate)
    converged_step_counts: Array  # consecutive cycles that met the tolerance
    rounding_errors: Array

    def get_converged_mask(self) -> Array:
        return self.converged_step_counts >= 2


def run_squarem(
    step: FixedPointMap,
    starts: Array,
    scales: Array,
    max_iterations: int = MAX_ITERATIONS,
    *,
    record_trace: bool = False,
) -> list[OptimizationResult]:
    """Iterate from `starts`, [runs, size]. Each evaluation of `step` counts as one iteration.

    `scales`, [runs, size], makes the step lengths independent of the parameters' units.
    """
    run_count = len(starts)
    values, next_vectors = step(starts, np.arange(run_count))
    state = _State(
        starts,
        values,
        next_vectors,
        scales,
        max_step_lengths=np.ones(run_count),
        inverse_convergence_gaps=np.full(run_count, MIN_INVERSE_CONVERGENCE_GAP),
        converged_step_counts=np.zeros(run_count),
        rounding_errors=np.zeros(run_count),
    )
    advance = partial(_run_cycle, step)
    return run_active_set(advance, state, max_iterations, iterations_per_call=3, record_trace=record_trace)


def _run_cycle(step: FixedPointMap, state: _State) -> None:
    """Extrapolate from two plain steps. Accept the result if, after one more step, it is no lower than a plain step."""
    vectors, values, first_vectors, scales = state.vectors, state.objective_values, state.next_vectors, state.scales
    plain_values, second_vectors = step(first_vectors, state.run_indices)
    is_nonfinite = is_invalid_start(values) | ~np.isfinite(plain_values)
    noise = np.maximum(RELATIVE_ROUNDING_ERROR * np.abs(plain_values), state.rounding_errors)
    if (is_lower := plain_values < values - noise).any():
        errors = estimate_rounding_error(step, first_vectors[is_lower], state.run_indices[is_lower], scales[is_lower])
        noise[is_lower] = state.rounding_errors[is_lower] = np.maximum(noise[is_lower], errors)

    differences = first_vectors - vectors
    second_differences = second_vectors - first_vectors - differences
    lengths = np.sqrt(np.square(differences / scales).sum(1) / np.square(second_differences / scales).sum(1))
    max_lengths = state.max_step_lengths
    alpha = np.fmax(1, np.minimum(lengths, max_lengths))[:, None]
    trial_vectors = step(vectors + alpha * (2 * differences + alpha * second_differences), state.run_indices)[1]
    trial_values, next_trial_vectors = step(trial_vectors, state.run_indices)
    is_accepted = (trial_values >= plain_values - noise) & (trial_values < np.inf)
    is_accepted &= np.isfinite(next_trial_vectors.sum(1))
    state.max_step_lengths = np.where(
        is_accepted, np.where(lengths >= max_lengths, 4 * max_lengths, max_lengths), np.maximum(1, alpha[:, 0] / 4)
    )
    state.inverse_convergence_gaps = np.fmax(state.inverse_convergence_gaps, alpha[:, 0] * is_accepted)

    new_values = np.where(is_accepted, trial_values, plain_values)
    max_plain_gains = np.maximum(MAX_OPTIMALITY_GAP / state.inverse_convergence_gaps, noise)
    is_small_gain = np.abs(plain_values - values) <= max_plain_gains
    is_small_gain &= new_values - values <= np.maximum(MAX_OPTIMALITY_GAP, noise)
    state.converged_step_counts = (state.converged_step_counts + 1) * is_small_gain
    if is_nonfinite.any():  # these runs end at their last finite iterate
        first_vectors = np.where(is_nonfinite[:, None], vectors, first_vectors)
        new_values = np.where(is_nonfinite, values, new_values)
        is_accepted &= ~is_nonfinite
    state.vectors = np.where(is_accepted[:, None], trial_vectors, first_vectors)
    state.next_vectors = np.where(is_accepted[:, None], next_trial_vectors, second_vectors)
    state.objective_values, state.is_nonfinite = new_values, is_nonfinite
    state.is_done = state.get_converged_mask() | is_nonfinite
