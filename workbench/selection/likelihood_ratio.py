"""The parametric bootstrap likelihood-ratio test (McLachlan, 1987).

The null model lies on the boundary of the alternative, where parameters are not identified, so the statistic does not
have a chi-squared distribution.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, tee

import numpy as np

from workbench.catalog.methods import Target
from workbench.inference.fit import Fit
from workbench.inference.problem import Problem
from workbench.inference.refitting import refit_samples, simulate_rows
from workbench.results.selection import LikelihoodRatioTest
from workbench.selection.information_criteria import Candidate, select_candidate_optimizer
from workbench.utils.progress import ProgressCallback, report_progress, track_stage
from workbench.utils.random_streams import RandomStream
from workbench.utils.typing import Array

TIE_TOLERANCE = 1e-4  # statistics this close differ only by the optimizer's stopping error


def can_reach_level(alpha: float, replicate_count: int) -> bool:
    """Return whether the smallest possible p-value, 1 / (`replicate_count` + 1), is at most `alpha`."""
    return alpha * (replicate_count + 1) >= 1 - 1e-9


def run_sequential_tests(
    candidates: Sequence[Candidate], replicate_count: int, alpha: float, progress: ProgressCallback | None
) -> Iterator[LikelihoodRatioTest]:
    """Test each component count that has a fit against the next, until one is not rejected."""
    for null, alternative in pairwise(candidate for candidate in candidates if candidate.estimate.parameters):
        with track_stage(
            f"test of {null.record.component_count} against {alternative.record.component_count}", progress
        ):
            test = _run_test(null, alternative, replicate_count, alpha)
        yield test
        if not test.is_rejected:
            return


def _run_test(null: Candidate, alternative: Candidate, replicate_count: int, alpha: float) -> LikelihoodRatioTest:
    assert null.record.log_likelihood is not None
    assert alternative.record.log_likelihood is not None
    statistic = max(0.0, 2 * (alternative.record.log_likelihood - null.record.log_likelihood))
    # The data had both fits, so it is ranked among the replicates that had both.
    null_statistics = _simulate_null_statistics(null, alternative.problem, replicate_count)
    valid_count = len(null_statistics)
    p_value = float(1 + np.count_nonzero(null_statistics >= statistic - TIE_TOLERANCE)) / (1 + valid_count)
    is_conclusive = can_reach_level(alpha, valid_count)
    return LikelihoodRatioTest(
        null_component_count=null.record.component_count,
        alternative_component_count=alternative.record.component_count,
        statistic=statistic,
        p_value=p_value if is_conclusive else None,
        p_value_mcse=np.sqrt(p_value * (1 - p_value) / valid_count) if is_conclusive else None,
        is_rejected=bool(p_value <= alpha) if is_conclusive else None,
        replicate_count=replicate_count,
        failed_count=replicate_count - valid_count,
        null_statistics=null_statistics,
    )


def _simulate_null_statistics(null: Candidate, alternative_problem: Problem, replicate_count: int) -> Array:
    """Return the statistic of each data set simulated from `null` for which both models have a fit.

    Every replicate gets the same search as the data. A weaker search would make the p-value too small.
    """
    problem, parameters = null.problem, null.estimate.parameters
    assert parameters is not None
    rng = problem.create_rng(RandomStream.LIKELIHOOD_RATIO, problem.component_count)
    # Simulated continuous values are not rounded, so every observation is a distinct row.
    distinct_row_count = problem.unscaled_rows.total if problem.model.continuous_columns else len(problem.rows)
    method = select_candidate_optimizer(problem, Target.MLE, distinct_row_count)
    null_samples, alternative_samples = tee(simulate_rows(problem, parameters, rng) for _ in range(replicate_count))
    null_fits = refit_samples(problem, null_samples, method)
    alternative_fits = refit_samples(alternative_problem, alternative_samples, method)
    differences = []
    for null_fit, alternative_fit in zip(null_fits, alternative_fits, strict=True):
        differences.append(_compute_log_likelihood(*alternative_fit) - _compute_log_likelihood(*null_fit))
        report_progress(len(differences) / replicate_count)
    return np.maximum(0, 2 * np.array(differences)[np.isfinite(differences)])


def _compute_log_likelihood(problem: Problem | None, fit: Fit) -> float:
    if problem is None or fit.parameters is None:
        return np.nan
    return problem.program.compute_log_likelihood(fit.parameters, problem.rows)
