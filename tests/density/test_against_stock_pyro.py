"""Every accelerated path against stock Pyro, and the density against a sum over all latent states."""

from itertools import product

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, TraceEnum_ELBO
from pyro.infer.autoguide import AutoDelta, AutoMultivariateNormal, init_to_value
from pyro.infer.mcmc.util import initialize_model
from scipy.special import logsumexp
from support import scipy_reference
from support.model_cases import ModelCase, parametrize_families, parametrize_models

from workbench.density.batched import BatchedDensity
from workbench.density.kernels import Objective
from workbench.density.tracer import Tracer
from workbench.inference.context import get_context
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.program import to_tensors


@pytest.fixture(autouse=True)
def _isolate_global_state():
    with isolate_global_state():
        yield


def build_stock_model(problem):
    """Return the model file's own function on the user's rows, with nothing merged or traced."""
    available_arguments = {
        "data": to_tensors(problem.dataset.columns),
        "prior": to_tensors(problem.prior),
        "components": problem.component_count,
    }
    function = problem.model.hooks["model"]
    arguments = {
        name: value
        for name, value in (available_arguments | problem.settings).items()
        if name in function.argument_names
    }
    return lambda: problem.model.module.model(**arguments)


def build_stock_guide(guide_type, problem, values, **keywords):
    pyro.clear_param_store()
    parameters = poutine.block(build_stock_model(problem), hide=[problem.layout.latent_site_name])
    return guide_type(parameters, init_loc_fn=init_to_value(values=to_tensors(values)), **keywords)


def sample_parameters(problem):
    rng = np.random.default_rng(3)
    return {site.name: site.sample_perturbed_value(rng, 0.3) for site in problem.layout.free_sites}


@parametrize_models
def test_the_density_is_the_sum_over_all_latent_states(model_case):
    problem = model_case.create_problem(model_case.create_table(row_count=6), components=3)
    values = sample_parameters(problem)
    log_joint = scipy_reference.compute_component_log_densities(
        model_case.model, problem.program.compute_reported_values(values), problem.dataset.columns
    )
    log_joint += np.log(values["weights"])[:, None]
    expected = logsumexp([log_joint[states, range(6)].sum() for states in product(range(3), repeat=6)])
    assert problem.program.compute_log_likelihood(values, problem.rows) == pytest.approx(expected, abs=1e-9)
    log_prior = scipy_reference.compute_log_prior(model_case.model, values, problem.prior, problem.settings)
    assert problem.program.compute_log_prior(values) == pytest.approx(log_prior, abs=1e-9)


def build_low_rank_density(problem, vector):
    """Decompose the rows repeated eight times, because a decomposition needs four candidate rows for each basis row."""
    rows = problem.rows.take(np.tile(np.arange(len(problem.rows)), 8), np.tile(problem.rows.counts / 8, 8))
    test_vectors = vector + np.random.default_rng(0).normal(0, 0.5, (64, len(vector)))
    density = BatchedDensity(problem.tracer, rows).to_low_rank(test_vectors)
    assert len(density.decomposition.basis_rows) <= len(rows) // 4
    return density


@parametrize_models
def test_every_form_of_the_density_matches_the_potential_of_stock_nuts(model_case):
    """Eager, traced and low-rank, on merged rows, against Pyro's own enumeration of the repeated rows."""
    table = {name: np.r_[column, column[:50]] for name, column in model_case.create_table(row_count=400).items()}
    problem = model_case.create_problem(table)
    vector, slices = problem.program.unconstrain_parameters(sample_parameters(problem)), problem.layout.slices
    potential = initialize_model(build_stock_model(problem), max_plate_nesting=problem.layout.max_plate_nesting)[1]
    leaf = torch.tensor(vector, requires_grad=True)
    expected_value = -potential(
        {site.name: leaf[slices[site.name]].reshape(site.unconstrained_shape) for site in problem.layout.free_sites}
    )
    (gradient,) = torch.autograd.grad(expected_value, leaf)

    eager = BatchedDensity(Tracer(problem.program, is_enabled=False), problem.rows)
    traced = BatchedDensity(problem.tracer, problem.rows)
    low_rank = build_low_rank_density(problem, vector)
    for density in (eager, traced, low_rank, get_context(problem).get_density(problem.rows)):
        objective_values, gradients = density.compute_gradient(vector[None], Objective.POSTERIOR)
        assert objective_values[0] == pytest.approx(expected_value.item(), rel=1e-10)
        np.testing.assert_allclose(gradients[0], gradient, rtol=1e-7, atol=1e-7)
    assert problem.tracer.failure_reason is None


