"""From the results of many starts to one fit. EM, a user's update and the gradient methods all use this."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from workbench.inference.degeneracy import has_empty_component
from workbench.inference.fit import Fit, Optimum, ReasonCode, Status
from workbench.inference.local_optimizer import LocalOptimizer
from workbench.inference.optima import OBJECTIVE_TOLERANCE, find_distinct_optima, sort_finite_results
from workbench.inference.problem import Problem
from workbench.inference.ranking import OptimumRanking
from workbench.inference.reallocation import MAX_ROUNDS_PER_COMPONENT, run_reallocation
from workbench.inference.restarts import list_inequivalent_labelings, move_to_interior, reinitialize_empty_components
from workbench.inference.rounding_error import discard_inaccurate_optima
from workbench.numerics.active_set import OptimizationResult
from workbench.utils.typing import Arrays

RESTARTED_OPTIMUM_COUNT = 3


def run_multistart(optimizer: LocalOptimizer, results: Sequence[OptimizationResult], *, use_restarts: bool) -> Fit:
    """Complete a search from the `results` of its starts: restart, find the distinct optima and select the best."""
    problem = optimizer.problem
    if use_restarts:
        results = run_restarts(optimizer, results)
    ranking = OptimumRanking(optimizer, _find_accurate_optima(optimizer, results))
    if not use_restarts or problem.component_count == 1:
        return ranking.to_fit()
    for _ in range(max_round_count := MAX_ROUNDS_PER_COMPONENT * problem.component_count):
        if (best := ranking.select_best()) is None:
            return ranking.to_fit()
        refined_optimizer, results = run_reallocation(optimizer, best.parameters)
        if results:
            results = run_restarts(refined_optimizer, results)
            ranking.add_optima(refined_optimizer, _find_accurate_optima(refined_optimizer, results))
        if ranking.select_best() is best:
            return ranking.to_fit()
    reason = f"moving a component still gave a higher optimum after {max_round_count} rounds; raise --starts"
    return replace(ranking.to_fit(), status=Status.NOT_CONVERGED, reason=reason, reason_code=ReasonCode.ITERATION_LIMIT)


def run_restarts(optimizer: LocalOptimizer, initial_results: Sequence[OptimizationResult]) -> list[OptimizationResult]:
    """Restart the best results away from the boundary and under other labelings, until that no longer improves them."""
    problem = optimizer.problem
    results = list(initial_results)
    for round_index in count():  # it ends because every round must gain OBJECTIVE_TOLERANCE
        groups = _group_by_objective(results)[: 1 if round_index else RESTARTED_OPTIMUM_COUNT]
        # Each start is paired with the results that it replaces if it improves on them.
        restarts: list[tuple[Arrays, list[OptimizationResult]]] = []
        for group in groups:
            parameters = optimizer.to_parameters(group[0].vector)
            if start := reinitialize_empty_components(problem, parameters) or move_to_interior(problem, parameters):
                restarts.append((start, group))
            if group is groups[0] or problem.component_count < 5:
                labelings = list_inequivalent_labelings(problem, parameters, optimizer.has_prior)
                restarts += [(labeling, []) for labeling in labelings]
        if not restarts:
            break
        new_results = optimizer.optimize_vectors(np.array([optimizer.to_vector(start) for start, _ in restarts]))
        for (_, group), new_result in zip(restarts, new_results, strict=True):
            if not group:
                results.append(new_result)
            elif _is_improvement(problem, optimizer, new_result, group[0]):
                results = [new_result if result in group else result for result in results]
        if sort_finite_results(results)[0].objective_value < groups[0][0].objective_value + OBJECTIVE_TOLERANCE:
            break
    return results


def _find_accurate_optima(optimizer: LocalOptimizer, results: Sequence[OptimizationResult]) -> list[Optimum]:
    return discard_inaccurate_optima(optimizer, find_distinct_optima(optimizer.problem, optimizer, results))


def _group_by_objective(results: Sequence[OptimizationResult]) -> list[list[OptimizationResult]]:
    groups: list[list[OptimizationResult]] = []
    for result in sort_finite_results(results):
        if not groups or groups[-1][0].objective_value - result.objective_value > OBJECTIVE_TOLERANCE:
            groups.append([])
        groups[-1].append(result)
    return groups


def _is_improvement(
    problem: Problem, optimizer: LocalOptimizer, result: OptimizationResult, previous: OptimizationResult
) -> bool:
    gain = result.objective_value - previous.objective_value
    return not result.is_nonfinite and (
        gain > 1e-7 or (gain > -1e-6 and has_empty_component(problem, optimizer.to_parameters(previous.vector)))
    )
