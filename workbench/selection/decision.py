"""The component count that each criterion selects."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.catalog.criteria import INFORMATION_CRITERIA, NEGLIGIBLE_DEVIANCE, NEGLIGIBLE_STANDARD_ERRORS
from workbench.results.selection import CandidateRecord, LikelihoodRatioTest, Score

TIE_TOLERANCE = 1e-6
MIN_GAP_STD_ERROR = 0.1  # nats; the paired standard error vanishes if two fits nearly coincide


class Decision(NamedTuple):
    """Both fields are keyed by criterion."""

    selected_counts: dict[str, int | None]
    plausible_counts: dict[str, list[int]]  # every count that the criterion cannot distinguish from its best

    @property
    def criteria_by_count(self) -> dict[int, list[str]]:
        """The criteria that select each count, by ascending count."""
        selected = self.selected_counts
        counts = sorted({count for count in selected.values() if count is not None})
        return {count: [name for name in selected if selected[name] == count] for count in counts}


def apply_criteria(
    candidates: Sequence[CandidateRecord], tests: Sequence[LikelihoodRatioTest], criteria: Iterable[str]
) -> Decision:
    """Select a count by each criterion. A tie goes to the fewest components."""
    decision = Decision({}, {})
    for criterion in criteria:
        scores = {candidate.component_count: candidate.get_score(criterion) for candidate in candidates}
        if criterion == "lrt":
            best_counts = plausible_counts = _select_by_tests(tests)
        elif criterion in INFORMATION_CRITERIA:
            best_counts = _select_near_minimum(scores, TIE_TOLERANCE)
            plausible_counts = _select_near_minimum(scores, NEGLIGIBLE_DEVIANCE - TIE_TOLERANCE)
        else:
            # Surplus components barely change a predictive score, so noise would determine which is the highest.
            best_counts = _select_within_errors(scores, 1)
            plausible_counts = _select_within_errors(scores, NEGLIGIBLE_STANDARD_ERRORS)
        decision.selected_counts[criterion] = min(best_counts, default=None)
        decision.plausible_counts[criterion] = plausible_counts
    return decision


def has_multiple_scored_candidates(candidates: Sequence[CandidateRecord], criteria: Iterable[str]) -> bool:
    return sum(any(candidate.get_score(name).value is not None for name in criteria) for candidate in candidates) > 1


def _select_by_tests(tests: Sequence[LikelihoodRatioTest]) -> list[int]:
    if not tests or (last_test := tests[-1]).is_rejected is None:
        return []
    return [last_test.alternative_component_count if last_test.is_rejected else last_test.null_component_count]


def _select_near_minimum(scores: dict[int, Score], margin: float) -> list[int]:
    values = {count: score.value for count, score in scores.items() if score.value is not None}
    return [count for count, value in values.items() if value - min(values.values()) < margin]


def _select_within_errors(scores: dict[int, Score], std_error_count: float) -> list[int]:
    return [
        count
        for count, score in scores.items()
        if score.gap is not None and -score.gap <= std_error_count * max(score.gap_std_error or 0, MIN_GAP_STD_ERROR)
    ]
