"""`em`, `em-map` and `hard-em`: EM with each model's hand-written E-step and M-step."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from workbench.inference.em.batching import PaddedRowBatch
from workbench.inference.em.closed_form import ClosedFormEM, get_unavailable_reason
from workbench.inference.em.driver import CHECK_HINT, EMStep, find_objective_decrease, measure_objective_decrease
from workbench.inference.em.optimizer import EMOptimizer
from workbench.inference.fit import Fit, ReasonCode, Status
from workbench.inference.problem import Problem
from workbench.numerics.active_set import OptimizationResult, concatenate_results
from workbench.numerics.fixed_point_newton import compute_jacobians, run_chord_newton
from workbench.utils.typing import Array, Arrays

SINGLE_RUN_INDICES = np.zeros(1, dtype=int)


def fit_problem(problem: Problem, with_prior: bool = False, hard: bool = False) -> Fit:
    return fit_problems([problem], with_prior, hard)[0]


def fit_problems(problems: Sequence[Problem], with_prior: bool = False, hard: bool = False) -> list[Fit]:
    """Fit problems that share a model and options, with all their starts in one batch."""
    if reason := get_unavailable_reason(problems[0], with_prior):
        return [Fit(Status.SKIPPED, reason, ReasonCode.UNAVAILABLE)] * len(problems)
    em = ClosedFormEM(problems, with_prior, hard)
    optimizers = [_ClosedFormOptimizer(em, index) for index in range(len(problems))]
    starts, dataset_indices = em.compute_starts()
    uses_full_data = problems[0].options.max_iter is not None
    if uses_full_data and len(problems) == 1:
        step = optimizers[0].full_step
    else:
        datasets = [problem.rows if uses_full_data else problem.search_rows for problem in problems]
        step = em.create_step(PaddedRowBatch.from_datasets(datasets), dataset_indices)
    scales = np.stack([optimizer.scales for optimizer in optimizers])[dataset_indices]
    results = optimizers[0].run_step(step, starts, scales)
    return [
        optimizer.complete_search([results[index] for index in np.flatnonzero(dataset_indices == dataset_index)])
        for dataset_index, optimizer in enumerate(optimizers)
    ]


class _ClosedFormOptimizer(EMOptimizer):
    """The optimizer of one of the problems of `em`."""

    def __init__(self, em: ClosedFormEM, dataset_index: int) -> None:
        super().__init__(em.problems[dataset_index], em.with_prior, hard=em.hard, record_trace=len(em.problems) == 1)
        self.em, self.dataset_index = em, dataset_index

    @property
    def search_step(self) -> EMStep:
        return self.em.create_step(self.problem.search_rows, self.dataset_index)

    @cached_property
    def full_step(self) -> EMStep:
        batch = PaddedRowBatch.from_datasets([self.problem.rows])
        # EM makes so few passes over the full data that compiling never pays off, so `auto` does not compile.
        if self.problem.options.compile == "always":
            from workbench.inference.em.compiled import compile_e_step

            batch = batch._replace(compiled_e_step=compile_e_step(self.em, self.problem.rows))
        return self.em.create_step(batch, self.dataset_index)

    def fit_responsibilities(self, responsibilities: Array) -> Array:
        batch = PaddedRowBatch.from_datasets([self.problem.search_rows])
        return self.em.fit_responsibilities(responsibilities, np.full(len(responsibilities), self.dataset_index), batch)

    def refine_on_full_data(self, result: OptimizationResult) -> OptimizationResult:
        problem, scales = self.problem, self.scales
        if not problem.is_subsampled or problem.options.max_iter is not None:
            return result
        if result.is_converged and not self.em.hard:
            jacobian = None
            if len(scales) * len(problem.search_rows) < 6 * len(problem.rows):  # cheaper than six full passes
                (jacobian,) = compute_jacobians(self.search_step, result.vector[None], SINGLE_RUN_INDICES, scales[None])
            result = run_chord_newton(self.full_step, result.vector, scales, jacobian)
            if result.is_converged:
                return result
        else:
            result = replace(result, iteration_count=0, objective_trace=())
        return concatenate_results(result, self.run_step(self.full_step, result.vector[None])[0])

    def compute_objective(self, vectors: Array) -> Array:
        return self.full_step(vectors, np.arange(len(vectors)))[0]

    def compute_log_joint(self, vectors: Array, columns: Arrays) -> Array:
        return self.em.compute_batch_log_joint(vectors, columns)

    def complete_search(self, results: Sequence[OptimizationResult]) -> Fit:
        """Also test monotonicity, which only a step with incorrect formulas can violate."""
        problem, fit = self.problem, super().complete_search(results)
        values = [value for _, value in fit.objective_trace]
        if fit.parameters is None or find_objective_decrease(values) is None:
            return fit
        if measure_objective_decrease(self.full_step, values, self.to_vector(fit.parameters), self.scales) is None:
            return fit
        reason = f"the hand-written step lowered its own objective; {CHECK_HINT}"
        if problem.options.fix and "fixed" not in problem.model.hooks["m_step"].argument_names:
            reason = (
                "m_step() takes no `fixed`, so under --fix it updated the rest as if the fixed values had moved too"
            )
        return fit.with_failure(reason, ReasonCode.OBJECTIVE_DECREASE)
