"""Pareto-smoothed importance sampling (PSIS) and the leave-one-out estimate that is built on it."""

import warnings
from contextlib import suppress

import numpy as np

from workbench.numerics.arviz_adapter import import_array_stats
from workbench.numerics.log_space import normalize_log_weights
from workbench.utils.typing import Array


def compute_pareto_k(log_ratios: Array) -> float:
    """Return the tail shape of the importance ratios, [draws]. It is infinite if the tail cannot be fitted."""
    return _smooth_log_weights(log_ratios, 1.0)[1]


def compute_psis_loo(
    log_likelihoods: Array, relative_efficiency: float, log_ratios: Array | float = 0.0
) -> tuple[Array, Array]:
    """Return each row's expected log predictive density and Pareto k, from [draws, rows] log likelihoods.

    `relative_efficiency` is the effective sample size divided by the number of draws. For draws from an approximation,
    `log_ratios`, [draws], is the log posterior minus its log density (Magnusson, Andersen, Jonasson and Vehtari, 2019).
    """
    elpd, pareto_k = np.empty((2, log_likelihoods.shape[1]))
    for row_index, row_log_likelihoods in enumerate(np.ascontiguousarray(log_likelihoods.T)):
        log_weights, pareto_k[row_index] = _smooth_log_weights(log_ratios - row_log_likelihoods, relative_efficiency)
        elpd[row_index] = _compute_log_sum_exp(log_weights + row_log_likelihoods)
    return elpd, pareto_k


def compute_log_predictive_density(log_likelihoods: Array, log_ratios: Array) -> Array:
    """Return the log of each row's importance-weighted mean likelihood, [rows], from [draws, rows] and [draws]."""
    return normalize_log_weights(log_likelihoods + _smooth_log_weights(log_ratios, 1.0)[0][:, None])[1]


def _smooth_log_weights(log_ratios: Array, relative_efficiency: float) -> tuple[Array, float]:
    """Return normalized log weights and Pareto k. A tail too short or flat to fit keeps raw weights, with k = inf."""
    array_stats = import_array_stats()
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # ArviZ raises on such a tail
        log_weights, pareto_k = array_stats.psislw(-log_ratios, r_eff=relative_efficiency)
        if not np.isnan(log_weights.sum() + pareto_k):
            return log_weights, float(pareto_k)
    return log_ratios - _compute_log_sum_exp(log_ratios), np.inf


def _compute_log_sum_exp(log_terms: Array) -> float:
    return normalize_log_weights(log_terms[:, None])[1].item()
