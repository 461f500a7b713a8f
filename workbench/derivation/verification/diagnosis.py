"""Locate the mistakes of an update in its code, its E-step or its M-step, from the comparisons that it failed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from workbench.derivation.verification.e_step_hypotheses import EStepHypothesis, generate_hypotheses
from workbench.derivation.verification.guarded_calls import UpdateError
from workbench.derivation.verification.m_step_patterns import MAX_GRADIENT_COMPARISONS, find_m_step_pattern
from workbench.derivation.verification.step_comparison import (
    TOLERANCE,
    StepComparison,
    compare_step,
    group_by_dataset,
    list_faulty_names,
)
from workbench.derivation.verification.updates import HookUpdate, Update
from workbench.modeling.user_functions import locate_error
from workbench.results.check import CheckFinding, ErrorPattern, FaultLocation

MIN_LOG_DENSITY = -700  # exp() underflows a little below this

type Comparisons = Sequence[StepComparison]
# Compares the steps on data where every responsibility is 0 or 1. None means that no such data suits the model.
type SeparatedComparisonFactory = Callable[[], StepComparison | None]


def diagnose_update(
    update: Update, comparisons: Comparisons, compare_separated: SeparatedComparisonFactory
) -> list[CheckFinding]:
    """Return all findings, starting with those about the code."""
    findings = []
    if any(item.has_failed for item in comparisons):
        findings += _diagnose_code(update, comparisons)
        if completed := [item for item in comparisons if not item.error]:
            if isinstance(update, HookUpdate):
                findings += _diagnose_hooks(update, completed)
            else:
                findings += _diagnose_function(update, completed, compare_separated)
    if isinstance(update, HookUpdate) and all(finding.location is FaultLocation.M_STEP for finding in findings):
        findings += _diagnose_likelihood_offset(update, comparisons)
    return [update.caller.mutation_finding, *findings] if update.caller.mutation_finding else findings


def _diagnose_code(update: Update, comparisons: Comparisons) -> list[CheckFinding]:
    """Report the first error of each pattern, the first non-finite result, and each site's first support violation."""
    errors = {item.error.pattern: item.error for item in reversed(comparisons) if item.error}
    first_nonfinite = next((item for item in comparisons if item.nonfinite_names), None)
    findings, reported_names = list(errors.values()), set()
    for comparison in comparisons:
        if comparison is first_nonfinite:
            findings.append(_diagnose_nonfinite_result(update, comparison))
        for name, violation in comparison.support_violations.items():
            if name not in reported_names and name not in comparison.nonfinite_names:
                message = f"{update.location} leaves the parameter space: {name} must {violation}."
                findings.append(CheckFinding(FaultLocation.CODE, (name,), ErrorPattern.OUTSIDE_SUPPORT, message))
                reported_names.add(name)
    return findings


def _diagnose_nonfinite_result(update: Update, comparison: StepComparison) -> CheckFinding:
    names, reference = comparison.nonfinite_names, comparison.reference
    kind = "NaN" if any(np.isnan(comparison.actual[name]).any() for name in names) else "infinity"
    message = f"{update.location} returned {kind} for {', '.join(names)}."
    for error_state in (np.errstate(invalid="raise"), np.errstate(divide="raise", over="raise")):
        try:
            with error_state:
                update.run_step(reference, comparison.start)
        except UpdateError as error:
            if isinstance(cause := error.__cause__, FloatingPointError):
                message += f" It begins in {locate_error(cause, update.path)}: {cause}."
                break
    if reference.compute_log_joint(comparison.start).max(0).min() < MIN_LOG_DENSITY:
        message += " A row's density underflows to zero here, so work with logs and subtract each row's largest."
    return CheckFinding(FaultLocation.CODE, names, ErrorPattern.NOT_FINITE, message)


def _diagnose_fixed_sites(comparisons: Comparisons) -> list[CheckFinding]:
    message = "it is held fixed in this model, so return it unchanged or leave it out."
    return [
        _create_parameter_finding(name, ErrorPattern.FIXED_PARAMETER_CHANGED, message)
        for name in list_faulty_names(comparisons)
        if name in comparisons[0].layout.fixed
    ]


def _diagnose_m_step(comparisons: Comparisons, names: Sequence[str]) -> list[CheckFinding]:
    """Return a finding for each of the free sites `names` that is finite and wrong. Propagated errors come last."""
    findings = []
    for name in names:
        if failures := [item for item in comparisons if name in item.faulty_names and name not in item.nonfinite_names]:
            pattern, message = find_m_step_pattern(name, failures) or (None, "it is not the value that maximizes Q.")
            findings.append(_create_parameter_finding(name, pattern, message))
    return sorted(findings, key=lambda finding: finding.pattern is ErrorPattern.PROPAGATED)


