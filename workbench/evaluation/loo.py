"""Pareto-smoothed importance-sampling leave-one-out cross-validation (PSIS-LOO) of a posterior estimate."""

import numpy as np

from workbench.data.rows import Rows
from workbench.evaluation.estimates import Estimate
from workbench.evaluation.predictive_density import MAX_UNTRACED_DRAWS, select_density_for_draws, thin_draws
from workbench.inference.fit import SamplerDiagnostics
from workbench.inference.problem import Problem
from workbench.numerics.psis import compute_log_predictive_density, compute_psis_loo
from workbench.results.comparison import LooRecord
from workbench.utils.subsample_sizes import LOO_ROW_COUNT
from workbench.utils.typing import Array

MAX_LOO_DRAWS = 4096
MAX_PARETO_K = 0.7
MIN_LOG_WEIGHT_SD = 0.1  # below this, a guide's weights are harmless whatever the shape of their tail


def compute_loo(problem: Problem, estimate: Estimate) -> tuple[LooRecord | None, Array]:
    """Return the summary and each distinct row's term, [rows]. Call inside isolation.

    One observation is left out at a time, so a row with a count of n contributes n equal terms. Above LOO_ROW_COUNT
    distinct rows, the terms are the log likelihoods at the posterior mean, and their total is corrected by the
    differences on a stratified subsample (Magnusson, Andersen, Jonasson and Vehtari, 2020). A guide's draws are
    weighted by their importance ratios, so that the result describes the posterior and not the guide.

    The summary is None under poutine.scale, where leaving out a row does not leave out one observation.
    """
    if problem.is_scaled:
        return None, np.zeros(0)
    fit, rows, terms_at_mean = estimate.fit, problem.rows, estimate.row_log_likelihoods
    assert fit.draws is not None
    vectors = fit.draws.reshape(-1, fit.draws.shape[-1])
    thinned_vectors = thin_draws(vectors, MAX_UNTRACED_DRAWS if problem.tracer.failure_reason else MAX_LOO_DRAWS)
    guide_log_ratios = fit.draw_statistics.get("log_ratio")
    log_ratios = np.zeros(len(vectors)) if guide_log_ratios is None else guide_log_ratios.ravel()
    log_ratios = thin_draws(log_ratios, len(thinned_vectors))
    # A draw at which the posterior density is 0 or undefined has no weight.
    if (is_finite := np.isfinite(log_ratios)).any():
        thinned_vectors, log_ratios = thinned_vectors[is_finite], log_ratios[is_finite]
    ess = fit.diagnostics.min_bulk_ess if isinstance(fit.diagnostics, SamplerDiagnostics) else len(vectors)
    efficiency = min(1.0, float(np.clip(ess / len(vectors), 0.01, 1)) * len(vectors) / len(thinned_vectors))

    if is_subsampled := len(rows) > LOO_ROW_COUNT:
        order = np.argsort(terms_at_mean, kind="stable")  # strata of similar log likelihood, with outliers separate
        sorted_terms = Rows({"row_index": order, "term": terms_at_mean[order]}, rows.counts[order])
        strata = problem.subsample_rows(sorted_terms, LOO_ROW_COUNT // 2)
        row_indices = strata.columns["row_index"]
        density = problem.create_density(rows.take(row_indices, strata.counts))
    else:
        row_indices, density = np.arange(len(rows)), select_density_for_draws(problem, vectors)

    log_likelihoods, counts = density.compute_log_likelihoods(thinned_vectors), density.rows.counts
    terms, pareto_k = compute_psis_loo(log_likelihoods, efficiency, log_ratios)
    in_sample_terms = compute_log_predictive_density(log_likelihoods, log_ratios)
    is_varying = np.ptp(log_likelihoods, axis=0) > 1e-9  # a constant has no tail to fit
    is_unreliable = is_varying & (pareto_k > MAX_PARETO_K)
    if guide_log_ratios is not None:
        is_unreliable &= (log_ratios[:, None] - log_likelihoods).std(0) > MIN_LOG_WEIGHT_SD
    elpd = float(rows.counts @ terms_at_mean + counts @ (terms - terms_at_mean[row_indices]))
    summary = LooRecord(
        elpd=elpd,
        std_error=float(np.sqrt(counts @ (terms - elpd / rows.total) ** 2)),
        p_loo=float(counts @ (in_sample_terms - terms)),
        pareto_k_max=float(pareto_k[is_varying].max(initial=-np.inf)),
        unreliable_row_count=float(counts @ is_unreliable),
        subsample_row_count=len(row_indices) if is_subsampled else None,
        is_guide_corrected=guide_log_ratios is not None,
    )
    return summary, terms_at_mean if is_subsampled else terms