@parametrize_families
def test_map_is_stationary_for_the_elbo_of_stock_autodelta(model_case):
    problem, fit = model_case.create_problem(), model_case.run_comparison(methods="map")["fits"]["map"]
    guide = build_stock_guide(AutoDelta, problem, {name: fit["estimate"][name] for name in problem.layout.slices})
    loss = TraceEnum_ELBO(max_plate_nesting=problem.layout.max_plate_nesting).differentiable_loss(
        build_stock_model(problem), guide
    )
    assert -loss.item() == pytest.approx(fit["log_posterior"], abs=1e-8)
    assert max(gradient.abs().max() for gradient in torch.autograd.grad(loss, list(guide.parameters()))) < 1e-4


def test_stock_svi_with_autodelta_converges_to_the_same_mode():
    problem = ModelCase("poisson").create_problem()
    guide = build_stock_guide(AutoDelta, problem, {"weights": [0.5, 0.5], "rates": [1.0, 6.0]})
    svi = SVI(build_stock_model(problem), guide, pyro.optim.Rprop({"lr": 0.1}), TraceEnum_ELBO(max_plate_nesting=1))
    for _ in range(80):
        svi.step()
    actual = ModelCase("poisson").run_comparison(methods="map")["fits"]["map"]["estimate"]
    for name, value in guide.median().items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-4)


def test_svi_matches_stock_svi_with_a_full_rank_guide():
    model_case = ModelCase("coins")
    problem, actual = model_case.create_problem(), model_case.run_comparison(methods="svi")["fits"]["svi"]
    guide = build_stock_guide(AutoMultivariateNormal, problem, {"weights": [0.5, 0.5], "probs": [0.3, 0.7]})
    optimizer = pyro.optim.ClippedAdam({"lr": 0.08, "lrd": 0.993})
    svi = SVI(build_stock_model(problem), guide, optimizer, TraceEnum_ELBO(max_plate_nesting=1))
    losses = [svi.step() for _ in range(600)]
    assert actual["elbo"] == pytest.approx(-np.mean(losses[-300:]), abs=0.1)
    draws = [guide() for _ in range(400)]
    assert_same_posterior(actual, {name: torch.stack([d[name] for d in draws]).detach() for name in draws[0]})


def test_mcmc_matches_stock_nuts():
    model_case = ModelCase("poisson")
    problem, start = model_case.create_problem(), to_tensors({"weights": [0.6, 0.4], "rates": [2.0, 10.0]})
    kernel = NUTS(build_stock_model(problem), max_plate_nesting=1, init_strategy=init_to_value(values=start))
    sampler = MCMC(kernel, num_samples=250, warmup_steps=60, disable_progbar=True)
    sampler.run()
    assert_same_posterior(model_case.run_comparison(methods="mcmc")["fits"]["mcmc"], sampler.get_samples())


def assert_same_posterior(fit, draws):
    for name, values in draws.items():
        mean, standard_deviation = values.mean(0).numpy(), values.std(0).numpy()
        assert (np.abs(fit["estimate"][name] - mean) < 0.3 * standard_deviation).all(), name
        np.testing.assert_allclose(fit["std_error"][name], standard_deviation, rtol=0.2)
