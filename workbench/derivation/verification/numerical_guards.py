"""Distinguish a mistake from the effect of a guard against division by zero, such as `joint.sum(1) + 1e-12`."""

from collections.abc import Sequence

import numpy as np

from workbench.derivation.verification.reference import CheckReference
from workbench.derivation.verification.step_comparison import TOLERANCE, StepComparison
from workbench.utils.typing import Arrays

MAX_GUARD = 1e-10
MAX_ROW_INFLUENCE = 300  # on a scaled error, times the number of rows for each component
MIN_USER_ROW_LIKELIHOOD = 1e-7  # below this, a guard distorts a fit to the user's own data, which is a mistake


def discard_guard_effects(
    comparisons: Sequence[StepComparison], max_error: float | None = None
) -> list[StepComparison]:
    """Drop the comparisons that fail in a site whose every error could be caused by a guard.

    `max_error` is the largest scaled error that a guard can cause. None derives it from each row's likelihood.
    """
    failures = [item for item in comparisons if item.faulty_names and not item.error]
    mistakes = {item: _list_mistaken_names(item, max_error) for item in failures}
    mistaken_names = {name for names in mistakes.values() for name in names}
    guarded = [item for item in failures if not mistaken_names.issuperset(item.faulty_names) or _has_guarded_sum(item)]
    kept = [item for item in comparisons if item not in guarded]
    # A comparison stays if it is the only evidence of a mistake.
    proven_names = {name for item in kept for name in mistakes.get(item, ())}
    return [item for item in comparisons if item in kept or not proven_names.issuperset(mistakes[item])]


def is_sensitive_to_guard(reference: CheckReference, start: Arrays) -> bool:
    """Return whether a guard of 1% of MAX_GUARD could visibly change the step from `start`."""
    return compute_guard_share(reference, start) / 100 > TOLERANCE / 10


def _has_guarded_sum(comparison: StepComparison) -> bool:
    """Return whether probabilities miss their sum of 1 only by the responsibilities that a guard would displace."""
    return any(
        comparison.layout.sites[name].is_simplex
        and TOLERANCE
        < np.abs(comparison.actual[name].sum(-1) - 1).max()
        <= compute_guard_share(comparison.reference, comparison.start)
        for name in comparison.support_violations
    )


def _list_mistaken_names(comparison: StepComparison, max_error: float | None) -> list[str]:
    if max_error is None:
        share = compute_guard_share(comparison.reference, comparison.start)
        max_error = MAX_ROW_INFLUENCE * comparison.layout.component_count * share
    errors = comparison.scaled_errors
    return [name for name in comparison.faulty_names if not errors[name].max() <= max_error]


def compute_guard_share(reference: CheckReference, start: Arrays) -> float:
    """Return the mean fraction of a row's responsibilities that MAX_GUARD would displace, or 0 if that is a mistake."""

    def compute_likelihoods(parameters: Arrays) -> np.ndarray:
        log_likelihoods = reference.program.compute_posterior(parameters, reference.rows).log_likelihoods
        return np.exp(log_likelihoods - reference.log_binomial_coefficients)  # formulas usually omit the coefficient

    is_user_data = reference.problem.dataset.labels is None
    if is_user_data and compute_likelihoods(reference.central_parameters).min() < MIN_USER_ROW_LIKELIHOOD:
        return 0.0
    return float(np.mean(MAX_GUARD / (compute_likelihoods(start) + MAX_GUARD)))
