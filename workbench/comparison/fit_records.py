"""The saved form of one method's estimate."""

from collections.abc import Iterator

from workbench.catalog.methods import Target
from workbench.evaluation.estimates import Estimate
from workbench.evaluation.loo import compute_loo
from workbench.evaluation.predictive_density import compute_mean_log_likelihood
from workbench.inference.fit import Optimum, ReasonCode, SamplerDiagnostics, VariationalDiagnostics
from workbench.inference.problem import Problem
from workbench.inference.relabeling import align_parameters, build_reporting_matcher
from workbench.inference.restarts import move_to_interior
from workbench.results.comparison import FitRecord, OptimumRecord

MAX_SAVED_OPTIMA = 10


def build_fit_record(problem: Problem, estimate: Estimate, target: Target) -> FitRecord:
    """Describe `estimate`, and score its draws if it has any. Call inside isolation."""
    fit = estimate.fit
    record = FitRecord(
        target=target,
        status=fit.status.value,
        reason=fit.reason,
        estimate=estimate.reported_values,
        std_error=estimate.std_error,
        interval=estimate.interval,
        log_likelihood=estimate.log_likelihood,
        log_posterior=_compute_log_posterior(problem, estimate, target),
        iteration_count=fit.iteration_count,
        seconds=fit.seconds,
        setup_seconds=fit.setup_seconds,
    )
    match fit.diagnostics:
        case SamplerDiagnostics() as sampler:
            record.ess_bulk_min, record.r_hat_max = sampler.min_bulk_ess, sampler.max_r_hat
            record.ess_tail_min = sampler.min_tail_ess
            record.divergence_count, record.trajectory_count = sampler.divergence_count, sampler.trajectory_count
            record.warmup_count, record.mode_count = sampler.warmup_count, sampler.mode_count
        case VariationalDiagnostics() as guide:
            record.elbo, record.elbo_mcse, record.pareto_k = guide.elbo, guide.elbo_mcse, guide.pareto_k
    if fit.optima:
        record.optima = list(_build_optimum_records(problem, estimate, target))
        record.optimum_count = sum(_has_parameters(optimum) for optimum in fit.optima)
    if fit.optima or fit.objective_trace:
        record.objective_trace = fit.objective_trace
    if fit.draws is not None:
        record.chain_count, record.draw_count, size = fit.draws.shape
        record.mean_log_likelihood = compute_mean_log_likelihood(problem, fit.draws.reshape(-1, size))
        record.loo, _ = compute_loo(problem, estimate)
    return record


def _compute_log_posterior(problem: Problem, estimate: Estimate, target: Target) -> float | None:
    if estimate.parameters is None or estimate.log_likelihood is None or estimate.log_prior is None:
        return None
    # On the boundary the prior density is 0 or infinite, so the value would depend on where the optimizer stopped.
    if not target.uses_prior and move_to_interior(problem, estimate.parameters) is not None:
        return None
    return estimate.log_likelihood + estimate.log_prior


def _has_parameters(optimum: Optimum) -> bool:
    """A spurious maximum is a true local maximum, unlike a collapse."""
    return optimum.degeneracy is None or optimum.degeneracy.kind is ReasonCode.SPURIOUS_MAXIMUM


def _build_optimum_records(problem: Problem, estimate: Estimate, target: Target) -> Iterator[OptimumRecord]:
    optima = estimate.fit.optima[:MAX_SAVED_OPTIMA]
    matcher = build_reporting_matcher(problem, estimate.parameters) if estimate.parameters and optima[1:] else None
    for index, optimum in enumerate(optima):
        reason = optimum.degeneracy.message if optimum.degeneracy else None
        if not _has_parameters(optimum):
            yield OptimumRecord(optimum.start_fraction, optimum.is_converged, reason, None, None)
            continue
        values = estimate.reported_values
        if index > 0:
            parameters = align_parameters(problem, optimum.parameters, matcher, target.uses_prior)
            values = problem.program.compute_reported_values(parameters)
        yield OptimumRecord(optimum.start_fraction, optimum.is_converged, reason, optimum.objective_value, values)
