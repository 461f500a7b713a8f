"""Pyro programs that use each supported construct, with an EM step and a wrong step for each.

A step's keyword `mistake` selects its wrong form, which usually ignores the construct.
"""

from typing import Any, NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import config_enumerate
from pyro.infer.reparam import LocScaleReparam
from scipy import optimize, special, stats
from torch.distributions import constraints

CUTOFF = -1.0
PARETO_MINIMA = np.array([1.0, 1.5])


def sample_weights(component_count=2):
    return pyro.sample("weights", dist.Dirichlet(torch.full((component_count,), 2.0)))


def sample_normal_parameters():
    weights = sample_weights()
    with pyro.plate("components", 2):
        return weights, pyro.sample("means", dist.Normal(0.0, 5.0)), pyro.sample("sds", dist.LogNormal(0.0, 1.0))


def observe_normal(x, weights, means, sds, **keywords):
    z = pyro.sample("z", dist.Categorical(weights))
    pyro.sample("obs", dist.Normal(means[z], sds[z]), obs=x, **keywords)


def normalize(joint):
    return joint / joint.sum(1, keepdims=True)


def normal_step(weights, means, sds, x, mistake=False):
    r = normalize(weights * stats.norm.pdf(x[:, None], means, sds))
    new_means = x @ r / r.sum(0)
    variances = (r * (x[:, None] - new_means) ** 2).sum(0) / (r.sum(0) - mistake)
    return r.mean(0), new_means, np.sqrt(variances)


@config_enumerate
def tutorial(data):
    weights, scale = sample_weights(), pyro.sample("scale", dist.LogNormal(0.0, 2.0))
    with pyro.plate("components", 2):
        locs = pyro.sample("locs", dist.Normal(0.0, 10.0))
    with pyro.plate("data", len(data)):
        pyro.sample("obs", dist.Normal(locs[pyro.sample("assignment", dist.Categorical(weights))], scale), obs=data)


def tutorial_step(params, data, mistake=False):
    r = normalize(params["weights"] * stats.norm.pdf(data[:, None], params["locs"], params["scale"]))
    locs = data @ r / r.sum(0)
    squares = r * (data["data"][:, None] - locs) ** 2
    variance = (squares.sum(0) / r.sum(0)).mean() if mistake else squares.sum() / len(data)
    return {"weights": r.mean(0), "locs": locs, "scale": np.sqrt(variance)}


def with_params(x):
    weights = pyro.param("weights", torch.tensor([0.5, 0.5]), constraint=constraints.simplex)
    means = pyro.param("means", torch.tensor([-1.0, 1.0]))
    sds = pyro.param("sds", torch.ones(2), constraint=constraints.positive)
    with pyro.plate("rows", len(x)):
        observe_normal(x, weights, means, sds)


def same_family(x):
    weights, means, sds = sample_normal_parameters()
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, sds)), obs=x)


def with_factor(x):
    weights, means, sds = sample_normal_parameters()
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.factor("obs", dist.Normal(means[z], sds[z]).log_prob(x))


def marginal_factor(x):
    weights, means, sds = sample_normal_parameters()
    with pyro.plate("rows", len(x)):
        pyro.factor("obs", (weights.log() + dist.Normal(means, sds).log_prob(x[:, None])).logsumexp(-1))


def subsampled(x):
    parameters = sample_normal_parameters()
    with pyro.plate("rows", len(x), subsample_size=5) as indices:
        observe_normal(x[indices], *parameters)


def scaled(x):
    parameters = sample_normal_parameters()
    with pyro.plate("rows", len(x)), poutine.scale(scale=0.5):
        observe_normal(x, *parameters)


def scaled_step(weights, means, sds, x, mistake=False):
    """The scale multiplies each row's log marginal, so it does not temper the responsibilities."""
    r = normalize((weights * stats.norm.pdf(x[:, None], means, sds)) ** (0.5 if mistake else 1))
    means = x @ r / r.sum(0)
    return r.mean(0), means, np.sqrt((r * (x[:, None] - means) ** 2).sum(0) / r.sum(0))


def masked(x):
    parameters = sample_normal_parameters()
    with pyro.plate("rows", len(x)), poutine.mask(mask=x > CUTOFF):
        observe_normal(x, *parameters)


def masked_step(weights, means, sds, x, mistake=False):
    return normal_step(weights, means, sds, x if mistake else x[x > CUTOFF])


def partly_observed(x, is_observed):
    parameters = sample_normal_parameters()
    with pyro.plate("rows", len(x)):
        observe_normal(x, *parameters, obs_mask=is_observed)


def partly_observed_step(weights, means, sds, x, is_observed, mistake=False):
    """An unobserved row keeps its latent, whose responsibilities are the weights."""
    new_weights, means, sds = normal_step(weights, means, sds, x if mistake else x[is_observed])
    return is_observed.mean() * new_weights + (1 - is_observed.mean()) * weights, means, sds


