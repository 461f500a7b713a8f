"""Averages over posterior draws: the predictive density of rows, and the mean log likelihood."""

import numpy as np

from workbench.data.rows import Rows
from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.density.tracer import Tracer
from workbench.density.verification import select_verified_density
from workbench.inference.context import get_context
from workbench.inference.problem import Problem
from workbench.modeling.latent_structure import LatentPosterior
from workbench.numerics.log_space import normalize_log_weights
from workbench.utils.indexing import select_evenly_spaced
from workbench.utils.typing import Array

MAX_BLOCK_ELEMENTS = 1 << 22  # draws × components × rows in memory at once
MAX_UNTRACED_DRAWS = 1000  # for a program that runs eagerly


def thin_draws(draws: Array, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced entries along the first axis."""
    return draws if len(draws) <= max_count else draws[select_evenly_spaced(len(draws), max_count)]


def select_density_for_draws(problem: Problem, vectors: Array) -> BatchedDensity:
    """Return the fastest density of all the rows that is accurate at the first two of `vectors`."""
    return select_verified_density(get_context(problem).get_density(problem.rows), vectors[:2])


def compute_mean_log_likelihood(problem: Problem, vectors: Array) -> float:
    density = select_density_for_draws(problem, vectors)
    affordable_count = int(np.clip(2e8 / density.element_count, 256, 20_000))
    vectors = thin_draws(vectors, MAX_UNTRACED_DRAWS if density.tracer.failure_reason else affordable_count)
    return float(density.compute_objective(vectors, Objective.LIKELIHOOD).mean())


def compute_predictive_density(
    tracer: Tracer, rows: Rows, vectors: Array, *, packed: bool = False, is_fitted_data: bool = False
) -> LatentPosterior[Array]:
    """Return each row's log predictive density and responsibilities, averaged over [draws, size] `vectors`.

    A new row reweights the draws by its likelihood. With `is_fitted_data`, the posterior includes that weight already.
    The log density of a row that every draw rules out is −inf.
    """
    density = select_verified_density(BatchedDensity(tracer, rows), vectors[:1], packed=packed)
    block_row_count = max(64, MAX_BLOCK_ELEMENTS // len(vectors) // tracer.program.component_count)
    log_totals, responsibilities = [], []
    for block in tracer.program.latent_structure.split_rows(rows, block_row_count):
        log_likelihoods, draw_responsibilities = density.with_rows(block).compute_posterior(vectors, packed=packed)
        draw_weights, log_total = normalize_log_weights(_replace_nan(log_likelihoods))
        log_totals.append(_replace_nan(log_total))
        if is_fitted_data:
            responsibilities.append(draw_responsibilities.mean(0))
        else:
            responsibilities.append(np.einsum("dkr,dr->kr", np.nan_to_num(draw_responsibilities), draw_weights))
    return LatentPosterior(np.hstack(log_totals) - np.log(len(vectors)), np.hstack(responsibilities))


def _replace_nan(log_densities: Array) -> Array:
    """Normalizing terms that are all −inf gives NaN, where the log of their sum is −inf."""
    return np.where(np.isnan(log_densities), -np.inf, log_densities)
