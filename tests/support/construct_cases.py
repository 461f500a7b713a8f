"""Pyro programs as users write them, each with data and with its log likelihood in SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import config_enumerate
from pyro.infer.reparam import LocScaleReparam, TransformReparam
from pyro.ops.indexing import Vindex
from scipy import stats
from scipy.special import expit
from torch.distributions import constraints

RNG = np.random.default_rng(0)
ROW_COUNT = 120
VALUES = np.r_[RNG.normal(-1, 0.7, 70), RNG.normal(3, 1, 50)]
COUNTS = RNG.poisson(3, ROW_COUNT) * (RNG.random(ROW_COUNT) < 0.7).astype(float)
PARETO_VALUES = np.r_[1 + RNG.pareto(3, 70), 1.5 * (1 + RNG.pareto(3, 50))]
NOISY_VALUES = np.r_[RNG.normal(9, 0.8, 80), RNG.uniform(0, 10, 40)]
SIGNED_VALUES = np.r_[RNG.normal(-1, 1, 60), RNG.gamma(9, 0.5, 60)]
FLOAT32_LOCATIONS = torch.zeros(2, dtype=torch.float32)


def sample_weights():
    return pyro.sample("weights", dist.Dirichlet(torch.full((2,), 2.0)))


def sample_parameters():
    weights = sample_weights()
    with pyro.plate("groups", 2):
        return weights, pyro.sample("means", dist.Normal(0.0, 5.0)), pyro.sample("sds", dist.LogNormal(0.0, 1.0))


def observe_rows(x, weights, means, sds, **keywords):
    z = pyro.sample("z", dist.Categorical(weights))
    return pyro.sample("obs", dist.Normal(means[z], sds[z]), obs=x, **keywords)


def plain(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x)):
        observe_rows(x, *parameters)


@config_enumerate(default="sequential", expand=True)
def sequentially_enumerated(x):
    plain(x)


@config_enumerate(num_samples=3)
def multiply_sampled(x):
    plain(x)


def with_params(x):
    weights = pyro.param("weights", torch.ones(2) / 2, constraint=constraints.simplex)
    pyro.param("means", lambda: torch.randn(2))
    with pyro.plate("points", len(x)):
        sds = pyro.param("sds", torch.rand(2) + x.std(), constraint=constraints.positive)
        observe_rows(x, weights, pyro.param("means"), sds)


def create_mixture():
    weights, means, sds = sample_parameters()
    return dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, sds))


def same_family(x):
    mixture = create_mixture()
    with pyro.plate("points", len(x)):
        pyro.sample("obs", mixture, obs=x)


def unplated(x):
    pyro.sample("obs", create_mixture().expand([len(x)]).to_event(1), obs=x)


def with_factor(x):
    weights, means, sds = sample_parameters()
    pyro.factor("repulsion", -(means[0] - means[1]).square().neg().exp())
    with pyro.plate("points", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.factor("obs", dist.Normal(means[z], sds[z]).log_prob(x))


def summed_by_hand(x):
    weights, means, sds = sample_parameters()
    pyro.factor("obs", torch.logsumexp(weights.log() + dist.Normal(means, sds).log_prob(x[:, None]), -1).sum())


def scaled(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x)), poutine.scale(scale=0.5):
        observe_rows(x, *parameters)


@poutine.scale(scale=1e-3)
def scaled_as_a_whole(x):
    plain(x)


def scaled_by_row(x):
    mixture = create_mixture()
    with pyro.plate("points", len(x)), poutine.scale(scale=torch.where(x > 0, 2.5, 1.0)):
        pyro.sample("obs", mixture, obs=x)


def masked(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x)), poutine.mask(mask=x > -1.5):
        observe_rows(x, *parameters)


def with_obs_mask(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x)):
        observe_rows(x, *parameters, obs_mask=x > -1.5)


def masked_by_component(x):
    weights, means, sds = sample_parameters()
    with pyro.plate("points", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        for k in range(2):
            with poutine.mask(mask=z == k):
                pyro.sample(f"obs_{k}", dist.Normal(means[k], sds[k]), obs=x)


@poutine.reparam(config={"means": LocScaleReparam(), "sds": TransformReparam()})
def reparameterized(x):
    plain(x)


@poutine.reparam(config={"means": LocScaleReparam()})
def hierarchical(x):
    weights, spread = sample_weights(), pyro.sample("spread", dist.LogNormal(1.0, 0.5))
    with pyro.plate("groups", 2):
        means, sds = pyro.sample("means", dist.Normal(0.0, spread)), pyro.sample("sds", dist.LogNormal(0.0, 1.0))
    with pyro.plate("points", len(x)):
        observe_rows(x, weights, means, sds)


def subsampled(x):
    parameters = sample_parameters()
    with pyro.plate("points", len(x), subsample_size=10) as indices:
        observe_rows(x[indices], *parameters)


def constant_plate_size(x):
    parameters = sample_parameters()
    with pyro.plate("points", ROW_COUNT):
        observe_rows(x, *parameters)


def bernoulli_latent(x):
    p = pyro.sample("p", dist.Beta(2.0, 2.0))
    means = pyro.sample("means", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
    sds = pyro.sample("sds", dist.LogNormal(0.0, 1.0).expand([2]).to_event(1))
    with pyro.plate("points", len(x)):
        z = pyro.sample("z", dist.Bernoulli(p)).long()
        pyro.sample("obs", dist.Normal(means[z], sds[z]), obs=x)


def one_hot_latent(x):
    weights, means, sds = sample_parameters()
    with pyro.plate("points", len(x)):
        z = pyro.sample("z", dist.OneHotCategorical(weights))
        pyro.sample("obs", dist.Normal(z @ means, z @ sds), obs=x)


def single_precision(x):
    weights = sample_weights()
    means = pyro.sample("means", dist.MultivariateNormal(FLOAT32_LOCATIONS, 25 * torch.eye(2, dtype=torch.float32)))
    sds = pyro.sample("sds", dist.LogNormal(FLOAT32_LOCATIONS, 1.0).to_event(1))
    with pyro.plate("points", len(x)):
        observe_rows(x.float(), weights, means.float(), sds)


def explicit_dims(x):
    weights = sample_weights()
    with pyro.plate("groups", 2, dim=-1):
        means, sds = pyro.sample("means", dist.Normal(0.0, 5.0)), pyro.sample("sds", dist.LogNormal(0.0, 1.0))
    pyro.deterministic("distance", (means[1] - means[0]).abs())
    pyro.deterministic("residuals", x - means[0])
    with pyro.plate("points", len(x), dim=-2):
        z = pyro.sample("z", dist.Categorical(weights))
        location = pyro.deterministic("location", Vindex(means)[..., z], event_dim=0)
        pyro.sample("obs", dist.Normal(location, Vindex(sds)[..., z]), obs=x[:, None])


def sequential_components(x):
    weights, means, sds = sample_weights(), [], []
    for k in pyro.plate("groups", 2):
        means.append(pyro.sample(f"mean_{k}", dist.Normal(0.0, 5.0)))
        sds.append(pyro.sample(f"sd_{k}", dist.LogNormal(0.0, 1.0)))
    with pyro.plate("points", len(x)):
        observe_rows(x, weights, torch.stack(means), torch.stack(sds))


def hidden_mixture(x):
    weights, means, sds = sample_parameters()
    with pyro.plate("points", len(x)):
        pyro.factor("obs", (dist.Normal(means, sds).log_prob(x[:, None]).exp() @ weights).log())


def no_latent(x):
    mean, sd = pyro.sample("mean", dist.Normal(0.0, 5.0)), pyro.sample("sd", dist.LogNormal(0.0, 1.0))
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.Normal(mean, sd), obs=x)


def unequal_minima(x):
    weights, alpha = sample_weights(), pyro.sample("alpha", dist.Gamma(2.0, 0.5))
    with pyro.plate("points", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("obs", dist.Pareto(torch.tensor([1.0, 1.5])[z], alpha), obs=x)


def marginalized_minima(x):
    weights, alpha = sample_weights(), pyro.sample("alpha", dist.Gamma(2.0, 0.5))
    transforms = [dist.transforms.ExpTransform(), dist.transforms.AffineTransform(0, torch.tensor([1.0, 1.5]))]
    components = dist.TransformedDistribution(dist.Exponential(alpha.expand(2)), transforms)
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.MixtureSameFamily(dist.Categorical(weights), components), obs=x)


def observe_with_normal(x, other):
    p = pyro.sample("p", dist.Beta(2.0, 2.0))
    mean, sd = pyro.sample("mean", dist.Normal(0.0, 10.0)), pyro.sample("sd", dist.LogNormal(0.0, 1.0))
    with pyro.plate("points", len(x)):
        is_normal = pyro.sample("z", dist.Bernoulli(p)).bool()
        pyro.sample("obs", dist.MaskedMixture(is_normal, other, dist.Normal(mean, sd)), obs=x)


def uniform_noise(x):
    observe_with_normal(x, dist.Uniform(0.0, 10.0))


def normal_and_gamma(x):
    observe_with_normal(x, dist.Gamma(pyro.sample("shape", dist.Gamma(5.0, 1.0)), 2.0))


def create_zero_inflated(observe):
    def model(x):
        gate, rate = pyro.sample("gate", dist.Beta(1.0, 1.0)), pyro.sample("rate", dist.Gamma(1.0, 0.1))
        with pyro.plate("points", len(x)):
            observe(x, gate, rate, lambda: pyro.sample("z", dist.Bernoulli(gate)))

    return model


def observe_zero_rate(x, gate, rate, sample_latent):
    pyro.sample("obs", dist.Poisson(rate * (1 - sample_latent())), obs=x)


def observe_selected_rate(x, gate, rate, sample_latent):
    pyro.sample("obs", dist.Poisson(torch.where(sample_latent() == 1, 0.0, rate)), obs=x)


def observe_delta(x, gate, rate, sample_latent):
    pyro.sample(
        "obs", dist.MaskedMixture(sample_latent().bool(), dist.Poisson(rate), dist.Delta(torch.zeros(()))), obs=x
    )


def observe_zero_inflated(x, gate, rate, sample_latent):
    pyro.sample("obs", dist.ZeroInflatedPoisson(rate, gate=gate), obs=x)


def observe_negative_binomial(x, gate, rate, sample_latent):
    distribution = dist.ZeroInflatedNegativeBinomial(
        torch.tensor(8.0), logits=(rate / 8).log(), gate_logits=gate.logit()
    )
    pyro.sample("obs", distribution, obs=x)


def observe_factor(x, gate, rate, sample_latent):
    pyro.factor("obs", dist.Poisson(rate * (1 - sample_latent())).log_prob(x))


def observe_selected_factor(x, gate, rate, sample_latent):
    pyro.factor("obs", torch.where(sample_latent() == 1, (x == 0).double().log(), dist.Poisson(rate).log_prob(x)))


def mix(logit, first, second):
    return np.log(expit(logit) * first + expit(-logit) * second)


def compute_normal_terms(x, v):
    return mix(v[0], stats.norm.pdf(x, v[1], np.exp(v[2])), stats.norm.pdf(x, v[3], np.exp(v[4])))


class Case(NamedTuple):
    model: Callable
    data: np.ndarray = VALUES
    compute_terms: Callable = compute_normal_terms  # each row's log likelihood, at an unconstrained vector
    start: tuple = (0, -1, 0, 3, 0)
    weights: np.ndarray | float = 1.0
    is_defined_in_pyro: bool = True  # stock TraceEnum_ELBO computes its exact likelihood
    can_simulate: bool = True


def create_pareto_case(model):
    def compute_terms(x, v):
        return mix(v[0], stats.pareto.pdf(x, v[1]), stats.pareto.pdf(x, v[1], scale=1.5))

    return Case(model, PARETO_VALUES, compute_terms, (0, 3), is_defined_in_pyro=False)


def create_count_case(observe, compute_pmf=stats.poisson.pmf, can_simulate=True):
    def compute_terms(x, v):
        return mix(v[0], x == 0, compute_pmf(x, v[1]))

    return Case(create_zero_inflated(observe), COUNTS, compute_terms, (0, 3), can_simulate=can_simulate)


CASES = {
    "plain": Case(plain),
    "sequentially_enumerated": Case(sequentially_enumerated, is_defined_in_pyro=False),
    "multiply_sampled": Case(multiply_sampled, is_defined_in_pyro=False),
    "with_params": Case(with_params),
    "same_family": Case(same_family),
    "unplated": Case(unplated),
    "with_factor": Case(with_factor, can_simulate=False),
    "summed_by_hand": Case(summed_by_hand, can_simulate=False),
    "scaled": Case(scaled, weights=0.5),
    "scaled_as_a_whole": Case(scaled_as_a_whole, weights=1e-3),
    "scaled_by_row": Case(scaled_by_row, weights=np.where(VALUES > 0, 2.5, 1.0)),
    "masked": Case(masked, weights=VALUES > -1.5),
    "with_obs_mask": Case(with_obs_mask, weights=VALUES > -1.5, is_defined_in_pyro=False),
    "masked_by_component": Case(masked_by_component),
    "reparameterized": Case(reparameterized, is_defined_in_pyro=False),
    "subsampled": Case(subsampled, is_defined_in_pyro=False),
    "constant_plate_size": Case(constant_plate_size),
    "bernoulli_latent": Case(bernoulli_latent),
    "one_hot_latent": Case(one_hot_latent),
    "single_precision": Case(single_precision, is_defined_in_pyro=False),
    "explicit_dims": Case(explicit_dims),
    "sequential_components": Case(sequential_components),
    "hidden_mixture": Case(hidden_mixture, can_simulate=False),
    "no_latent": Case(no_latent, VALUES, lambda x, v: stats.norm.logpdf(x, *v), (0, 2)),
    "unequal_minima": create_pareto_case(unequal_minima),
    "marginalized_minima": create_pareto_case(marginalized_minima),
    "uniform_noise": Case(
        uniform_noise,
        NOISY_VALUES,
        lambda x, v: mix(v[0], stats.uniform.pdf(x, 0, 10), stats.norm.pdf(x, v[1], v[2])),
        (0, 9, 1),
    ),
    "normal_and_gamma": Case(
        normal_and_gamma,
        SIGNED_VALUES,
        lambda x, v: mix(v[0], stats.gamma.pdf(x, v[1], scale=0.5), stats.norm.pdf(x, v[2], v[3])),
        (0, 9, -1, 1),
        is_defined_in_pyro=False,
    ),
    "zero_rate": create_count_case(observe_zero_rate),
    "selected_rate": create_count_case(observe_selected_rate),
    "delta": create_count_case(observe_delta),
    "zero_inflated": create_count_case(observe_zero_inflated),
    "negative_binomial": create_count_case(
        observe_negative_binomial, lambda x, mean: stats.nbinom.pmf(x, 8, 8 / (8 + mean))
    ),
    "zero_rate_factor": create_count_case(observe_factor, can_simulate=False),
    "selected_factor": create_count_case(observe_selected_factor, can_simulate=False),
}
