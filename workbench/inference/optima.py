"""Reduce the results of many starts to the distinct optima."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.data.rows import Rows
from workbench.inference.degeneracy import EMPTY_COMPONENT, find_degeneracy, has_empty_component
from workbench.inference.fit import Degeneracy, Optimum
from workbench.inference.funnel import describe_funnel, is_in_funnel
from workbench.inference.hyperparameters import get_hyperparameter_names
from workbench.inference.local_optimizer import LocalOptimizer
from workbench.inference.problem import Problem
from workbench.inference.restarts import move_to_interior
from workbench.numerics.active_set import OptimizationResult, stack_vectors

OBJECTIVE_TOLERANCE = 1e-3
ROW_LOG_LIKELIHOOD_TOLERANCE = 0.05
MAX_REFINED_COUNT = 4  # non-degenerate optima that are refined on the full data
MAX_REPRESENTATIVE_TRIALS = 12


def sort_finite_results(results: Sequence[OptimizationResult]) -> list[OptimizationResult]:
    """Return the results that ended at a finite step, by decreasing objective value."""
    return sorted((result for result in results if not result.is_nonfinite), key=lambda result: -result.objective_value)


def group_results(
    problem: Problem, optimizer: LocalOptimizer, results: Sequence[OptimizationResult]
) -> list[list[OptimizationResult]]:
    """Group the results by optimum, best first. Non-finite results form one last group.

    Results belong to one optimum if they give each row the same likelihood, which does not depend on the labeling.
    """
    finite_results = sort_finite_results(results)
    groups = [finite_results] if len(finite_results) == 1 else []
    if len(finite_results) > 1:
        log_joint = optimizer.compute_log_joint(stack_vectors(finite_results), problem.alignment_density.rows.columns)
        log_likelihoods = problem.program.latent_structure.compute_posterior(log_joint).log_likelihoods
        values = np.array([result.objective_value for result in finite_results])
        is_ungrouped = np.ones(len(finite_results), dtype=bool)
        while is_ungrouped.any():
            best_index = is_ungrouped.argmax()
            is_member = is_ungrouped & (values[best_index] - values < OBJECTIVE_TOLERANCE)
            is_member &= np.abs(log_likelihoods - log_likelihoods[best_index]).max(1) < ROW_LOG_LIKELIHOOD_TOLERANCE
            is_member[best_index] = True
            groups.append([finite_results[index] for index in np.flatnonzero(is_member)])
            is_ungrouped &= ~is_member
    nonfinite_results = [result for result in results if result.is_nonfinite]
    return [*groups, nonfinite_results] if nonfinite_results else groups


def find_distinct_optima(
    problem: Problem, optimizer: LocalOptimizer, results: Sequence[OptimizationResult]
) -> list[Optimum]:
    """Return the optima among `results` on the search rows. Those that could be best are refined on the full data."""
    selector = _CandidateSelector(problem, optimizer)
    candidates = [selector.select_representative(group) for group in group_results(problem, optimizer, results)]
    if problem.is_subsampled:
        selector.transfer_to_full_data(candidates)
    selector.refine_best(candidates)

    # Refinement can take several candidates to the same optimum.
    optima, candidate_by_result = [], {candidate.result: candidate for candidate in candidates}
    for group in group_results(problem, optimizer, list(candidate_by_result)):
        members = [candidate_by_result[result] for result in group]
        best = min(members, key=lambda item: (item.is_degenerate, not item.is_refined, not item.result.is_converged))
        optimum = Optimum(
            optimizer.to_parameters(best.result.vector),
            best.result.objective_value,
            sum(member.start_count for member in members) / len(results),
            best.result.is_converged,
            best.result.iteration_count,
            best.result.objective_trace,
            best.degeneracy,
        )
        optima.append(optimum)
    return optima


@dataclass
class _Candidate:
    """The representative of the starts that reached one optimum on the search rows."""

    result: OptimizationResult
    degeneracy: Degeneracy | None
    start_count: int
    is_refined: bool = False

    @property
    def is_degenerate(self) -> bool:
        return self.degeneracy is not None


@dataclass(frozen=True)
class _CandidateSelector:
    problem: Problem
    optimizer: LocalOptimizer

    def select_representative(self, group: list[OptimizationResult]) -> _Candidate:
        """Prefer a converged result without an empty component.

        On a ridge only some results have an empty component, and among non-finite results a collapse is more specific.
        """
        ranked_results = sorted(group, key=lambda result: not result.is_converged)
        for result in ranked_results[:MAX_REPRESENTATIVE_TRIALS]:
            if (degeneracy := self._find_degeneracy(result, self.problem.search_rows)) != EMPTY_COMPONENT:
                return _Candidate(result, degeneracy, len(group))
        return _Candidate(ranked_results[0], EMPTY_COMPONENT, len(group))

    def transfer_to_full_data(self, candidates: list[_Candidate]) -> None:
        """Move the candidates off the boundary, and replace their objective values with those on the full data."""
        problem, optimizer = self.problem, self.optimizer
        # The data can hold an outcome that the subsample lacks, and no optimizer can leave a probability of 0.
        for candidate in candidates:
            if not (candidate.is_degenerate or problem.initial_parameters) and problem.options.max_iter is None:
                parameters = optimizer.to_parameters(candidate.result.vector)
                if interior := move_to_interior(problem, parameters, step_size=1 / len(problem.search_rows)):
                    candidate.result = replace(candidate.result, vector=optimizer.to_vector(interior))
        if len(candidates) > 1:
            values = optimizer.compute_objective(stack_vectors(candidate.result for candidate in candidates))
            for candidate, value in zip(candidates, np.nan_to_num(values, nan=-np.inf), strict=True):
                candidate.result = replace(candidate.result, objective_value=value)

    def refine_best(self, candidates: list[_Candidate]) -> None:
        """Refine the candidates that could be best, and mark the others as unconverged where that is in doubt."""
        problem, is_subsampled = self.problem, self.problem.is_subsampled
        # This approximates the subsampling error, so a candidate further behind cannot be best on the full data.
        margin = 1 + (problem.layout.size * len(problem.rows) / len(problem.search_rows) if is_subsampled else 0)
        best_value, valid_count = -np.inf, 0
        ranked_candidates = sorted(candidates, key=lambda item: (item.is_degenerate, -item.result.objective_value))
        # Refinement can reveal a collapse, so degenerate results count only toward a second, larger limit.
        for candidate in ranked_candidates[: 2 * MAX_REFINED_COUNT]:
            is_excluded = candidate.is_degenerate and (not is_subsampled or best_value > -np.inf)
            if (
                valid_count == MAX_REFINED_COUNT
                or is_excluded
                or candidate.result.objective_value < best_value - margin
            ):
                break
            self._refine(candidate)
            if not candidate.is_degenerate:
                best_value, valid_count = max(best_value, candidate.result.objective_value), valid_count + 1
        for candidate in candidates:
            value = candidate.result.objective_value
            if not (candidate.is_refined or candidate.is_degenerate) and (is_subsampled or not value < best_value):
                candidate.result = replace(candidate.result, is_converged=False)
                if value > best_value:
                    candidate.degeneracy = self._find_degeneracy(candidate.result, problem.search_rows)

    def _refine(self, candidate: _Candidate) -> None:
        problem = self.problem
        result = self.optimizer.refine_on_full_data(candidate.result)
        if result is not candidate.result:
            degeneracy = self._find_degeneracy(result, problem.search_rows)
            has_no_gain = not problem.is_subsampled and result.objective_value < candidate.result.objective_value + 1e-7
            # Discard a refinement that only moved along a ridge until a component was empty.
            if not (has_no_gain and degeneracy == EMPTY_COMPONENT and not candidate.is_degenerate):
                candidate.result, candidate.degeneracy = result, degeneracy
        if candidate.is_degenerate and problem.is_subsampled:
            candidate.degeneracy = self._find_degeneracy(candidate.result, problem.rows)
        candidate.is_refined = True

    def _find_degeneracy(self, result: OptimizationResult, rows: Rows) -> Degeneracy | None:
        problem, optimizer = self.problem, self.optimizer
        if result.is_nonfinite and optimizer.has_prior and get_hyperparameter_names(problem):
            vector = problem.program.unconstrain_parameters(optimizer.to_parameters(result.vector))
            if is_in_funnel(problem, vector, is_converged=False):
                return describe_funnel(problem)
        degeneracy = find_degeneracy(
            problem,
            lambda columns: optimizer.compute_log_joint(result.vector[None], columns)[0],
            rows,
            has_prior=optimizer.has_prior,
            is_nonfinite=result.is_nonfinite,
            is_stalled=not result.is_converged and problem.options.max_iter is None,
        )
        if degeneracy is None and has_empty_component(problem, optimizer.to_parameters(result.vector)):
            return EMPTY_COMPONENT
        return degeneracy
