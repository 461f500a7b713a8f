"""Pareto k and PSIS-LOO agree with exact values."""

import numpy as np
import pytest
from scipy import stats

from workbench.numerics.psis import compute_pareto_k, compute_psis_loo


@pytest.mark.parametrize("tail_shape", [0.2, 0.9])
def test_pareto_k_recovers_known_tail_shape(tail_shape):
    ratios = stats.genpareto(tail_shape).ppf((np.arange(20_000) + 0.5) / 20_000)
    assert compute_pareto_k(np.log(ratios)) == pytest.approx(tail_shape, abs=0.05)


def test_psis_loo_matches_closed_form_for_normal_mean():
    rng = np.random.default_rng(1)
    x = rng.normal(size=12)
    mean_draws = rng.normal(x.mean(), 12**-0.5, (40_000, 1))
    expected = stats.norm.logpdf(x, (x.sum() - x) / 11, np.sqrt(1 + 1 / 11))
    np.testing.assert_allclose(compute_psis_loo(stats.norm.logpdf(x, mean_draws), 1.0)[0], expected, atol=0.01)


def test_psis_loo_corrects_draws_from_a_biased_approximation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20)
    posterior, guide = stats.norm(x.mean(), 20**-0.5), stats.norm(x.mean() + 0.3, 0.35)
    draws = guide.rvs(8000, rng)
    expected = stats.norm.logpdf(x, (x.sum() - x) / 19, np.sqrt(1 + 1 / 19))
    log_ratios = posterior.logpdf(draws) - guide.logpdf(draws)
    elpd, pareto_k = compute_psis_loo(stats.norm.logpdf(x, draws[:, None]), 1.0, log_ratios)
    np.testing.assert_allclose(elpd, expected, atol=0.02)
    assert pareto_k.max() < 0.7


@pytest.mark.parametrize("draw_count", [8, 4000])
def test_unfittable_tail_keeps_raw_weights_and_has_infinite_pareto_k(draw_count):
    noise = np.random.default_rng(2).normal(size=draw_count)
    log_likelihoods = np.column_stack([np.full(draw_count, -2.0), noise.clip(min=0) - 3, noise / 10 - 1])
    elpd, pareto_k = compute_psis_loo(log_likelihoods, 1.0)
    np.testing.assert_allclose(elpd[:2], np.log(stats.hmean(np.exp(log_likelihoods[:, :2]))), rtol=1e-12)
    assert np.isposinf(pareto_k).tolist() == [True, True, draw_count == 8]
    assert compute_pareto_k(np.zeros(draw_count)) == np.inf
