"""Posterior draws and PSIS-LOO against closed forms and numerical integration."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import workbench
from workbench.comparison.runner import run_comparison
from workbench.density.batched import ApproximationLevel, BatchedDensity
from workbench.density.quadrature import QuadratureDensity
from workbench.inference.fit import Fit, Status
from workbench.inference.posterior.density_selection import fit_with_verified_density
from workbench.inference.posterior.modes import get_modes
from workbench.inference.posterior.sampling import ChainSegment, sample_until_converged
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state
from workbench.numerics.arviz_adapter import import_arviz
from workbench.numerics.hmc import HMCKernel


def compute_normal_quantiles(count, mean, sd):
    return stats.norm.ppf((np.arange(count) + 0.5) / count, mean, sd)


def sample_posterior(model, data, methods, **options):
    """Return the record of each method's fit, and the draws of `mcmc` by site with the chains concatenated."""
    record, estimates = run_comparison(prepare_problem(model, data, **options), methods)
    assert all(fit.status == "converged" for fit in record.fits.values())
    return record.fits, {name: np.concatenate(draws) for name, draws in estimates["mcmc"].draws.items()}


def assert_mean_within_four_mcse(draws, grid_values, grid_masses, ess):
    expected = (grid_values * grid_masses).sum()
    mcse = np.sqrt((grid_masses * (grid_values - expected) ** 2).sum() / ess)
    assert draws.mean() == pytest.approx(expected, abs=4 * mcse)


def test_unidentified_three_coins_posterior_matches_grid_integration():
    weight, p, q = np.meshgrid(*[(np.arange(80) + 0.5) / 80] * 3, sparse=True)
    heads_probability = weight * p + (1 - weight) * q
    log_likelihood = 6 * np.log(heads_probability) + 4 * np.log1p(-heads_probability)
    log_joint = log_likelihood + sum(stats.beta.logpdf(value, 2, 2) for value in (weight, p, q))
    masses, log_evidence = softmax(log_joint), logsumexp(log_joint) - 3 * np.log(80)

    data = {"toss": [1, 0], "n": [6, 4]}
    fits, draws = sample_posterior("three-coins", data, ["svi", "mcmc"], column="toss", count="n", draws=8000)
    assert_mean_within_four_mcse((draws["weights"] * draws["probs"]).sum(1), heads_probability, masses, 2000)
    assert_mean_within_four_mcse(np.ptp(draws["probs"], axis=1), np.abs(p - q), masses, 2000)
    assert_mean_within_four_mcse(draws["weights"].prod(1), weight * (1 - weight), masses, 2000)
    assert fits["mcmc"].mean_log_likelihood == pytest.approx((masses * log_likelihood).sum(), abs=0.05)
    assert log_evidence - 0.3 < fits["svi"].elbo < log_evidence + 0.02


def test_pyro_nuts_uses_counts_and_prior():
    data, options = {"heads": [1, 3], "trials": [4, 4], "n": [2, 9]}, {"prior": {"alpha": 5}, "chains": 2, "draws": 400}
    results = workbench.compare(
        "coins", data, count="n", components=1, methods="pyro-nuts", init={"probs": [0.2]}, **options
    )
    posterior, fit = stats.beta(5 + 29, 2 + 15), results["fits"]["pyro-nuts"]
    assert fit["estimate"]["probs"] == pytest.approx([posterior.mean()], abs=0.3 * posterior.std())
    assert fit["std_error"]["probs"] == pytest.approx([posterior.std()], rel=0.2)


@pytest.mark.parametrize("weights", [[0.5, 0.5], [0.47, 0.53]], ids=["exchangeable", "asymmetric"])
def test_mcmc_mode_masses_match_grid_integration(weights):
    """Two components fit three clusters. The middle one can join either neighbor, and HMC cannot cross between them."""
    x = np.concatenate([compute_normal_quantiles(8, mean, 0.5) for mean in (-5, 0.03, 5)])
    first_mean, second_mean = grid = np.array(np.meshgrid(*[np.linspace(-8, 8, 321)] * 2))
    log_joint = np.log(weights)[:, None, None] + stats.norm.logpdf(x[:, None, None, None], grid)
    masses = softmax(np.logaddexp(*log_joint.swapaxes(0, 1)).sum(0) + stats.norm.logpdf(grid, x.mean(), 10).sum(0))
    assert 0.1 < masses[first_mean + second_mean > 0].sum() < 0.4

    means = sample_posterior("heights", x, ["mcmc"], fix={"weights": weights, "variances": [1, 1]})[1]["means"]
    assert_mean_within_four_mcse(means.sum(1) > 0, first_mean + second_mean > 0, masses, 1000)
    if weights[0] != weights[1]:
        assert_mean_within_four_mcse(means[:, 0] < means[:, 1], first_mean < second_mean, masses, 1000)


