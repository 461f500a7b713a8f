"""`--fix`, `--prior` and `--init` in every method and family, also with non-exchangeable components."""

from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import minimize
from support.model_cases import MODEL_CASES, OPTIMIZERS, ModelCase, assert_parameters_close, parametrize_families
from support.scipy_reference import compute_log_likelihood, compute_log_prior

import workbench

METHODS = f"{OPTIMIZERS},hard-em,svi,mcmc"


@parametrize_families
def test_every_site_can_be_fixed(model_case):
    """Fixing a site at the mode reproduces the mode. With another value, EM and the gradient methods still agree."""
    problem = model_case.create_problem()
    mode = model_case.run_comparison(methods="em-map")["fits"]["em-map"]["estimate"]
    for site in problem.layout.free_sites:
        at_mode = model_case.run_comparison(methods="em-map", fix={site.name: mode[site.name]})
        assert_parameters_close(at_mode["fits"]["em-map"]["estimate"], mode, 1e-3)

        value = 0.8 * np.array(mode[site.name]) + 0.2 * site.prior_median
        results = model_case.run_comparison(
            methods=METHODS if site is problem.layout.free_sites[-1] else OPTIMIZERS, fix={site.name: value}
        )
        assert results["free_parameters"] == problem.layout.size - site.size
        assert [pair["verdict"] for pair in results["agreement"][:2]] == ["agree", "agree"], site.name
        for name, fit in results["fits"].items():
            assert fit["status"] == "converged", (site.name, name, fit["reason"])
            np.testing.assert_allclose(fit["estimate"][site.name], value, rtol=1e-12)
            assert fit["std_error"] is None or not np.any(fit["std_error"][site.name])


@parametrize_families
def test_every_prior_constant_affects_only_methods_that_use_the_prior(model_case):
    problem, default_fits = model_case.create_problem(), model_case.run_comparison(methods="em")["fits"]
    for constant, value in problem.prior.items():
        prior = {constant: 1.5 * value + (value.ndim < 2)}
        results = model_case.run_comparison(methods="em,em-map,map", prior=prior, starts=4)
        fits, values = results["fits"], results["fits"]["map"]["estimate"]
        assert [pair["verdict"] for pair in results["agreement"]] == ["agree"], constant
        assert fits["em"]["log_likelihood"] == pytest.approx(default_fits["em"]["log_likelihood"], abs=1e-6)
        sites = {name: np.array(values[name]) for name in problem.layout.slices}
        log_prior = compute_log_prior(model_case.model, sites, problem.prior | prior, problem.settings)
        assert fits["map"]["log_posterior"] - fits["map"]["log_likelihood"] == pytest.approx(log_prior, abs=1e-8)


@parametrize_families
def test_concentrated_prior_determines_posterior(model_case):
    results = model_case.run_comparison(methods="em-map,map,svi,mcmc", prior={"concentration": [7e5, 3e5]})
    for name, fit in results["fits"].items():
        assert fit["estimate"]["weights"] == pytest.approx([0.7, 0.3], abs=1e-3), name
    assert all(pair["agree"] for pair in results["agreement"])


def sample_clusters(sizes):
    rng = np.random.default_rng(0)
    return np.concatenate([rng.normal(12 * index, 1, size) for index, size in enumerate(sizes)])


@pytest.mark.parametrize("sizes", [(20, 50, 10, 40), (20, 60, 10, 40, 30, 50)], ids=["all-permutations", "swaps"])
def test_fixed_weights_are_assigned_to_clusters_of_matching_size(sizes):
    weights = np.sort(sizes) / sum(sizes)
    options = {"components": len(sizes), "fix": {"weights": weights}, "starts": 4}
    for name, fit in workbench.compare("heights", sample_clusters(sizes), methods="em,mle", **options)["fits"].items():
        assert fit["estimate"]["means"] == pytest.approx(12 * np.argsort(sizes), abs=1), name


def test_per_component_prior_sets_labels_of_every_method():
    prior = {"centre": [24, 0, 12], "shrinkage": 1}
    results = workbench.compare("heights", sample_clusters((30, 50, 40)), components=3, prior=prior, starts=2)
    for name, fit in results["fits"].items():
        assert fit["estimate"]["means"] == pytest.approx([24, 0, 12], abs=0.5), name


def test_fixed_variances_reach_best_permutation():
    x, variances = (
        sample_clusters((30, 30, 30)) * np.repeat([1, 2, 0.5], 30) + np.repeat([0, 0, 40], 30),
        [4.0, 0.25, 1.0],
    )

    def compute_loss(vector):
        weights = np.exp(np.r_[vector[:2], 0]) / np.exp(np.r_[vector[:2], 0]).sum()
        return -compute_log_likelihood(
            "heights", {"weights": weights, "means": vector[2:], "variances": variances}, {"x": x}
        )

    expected = -min(minimize(compute_loss, [0, 0, *means]).fun for means in permutations([0, 24, 52]))
    results = workbench.compare("heights", x, components=3, fix={"variances": variances}, methods="em,mle", starts=2)
    assert [fit["log_likelihood"] for fit in results["fits"].values()] == pytest.approx([expected] * 2, abs=1e-6)


def test_init_sets_labels_of_draws_without_an_optimizer():
    fits = ModelCase("poisson").run_comparison(methods="svi,mcmc", init={"rates": [9, 2]})["fits"]
    assert all(fit["estimate"]["rates"][0] > 8 > 3 > fit["estimate"]["rates"][1] for fit in fits.values())


@pytest.mark.parametrize("model_case", [case for case in MODEL_CASES if case.settings], ids=str)
def test_shared_parameter_can_be_fixed_in_its_reported_shape(model_case):
    estimate = model_case.run_comparison(methods="em")["fits"]["em"]["estimate"]
    name = next(name for name in model_case.create_problem().layout.slices if "variances" in name)
    assert_parameters_close(
        model_case.run_comparison(methods="em", fix={name: estimate[name]})["fits"]["em"]["estimate"], estimate, 1e-3
    )
