"""Hierarchical priors and priors far from the data, against SciPy's optimizer and numerical integration."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, softmax

import workbench
from workbench.density.kernels import Objective
from workbench.inference.context import get_context
from workbench.inference.fit import Fit, Status
from workbench.inference.gradient_optimizer import GradientOptimizer
from workbench.inference.posterior.coverage import check_typical_set
from workbench.inference.posterior.modes import get_modes
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state
from workbench.numerics.active_set import OptimizationResult

FIRST_CLUSTER = stats.norm.ppf((np.arange(65) + 0.5) / 65)
DATA = np.concatenate([FIRST_CLUSTER, stats.norm.ppf((np.arange(35) + 0.5) / 35, 5, 0.6)])


def sample_rows(data, means, scales):
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2)))
    with pyro.plate("rows", len(data)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(means[z], scales[z]), obs=data)


def sample_scales():
    return pyro.sample("scales", dist.LogNormal(0.0, 2.0).expand([2]).to_event(1))


def hierarchical_model(data):
    center, tau = pyro.sample("center", dist.Normal(0.0, 5.0)), pyro.sample("tau", dist.HalfCauchy(5.0))
    with pyro.plate("components", 2):
        means = pyro.sample("means", dist.Normal(center, tau))
    sample_rows(data, means, torch.ones(2))


def create_independent_model(prior_scale):
    def model(data):
        sample_rows(data, pyro.sample("means", dist.Normal(0.0, prior_scale).expand([2]).to_event(1)), sample_scales())

    return model


def ordered_model(data):
    base = dist.Normal(0.0, 3.0).expand([2]).to_event(1)
    means = pyro.sample("means", dist.TransformedDistribution(base, [dist.transforms.OrderedTransform()]))
    sample_rows(data, means, pyro.sample("scales", dist.HalfNormal(3.0).expand([2]).to_event(1)))


def compute_log_likelihood(vector, scales=1.0):
    return np.log(stats.norm.pdf(DATA[:, None], vector[1:3], scales) @ expit([vector[0], -vector[0]])).sum()


def compute_log_prior(means, center, tau):
    log_hyperprior = stats.norm.logpdf(center, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5)
    return log_hyperprior + sum(stats.norm.logpdf(mean, center, tau) for mean in means)


def find_maximum(function, start):
    return -minimize(lambda vector: -function(vector), start).fun


@pytest.fixture(scope="module")
def hierarchical_fits():
    fits = workbench.compare(hierarchical_model, DATA, methods="mle,map,svi,mcmc")["fits"]
    assert [fit["status"] for fit in fits.values()] == ["converged"] * 4
    return fits


def test_hierarchical_prior_gives_maximum_likelihood_and_interior_mode(hierarchical_fits):
    expected_likelihood = find_maximum(compute_log_likelihood, [0, 0, 5])
    expected_posterior = find_maximum(
        lambda v: compute_log_likelihood(v) + compute_log_prior(v[1:3], v[3], np.exp(v[4])), [0, 0, 5, 2, 1]
    )
    assert hierarchical_fits["mle"]["log_likelihood"] == pytest.approx(expected_likelihood, abs=1e-6)
    assert hierarchical_fits["map"]["log_posterior"] == pytest.approx(expected_posterior, abs=1e-6)


@pytest.mark.parametrize("method", ["svi", "mcmc"])
def test_hierarchical_posterior_matches_grid_integration(hierarchical_fits, method):
    centers, taus = np.linspace(-25, 25, 301)[:, None], np.geomspace(0.1, 1000, 301)
    masses = softmax(compute_log_prior([0, 5], centers, taus) + np.log(taus))  # the rows determine the means
    estimate = hierarchical_fits[method]["estimate"]
    assert np.sort(estimate["means"]) == pytest.approx([0, 5], abs=0.05)
    assert estimate["center"] == pytest.approx((masses * centers).sum(), abs=0.35)
    assert estimate["tau"] == pytest.approx((masses * taus).sum(), rel=0.2)


def test_funnel_that_holds_mass_is_reported():
    fits = workbench.compare(hierarchical_model, FIRST_CLUSTER, methods="map,svi,mcmc", draws=400)["fits"]
    assert [fit["status"] for fit in fits.values()] == ["degenerate", "not-converged", "not-converged"]
    assert all("funnel" in fit["reason"] for fit in fits.values())


@pytest.mark.parametrize(("prior_scale", "offset"), [(10.0, 1e3), (10.0, 1e6), (1e-4, -DATA.mean())])
def test_mle_does_not_depend_on_prior(prior_scale, offset):
    fit = workbench.compare(create_independent_model(prior_scale), DATA + offset, methods="mle")["fits"]["mle"]
    expected = find_maximum(lambda vector: compute_log_likelihood(vector, np.exp(vector[3:])), [0, 0, 5, 0, 0])
    assert fit["status"] == "converged"
    assert fit["log_likelihood"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "data"), [(ordered_model, 170 + 6 * DATA), (create_independent_model(10.0), DATA + 1e3)]
)
def test_map_names_bounded_prior_that_empties_a_component(model, data):
    fit = workbench.compare(model, data, methods="map")["fits"]["map"]
    assert fit["status"] == "degenerate"
    assert "the prior outweighs the data" in fit["reason"]


def test_tiny_step_scales_and_stuck_draws_are_not_converged():
    problem = prepare_problem(hierarchical_model, DATA)
    with isolate_global_state(), np.errstate(all="ignore"):
        context = get_context(problem)
        posterior_modes = get_modes(context)
        vector = posterior_modes.modes[0].vector.copy()
        vector[problem.layout.slices["means"]] += 4
        optimizer = GradientOptimizer(replace(context, whitening_matrix=1e-40 * np.eye(5)), Objective.LIKELIHOOD)
        assert not optimizer.refine_on_full_data(OptimizationResult(vector, 0.0, True)).is_converged
        fit = Fit(Status.CONVERGED, draws=np.tile(vector, (4, 100, 1)))
        assert check_typical_set(fit, context.get_density(problem.rows), posterior_modes).status is Status.NOT_CONVERGED
