"""Simulation-based calibration: if the truth is drawn from the prior, its rank among exact posterior draws is uniform.

The ECDF of the ranks is compared with a simultaneous confidence band (Säilynoja, Bürkner and Vehtari, 2022).
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import bdtr, bdtrc

from workbench.results.study import Calibration, CalibrationVerdict, CellKey, RankTest
from workbench.utils.typing import Array

THINNED_DRAW_COUNT = 99
SIGNIFICANCE_LEVEL = 0.01  # the probability of rejecting an exact sampler, over all quantities together
SIMULATION_COUNT = 40_000
MIN_FIT_COUNT = 50  # with fewer fits, the test has too little power for a pass to count
MAX_FAILED_FRACTION = 0.02  # more failed fits could hide a miscalibration, or simulate one
GRID = np.arange(1, THINNED_DRAW_COUNT + 1) / (THINNED_DRAW_COUNT + 1)


def assess_calibration(
    cell: CellKey, method: str, ranks: Array, quantity_names: Sequence[str], replicate_count: int
) -> Calibration:
    """Test `ranks`, [fits, quantities] from 0 to `THINNED_DRAW_COUNT`. `replicate_count` includes the failed fits."""
    fit_count = len(ranks)
    null_statistics = _simulate_null_statistics(fit_count)
    threshold = null_statistics[int(SIGNIFICANCE_LEVEL / len(quantity_names) * SIMULATION_COUNT)]
    tests = []
    for name, quantity_ranks in zip(quantity_names, ranks.T, strict=True):
        cumulative_counts = np.bincount(quantity_ranks, minlength=THINNED_DRAW_COUNT + 1).cumsum()[:-1]
        statistic = _compute_tail_probabilities(cumulative_counts, fit_count).min()
        p_value = (int(np.searchsorted(null_statistics, statistic, "right")) + 1) / (SIMULATION_COUNT + 1)
        tests.append(RankTest(name, p_value, bool(statistic >= threshold), np.round(cumulative_counts / fit_count, 5)))
    if not all(test.is_inside_band for test in tests):
        verdict = CalibrationVerdict.MISCALIBRATED
    elif fit_count < max(MIN_FIT_COUNT, (1 - MAX_FAILED_FRACTION) * replicate_count):
        verdict = CalibrationVerdict.INCONCLUSIVE
    else:
        verdict = CalibrationVerdict.CALIBRATED
    counts = _list_plausible_counts(fit_count)
    accepted_ecdfs = np.where(_compute_tail_probabilities(counts, fit_count) >= threshold, counts / fit_count, np.nan)
    return Calibration(
        *cell,
        method=method,
        verdict=verdict,
        p_value=min(1.0, len(tests) * min(test.p_value for test in tests)),
        fit_count=fit_count,
        replicate_count=replicate_count,
        level=SIGNIFICANCE_LEVEL,
        band=np.round([np.nanmin(accepted_ecdfs, 0), np.nanmax(accepted_ecdfs, 0)], 5),
        quantities=tests,
    )


def _compute_tail_probabilities(cumulative_counts: Array, fit_count: int) -> Array:
    """Return the smaller binomial tail probability of each count, [..., grid]."""
    return np.minimum(bdtr(cumulative_counts, fit_count, GRID), bdtrc(cumulative_counts - 1, fit_count, GRID))


def _list_plausible_counts(fit_count: int) -> Array:
    """Return every cumulative count within ten standard deviations of its expectation, [counts, grid]."""
    radius = int(5 * np.sqrt(fit_count)) + 5
    return np.clip(np.rint(fit_count * GRID).astype(int) + np.arange(-radius, radius + 1)[:, None], 0, fit_count)


@lru_cache(maxsize=8)
def _simulate_null_statistics(fit_count: int) -> Array:
    """Return the minimum tail probability over the grid for each simulated sample of uniform ranks, sorted."""
    uniform = np.full(THINNED_DRAW_COUNT + 1, 1 / (THINNED_DRAW_COUNT + 1))
    cumulative_counts = np.random.default_rng(0).multinomial(fit_count, uniform, SIMULATION_COUNT).cumsum(1)[:, :-1]
    counts = _list_plausible_counts(fit_count)
    center_index = len(counts) // 2
    indices = np.clip(cumulative_counts - counts[center_index] + center_index, 0, len(counts) - 1)
    return np.sort(np.take_along_axis(_compute_tail_probabilities(counts, fit_count), indices, 0).min(1))
