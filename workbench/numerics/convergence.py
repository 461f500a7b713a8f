"""Convergence diagnostics of Markov chains (Vehtari et al., 2021). Component labels must be consistent across draws."""

import numpy as np
from scipy.special import ndtri

from workbench.numerics.arviz_adapter import import_array_stats, import_arviz
from workbench.utils.typing import Array

TAIL_PROBABILITIES = (0.05, 0.95)


def compute_ess_and_r_hat(draws: Array) -> tuple[Array, Array]:
    """Return the bulk ESS and the rank-normalized split R-hat of [chains, draws, quantities], each [quantities].

    Both are NaN for a constant quantity.
    """
    arviz = import_arviz()
    ess, r_hat = np.full((2, draws.shape[-1]), np.nan)
    half_length = draws.shape[1] // 2
    split_chains = np.concatenate([draws[:, :half_length], draws[:, -half_length:]])
    draw_count = split_chains[..., 0].size
    normal_scores = ndtri((np.arange(2, 2 * draw_count + 1) / 2 - 3 / 8) / (draw_count + 1 / 4))
    for index in np.flatnonzero(np.ptp(split_chains, axis=(0, 1)) > 0):
        series = np.ascontiguousarray(split_chains[..., index])
        bulk = _normalize_ranks(series, normal_scores)
        folded = _normalize_ranks(np.abs(series - np.median(series)), normal_scores)
        ess[index] = arviz.ess(bulk, method="identity")
        r_hat[index] = max(arviz.rhat(bulk, method="identity"), arviz.rhat(folded, method="identity"))
    return ess, r_hat


def compute_tail_ess(draws: Array) -> Array:
    """Return the lower of the ESS of the 5% and 95% quantiles of [chains, draws, quantities], [quantities].

    It is NaN for a constant quantity.
    """
    ess, is_varying = np.full(draws.shape[-1], np.nan), np.ptp(draws, axis=(0, 1)) > 0
    if is_varying.any():
        series = np.moveaxis(draws, -1, 0)[is_varying]
        ess[is_varying] = import_array_stats().ess(series, method="tail", prob=TAIL_PROBABILITIES)
    return ess


def _normalize_ranks(series: Array, normal_scores: Array) -> Array:
    """Replace each value by the score of its average rank. `normal_scores` holds those of ranks 1, 1.5, 2, and so on.

    ArviZ ranks each series three times, which takes longer than the sampler takes to produce the draws.
    """
    _, inverse_indices, tie_counts = np.unique(series, return_inverse=True, return_counts=True)
    return normal_scores[2 * np.cumsum(tie_counts) - tie_counts - 1][inverse_indices].reshape(series.shape)
