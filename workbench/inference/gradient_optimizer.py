"""Local optimization of the Pyro program by BFGS, refined with the exact Hessian."""

from dataclasses import replace
from itertools import takewhile
from typing import Self

import numpy as np

from workbench.data.rows import Rows
from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.inference.context import OptimizationContext
from workbench.inference.funnel import is_in_funnel
from workbench.inference.multistart import run_restarts
from workbench.modeling.guides import compute_delta_gradient
from workbench.numerics.active_set import OptimizationResult
from workbench.numerics.bfgs import RELATIVE_ROUNDING_ERROR, compute_whitening_matrix, maximize_bfgs
from workbench.numerics.newton import NewtonStep, refine_with_newton
from workbench.utils.typing import Array, Arrays

MAX_BATCH_ELEMENTS = 10**7  # in the inverse Hessians of one batch of starts
MAX_RESTART_COUNT = 8
MAX_INTERIOR_LOGIT = 20
PROPOSAL_TOLERANCE = 0.05  # nats
MAX_SCALE_GROWTH = 1e3  # a standard error this many times the context's may be limited by the eigenvalue floor
PROBE_GAIN = 0.01  # nats


class GradientOptimizer:
    """A `LocalOptimizer` on unconstrained vectors. `tolerance` applies to the search rows, in nats."""

    def __init__(self, context: OptimizationContext, objective: Objective, tolerance: float = 1e-8) -> None:
        self.context, self.objective, self.tolerance = context, objective, tolerance
        self.problem = problem = context.problem
        self.has_prior = objective is not Objective.LIKELIHOOD and problem.layout.has_regularizing_prior
        self.max_iterations = 300 + 10 * problem.layout.size
        self.search_density = context.get_density(problem.search_rows)
        self.full_density = context.get_density(problem.rows) if problem.is_subsampled else self.search_density

    def optimize_starts(self, starts: Array) -> list[OptimizationResult]:
        """Optimize `starts`, [starts, size], and run the restarts. A single start is the user's, and gets none."""
        results = self.optimize_vectors(starts)
        return run_restarts(self, results) if len(starts) > 1 else results

    def with_search_rows(self, rows: Rows) -> Self:
        context = replace(self.context, problem=self.problem.with_search_rows(rows))
        return type(self)(context, self.objective, self.tolerance)

    def fit_responsibilities(self, responsibilities: Array) -> Array:
        return self.context.fit_responsibilities(self.problem.search_rows, responsibilities, PROPOSAL_TOLERANCE)

    def optimize_vectors(self, starts: Array) -> list[OptimizationResult]:
        """Optimize `starts`, [starts, size], on the search rows."""
        batch_size = max(1, MAX_BATCH_ELEMENTS // starts.shape[1] ** 2)
        if len(starts) > batch_size:
            return self.optimize_vectors(starts[:batch_size]) + self.optimize_vectors(starts[batch_size:])
        density, matrix = self.search_density, self.context.whitening_matrix
        results = self._maximize(density, starts, matrix, self.tolerance)
        ranking = np.argsort([-np.nan_to_num(result.objective_value, nan=np.inf) for result in results])
        if indices := list(takewhile(lambda index: _has_low_rank_error(density, results[index]), ranking)):
            exact_results = self._maximize(density.with_rows(density.rows), starts[indices], matrix, self.tolerance)
            for index, result in zip(indices, exact_results, strict=True):
                results[index] = result
        return results

    def refine_on_full_data(self, result: OptimizationResult) -> OptimizationResult:
        densities = self.search_density, self.full_density
        refined_result = self._refine(result, *densities)
        if _has_low_rank_error(self.full_density, refined_result):
            return self._refine(result, *(density.with_rows(density.rows) for density in densities))
        return refined_result

    def compute_whitening_matrix(self, vector: Array, density: BatchedDensity | None = None) -> Array:
        """Return the matrix that whitens the information at `vector`. `density` defaults to the search density."""
        basis = self.context.whitening_matrix
        information = (density or self.search_density).compute_information(vector, self.objective, basis)
        return compute_whitening_matrix(basis, information)

    def compute_objective(self, vectors: Array) -> Array:
        # The gradient kernel is traced already, and the value kernel would need a trace of its own.
        return self.full_density.compute_gradient(vectors, self.objective)[0]

    def compute_search_objective(self, vectors: Array) -> Array:
        return self.search_density.compute_gradient(vectors, self.objective)[0]

    def compute_log_joint(self, vectors: Array, columns: Arrays) -> Array:
        if len(vectors) == 1:
            return self.problem.program.evaluate(vectors[0], columns).log_joint.numpy()[None]
        rows = Rows(columns, np.ones(len(next(iter(columns.values())))))
        return self.search_density.with_rows(rows).compute_log_joint(vectors)

    def to_parameters(self, vector: Array) -> Arrays:
        return self.problem.program.constrain_vector(vector)

    def to_vector(self, parameters: Arrays) -> Array:
        return self.problem.program.unconstrain_parameters(parameters)

    def _refine(
        self, result: OptimizationResult, search_density: BatchedDensity, full_density: BatchedDensity
    ) -> OptimizationResult:
        """Restart BFGS on the full data from the Hessian on the search rows, until the optimality gap is negligible."""
        problem, max_iteration_count = self.problem, result.iteration_count + self.max_iterations

        def compute_step(vector: Array, _: object) -> NewtonStep:
            matrix = self.compute_whitening_matrix(vector, search_density)
            (value,), (gradient,) = full_density.compute_gradient(vector[None], self.objective)
            return NewtonStep(vector, float(value), gradient, matrix)

        def should_stop(step: NewtonStep, previous_gap: float, iteration_count: int) -> bool:
            # Near the maximum, a gap that no longer shrinks is rounding error.
            is_stalled = _is_near_maximum(step) and step.optimality_gap > previous_gap / 4
            return is_stalled or step.optimality_gap < 1e-11 or iteration_count > max_iteration_count

        def finalize(step: NewtonStep) -> tuple[Array, bool]:
            if _is_near_maximum(step) and self._has_hidden_gradient(step, full_density):
                return step.vector, False
            # A Newton step gives the last digits, unless it is long and so would move along a ridge.
            if _is_near_maximum(step) and not problem.is_subsampled:
                return step.apply_if_short(problem.layout.constrained_mask, 1e-3), True
            return step.vector, _is_near_maximum(step)

        result, matrix = refine_with_newton(
            result,
            compute_step=compute_step,
            should_stop=should_stop,
            restart=lambda step: self._maximize(full_density, step.vector[None], step.whitening_matrix, 1e-12)[0],
            finalize=finalize,
            max_restart_count=MAX_RESTART_COUNT,
        )
        if self.objective is Objective.MAP and result.is_converged:
            # Pyro has the final say: the objective of AutoDelta, run eagerly, must be stationary here.
            value, gradient = compute_delta_gradient(problem.program, problem.rows, result.vector)
            is_stationary = NewtonStep(result.vector, value, gradient, matrix).optimality_gap < 1e-6
            return replace(result, objective_value=value, is_converged=is_stationary)
        return result

    def _maximize(
        self, density: BatchedDensity, starts: Array, whitening_matrix: Array, tolerance: float
    ) -> list[OptimizationResult]:
        results = maximize_bfgs(
            lambda vectors, _: density.compute_gradient(vectors, self.objective),
            starts,
            whitening_matrix,
            self.problem.layout.constrained_mask,
            tolerance,
            self.max_iterations,
        )
        return [
            replace(r, is_nonfinite=True) if self._is_prior_unbounded(r.vector, r.is_converged) else r for r in results
        ]

    def _has_hidden_gradient(self, step: NewtonStep, density: BatchedDensity) -> bool:
        """Return whether a coordinate whose scale may be far too small gains what its own derivative predicts."""
        scales, context_scales = (
            np.linalg.norm(m, axis=1) for m in (step.whitening_matrix, self.context.whitening_matrix)
        )
        growth = scales / context_scales  # 1 if the Hessian is not finite
        is_suspect = ((growth > MAX_SCALE_GROWTH) | (growth == 1)) & (np.abs(step.gradient) > 1e-100)
        if not is_suspect.any():
            return False
        offsets = np.eye(len(scales))[is_suspect] * PROBE_GAIN / step.gradient[is_suspect, None]
        gains = density.compute_gradient(step.vector + offsets, self.objective)[0] - step.objective_value
        return bool((np.abs(gains - PROBE_GAIN) < PROBE_GAIN / 2).any())

    def _is_prior_unbounded(self, vector: Array, is_converged: bool) -> bool:
        """Return whether an unbounded prior has drawn `vector` to a boundary, where only rounding stopped it."""
        if self.objective is not Objective.LIKELIHOOD and is_in_funnel(self.problem, vector, is_converged):
            return True
        if self.objective is not Objective.MAP:
            return False
        sites, evaluate = self.problem.layout.free_sites, self.problem.program.evaluate
        is_bounded = np.concatenate([np.full(site.size, site.domain == "bounded") for site in sites])
        interior = np.where(is_bounded, np.clip(vector, -MAX_INTERIOR_LOGIT, MAX_INTERIOR_LOGIT), vector)
        if np.array_equal(interior, vector):
            return False
        return bool(evaluate(vector).log_prior > evaluate(interior).log_prior + 0.01)


def _is_near_maximum(step: NewtonStep) -> bool:
    return step.optimality_gap < max(1e-7, RELATIVE_ROUNDING_ERROR * abs(step.objective_value))


def _has_low_rank_error(density: BatchedDensity, result: OptimizationResult) -> bool:
    """Detect the loss of precision of a low-rank density on a very narrow component, which BFGS then maximizes."""
    return density.decomposition is not None and not density.is_accurate_at(result.vector)
