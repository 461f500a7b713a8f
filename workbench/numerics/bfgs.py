"""Maximize a smooth function from a batch of starts by BFGS, with a separate line search for each run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.numerics.active_set import BatchState, OptimizationResult, run_active_set
from workbench.utils.typing import Array

# Maps the active runs' vectors, [runs, size], and their run indices to the objective values and the gradients.
type GradientFunction = Callable[[Array, Array], Sequence[Array]]

MAX_CONSTRAINED_STEP = 2.0  # in a log or logit coordinate
RELATIVE_ROUNDING_ERROR = 2e-15
SMALL_GAIN = 2e-3  # nats


@dataclass(eq=False)
class _State(BatchState):
    gradients: Array  # in whitened coordinates, like the inverse Hessians and the directions
    inverse_hessians: Array
    step_lengths: Array
    gains: Array  # of the last accepted step

    def update_directions(self, tolerance: float) -> None:
        """Compute the next search directions, and test each run for termination."""
        self.directions = (self.inverse_hessians @ self.gradients[..., None])[..., 0]
        self.expected_gains = expected_gains = (self.directions * self.gradients).sum(1)
        self.tolerances = tolerances = np.maximum(tolerance, RELATIVE_ROUNDING_ERROR * np.abs(self.objective_values))
        is_stationary = (expected_gains < tolerances) & (self.gains < tolerances) | (expected_gains < 1e-6 * tolerances)
        self.is_nonfinite = ~np.isfinite(self.objective_values + expected_gains)
        self.is_done = is_stationary | self.is_nonfinite | (self.step_lengths * expected_gains < 1e-4 * tolerances)

    def get_converged_mask(self) -> Array:
        return self.expected_gains < np.maximum(1e-7, 100 * self.tolerances)


def maximize_bfgs(
    compute_gradient: GradientFunction,
    starts: Array,
    whitening_matrix: Array,
    constrained_mask: Array,
    tolerance: float,
    max_iterations: int,
) -> list[OptimizationResult]:
    """Maximize from each of `starts`, [runs, size], until its last and its expected gain are both below `tolerance`.

    The columns of `whitening_matrix` are steps of about one standard error. `constrained_mask` marks the log and logit
    coordinates.
    """

    def advance(state: _State) -> None:
        values, directions, expected_gains = state.objective_values, state.directions, state.expected_gains
        updates = directions @ whitening_matrix.T
        max_lengths = MAX_CONSTRAINED_STEP / np.abs(updates[:, constrained_mask]).max(1, initial=1e-300)
        lengths = np.minimum(state.step_lengths, max_lengths)
        trials = state.vectors + lengths[:, None] * updates
        trial_values, raw_gradients = compute_gradient(trials, state.run_indices)
        trial_gradients, gains = raw_gradients @ whitening_matrix, trial_values - values
        # Rounding can dominate a small difference of values. The trapezoid rule on the gradients is then more accurate.
        integrated_gains = lengths * (expected_gains + (trial_gradients * directions).sum(1)) / 2
        linear_gains = lengths * expected_gains
        gains = np.where(np.abs(gains) + np.abs(integrated_gains) + linear_gains < SMALL_GAIN, integrated_gains, gains)
        is_accepted = gains >= 1e-4 * lengths * expected_gains - RELATIVE_ROUNDING_ERROR * np.abs(values)
        is_accepted &= np.isfinite(gains + raw_gradients.sum(1))
        row_mask = is_accepted[:, None]
        _update_inverse_hessians(
            state.inverse_hessians,
            np.where(row_mask, lengths[:, None] * directions, 0),
            np.where(row_mask, state.gradients - trial_gradients, 0),
        )
        # A rejected step backtracks to the maximum of the interpolating parabola.
        shrink_factors = 0.5 * linear_gains / (linear_gains - gains)
        state.step_lengths = np.where(is_accepted, 1, lengths * np.fmin(0.5, np.fmax(0.1, shrink_factors)))
        state.vectors = np.where(row_mask, trials, state.vectors)
        state.gradients = np.where(row_mask, trial_gradients, state.gradients)
        state.objective_values = np.where(is_accepted, trial_values, values)
        state.gains = np.where(is_accepted, np.abs(gains), state.gains)
        state.update_directions(tolerance)

    run_count, size = starts.shape
    values, gradients = compute_gradient(starts, np.arange(run_count))
    identities = np.tile(np.eye(size), (run_count, 1, 1))
    state = _State(
        starts, values, gradients @ whitening_matrix, identities, np.ones(run_count), np.full(run_count, np.inf)
    )
    state.update_directions(tolerance)
    return run_active_set(advance, state, max_iterations)


def _update_inverse_hessians(inverse_hessians: Array, steps: Array, gradient_changes: Array) -> None:
    """Apply the BFGS update in place. Where the curvature condition fails, double the next step instead."""
    curvatures = (steps * gradient_changes).sum(1)
    is_concave = curvatures > 1e-12 * np.sqrt((steps**2).sum(1) * (gradient_changes**2).sum(1))
    rho = np.where(is_concave, 1 / np.where(is_concave, curvatures, 1), 0)[:, None]
    products = (inverse_hessians @ gradient_changes[..., None])[..., 0]
    corrections = rho * ((1 + rho * (gradient_changes * products).sum(1, keepdims=True)) / 2 * steps - products)
    inverse_hessians += np.stack([steps, corrections], -1) @ np.stack([corrections, steps], -2)
    inverse_hessians[~is_concave & steps.any(1)] *= 2


def compute_whitening_matrix(basis: Array, information: Array, min_eigenvalue: float = 1e-9) -> Array:
    """Return a basis in which `information`, measured along the columns of `basis`, is the identity up to sign."""
    if not np.isfinite(information).all():
        return basis
    scales = np.sqrt(np.maximum(np.abs(np.diag(information)), min_eigenvalue))
    eigenvalues, eigenvectors = np.linalg.eigh(information / np.outer(scales, scales))
    # The symmetric square root does not depend on the arbitrary signs of the eigenvectors.
    return basis / scales @ (eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), min_eigenvalue))) @ eigenvectors.T
