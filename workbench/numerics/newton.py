"""Refine a BFGS result with the exact Hessian."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.numerics.active_set import OptimizationResult, concatenate_results
from workbench.utils.typing import Array


class NewtonStep(NamedTuple):
    """The quadratic approximation of an objective at one vector."""

    vector: Array
    objective_value: float
    gradient: Array
    whitening_matrix: Array  # whitens the exact Hessian

    @property
    def optimality_gap(self) -> float:
        """The gain that the approximation predicts, in nats."""
        return float(np.square(self.gradient @ self.whitening_matrix).sum() / 2)

    def apply_if_short(self, constrained_mask: Array, max_length: float) -> Array:
        """Return the vector after the step, or before it if a log or logit coordinate would move by `max_length`."""
        update = self.whitening_matrix @ (self.gradient @ self.whitening_matrix)
        return self.vector + update if np.abs(update[constrained_mask]).max(initial=0) < max_length else self.vector


def refine_with_newton(
    result: OptimizationResult,
    *,
    compute_step: Callable[[Array, NewtonStep | None], NewtonStep],
    should_stop: Callable[[NewtonStep, float, int], bool],
    restart: Callable[[NewtonStep], OptimizationResult],
    finalize: Callable[[NewtonStep], tuple[Array, bool]],
    max_restart_count: int,
) -> tuple[OptimizationResult, Array]:
    """Restart an optimizer from the exact Hessian until `should_stop`. Return the result and the last whitening matrix.

    `compute_step` receives a vector and the previous step. `should_stop` receives the step, the previous optimality gap
    and the total iteration count. `finalize` returns the final vector and whether it has converged.
    """
    step, previous_gap = compute_step(result.vector, None), np.inf
    for _ in range(max_restart_count):
        if should_stop(step, previous_gap, result.iteration_count):
            break
        result = concatenate_results(result, restart(step))
        if result.is_nonfinite:
            return result, step.whitening_matrix
        step, previous_gap = compute_step(result.vector, step), step.optimality_gap
    vector, is_converged = finalize(step)
    is_converged = is_converged and not result.is_nonfinite
    result = replace(result, vector=vector, objective_value=step.objective_value, is_converged=is_converged)
    return result, step.whitening_matrix
