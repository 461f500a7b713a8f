"""Select the data and the starts on which an update is compared with the reference step, and derive the verdict."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.density.kernels import Objective
from workbench.derivation.verification.ascent import AscentViolation, find_ascent_violation
from workbench.derivation.verification.counterexample import build_violation_record, select_counterexample
from workbench.derivation.verification.diagnosis import diagnose_update
from workbench.derivation.verification.extreme_values import compare_at_extreme_values
from workbench.derivation.verification.numerical_guards import discard_guard_effects
from workbench.derivation.verification.reference import CheckReference
from workbench.derivation.verification.starts import fit_true_components, generate_starts
from workbench.derivation.verification.step_comparison import (
    StepComparison,
    compare_step,
    list_faulty_names,
)
from workbench.derivation.verification.synthetic_data import (
    MINIMAL_DATA,
    OVERLAPPING_DATA,
    SEPARATED_DATA,
    SMALL_SCALE_DATA,
    STANDARD_SPECS,
    TINY_SCALE_DATA,
    UNIT_SCALE_DATA,
    SyntheticProblemFactory,
)
from workbench.derivation.verification.updates import Update
from workbench.derivation.verification.user_data import sample_user_data
from workbench.errors import InputError
from workbench.inference.problem import Problem
from workbench.results.check import CheckFinding, CheckRecord, CheckVerdict, ErrorPattern, FaultLocation
from workbench.utils.random_streams import RandomStream

START_SCALES = (0.25, 0.5, 0.8)
# With more free parameters a reference step takes a second or more, so each data set gets one start.
MAX_MULTISTART_PARAMETERS = 100


@dataclass(frozen=True)
class UpdateVerifier:
    update: Update
    factory: SyntheticProblemFactory
    objective: Objective

    def verify_update(self, user_problem: Problem | None, provenance: Mapping[str, Any]) -> CheckRecord:
        """Test the update on the user's data, or on synthetic data if `user_problem` is None. Call inside isolation."""
        verifier, domain_description = self._select_domain()
        record = verifier._verify_update(user_problem, provenance)
        if domain_description and not user_problem:
            record.notes.append(
                f"The formula in pyro.factor does not show its support. The step was tried on {domain_description} "
                "only, because it gives no valid result on others."
            )
        return record

    def _select_domain(self) -> tuple[UpdateVerifier, str | None]:
        """Restrict the synthetic data to the widest range that the update accepts, if the program shows none."""
        if self.factory.model.interface.has_known_supports or self._accepts_domain():
            return self, None
        for description, factory in self.factory.iterate_restricted_factories():
            if (verifier := replace(self, factory=factory))._accepts_domain():
                return verifier, description
        return self, None

    def _accepts_domain(self) -> bool:
        try:
            problems = self.factory.create_problems((TINY_SCALE_DATA, UNIT_SCALE_DATA, *STANDARD_SPECS))
        except InputError:
            return False
        comparisons = self._compare_steps(problems, start_count=1)
        return bool(comparisons) and not any(item.error or item.nonfinite_names for item in comparisons)

    def _verify_update(self, user_problem: Problem | None, provenance: Mapping[str, Any]) -> CheckRecord:
        comparisons, notes = (
            self._compare_on_user_data(user_problem) if user_problem else self._compare_on_synthetic_data()
        )
        if not comparisons:
            hint = "Use more rows or fewer components, or leave the data out." if user_problem else "Give a data file."
            raise InputError(f"Q has no smooth maximum on this data, so there is no exact step to compare with. {hint}")
        violation = find_ascent_violation(self.update, comparisons) if _has_failure(comparisons) else None
        if not violation and (not user_problem or self._generalizes_to_synthetic_data(comparisons)):
            inexact_names = set(list_faulty_names(comparisons))
            extremes, violation = compare_at_extreme_values(self.update, self.factory, self.objective, inexact_names)
            if violation or not user_problem:  # a bound would obscure the diagnosis of a site that is inexact anyway
                comparisons += [item for item in extremes if inexact_names.isdisjoint(item.faulty_names)]
            if violation and user_problem:
                notes.append("It fails on synthetic data with more extreme values than yours.")
        failures = [item for item in comparisons if item.has_failed]
        findings = diagnose_update(self.update, comparisons, self._compare_on_separated_data)
        counterexample = select_counterexample(failures, violation) if failures else None
        verdict = _decide_verdict(bool(failures), violation, findings)
        is_provisional = user_problem and verdict is CheckVerdict.ASCENDING and self._accepts_any_data
        if is_provisional and (violation := self._find_synthetic_violation()):
            verdict = CheckVerdict.WRONG
        has_default_components = not user_problem and self.factory.options.components is None
        if has_default_components and verdict is not CheckVerdict.WRONG and self._fails_with_three_components():
            notes.append("This holds for two components only: with three it fails. --components 3 shows how.")
        max_errors = [errors.max() for item in comparisons for errors in item.scaled_errors.values()]
        return CheckRecord(
            **provenance,
            update_name=self.update.name,
            objective="map" if self.objective is Objective.MAP else "mle",
            has_user_data=user_problem is not None,
            component_count=comparisons[0].layout.component_count,
            verdict=verdict,
            faulty_parameters=list_faulty_names(comparisons),
            fault_location=_locate_fault(findings),
            findings=findings,
            violation=build_violation_record(violation) if violation else None,
            counterexample=counterexample,
            comparison_count=len(comparisons),
            failure_count=len(failures),
            dataset_count=len({item.reference.problem for item in comparisons}),
            max_scaled_error=float(np.max(max_errors)) if max_errors else None,
            notes=[*self.update.notes, *notes],
        )

    @property
    def _accepts_any_data(self) -> bool:
        """False for a MAP update that is not passed the prior, which may hard-code the constants of the user's data."""
        return self.update.receives_prior or self.objective is Objective.LIKELIHOOD

    def _generalizes_to_synthetic_data(self, user_comparisons: Sequence[StepComparison]) -> bool:
        """False for an update that assumes a property of the user's data, such as its shape or equal trials."""
        if self._accepts_any_data:
            with suppress(InputError):
                comparisons = self._compare_steps([self.factory.create_problem(OVERLAPPING_DATA)], start_count=1)
                if comparisons and comparisons[0].has_valid_result:
                    return set(comparisons[0].faulty_names) <= set(list_faulty_names(user_comparisons))
        return False

    def _compare_on_synthetic_data(self) -> tuple[list[StepComparison], list[str]]:
        comparisons = self._compare_steps(self.factory.create_problems(STANDARD_SPECS))
        # The last data set's weights and probabilities are extreme only near the truth, where they expose clipping.
        if comparisons and (start := fit_true_components(reference := comparisons[-1].reference)):
            comparisons += filter(None, [compare_step(self.update, reference, start)])
            comparisons = discard_guard_effects(comparisons)
        notes: list[str] = []
        if not self.factory.model.is_builtin:
            specific_problems, notes = self.factory.create_program_specific_problems()
            comparisons += self._compare_steps(specific_problems, start_count=2)
        if self.objective is not Objective.MAP or not self.update.receives_prior or _has_failure(comparisons):
            return comparisons, notes
        problems = map(self.factory.create_problem_with_distinct_prior, (MINIMAL_DATA, SMALL_SCALE_DATA))
        comparisons += self._compare_steps(filter(None, problems), start_count=2)
        note = "It is exact at the prior's default constants but not at these. Are two swapped, or is one hard-coded?"
        return comparisons, [*notes, note] if _has_failure(comparisons) else notes

    def _compare_on_user_data(self, problem: Problem) -> tuple[list[StepComparison], list[str]]:
        sample, small_sample = sample_user_data(problem)
        comparisons, notes = self._compare_steps([sample]), list(problem.dataset.notes)
        if len(sample.dataset) < (row_count := problem.dataset.rows.total):
            notes.append(f"It was tried on a random {len(sample.dataset):,} of your {row_count:,.0f} rows.")
        if comparisons and (trials := comparisons[0].reference.trials).min() == trials.max() > 1:
            notes.append("Your rows all have the same trials, which hides some mistakes. Check without data as well.")
        if not (comparisons and small_sample and self._accepts_any_data):
            return comparisons, notes
        # A few rows can lack a response level or the rank that the formulas may assume for the whole data.
        is_always_valid = all(item.has_valid_result for item in comparisons)
        small = [item for item in self._compare_steps([small_sample]) if item.has_valid_result or not is_always_valid]
        return small + comparisons, notes

    def _compare_on_separated_data(self) -> StepComparison | None:
        try:
            reference = CheckReference(self.factory.create_problem(SEPARATED_DATA), self.objective)
        except InputError:
            return None
        start = fit_true_components(reference)
        if start is None or reference.compute_responsibilities(start).max(0).min() < 1 - 1e-12:
            return None
        comparison = compare_step(self.update, reference, start)
        # These counts are large enough to overflow a correct formula that has no logarithms.
        return None if comparison is None or comparison.nonfinite_names else comparison

    def _find_synthetic_violation(self) -> AscentViolation | None:
        """Test the ascent property on other data, since wrong responsibilities also ascend on separated components."""
        with suppress(InputError):
            comparisons = self._compare_steps(self.factory.create_problems(STANDARD_SPECS))
            if not any(item.error for item in comparisons):
                return find_ascent_violation(self.update, comparisons)
        return None

    def _fails_with_three_components(self) -> bool:
        factory = replace(self.factory, options=replace(self.factory.options, components=3))
        try:
            problem = factory.create_problem(OVERLAPPING_DATA)
        except InputError:  # the model or its options require two components
            return False
        comparisons = self._compare_steps([problem], start_count=1)
        return _has_failure(comparisons) and find_ascent_violation(self.update, comparisons) is not None

    def _compare_steps(self, problems: Iterable[Problem], start_count: int = len(START_SCALES)) -> list[StepComparison]:
        """Compare from the user's start, if any, and from up to `start_count` random starts on each problem."""
        comparisons: list[StepComparison] = []
        for problem in problems:
            reference = CheckReference(problem, self.objective)
            scales = START_SCALES[: 1 if problem.layout.size > MAX_MULTISTART_PARAMETERS else start_count]
            starts = list(generate_starts(reference, scales, RandomStream.CHECK))
            if problem.initial_parameters:
                starts.insert(0, {**reference.central_parameters, **problem.initial_parameters})
            comparisons += filter(None, (compare_step(self.update, reference, start) for start in starts))
        return discard_guard_effects(comparisons)


def _has_failure(comparisons: Iterable[StepComparison]) -> bool:
    return any(comparison.has_failed for comparison in comparisons)


def _decide_verdict(
    has_failure: bool, violation: AscentViolation | None, findings: Sequence[CheckFinding]
) -> CheckVerdict:
    is_unusable = any(
        finding.location is FaultLocation.CODE or finding.pattern is ErrorPattern.LIKELIHOOD_OFFSET
        for finding in findings
    )
    if violation or is_unusable:
        return CheckVerdict.WRONG
    return CheckVerdict.ASCENDING if has_failure else CheckVerdict.EXACT


def _locate_fault(findings: Sequence[CheckFinding]) -> FaultLocation | None:
    """Return the faulty step, or CODE if the findings name neither step."""
    locations = {finding.location for finding in findings}
    if {FaultLocation.E_STEP, FaultLocation.M_STEP} <= locations:
        return FaultLocation.BOTH
    priority = (FaultLocation.E_STEP, FaultLocation.M_STEP, FaultLocation.CODE)
    return next((location for location in priority if location in locations), None)