def _diagnose_hooks(update: HookUpdate, comparisons: Comparisons) -> list[CheckFinding]:
    """Test the E-step and the M-step of a model file separately, each on correct input."""
    findings = list(_diagnose_log_joint_hook(update, comparisons))
    try:
        m_steps = [
            replace(
                item,
                actual=update.run_m_step(item.reference, item.start, [(item.reference.rows, item.responsibilities)]),
            )
            for item in comparisons
        ]
    except UpdateError as error:
        return [*findings, error.finding]
    findings += _diagnose_m_step(m_steps, m_steps[0].layout.reported_names)
    if not findings and (faulty_names := list_faulty_names(comparisons)):
        message = (
            f"{update.hooks['expected_sums'].location} is right only for all the rows at once, each counted once. A "
            "fit passes blocks of distinct rows, with their counts in the responsibilities, and adds up the results. "
            "So return only sums weighted by the responsibilities, with no mean and no len(), and divide in m_step()."
        )
        return [CheckFinding(FaultLocation.M_STEP, tuple(faulty_names), ErrorPattern.NOT_ADDITIVE, message)]
    return findings


def _diagnose_log_joint_hook(update: HookUpdate, comparisons: Comparisons) -> Iterator[CheckFinding]:
    results = {
        item: update.compute_responsibilities(item.reference, item.start, item.reference.rows) for item in comparisons
    }
    failures = [item for item in comparisons if not np.allclose(results[item], item.responsibilities, 0, TOLERANCE)][:3]
    if not failures:
        return
    actual, expected = results[failures[0]], failures[0].responsibilities
    k, row_index = np.unravel_index(np.nan_to_num(np.abs(actual - expected), nan=2).argmax(), actual.shape)
    message = (
        f"{update.hooks['log_joint'].location} does not match the program: it gives a row a responsibility of "
        f"{actual[k, row_index]:.4g} for component {k} where {expected[k, row_index]:.4g} is right."
    )
    for hypotheses in generate_hypotheses(failures):
        pairs = zip(hypotheses, failures, strict=True)
        if all(np.allclose(hypothesis.responsibilities, results[item], 0, 1e-7) for hypothesis, item in pairs):
            yield _create_e_step_finding(f"{message} {hypotheses[0].message}", hypotheses[0].pattern)
            return
    yield _create_e_step_finding(message)


def _diagnose_likelihood_offset(update: HookUpdate, comparisons: Comparisons) -> list[CheckFinding]:
    """Detect a term that cancels in the responsibilities but changes the log likelihood, by which EM stops."""

    def compute_offset(comparison: StepComparison) -> float:
        reference = comparison.reference
        expected = reference.compute_log_joint(comparison.start)
        offsets = update.compute_log_joint(reference, comparison.start, reference.rows) - expected
        return float(offsets[expected.argmax(0), np.arange(expected.shape[1])].mean())

    if all(np.ptp(list(map(compute_offset, group))) < TOLERANCE for group in group_by_dataset(comparisons)):
        return []
    message = (
        f"{update.hooks['log_joint'].location} gives the right responsibilities, but differs from log P(z) + "
        "log P(y | z) by a term that depends on the parameters. A fit would compute a wrong log likelihood, so keep "
        "that term, and do not normalize."
    )
    return [_create_e_step_finding(message, ErrorPattern.LIKELIHOOD_OFFSET)]


def _diagnose_function(
    update: Update, comparisons: Comparisons, compare_separated: SeparatedComparisonFactory
) -> list[CheckFinding]:
    """Infer the faulty step of a function, which does not expose its responsibilities."""
    layout, finite = comparisons[0].layout, [item for item in comparisons if not item.nonfinite_names]
    names = [name for name in layout.reported_names if name in layout.slices]
    # Wrong responsibilities would affect every parameter.
    if not finite or not set(names) <= set(list_faulty_names(finite)) or layout.component_count == 1:
        return _diagnose_fixed_sites(comparisons) + _diagnose_m_step(comparisons, names)
    failures = [item for item in finite if item.faulty_names]
    return _diagnose_fixed_sites(finite) + _diagnose_total_mismatch(update, failures, names, compare_separated)


