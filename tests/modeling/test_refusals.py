"""A program that no method could fit correctly is rejected before any fitting, with its site and the reason."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from support.construct_cases import (
    PARETO_VALUES,
    VALUES,
    create_mixture,
    observe_rows,
    plain,
    sample_parameters,
    sample_weights,
    unequal_minima,
    uniform_noise,
    with_params,
)

import workbench
from workbench import InputError, ModelError
from workbench.inference.problem import prepare_problem


def continuous_latent(x):
    weights, means, sds = sample_parameters()
    with pyro.plate("points", len(x)):
        observe_rows(x, weights, means, sds * pyro.sample("tau", dist.Gamma(2.0, 2.0)).mean())


def unplated_continuous_latent(x):
    weights, means, sds = sample_parameters()
    offsets = pyro.sample("offsets", dist.Normal(torch.zeros(len(x)), 1.0).to_event(1))
    with pyro.plate("points", len(x)):
        observe_rows(x - offsets, weights, means, sds)


def param_for_each_row(x):
    _, means, sds = sample_parameters()
    with pyro.plate("points", len(x)):
        observe_rows(x, pyro.param("phi", torch.ones(len(x), 2)), means, sds)


def two_latents(x):
    weights, means, sds = sample_parameters()
    with pyro.plate("points", len(x)):
        observe_rows(x - pyro.sample("shift", dist.Bernoulli(0.5)), weights, means, sds)


def global_latent(x):
    weights, means, sds = sample_parameters()
    z = pyro.sample("z", dist.Categorical(weights))
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.Normal(means[z], sds[z]), obs=x)


def unbounded_latent(x):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.Normal(mean * pyro.sample("jumps", dist.Poisson(1.0)), 1.0), obs=x)


def loop_over_rows(x):
    weights, means, sds = sample_parameters()
    for index in pyro.plate("points", len(x)):
        z = pyro.sample(f"z_{index}", dist.Categorical(weights))
        pyro.sample(f"obs_{index}", dist.Normal(means[z], sds[z]), obs=x[index])


def scaled_observation(x):
    weights, means, sds = sample_parameters()
    with pyro.plate("points", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        with poutine.scale(scale=0.5):
            pyro.sample("obs", dist.Normal(means[z], sds[z]), obs=x)


def scaled_by_length(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x)), poutine.scale(scale=1 / len(x)):
        observe_rows(x, *parameters)


def masked_by_parameter(x):
    weights, means, sds = sample_parameters()
    with pyro.plate("points", len(x)), poutine.mask(mask=x > means[0]):
        observe_rows(x, weights, means, sds)


def uses_imputed_value(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x)):
        pyro.factor("penalty", -observe_rows(x, *parameters, obs_mask=x > 0).square())


def factor_of_all_rows(x):
    weights, means, sds = sample_parameters()
    pyro.factor("penalty", -(x.mean() - weights @ means).square())
    with pyro.plate("points", len(x)):
        observe_rows(x, weights, means, sds)


def derived_from_all_rows(x):
    plain(x)
    pyro.deterministic("center", x.mean())


def estimated_minima(x):
    weights, minima = sample_weights(), pyro.sample("minima", dist.Uniform(0.0, 1.0).expand([2]).to_event(1))
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.Pareto(minima[pyro.sample("z", dist.Categorical(weights))], 3.0), obs=x)


def estimated_shift(x):
    shift = dist.transforms.AffineTransform(pyro.sample("shift", dist.Uniform(0.0, 1.0)), 1.0)
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.TransformedDistribution(dist.Exponential(1.0), [shift]), obs=x)


def two_mixtures(x):
    mixture = create_mixture()
    with pyro.plate("points", len(x)):
        pyro.sample("first", mixture, obs=x)
        pyro.sample("second", mixture, obs=x)


def with_module(x):
    pyro.module("network", torch.nn.Linear(1, 1))
    plain(x)


def torch_distribution(x):
    pyro.sample("mean", torch.distributions.Normal(0.0, 1.0))
    plain(x)


@pytest.mark.parametrize(
    ("model", "expected_message"),
    [
        (continuous_latent, "'tau' is a continuous latent for each row"),
        (unplated_continuous_latent, "'offsets' is a continuous latent for each row"),
        (param_for_each_row, "'phi' is a continuous latent for each row"),
        (two_latents, "has 2: 'shift' and 'z'"),
        (global_latent, "'z' is a discrete latent that does not have exactly one value for each row"),
        (unbounded_latent, "'jumps' is a discrete latent that cannot be enumerated"),
        (loop_over_rows, r"'obs_\d+' is observed in a loop"),
        (scaled_observation, "'obs' has a poutine.scale"),
        (scaled_by_length, "scale or mask of 'obs' depends on the row count"),
        (masked_by_parameter, "scale or mask of 'obs' depends on a parameter"),
        (uses_imputed_value, "'penalty' uses the value of a site with obs_mask"),
        (factor_of_all_rows, "'penalty' uses a summary of the data"),
        (derived_from_all_rows, "'center' uses a summary of the data"),
        (estimated_minima, "support of site 'obs' depends on 'minima'"),
        (estimated_shift, "support of site 'obs' depends on 'shift'"),
        (two_mixtures, "'first' is a mixture that gives a row more than one component"),
        (with_module, "belongs to a pyro.module"),
        (torch_distribution, "'mean' needs a distribution from pyro.distributions"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_unsupported_program_names_site_and_reason(model, expected_message):
    with pytest.raises(ModelError, match=expected_message):
        prepare_problem(model, PARETO_VALUES if model in (estimated_minima, estimated_shift) else VALUES)


def test_fixed_bound_is_accepted():
    assert prepare_problem(estimated_minima, PARETO_VALUES, fix={"minima": [0.5, 0.9]}).layout.size == 1


def test_row_outside_every_support_is_rejected():
    with pytest.raises(InputError, match=r"'obs' takes values in the range above 1, but the data has 0\.9"):
        prepare_problem(unequal_minima, np.r_[PARETO_VALUES, 0.9])
    assert prepare_problem(uniform_noise, VALUES).layout.form.has_zero_densities


@pytest.mark.parametrize("model", [plain, with_params])
def test_program_without_components_parameter_keeps_its_count(model):
    with pytest.raises(InputError, match="always has 2"):
        workbench.compare(model, VALUES, components=3)
    with pytest.raises(InputError, match="always has 2"):
        workbench.select(model, VALUES)
