"""Fit every component count, apply the criteria and build the record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real

from workbench.catalog.criteria import CRITERION_LABELS, PREDICTIVE_CRITERIA
from workbench.errors import InputError, OptionError
from workbench.evaluation.provenance import describe_dataset_run
from workbench.inference.problem import Problem
from workbench.inference.refitting import validate_simulation_size
from workbench.modeling.isolation import isolate_global_state
from workbench.results.selection import LikelihoodRatioTest, SelectionRecord
from workbench.selection.cross_validation import (
    LOO_METHOD,
    compare_densities,
    compute_held_out_density,
    compute_loo_density,
    split_into_folds,
)
from workbench.selection.decision import apply_criteria, has_multiple_scored_candidates
from workbench.selection.findings import list_findings, list_warnings
from workbench.selection.information_criteria import Candidate, fit_candidate
from workbench.selection.likelihood_ratio import can_reach_level, run_sequential_tests
from workbench.utils.limits import MAX_BOOTSTRAP_REPLICATES, MAX_FOLDS
from workbench.utils.progress import ProgressCallback, track_stage
from workbench.utils.random_streams import RandomStream
from workbench.utils.validation import validate_integer


@dataclass(frozen=True)
class SelectionOptions:
    criteria: list[str]
    fold_count: int
    replicate_count: int
    alpha: float

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 1):
            raise OptionError("alpha", f"must lie between 0 and 1, such as 0.05, not {self.alpha!r}.")
        validate_integer(self.fold_count, "folds", 2, MAX_FOLDS)
        validate_integer(self.replicate_count, "replicates", 1, MAX_BOOTSTRAP_REPLICATES)
        if "lrt" in self.criteria and not can_reach_level(self.alpha, self.replicate_count):
            raise InputError(
                f"With {self.replicate_count} replicates the p-value cannot reach {self.alpha:g}. "
                "Give more --replicates."
            )


def run_selection(
    problems: Sequence[Problem], options: SelectionOptions, progress: ProgressCallback | None = None
) -> tuple[SelectionRecord, list[Candidate]]:
    """Return the record and the fits behind it. `problems` differ only in their component counts, which ascend."""
    rows = problems[0].unscaled_rows
    if "held_out" in options.criteria and rows.total < options.fold_count:
        raise InputError(f"{rows.total:.0f} rows cannot fill {options.fold_count} folds. Give fewer --folds.")
    if "lrt" in options.criteria:
        validate_simulation_size(rows)

    def map_problems[T](stage_name: str, compute: Callable[[Problem], T]) -> list[T]:
        results = []
        for problem in problems:
            with track_stage(f"{stage_name}, K = {problem.component_count}", progress):
                results.append(compute(problem))
        return results

    tests: list[LikelihoodRatioTest] = []
    with isolate_global_state():
        candidates = map_problems("fit", fit_candidate)
        if "held_out" in options.criteria:
            folds = split_into_folds(rows, options.fold_count, problems[0].create_rng(RandomStream.FOLDS))
            scores = compare_densities(map_problems("folds", lambda problem: compute_held_out_density(problem, folds)))
            for candidate, score in zip(candidates, scores, strict=True):
                candidate.record.set_held_out_score(score)
        if "loo" in options.criteria:
            densities, diagnostics = zip(*map_problems(LOO_METHOD, compute_loo_density), strict=True)
            scores = compare_densities(densities)
            for candidate, score, loo_diagnostics in zip(candidates, scores, diagnostics, strict=True):
                candidate.record.set_loo_score(score, loo_diagnostics)
        if "lrt" in options.criteria:
            tests += run_sequential_tests(candidates, options.replicate_count, options.alpha, progress)
    return _build_record(candidates, tests, options), candidates


def _build_record(
    candidates: Sequence[Candidate], tests: list[LikelihoodRatioTest], options: SelectionOptions
) -> SelectionRecord:
    problem, records = candidates[0].problem, [candidate.record for candidate in candidates]
    decision = apply_criteria(records, tests, options.criteria)
    warnings = list_warnings(records, tests, decision, options.alpha)
    if problem.options.prior and set(PREDICTIVE_CRITERIA).isdisjoint(options.criteria):
        warnings.append(
            f"--prior had no effect: only {CRITERION_LABELS['held_out']} and {CRITERION_LABELS['loo']} use it."
        )
    return SelectionRecord(
        **describe_dataset_run(
            "select",
            problem,
            criteria=options.criteria,
            folds=options.fold_count,
            replicates=options.replicate_count,
            alpha=options.alpha,
            components=[record.component_count for record in records],
        ),
        method=candidates[0].method,
        selected_counts=decision.selected_counts,
        plausible_counts=decision.plausible_counts,
        is_unanimous=len(decision.criteria_by_count) == 1 and has_multiple_scored_candidates(records, options.criteria),
        candidates=records,
        tests=tests,
        findings=list_findings(records, decision),
        warnings=warnings,
    )
