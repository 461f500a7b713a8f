"""Plain Pyro programs for the study tests."""

PROGRAMS_SOURCE = """
import pyro, torch
import pyro.distributions as dist
from pyro.infer import config_enumerate

SCALE = 1.0

def sample_parameters():
    weights = pyro.sample("weights", dist.Dirichlet(torch.full((2,), 2.0)))
    with pyro.plate("groups", 2):
        return weights, pyro.sample("means", dist.Normal(0.0, 5.0))

@config_enumerate
def plain(values):
    weights, means = sample_parameters()
    with pyro.plate("points", len(values)):
        group = pyro.sample("group", dist.Categorical(weights))
        pyro.sample("obs", dist.Normal(means[group], SCALE), obs=values)

def lines(x, y, K=2):
    weights = pyro.sample("weights", dist.Dirichlet(torch.full((K,), 2.0)))
    with pyro.plate("groups", K):
        slopes = pyro.sample("slopes", dist.Normal(0.0, 5.0))
    with pyro.plate("points", len(y)):
        group = pyro.sample("group", dist.Categorical(weights))
        pyro.sample("obs", dist.Normal(slopes[group] * x, 0.1), obs=y)

def with_factor(values):
    weights, means = sample_parameters()
    with pyro.plate("points", len(values)):
        group = pyro.sample("group", dist.Categorical(weights))
        pyro.factor("obs", dist.Normal(means[group], SCALE).log_prob(values))

def angles(x):
    weights = pyro.sample("weights", dist.Dirichlet(torch.full((2,), 2.0)))
    with pyro.plate("groups", 2):
        locs = pyro.sample("locs", dist.VonMises(0.0, 0.01))
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.MixtureSameFamily(dist.Categorical(weights), dist.VonMises(locs, 20.0)), obs=x)

def pareto(x):
    alpha = pyro.param("alpha", torch.tensor(1.0), constraint=dist.constraints.positive)
    with pyro.plate("points", len(x)):
        pyro.sample("obs", dist.Pareto(10.0, alpha), obs=x)

def exposure(counts, years):
    rate = pyro.sample("rate", dist.Gamma(1.0, 0.1))
    with pyro.plate("points", len(counts)):
        pyro.sample("obs", dist.Poisson(rate * years), obs=counts)

def count_vectors(counts):
    rates = pyro.sample("rates", dist.Gamma(torch.ones(3), 0.1).to_event(1))
    with pyro.plate("points", len(counts)):
        pyro.sample("obs", dist.Poisson(rates).to_event(1), obs=counts)
"""
PLAIN_TRUTH = {"weights": [0.3, 0.7], "means": [-6, 6]}


def define_programs(source=PROGRAMS_SOURCE):
    """Return the global names of `source`, as a notebook's cell defines them."""
    exec(source, namespace := {"__name__": "__main__"})
    return namespace
