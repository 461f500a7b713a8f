"""The predictive criteria: the log density of unseen rows, by k-fold cross-validation and by PSIS-LOO."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.catalog.methods import Target
from workbench.data.rows import Rows
from workbench.evaluation.loo import MAX_PARETO_K, compute_loo
from workbench.evaluation.method_estimates import summarize_method_fits
from workbench.inference.fit import SamplerDiagnostics, Status
from workbench.inference.problem import Problem
from workbench.inference.refitting import refit_samples
from workbench.inference.runner import run_method
from workbench.results.selection import LooDiagnostics, Score
from workbench.selection.information_criteria import select_candidate_optimizer
from workbench.utils.progress import report_progress
from workbench.utils.typing import Array

HYPERGEOMETRIC_LIMIT = 10**9  # NumPy's multivariate hypergeometric sampler needs a smaller total
LOO_METHOD = "mcmc"
SCALED_ROWS_WARNING = "under poutine.scale a row is not one observation"


class Fold(NamedTuple):
    row_indices: Array
    counts: Array


@dataclass(frozen=True, eq=False)
class PredictiveDensity:
    """A total log predictive density, or None. `terms` and `counts` have the same order for every component count."""

    total: float | None = None
    terms: Array = field(default_factory=lambda: np.zeros(0))
    counts: Array = field(default_factory=lambda: np.zeros(0))
    warning: str | None = None


def split_into_folds(rows: Rows, fold_count: int, rng: np.random.Generator) -> list[Fold]:
    """Partition the observations into `fold_count` random folds. A row with count > 1 can span several folds."""
    remaining_counts, folds = rows.counts.astype(np.int64), []
    for remaining_fold_count in range(fold_count, 0, -1):
        if rows.total < HYPERGEOMETRIC_LIMIT:
            fold_size = int(remaining_counts.sum()) // remaining_fold_count
            counts = rng.multivariate_hypergeometric(remaining_counts, fold_size)
        else:
            counts = rng.binomial(remaining_counts, 1 / remaining_fold_count)
        remaining_counts -= counts
        folds.append(Fold(row_indices=np.flatnonzero(counts), counts=counts[counts > 0].astype(np.float64)))
    return folds


def compute_held_out_density(problem: Problem, folds: Sequence[Fold]) -> PredictiveDensity:
    """Score each fold at the posterior mode of the other folds, under a prior that is scaled to those folds alone.

    The maximum-likelihood estimate would give zero probability to a category that the other folds lack.
    """
    if problem.is_scaled:
        return PredictiveDensity(warning=SCALED_ROWS_WARNING)
    rows, fold_terms, unconverged_count = problem.rows, [], 0
    training_sets = (rows.reweight(rows.counts - np.bincount(*fold, len(rows))) for fold in folds)
    fits = refit_samples(problem, training_sets, select_candidate_optimizer(problem, Target.MAP, len(rows)))
    for fold, (training_problem, fit) in zip(folds, fits, strict=True):
        if training_problem is None or fit.parameters is None:
            return PredictiveDensity(warning=f"a fold has no fit: {fit.reason}")
        fold_terms.append(training_problem.program.compute_log_likelihoods(fit.parameters, rows.take(fold.row_indices)))
        unconverged_count += fit.status is not Status.CONVERGED
        report_progress(len(fold_terms) / len(folds))
    terms, counts = np.concatenate(fold_terms), np.concatenate([fold.counts for fold in folds])
    if not np.isfinite(terms).all():
        return PredictiveDensity(warning="a fold's fit gives zero probability to a held-out row")
    warning = f"{unconverged_count} of {len(folds)} folds had not converged" if unconverged_count else None
    return PredictiveDensity(float(counts @ terms), terms, counts, warning)


def compute_loo_density(problem: Problem) -> tuple[PredictiveDensity, LooDiagnostics]:
    """Sample the posterior and return PSIS-LOO, with the diagnostics of the sampler and the importance weights."""
    if problem.is_scaled:
        return PredictiveDensity(warning=SCALED_ROWS_WARNING), LooDiagnostics()
    estimate = summarize_method_fits(problem, {LOO_METHOD: run_method(LOO_METHOD, problem)})[LOO_METHOD]
    fit = estimate.fit
    if fit.draws is None or not isinstance(fit.diagnostics, SamplerDiagnostics):
        return PredictiveDensity(warning=f"the sampler gave no draws: {fit.reason}"), LooDiagnostics()
    loo, terms = compute_loo(problem, estimate)
    assert loo is not None
    warnings = [] if fit.status is Status.CONVERGED else [f"the sampler has not converged ({fit.reason})"]
    if loo.unreliable_row_count:
        warnings.append(
            f"{loo.unreliable_row_count:,.0f} row(s) have a Pareto k above {MAX_PARETO_K}, so the score may be too high"
        )
    diagnostics = LooDiagnostics(
        max_r_hat=fit.diagnostics.max_r_hat,
        min_bulk_ess=fit.diagnostics.min_bulk_ess,
        min_tail_ess=fit.diagnostics.min_tail_ess,
        divergence_count=fit.diagnostics.divergence_count,
        p_loo=loo.p_loo,
        pareto_k_max=loo.pareto_k_max,
        subsample_row_count=loo.subsample_row_count,
    )
    return PredictiveDensity(loo.elpd, terms, problem.rows.counts, ", and ".join(warnings) or None), diagnostics


def compare_densities(densities: Sequence[PredictiveDensity]) -> list[Score]:
    """Return each total with its standard error, and its gap to the highest with the paired standard error."""
    available = [density for density in densities if density.total is not None]
    best = max(available, key=lambda density: density.total or 0.0, default=PredictiveDensity())
    return [
        Score(warning=density.warning)
        if density.total is None or best.total is None
        else Score(
            value=density.total,
            std_error=_compute_sum_std_error(density.terms, density.counts),
            gap=density.total - best.total,
            gap_std_error=_compute_sum_std_error(density.terms - best.terms, density.counts),
            warning=density.warning,
        )
        for density in densities
    ]


def _compute_sum_std_error(terms: Array, counts: Array) -> float:
    return float(np.sqrt(counts @ (terms - counts @ terms / counts.sum()) ** 2))