def test_psis_loo_leaves_out_one_observation_of_counted_row():
    heads, counts = np.arange(6), np.array([1, 4, 9, 8, 3, 1])
    alpha, beta = 2 + counts @ heads - heads, 2 + counts @ (5 - heads) - (5 - heads)
    terms = stats.betabinom.logpmf(heads, 5, alpha, beta)
    data = {"heads": heads, "trials": [5] * 6, "n": counts}
    loo = workbench.compare("coins", data, count="n", components=1, methods="mcmc", draws=8000)["fits"]["mcmc"]["loo"]
    assert loo["elpd"] == pytest.approx(counts @ terms, abs=0.1)
    assert loo["se"] == pytest.approx(np.sqrt(counts.sum()) * np.repeat(terms, counts).std(), rel=0.02)


def test_svi_psis_loo_matches_closed_form_where_guide_is_not_posterior():
    x, shape, rate = np.zeros(4, dtype=int), 1, 1
    expected = stats.nbinom.logpmf(x, shape + x.sum() - x, (rate + len(x) - 1) / (rate + len(x))).sum()
    options = {"components": 1, "prior": {"shape": shape, "rate": rate}}
    loo = workbench.compare("poisson", x, methods="svi", **options)["fits"]["svi"]["loo"]
    assert loo["elpd"] == pytest.approx(expected, abs=0.05)
    assert loo["guide_corrected"]


def test_nearly_exact_guide_has_no_unreliable_rows():
    x = np.random.default_rng(0).poisson(5, 1500)
    assert workbench.compare("poisson", x, components=1, methods="svi")["fits"]["svi"]["loo"]["rows_above_0.7"] == 0


def test_saved_tail_ess_matches_arviz_and_divergence_rate_counts_trajectories(monkeypatch):
    apply_transition, divergence_flags = HMCKernel.apply_transition, []

    def flag_first_chain(kernel, state, learning_rate):
        is_divergent = np.arange(len(state.positions)) == 0
        divergence_flags.extend(is_divergent if not learning_rate else [])
        return apply_transition(kernel, state, learning_rate)[0], is_divergent

    monkeypatch.setattr(HMCKernel, "apply_transition", flag_first_chain)
    fits, draws = sample_posterior("poisson", [3, 5, 4, 8], ["mcmc"], components=1, chains=8)
    fit = fits["mcmc"]
    assert fit.trajectory_count == len(divergence_flags) < fit.chain_count * fit.draw_count
    assert fit.divergence_rate == 1 / 8
    expected_ess = import_arviz().ess(draws["rates"].reshape(8, -1), method="tail", prob=(0.05, 0.95))
    assert fit.ess_tail_min == pytest.approx(expected_ess)


def test_low_tail_ess_alone_prevents_convergence():
    vectors = np.random.default_rng(0).normal(size=(4, 2000, 1))
    for chain in vectors:  # each half of a chain visits its upper tail in only two runs
        for segment in np.split(chain[:, 0], 4):
            order = np.argsort(segment < np.quantile(segment, 0.95), kind="stable")
            segment[:] = segment[order]
    problem, segment = (
        prepare_problem("poisson", [3, 5], components=1),
        ChainSegment(vectors, {"diverging": vectors[..., 0] > 9}, 1),
    )
    with isolate_global_state():
        fit = sample_until_converged(problem, lambda _: segment, 2000, 2000, target_ess=1000, warmup_count=0)
    assert fit.diagnostics.min_bulk_ess > 1000
    assert fit.diagnostics.max_r_hat < 1.005
    assert fit.status is Status.NOT_CONVERGED


def test_subsampled_psis_loo_matches_closed_form():
    x = compute_normal_quantiles(6000, 0, 1) ** 3
    results = workbench.compare(
        "heights", x, components=1, methods="mcmc", fix={"variances": [15]}, prior={"shrinkage": 1e-6}
    )
    terms = stats.norm.logpdf(x, (x.sum() - x) / (len(x) - 1), np.sqrt(15 + 15 / (len(x) - 1)))
    loo = results["fits"]["mcmc"]["loo"]
    assert loo["subsample"] < 2000
    assert loo["elpd"] == pytest.approx(terms.sum(), abs=0.15)


def test_failed_verification_repeats_fit_and_mode_search_at_lower_levels(monkeypatch):
    problem = prepare_problem("heights", compute_normal_quantiles(1000, 0, 1), components=1)
    search_levels, fit_levels = [], []

    def search_modes(context):
        search_levels.append(context.approximation_level)
        return get_modes(context)

    def fit_posterior(density, posterior_modes):
        fit_levels.append(density.approximation_level)
        return Fit(Status.CONVERGED, draws=posterior_modes.modes[0].vector[None, None])

    for density_type in (BatchedDensity, QuadratureDensity):
        monkeypatch.setattr(density_type, "is_accurate_at", lambda *_, **__: False)
    with isolate_global_state():
        fit_with_verified_density(problem, search_modes, fit_posterior)
    assert fit_levels == sorted(ApproximationLevel, reverse=True)
    assert (
        search_levels == fit_levels[1:]
    )  # the quadrature density reuses the modes of the density that it is fitted to