def reparameterized(x):
    with poutine.reparam(config={"means": LocScaleReparam(centered=0.0)}):
        parameters = sample_normal_parameters()
    with pyro.plate("rows", len(x)):
        observe_normal(x, *parameters)


def three_coins(y):
    pi, p, q = (pyro.sample(name, dist.Beta(1.0, 1.0)) for name in ("pi", "p", "q"))
    with pyro.plate("tosses", len(y)):
        a = pyro.sample("a", dist.Bernoulli(pi))
        pyro.sample("y", dist.Bernoulli(a * p + (1 - a) * q), obs=y)


def three_coins_step(pi, p, q, y, mistake=False):
    b, c = pi * p**y * (1 - p) ** (1 - y), (1 - pi) * q**y * (1 - q) ** (1 - y)
    mu = b / (b + c)
    return mu.mean(), mu @ y / mu.sum(), (1 - mu) @ y / (len(y) if mistake else (1 - mu).sum())


def no_latent(x):
    mean, sd = pyro.sample("mean", dist.Normal(0.0, 10.0)), pyro.sample("sd", dist.LogNormal(0.0, 1.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(mean, sd), obs=x)


def no_latent_step(mean, sd, x, mistake=False):
    return x.mean(), x.std(ddof=mistake)


def pareto(x):
    weights, alpha = sample_weights(), pyro.sample("alpha", dist.Gamma(2.0, 0.5))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("obs", dist.Pareto(torch.tensor(PARETO_MINIMA)[z], alpha), obs=x)


def pareto_step(weights, alpha, x, mistake=False):
    r = normalize(weights * PARETO_MINIMA**alpha * (mistake | (x[:, None] >= PARETO_MINIMA)))
    return r.mean(0), len(x) / (r * np.log(x[:, None] / PARETO_MINIMA)).sum()


def uniform_noise(x):
    p = pyro.sample("p", dist.Beta(2.0, 2.0))
    mean, sd = pyro.sample("mean", dist.Normal(0.0, 10.0)), pyro.sample("sd", dist.LogNormal(0.0, 1.0))
    with pyro.plate("rows", len(x)):
        is_signal = pyro.sample("signal", dist.Bernoulli(p)).bool()
        pyro.sample("obs", dist.MaskedMixture(is_signal, dist.Uniform(0.0, 10.0), dist.Normal(mean, sd)), obs=x)


def uniform_noise_step(p, mean, sd, x, mistake=False):
    signal = p * stats.norm.pdf(x, mean, sd)
    r = signal / (signal + (1 - p) * (1 if mistake else 0.1) * ((x >= 0) & (x < 10)))
    mean = r @ x / r.sum()
    return r.mean(), mean, np.sqrt(r @ (x - mean) ** 2 / r.sum())


def sample_zero_inflation():
    return pyro.sample("gate", dist.Beta(1.0, 1.0)), pyro.sample("rate", dist.Gamma(1.0, 0.1))


def zero_rate(counts):
    gate, rate = sample_zero_inflation()
    with pyro.plate("rows", len(counts)):
        pyro.sample("obs", dist.Poisson(rate * (1 - pyro.sample("zero", dist.Bernoulli(gate)))), obs=counts)


def zero_point_mass(counts):
    gate, rate = sample_zero_inflation()
    with pyro.plate("rows", len(counts)):
        is_zero = pyro.sample("zero", dist.Bernoulli(gate)).bool()
        pyro.sample("obs", dist.MaskedMixture(is_zero, dist.Poisson(rate), dist.Delta(torch.tensor(0.0))), obs=counts)


def zero_inflated(counts):
    gate, rate = sample_zero_inflation()
    with pyro.plate("rows", len(counts)):
        pyro.sample("obs", dist.ZeroInflatedPoisson(rate, gate=gate), obs=counts)


def zero_inflated_step(gate, rate, counts, mistake=False):
    r = (counts == 0) * gate / (gate + (1 if mistake else 1 - gate) * np.exp(-rate))
    return r.mean(), counts.sum() / (1 - r).sum()


def angles(x):
    weights = sample_weights()
    with pyro.plate("components", 2):
        locs, kappas = pyro.sample("locs", dist.VonMises(0.0, 0.1)), pyro.sample("kappas", dist.Gamma(2.0, 0.5))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("obs", dist.VonMises(locs[z], kappas[z]), obs=x)


def angles_step(weights, locs, kappas, x, mistake=False):
    r = normalize(weights * stats.vonmises.pdf(x[:, None], kappas, locs))
    resultants = np.exp(1j * x) @ r / r.sum(0)
    kappas = [
        optimize.brentq(lambda kappa, length: special.i1e(kappa) / special.i0e(kappa) - length, 0, 1e12, (length,))
        for length in np.abs(resultants)
    ]
    return r.mean(0), x @ r / r.sum(0) if mistake else np.angle(resultants), np.array(kappas)


def regression(x, y=None):
    weights, slopes, sds = sample_normal_parameters()
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("obs", dist.Normal(slopes[z] * x, sds[z]), obs=y)


def regression_step(weights, means, sds, x, y, mistake=False):
    r = normalize(weights * stats.norm.pdf(y[:, None], means * x[:, None], sds))
    slopes = y @ r / (x @ r) if mistake else (x * y) @ r / (x**2 @ r)
    return r.mean(0), slopes, np.sqrt((r * (y[:, None] - slopes * x[:, None]) ** 2).sum(0) / r.sum(0))


def unit_covariance(x):
    weights = sample_weights()
    with pyro.plate("components", 2):
        means = pyro.sample("means", dist.Normal(torch.zeros(5), 5.0).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(means[pyro.sample("z", dist.Categorical(weights))], 1.0).to_event(1), obs=x)


def unit_covariance_step(weights, means, x, mistake=False):
    r = normalize(weights * np.exp(-((x[:, None] - means) ** 2).sum(-1) / (1 if mistake else 2)))
    return r.mean(0), r.T @ x / r.sum(0)[:, None]


def ten_tosses(heads):
    weights, probs = sample_weights(), pyro.sample("probs", dist.Beta(torch.ones(2), 1.0).to_event(1))
    with pyro.plate("rows", len(heads)):
        pyro.sample("obs", dist.Binomial(10, probs[pyro.sample("z", dist.Categorical(weights))]), obs=heads)


def ten_tosses_step(weights, probs, heads, mistake=False):
    r = normalize((1 if mistake else weights) * stats.binom.pmf(heads[:, None], 10, probs))
    return r.mean(0), heads @ r / (10 * r.sum(0))


def binary_items(x):
    weights = sample_weights()
    probs = pyro.sample("probs", dist.Beta(torch.ones(2, x.shape[1]), 1.0).to_event(2))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Bernoulli(probs[pyro.sample("z", dist.Categorical(weights))]).to_event(1), obs=x)


