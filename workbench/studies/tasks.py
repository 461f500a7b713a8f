"""Split a plan into tasks, and run a task: simulate its replicates, fit them and score the fits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from workbench.errors import InputError
from workbench.inference.fit import Fit, ReasonCode, describe_error
from workbench.inference.problem import Problem
from workbench.inference.runner import fit_problems
from workbench.modeling.isolation import isolate_global_state
from workbench.studies.competitors import CompetitorResult, run_user_function
from workbench.studies.configured_method import ConfiguredMethod
from workbench.studies.outcomes import FitRecord, Outcome, Task
from workbench.studies.plan import Cell, Plan
from workbench.studies.scoring import FittedReplicate, score_draws, score_point_estimates
from workbench.studies.simulation import Replicate


def iterate_tasks(plan: Plan) -> Iterator[tuple[Task, int]]:
    """Yield each task and the number of requested replicates in it.

    The cells are interleaved, so that the cost of each, and hence the remaining time, is known early.
    """
    replicate_count, next_indices = plan.study.replicates, [0] * len(plan.cells)
    while min(next_indices) < replicate_count:
        for cell_index, cell in enumerate(plan.cells):
            if next_indices[cell_index] >= replicate_count:
                continue
            block = cell.get_block(next_indices[cell_index])
            next_indices[cell_index], indices = block.stop, range(block.start, min(block.stop, replicate_count))
            if any(method.is_batched for method in cell.methods):
                yield Task(cell_index, True, block.start), len(indices)
            if not all(method.is_batched for method in cell.methods):
                yield from ((Task(cell_index, False, index), 1) for index in indices)


class TaskRunner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._simulate_block = lru_cache(maxsize=1)(Cell.simulate_block)  # consecutive tasks share a block

    def run_task(self, task: Task) -> list[FitRecord]:
        with isolate_global_state():
            cell = self._plan.cells[task.cell_index]
            block = cell.get_block(task.first_replicate)
            indices = block if task.is_batched else [task.first_replicate]
            replicates = {index: self._simulate_block(cell, block)[index - block.start] for index in indices}

            @cache
            def create_problems(template: Problem) -> dict[int, Problem | Fit]:
                return {index: _create_problem(template, replicates[index], task.is_batched) for index in indices}

            records = []
            for method_index, method in enumerate(cell.methods):
                if method.is_batched == task.is_batched and task.method_index in (None, method_index):
                    outcomes = _evaluate_method(cell, method, create_problems(method.template_problem), replicates)
                    records += [
                        outcomes[index].to_record(method_index, index, method.pack_truth(replicate))
                        for index, replicate in replicates.items()
                    ]
            return records


def _create_problem(template: Problem, replicate: Replicate, reuse_layout: bool) -> Problem | Fit:
    """Return the replicate's problem, or a failed fit if its data is invalid, as with a constant column."""
    options = replace(template.options, seed=replicate.seed)
    try:
        return Problem(template.model, replicate.dataset, options, template, reuse_layout=reuse_layout)
    except InputError as error:
        return Fit.from_error(error)


def _evaluate_method(
    cell: Cell, method: ConfiguredMethod, problems: Mapping[int, Problem | Fit], replicates: Mapping[int, Replicate]
) -> dict[int, Outcome]:
    """Fit and score every replicate. The mappings are keyed by replicate index."""
    outcomes = {index: Outcome(failure) for index, failure in problems.items() if isinstance(failure, Fit)}
    valid_problems = {index: problem for index, problem in problems.items() if isinstance(problem, Problem)}
    if method.is_reference:
        valid_problems = {
            index: problem.with_initial_parameters(method.get_true_parameters(replicates[index]))
            for index, problem in valid_problems.items()
        }
    results = _run_method(method, list(valid_problems.values()))
    with_ranks = cell.scenario.is_truth_from_prior and method.has_true_parameters
    point_items = {}
    for (index, problem), result in zip(valid_problems.items(), results, strict=True):
        item = FittedReplicate(replicates[index], problem, result)
        if result.fit.parameters is not None:
            point_items[index] = item
        elif result.fit.draws is not None:
            [outcomes[index]] = _score_safely(lambda items: [score_draws(method, items[0], with_ranks)], [item])
        else:
            outcomes[index] = Outcome(result.fit)
    if point_items:
        point_outcomes = _score_safely(lambda items: score_point_estimates(method, items), list(point_items.values()))
        outcomes.update(zip(point_items, point_outcomes, strict=True))
    return outcomes


def _run_method(method: ConfiguredMethod, problems: Sequence[Problem]) -> list[CompetitorResult]:
    if method.function is None:
        return [CompetitorResult(fit) for fit in fit_problems(problems, str(method.competitor.source))]
    return [run_user_function(method.competitor, method.function, problem) for problem in problems]


def _score_safely(
    score: Callable[[Sequence[FittedReplicate]], list[Outcome]], items: Sequence[FittedReplicate]
) -> list[Outcome]:
    """Apply `score`, and mark only the fits that make it raise as failed.

    Otherwise one extreme estimate would stop the study at the same task in every run.
    """
    try:
        return score(items)
    except MemoryError:
        raise
    except Exception as error:
        if len(items) > 1:
            return [_score_safely(score, [item])[0] for item in items]
        return [Outcome(items[0].result.fit.with_failure(describe_error(error), ReasonCode.INTERNAL_ERROR))]
