"""Performance measures and their Monte Carlo standard errors, on synthetic replicates."""

import numpy as np
import pytest
from scipy import stats

from workbench.studies.performance import (
    compute_mean,
    compute_mean_duration,
    compute_root_mean_square,
    compute_standard_deviation,
)


def test_standard_errors_match_morris_white_and_crowther():
    n, rng = 20_000, np.random.default_rng(0)
    errors, variances, is_covered = rng.normal(0.3, 2, n), rng.chisquare(9, n), 1.0 * (rng.random(n) < 0.9)
    sd, mse, coverage = errors.std(ddof=1), np.mean(errors**2), is_covered.mean()
    assert compute_mean(errors).mcse == pytest.approx(sd / np.sqrt(n))
    assert compute_standard_deviation(errors).value == pytest.approx(sd)
    assert compute_standard_deviation(errors).mcse == pytest.approx(sd / np.sqrt(2 * (n - 1)), rel=0.03)
    mse_mcse = np.sqrt(((errors**2 - mse) ** 2).sum() / (n * (n - 1)))
    assert compute_root_mean_square(errors).mcse == pytest.approx(mse_mcse / (2 * np.sqrt(mse)))
    model_se = compute_root_mean_square(np.sqrt(variances))
    assert model_se.mcse == pytest.approx(np.sqrt(variances.var(ddof=1) / (4 * n * variances.mean())))
    assert compute_mean(is_covered).mcse == pytest.approx(np.sqrt(coverage * (1 - coverage) / n), rel=1e-3)


def test_block_of_replicates_counts_as_one_duration():
    block_seconds = np.array([1.0, 1.4, 0.8, 1.1])
    assert compute_mean_duration(block_seconds.repeat(50)).mcse == pytest.approx(stats.sem(block_seconds))
