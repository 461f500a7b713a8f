"""The sentences that state whether the criteria agree, and the warnings about their reliability."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from workbench.catalog.criteria import (
    CRITERION_LABELS,
    INFORMATION_CRITERIA,
    NEGLIGIBLE_DEVIANCE,
    NEGLIGIBLE_STANDARD_ERRORS,
    PREDICTIVE_CRITERIA,
)
from workbench.inference.fit import Status
from workbench.results.selection import CandidateRecord, LikelihoodRatioTest
from workbench.selection.decision import Decision, has_multiple_scored_candidates
from workbench.utils.text import format_count, format_list

# Differences in log likelihood between consecutive counts, in nats.
MIN_IMPROVEMENT = 1e-4
MAX_DECREASE = 1e-3
SMALL_COMPONENT_ROW_COUNT = 5


def list_findings(candidates: Sequence[CandidateRecord], decision: Decision) -> list[str]:
    """Return the verdict, followed by the remarks on it."""
    criteria_by_count = decision.criteria_by_count
    if not criteria_by_count:
        return ["No number of components gave a fit, so there is nothing to choose from."]
    if not has_multiple_scored_candidates(candidates, decision.selected_counts):
        components = _format_components(min(criteria_by_count))
        return [f"Only the fit with {components} has a score, so there is nothing to compare it with."]
    choices = "; ".join(
        f"{_format_criteria(criteria)} choose{'s' * (len(criteria) == 1)} {_format_components(count)}"
        for count, criteria in criteria_by_count.items()
    )
    findings = [
        f"The criteria {'agree' if len(criteria_by_count) == 1 else 'disagree'}: {choices}.",
        *_describe_close_choices(decision),
    ]
    if len(criteria_by_count) > 1:
        findings += _explain_disagreement(decision)
    improvements = _iterate_improvements(candidates)
    if redundant_counts := [count for _, count, improvement in improvements if abs(improvement) < MIN_IMPROVEMENT]:
        findings.append(
            f"The likelihood gains nothing from {format_list(redundant_counts, 'or')} components. The extra "
            "components duplicate others or are empty, so ICL and the entropy are arbitrary there."
        )
    return findings


def list_warnings(
    candidates: Sequence[CandidateRecord], tests: Sequence[LikelihoodRatioTest], decision: Decision, alpha: float
) -> list[str]:
    return [
        *_describe_unreliable_scores(candidates),
        *_describe_suspect_fits(candidates, decision),
        *_describe_range_limits(candidates, decision),
        *_describe_unreliable_tests(tests, alpha),
    ]


def _describe_close_choices(decision: Decision) -> Iterator[str]:
    for criterion, plausible_counts in decision.plausible_counts.items():
        selected_count, label = decision.selected_counts[criterion], CRITERION_LABELS[criterion]
        if other_counts := [count for count in plausible_counts if count != selected_count]:
            margin = (
                f"less than {NEGLIGIBLE_DEVIANCE}"
                if criterion in INFORMATION_CRITERIA
                else f"within {NEGLIGIBLE_STANDARD_ERRORS} standard errors"
            )
            yield (
                f"{label[0].upper()}{label[1:]} can barely tell {selected_count} from "
                f"{format_list(other_counts, 'or')}: the gap is {margin}."
            )


def _explain_disagreement(decision: Decision) -> Iterator[str]:
    selected_counts = decision.selected_counts
    if common_counts := set.intersection(*(set(counts) for counts in decision.plausible_counts.values() if counts)):
        yield f"No criterion clearly rejects {_format_components(min(common_counts))}."
    if (bic_count := selected_counts["bic"]) is None:
        return
    if (selected_counts["icl"] or bic_count) < bic_count:
        yield "ICL counts well-separated groups, so its lower choice means that some of BIC's components overlap."
    if criteria := [name for name in ("aic", *PREDICTIVE_CRITERIA) if (selected_counts.get(name) or 0) > bic_count]:
        yield (
            f"Prediction is the aim of {_format_criteria(criteria)}, and extra components cost it little. BIC aims at "
            "the true number, if the data comes from this family at all."
        )


def _describe_unreliable_scores(candidates: Sequence[CandidateRecord]) -> Iterator[str]:
    for candidate in candidates:
        prefix = f"With {_format_components(candidate.component_count)}"
        if candidate.log_likelihood is None:
            yield f"{prefix} there is no maximum-likelihood fit: {candidate.reason}."
        elif candidate.status != Status.CONVERGED:
            yield f"{prefix} the fit has not converged, so its likelihood may be too low: {candidate.reason}."
        for criterion in PREDICTIVE_CRITERIA:
            if (score := candidate.get_score(criterion)).warning:
                state = "missing" if score.value is None else "unreliable"
                yield f"{prefix}, {CRITERION_LABELS[criterion]} is {state}: {score.warning}."


def _describe_suspect_fits(candidates: Sequence[CandidateRecord], decision: Decision) -> Iterator[str]:
    if unidentified_counts := [candidate.component_count for candidate in candidates if not candidate.is_identifiable]:
        yield (
            f"With K = {format_list(unidentified_counts, 'or')}, the likelihood cannot tell the parameters apart. "
            "Either this kind of data cannot show that many components, or the model has redundant parameters, such as "
            "hyperparameters or one logit for each component. AIC, BIC and ICL still count every parameter, which "
            "leaves their ranking unchanged only if each K has equally many redundant ones."
        )
    for previous_count, count, improvement in _iterate_improvements(candidates):
        if improvement < -MAX_DECREASE:
            yield (
                f"{count} components fit worse than {previous_count}, so their best optimum was missed, or is a spike "
                "on tied or outlying values and was excluded. More --starts helps only in the first case."
            )
    for candidate in candidates:
        count, row_count = candidate.component_count, candidate.min_expected_count
        is_selected = count in decision.selected_counts.values()
        if count > 1 and is_selected and row_count is not None and row_count < SMALL_COMPONENT_ROW_COUNT:
            yield f"One of the {count} components holds only {row_count:.1f} rows, which may be outliers."


def _describe_range_limits(candidates: Sequence[CandidateRecord], decision: Decision) -> Iterator[str]:
    for limit, count in (("largest", candidates[-1].component_count), ("smallest", candidates[0].component_count)):
        if (criteria := decision.criteria_by_count.get(count)) and count > 1 and len(candidates) > 1:
            yield (
                f"{count} is the {limit} number tried and the choice of {_format_criteria(criteria)}. "
                "Widen --components."
            )


def _describe_unreliable_tests(tests: Sequence[LikelihoodRatioTest], alpha: float) -> Iterator[str]:
    for test in tests:
        prefix = f"In the test of {test.null_component_count} against {test.alternative_component_count}"
        if test.failed_count:
            outcome = "Too few remain for a p-value" if test.p_value is None else "The p-value is from the rest"
            yield f"{prefix}, {test.failed_count:,} of {test.replicate_count:,} replicates had no fit. {outcome}."
        mcse_at_alpha = (alpha * (1 - alpha) / test.replicate_count) ** 0.5
        # The p-value of an extreme statistic is limited only by the number of replicates.
        is_extreme = test.statistic > 2 * test.null_statistics.max(initial=0)
        if test.p_value is not None and abs(test.p_value - alpha) < 2 * mcse_at_alpha and not is_extreme:
            yield f"{prefix}, the p-value is within simulation error of {alpha:g}. More --replicates would settle it."


def _iterate_improvements(candidates: Sequence[CandidateRecord]) -> Iterator[tuple[int, int, float]]:
    """Yield each pair of consecutive counts that have a fit, with the change in log likelihood between them."""
    log_likelihoods = {
        candidate.component_count: candidate.log_likelihood
        for candidate in candidates
        if candidate.log_likelihood is not None
    }
    for previous_count, count in pairwise(log_likelihoods):
        yield previous_count, count, log_likelihoods[count] - log_likelihoods[previous_count]


def _format_criteria(criteria: Iterable[str]) -> str:
    return format_list(CRITERION_LABELS[criterion] for criterion in criteria)


def _format_components(count: int) -> str:
    return format_count(count, "component")
