"""Newton's method on the equation step(vector) = vector, for a map that converges slowly or is costly to evaluate.

The Jacobian is taken by finite differences, so nothing but the map itself is evaluated.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from workbench.numerics.active_set import BatchState, OptimizationResult, run_active_set
from workbench.numerics.fixed_point import MAX_OPTIMALITY_GAP, MIN_INVERSE_CONVERGENCE_GAP, FixedPointMap
from workbench.utils.typing import Array

MAX_DAMPED_ITERATIONS = 450
DAMPING_FACTORS = (0.1, 1, 10)
MAX_CHORD_ITERATIONS = 30
MAX_CHORD_CONTRACTION = 0.5  # SQUAREM is faster above this ratio of successive step lengths
CHORD_RELATIVE_ROUNDING_ERROR = 1e-13  # after a Newton step, the weights sum to one only this accurately


def compute_jacobians(step: FixedPointMap, vectors: Array, run_indices: Array, scales: Array) -> Array:
    """Return the Jacobians of `step`, [runs, size, size], in units of `scales`."""
    size, magnitudes = vectors.shape[1], np.abs(vectors)
    lengths = np.maximum(1e-7 * np.minimum(scales, magnitudes + 1e-3 * scales), 1e3 * np.spacing(magnitudes))
    offsets = vectors + np.where(vectors > 2 * lengths, -lengths, lengths) - vectors  # away from a bound of 0 or 1
    inputs = vectors[:, None] + np.eye(size + 1, size) * offsets[:, None]
    outputs = step(inputs.reshape(-1, size), run_indices.repeat(size + 1))[1].reshape(inputs.shape)
    return ((outputs[:, :-1] - outputs[:, -1:]) / scales[:, None] / (offsets / scales)[..., None]).swapaxes(1, 2)


@dataclass(eq=False)
class _State(BatchState):
    next_vectors: Array
    scales: Array
    dampings: Array
    converged_step_counts: Array  # consecutive steps that met the tolerance

    def get_converged_mask(self) -> Array:
        return self.converged_step_counts >= 2


def run_damped_newton(
    step: FixedPointMap, starts: Array, scales: Array, *, record_trace: bool = False
) -> list[OptimizationResult]:
    """Follow the long, flat ridges of an overfitted mixture, on which SQUAREM needs thousands of iterations.

    `starts` and `scales` are [runs, size]. Each Newton step counts as three iterations. The trace omits the start.
    """
    run_count = len(starts)
    values, next_vectors = step(starts, np.arange(run_count))
    state = _State(starts, values, next_vectors, scales, np.full(run_count, 0.01), np.zeros(run_count))
    advance = partial(_take_damped_step, step)
    results = run_active_set(advance, state, MAX_DAMPED_ITERATIONS, iterations_per_call=3, record_trace=record_trace)
    return [replace(result, objective_trace=result.objective_trace[1:]) for result in results]


def _take_damped_step(step: FixedPointMap, state: _State) -> None:
    """Scale the plain step along each eigenvector by 1 / (|1 − λ| + damping), as in Levenberg-Marquardt.

    Three dampings are tried, two plain steps return each trial to the ridge, and the best is accepted unless lower.
    """
    vectors, values, scales, trial_count = state.vectors, state.objective_values, state.scales, len(DAMPING_FACTORS)
    jacobians = np.nan_to_num(compute_jacobians(step, vectors, state.run_indices, scales), posinf=0, neginf=0)
    eigenvalues, eigenvectors = np.linalg.eig(jacobians)
    residuals = np.nan_to_num((state.next_vectors - vectors) / scales, posinf=0, neginf=0)
    # A Jacobian with a repeated eigenvalue may lack a full set of eigenvectors.
    coefficients = np.linalg.pinv(eigenvectors) @ residuals[..., None]
    convergence_gaps, trial_dampings = np.abs(1 - eigenvalues), state.dampings[:, None] * DAMPING_FACTORS
    updates = (eigenvectors @ (coefficients / (convergence_gaps[..., None] + trial_dampings[:, None]))).real
    trials = (vectors[:, None] + updates.swapaxes(1, 2) * scales[:, None]).reshape(-1, vectors.shape[1])
    trial_run_indices = state.run_indices.repeat(trial_count)
    trials = step(step(trials, trial_run_indices)[1], trial_run_indices)[1]
    trial_values, next_trials = step(trials, trial_run_indices)
    trial_values = np.where(np.isfinite(trial_values), trial_values, -np.inf).reshape(-1, trial_count)

    noise = np.maximum(MAX_OPTIMALITY_GAP / 10, 1e-14 * np.abs(values))
    is_best = trial_values >= (trial_values.max(1) - noise)[:, None]
    best_indices = trial_count * np.arange(len(vectors)) + is_best.argmax(1)
    gains, dampings = trial_values.ravel()[best_indices] - values, trial_dampings.ravel()[best_indices]
    is_accepted = gains >= -noise
    # Only the gain of an almost undamped step measures the optimality gap.
    is_small_gain = is_accepted & (gains < 10 * noise) & (dampings <= np.maximum(convergence_gaps.min(1) / 10, 1e-8))
    state.converged_step_counts = (state.converged_step_counts + 1) * is_small_gain
    state.vectors = np.where(is_accepted[:, None], trials[best_indices], vectors)
    state.next_vectors = np.where(is_accepted[:, None], next_trials[best_indices], state.next_vectors)
    state.objective_values = values + np.where(is_accepted, gains, 0)
    state.dampings = np.where(is_accepted, np.maximum(dampings, 1e-9), 100 * state.dampings)
    state.is_done = state.get_converged_mask() | (state.dampings > 1e3)


def run_chord_newton(step: FixedPointMap, vector: Array, scales: Array, jacobian: Array | None) -> OptimizationResult:
    """Converge one run from near its fixed point with a constant, approximate `jacobian`, in units of `scales`.

    The Jacobian affects the convergence rate but not the fixed point, and None gives plain steps. The run ends
    unconverged as soon as a step fails to contract quickly.
    """
    identity = np.eye(len(vector))
    preconditioner, gap_factor = identity, MIN_INVERSE_CONVERGENCE_GAP
    if jacobian is not None and np.isfinite(jacobian).all() and np.abs(np.linalg.eigvals(jacobian)).max() < 1 - 1e-5:
        preconditioner, gap_factor = np.linalg.inv(identity - jacobian), 10

    def evaluate_step(start: Array) -> tuple[float, Array, Array]:
        (value,), (next_vector,) = step(start[None], np.zeros(1, dtype=int))
        return float(value), next_vector, preconditioner @ ((next_vector - start) / scales)

    value, next_vector, update = evaluate_step(vector)
    values, is_converged, expected_gain = [value], False, np.inf
    while not is_converged and len(values) < MAX_CHORD_ITERATIONS:
        trial = vector + update * scales
        value, next_trial, next_update = evaluate_step(trial)
        gain, noise = value - values[-1], CHORD_RELATIVE_ROUNDING_ERROR * abs(values[-1])
        contraction = np.linalg.norm(next_update) / (np.linalg.norm(update) + 1e-300)
        if not (gain >= -noise and np.isfinite(value + contraction)):
            break
        vector, next_vector, update = trial, next_trial, next_update
        values.append(value)
        if contraction > MAX_CHORD_CONTRACTION:
            break
        # The next gain is about gain × contraction², and after a Newton step that is the whole optimality gap.
        expected_gain = (gain if gain > noise else min(expected_gain, noise)) * contraction**2
        is_converged = bool(expected_gain * gap_factor < 10 * MAX_OPTIMALITY_GAP and gain < 0.01)
    # The last step is a plain one, because only that satisfies the constraints exactly.
    vector = next_vector if np.isfinite(next_vector).all() else vector
    return OptimizationResult(vector, values[-1], is_converged, False, len(values), tuple(enumerate(values)))