def binary_items_step(weights, probs, x, mistake=False):
    r = normalize(weights * np.where(x[:, None], probs, 1 if mistake else 1 - probs).prod(-1))
    return r.mean(0), r.T @ x / r.sum(0)[:, None]


def word_counts(x):
    weights, probs = sample_weights(), pyro.sample("probs", dist.Dirichlet(torch.ones(2, 4)).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Multinomial(12, probs[pyro.sample("z", dist.Categorical(weights))]), obs=x)


def word_counts_step(weights, probs, x, mistake=False):
    r = normalize(weights * (probs ** x[:, None]).prod(-1))
    return r.mean(0), normalize(r.T @ (x > 0 if mistake else x))


class Case(NamedTuple):
    program: Any
    step: Any
    data: dict


def _list_cases():
    rng, row_count = np.random.default_rng(0), 60
    z = (rng.random(row_count) < 0.4).astype(int)
    x, predictor = rng.normal(3 * z), rng.normal(2, 1, row_count)
    zeros = {"counts": rng.poisson(3 * (1 - z))}
    normal_programs = (with_params, same_family, with_factor, marginal_factor, subsampled, reparameterized)
    return [
        *(Case(program, normal_step, {"x": x}) for program in normal_programs),
        *(Case(program, zero_inflated_step, zeros) for program in (zero_rate, zero_point_mass, zero_inflated)),
        Case(tutorial, tutorial_step, {"data": x}),
        Case(scaled, scaled_step, {"x": x}),
        Case(masked, masked_step, {"x": x}),
        Case(partly_observed, partly_observed_step, {"x": x, "is_observed": np.arange(row_count) % 4 > 0}),
        Case(three_coins, three_coins_step, {"y": z}),
        Case(no_latent, no_latent_step, {"x": x}),
        Case(pareto, pareto_step, {"x": PARETO_MINIMA[z] * (1 + rng.pareto(3, row_count))}),
        Case(uniform_noise, uniform_noise_step, {"x": np.where(z, rng.uniform(0, 10, row_count), 5 + x / 2)}),
        Case(angles, angles_step, {"x": rng.vonmises(np.where(z, 1, 3.1), 4)}),
        Case(regression, regression_step, {"x": predictor, "y": rng.normal((1 + 2 * z) * predictor)}),
        Case(unit_covariance, unit_covariance_step, {"x": rng.normal(z[:, None], 1, (row_count, 5))}),
        Case(ten_tosses, ten_tosses_step, {"heads": rng.binomial(10, 0.3 + 0.4 * z)}),
        Case(binary_items, binary_items_step, {"x": rng.binomial(1, 0.3 + 0.4 * z[:, None], (row_count, 4))}),
        Case(
            word_counts, word_counts_step, {"x": rng.multinomial(12, np.array([[0.1, 0.2, 0.3, 0.4], [0.25] * 4])[z])}
        ),
    ]


CASES = {case.program.__name__: case for case in _list_cases()}
