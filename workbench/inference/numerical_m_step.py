"""The M-step computed from the Pyro program alone, by maximizing Q numerically."""

import numpy as np

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.inference.hyperparameters import get_hyperparameter_mask
from workbench.inference.problem import Problem
from workbench.numerics.active_set import OptimizationResult
from workbench.numerics.bfgs import compute_whitening_matrix, maximize_bfgs
from workbench.numerics.newton import NewtonStep, refine_with_newton
from workbench.utils.typing import Array

MAX_BFGS_ITERATIONS = 40
MAX_RESTART_COUNT = 29
# The prior dominates a coordinate beyond either limit.
MAX_PRIOR_INFORMATION_RATIO = 4  # relative to the likelihood's information
MAX_PRIOR_SHIFT = 5  # standard errors
NEGLIGIBLE_PRIOR_WEIGHT = 1e-100


def compute_prior_whitening_matrix(problem: Problem) -> Array:
    """Return steps that are small relative to the prior's scale. They follow the data's unit where the prior does."""
    layout, matrix = problem.layout, np.eye(problem.layout.size)
    for site in layout.free_sites:
        if site.prior_covariance_root is not None:
            matrix[layout.slices[site.name], layout.slices[site.name]] = site.prior_covariance_root / 10
    return matrix / np.sqrt(problem.rows.total)


def maximize_expected_objective(
    problem: Problem,
    density: BatchedDensity,
    responsibilities: Array,
    objective: Objective,
    start_vector: Array,
    tolerance: float = 1e-16,
    *,
    prior_weight: float = 1.0,
    is_frozen: Array | None = None,
) -> tuple[OptimizationResult, Array]:
    """Maximize Q for `responsibilities`, [components, rows]. Return the result and the whitening matrix there.

    `prior_weight` multiplies the prior's term. The sites whose coordinates `is_frozen` marks keep their start values.
    """
    is_free = np.ones(len(start_vector), dtype=bool) if is_frozen is None else ~is_frozen
    responsibilities = responsibilities / prior_weight
    prior_matrix, constrained_mask = compute_prior_whitening_matrix(problem), problem.layout.constrained_mask

    def compute_gradient(vectors: Array, _: object = None) -> list[Array]:
        values, gradients = density.compute_expected_gradient(vectors, objective, responsibilities[None])
        return [prior_weight * values, prior_weight * np.where(is_free, gradients, 0)]

    def maximize(vector: Array, matrix: Array) -> OptimizationResult:
        bfgs_tolerance = max(tolerance, 1e-9)
        return maximize_bfgs(
            compute_gradient, vector[None], matrix, constrained_mask, bfgs_tolerance, MAX_BFGS_ITERATIONS
        )[0]

    def compute_step(vector: Array, previous_step: NewtonStep | None) -> NewtonStep:
        basis = previous_step.whitening_matrix if previous_step else prior_matrix
        information = prior_weight * density.compute_information(vector, objective, basis, responsibilities)
        matrix = compute_whitening_matrix(basis, np.where(np.outer(is_free, is_free), information, np.eye(len(basis))))
        (value,), (gradient,) = compute_gradient(vector[None])
        return NewtonStep(vector, float(value), gradient, matrix)

    def apply_step(step: NewtonStep) -> Array:
        # Objective values lose resolution long before gradients do, so the last digits come from a Newton step.
        return step.apply_if_short(constrained_mask, 2) if step.optimality_gap < 1e-6 else step.vector

    return refine_with_newton(
        maximize(start_vector, prior_matrix),
        compute_step=compute_step,
        should_stop=lambda step, *_: not step.optimality_gap > max(tolerance, 1e-12),
        restart=lambda step: maximize(apply_step(step), step.whitening_matrix),
        finalize=lambda step: (apply_step(step), step.optimality_gap < max(tolerance, 1e-8)),
        max_restart_count=MAX_RESTART_COUNT,
    )


def fit_pooled_model(
    problem: Problem, density: BatchedDensity, responsibilities: Array, tolerance: float, prior_weight: float = 1.0
) -> tuple[Array, Array]:
    """Return a plausible unconstrained vector and its whitening matrix, by one M-step from the prior median.

    `responsibilities`, [components, rows], should give every component part of every row. Hyperparameters stay at
    their prior medians, because similar components would drive the scale of a hierarchical prior to 0.
    """
    start = problem.program.unconstrain_parameters(problem.program.prior_medians)
    is_frozen = get_hyperparameter_mask(problem)
    result, matrix = maximize_expected_objective(
        problem,
        density,
        responsibilities,
        Objective.POSTERIOR,
        start,
        tolerance,
        prior_weight=prior_weight,
        is_frozen=is_frozen,
    )
    # The rows do not inform a hyperparameter, so its steps do not shrink with their number.
    return result.vector, matrix * np.where(is_frozen, np.sqrt(problem.rows.total), 1)


def compute_prior_dominance(
    problem: Problem,
    density: BatchedDensity,
    responsibilities: Array,
    vector: Array,
    scales: Array,
    prior_weight: float,
) -> float:
    """Return the factor by which the weighted prior exceeds its limits at `vector`, in the worst coordinate.

    `scales`, [size], are the approximate standard errors there.
    """
    # Scaling the responsibilities isolates either term of Q, with the kernels that are traced already.
    basis, objective = np.diag(scales), Objective.POSTERIOR
    no_rows, only_rows = 0 * responsibilities, responsibilities / NEGLIGIBLE_PRIOR_WEIGHT
    prior_gradient = prior_weight * density.compute_expected_gradient(vector[None], objective, no_rows[None])[1][0]
    prior_information, row_information = (
        np.abs(weight * density.compute_information(vector, objective, basis, scaled).diagonal())
        for weight, scaled in [(prior_weight, no_rows), (NEGLIGIBLE_PRIOR_WEIGHT, only_rows)]
    )
    is_informed = ~get_hyperparameter_mask(problem) & (row_information > 1e-40 * prior_information)
    ratios = prior_information[is_informed] / row_information[is_informed]
    shifts = np.abs(prior_gradient * scales)[is_informed] / np.sqrt(row_information[is_informed])
    return float(np.fmax(ratios / MAX_PRIOR_INFORMATION_RATIO, shifts / MAX_PRIOR_SHIFT).max(initial=0))