def _diagnose_total_mismatch(
    update: Update, failures: Comparisons, names: list[str], compare_separated: SeparatedComparisonFactory
) -> list[CheckFinding]:
    """Diagnose a function that is wrong in all its free sites, `names`."""
    if all(map(_matches_two_steps, failures[:3])):
        message = "It makes two exact EM steps in one call."
        return [CheckFinding(FaultLocation.M_STEP, tuple(names), ErrorPattern.TWO_STEPS, message)]
    hypotheses, explained_names = _select_hypothesis(failures[:MAX_GRADIENT_COMPARISONS], names)
    hypothesis = next(iter(hypotheses.values()), None)
    if hypothesis and explained_names == names:
        return [_create_e_step_finding(f"{hypothesis.message} Given these, the M-step is right.", hypothesis.pattern)]
    m_step_findings = _diagnose_m_step(failures, names)
    if all(finding.pattern for finding in m_step_findings):
        return m_step_findings
    reweighted = [
        replace(item, responsibilities=responsibilities, expected=expected)
        for item, (_, _, responsibilities) in hypotheses.items()
        if (expected := item.reference.run_m_step(responsibilities, item.expected))
    ]
    if hypothesis and reweighted:
        remaining_findings = _diagnose_m_step(reweighted, [name for name in names if name not in explained_names])
        return [_create_e_step_finding(hypothesis.message, hypothesis.pattern), *remaining_findings]
    return _diagnose_without_e_step(update, failures[-1], compare_separated(), names, m_step_findings)


def _diagnose_without_e_step(
    update: Update,
    failure: StepComparison,
    separated: StepComparison | None,
    names: list[str],
    m_step_findings: list[CheckFinding],
) -> list[CheckFinding]:
    """Run the function where the E-step is trivial: on identical components, and on well-separated ones."""
    if (separated is None or separated.faulty_names) and _is_exact_for_identical_components(update, failure):
        message = (
            "The responsibilities are wrong. Every update is exact when the components start identical, so that all "
            "responsibilities are equal, and fails when they differ."
        )
        return [_create_e_step_finding(message)]
    if separated is None or separated.error:
        message = (
            "Every parameter is wrong, which points to the responsibilities, but the two steps cannot be told apart."
        )
        return [CheckFinding(None, tuple(names), None, message)]
    findings = [finding for finding in m_step_findings if finding.parameter_names[0] in separated.faulty_names]
    if exact_names := [name for name in names if name not in separated.faulty_names]:
        message = (
            f"The responsibilities are wrong. The update of {', '.join(exact_names)} is exact on components so far "
            "apart that every responsibility is 0 or 1, and fails where they overlap."
        )
        findings.insert(0, _create_e_step_finding(message))
    return findings


def _select_hypothesis(
    failures: Comparisons, names: list[str]
) -> tuple[dict[StepComparison, EStepHypothesis], list[str]]:
    """Find the wrong responsibilities under which the most sites have the exact M-step.

    Return that hypothesis for each comparison in which Q can be evaluated, and those sites. Both can be empty.
    """
    vectors = {item: vector for item in failures if (vector := item.build_vector(item.evaluable_names)) is not None}
    best_hypotheses: dict[StepComparison, EStepHypothesis] = {}
    best_names: list[str] = []
    for hypotheses in generate_hypotheses(vectors):
        explained_names = names
        for (item, vector), (_, _, responsibilities) in zip(vectors.items(), hypotheses, strict=True):
            if explained_names:
                gradient = item.reference.compute_q_gradient(responsibilities, vector)
                mean_row_weight = responsibilities.sum(0).mean()
                explained_names = [
                    name
                    for name in explained_names
                    if name in item.evaluable_names and item.is_stationary(name, vector, gradient, mean_row_weight)
                ]
        is_complete = explained_names == names
        # Weights that are merely never updated would otherwise match the prior in place of the posterior.
        is_admissible = is_complete or hypotheses[0].pattern is not ErrorPattern.PRIOR_FOR_POSTERIOR
        if is_admissible and len(explained_names) > len(best_names):
            best_hypotheses, best_names = dict(zip(vectors, hypotheses, strict=True)), explained_names
        if is_complete:
            break
    return best_hypotheses, best_names


def _matches_two_steps(comparison: StepComparison) -> bool:
    second_step = comparison.reference.update(comparison.expected)
    return (
        second_step is not None and comparison.reference.compute_distance(comparison.actual, second_step) <= TOLERANCE
    )


def _is_exact_for_identical_components(update: Update, failure: StepComparison) -> bool:
    uniform = np.full_like(failure.responsibilities, 1 / failure.layout.component_count)
    start = failure.reference.run_m_step(uniform, failure.start)
    comparison = compare_step(update, failure.reference, start) if start else None
    return comparison is not None and not comparison.has_failed and np.allclose(comparison.responsibilities, uniform)


def _create_e_step_finding(message: str, pattern: ErrorPattern | None = None) -> CheckFinding:
    return CheckFinding(FaultLocation.E_STEP, (), pattern, message)


def _create_parameter_finding(name: str, pattern: ErrorPattern | None, message: str) -> CheckFinding:
    return CheckFinding(FaultLocation.M_STEP, (name,), pattern, f"{name}: {message}")
