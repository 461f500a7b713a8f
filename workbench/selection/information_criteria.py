"""The maximum-likelihood fit for one component count, and the criteria that need no further fit."""

from copy import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from workbench.catalog.methods import Target
from workbench.evaluation.estimates import Estimate, summarize_fits
from workbench.evaluation.identifiability import count_identified_parameters
from workbench.inference.problem import Problem
from workbench.inference.runner import run_method, select_optimizer
from workbench.results.selection import CandidateRecord

# Surplus components flatten the likelihood. EM then needs thousands of iterations, which is too slow on more rows.
MAX_EM_ROWS = 5000


class Candidate(NamedTuple):
    problem: Problem
    method: str
    estimate: Estimate
    record: CandidateRecord


def select_candidate_optimizer(problem: Problem, target: Target, distinct_row_count: float) -> str:
    return select_optimizer(problem, target, prefer_em=distinct_row_count <= MAX_EM_ROWS)


def fit_candidate(problem: Problem) -> Candidate:
    """Fit `problem` and compute AIC, BIC and ICL. Call inside `isolate_global_state`."""
    method = select_candidate_optimizer(problem, Target.MLE, len(problem.rows))
    [estimate] = summarize_fits(
        [problem], [run_method(method, problem)], Target.MLE, with_standard_errors=False, keep_posterior=True
    )
    parameter_count, counts, observation_count = problem.layout.size, problem.rows.counts, problem.rows.total
    aic = bic = icl = entropy = min_expected_count = None
    if estimate.log_likelihood is not None:
        responsibilities = estimate.responsibilities
        aic = -2 * estimate.log_likelihood + 2 * parameter_count
        bic = -2 * estimate.log_likelihood + parameter_count * np.log(observation_count)
        icl = bic - 2 * counts @ np.log(responsibilities.max(0))
        min_expected_count = (responsibilities @ counts).min()
        if problem.component_count > 1:
            max_entropy = observation_count * np.log(problem.component_count)
            entropy = 1 - counts @ entr(responsibilities).sum(0) / max_entropy
    record = CandidateRecord(
        component_count=problem.component_count,
        status=estimate.fit.status,
        reason=estimate.fit.reason,
        parameter_count=parameter_count,
        is_identifiable=count_identified_parameters(problem) == parameter_count,
        log_likelihood=estimate.log_likelihood,
        aic=aic,
        bic=bic,
        icl=icl,
        entropy=entropy,
        min_expected_count=min_expected_count,
        estimate=None if estimate.reported_values is None else dict(estimate.reported_values),
        prior=dict(problem.prior),
        fixed=dict(problem.layout.fixed),
        notes=estimate.fit.notes,
        seconds=estimate.fit.seconds,
    )
    # The result object keeps every candidate, so the per-row arrays are released.
    estimate = replace(estimate, row_log_likelihoods=np.zeros(0), responsibilities=np.zeros((0, 0)))
    return Candidate(problem, method, estimate, record)
