"""The mixtures of Pyro's tutorials, and the encodings of the weights that they use."""

from itertools import permutations

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import config_enumerate
from scipy.special import betaln
from torch.nn.functional import pad

import workbench
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state

GROUP_SIZES = np.array([5, 30, 10])
VALUES = np.random.default_rng(0).normal(np.repeat([-12, 0, 12], GROUP_SIZES))


@config_enumerate
def gaussian_mixture(data):
    weights = pyro.sample("weights", dist.Dirichlet(0.5 * torch.ones(2)))
    scale = pyro.sample("scale", dist.LogNormal(0.0, 2.0))
    with pyro.plate("components", 2):
        locs = pyro.sample("locs", dist.Normal(0.0, 10.0))
    with pyro.plate("data", len(data)):
        assignment = pyro.sample("assignment", dist.Categorical(weights))
        pyro.sample("obs", dist.Normal(locs[assignment], scale), obs=data)


def observe_groups(data, **weights):
    with pyro.plate("mu_plate", 3):
        mu = pyro.sample("mu", dist.Normal(0.0, 10.0))
    with pyro.plate("data", len(VALUES)):
        pyro.sample("obs", dist.Normal(mu[pyro.sample("z", dist.Categorical(**weights))], 1.0), obs=data)


def stick_breaking(data):
    with pyro.plate("beta_plate", 2):
        beta = pyro.sample("beta", dist.Beta(1, 2.0))
    weights = pad(beta, (0, 1), value=1) * pad((1 - beta).cumprod(-1), (1, 0), value=1)
    observe_groups(data, probs=pyro.deterministic("weights", weights))


def reference_logits(data):
    observe_groups(data, logits=pad(pyro.sample("logits", dist.Normal(torch.zeros(2), 1.0).to_event(1)), (1, 0)))


def test_gaussian_mixture_has_the_known_maximum():
    estimate = workbench.compare(gaussian_mixture, [0, 1, 10, 11, 12], methods="mle")["fits"]["mle"]["estimate"]
    assert estimate["weights"] == pytest.approx([0.4, 0.6])
    assert estimate["locs"] == pytest.approx([0.5, 11])
    assert estimate["scale"] == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("model", [stick_breaking, reference_logits])
def test_encoded_weights_follow_every_permutation(model):
    problem, rng = prepare_problem(model, VALUES), np.random.default_rng(1)
    with isolate_global_state():
        parameters = {name: site.sample_perturbed_value(rng, 1) for name, site in problem.layout.sites.items()}
        expected = problem.program.compute_log_joint(parameters, problem.rows)
        for order in map(np.array, permutations(range(3))):
            permuted = problem.symmetry.select_components(parameters, order)
            np.testing.assert_allclose(problem.program.compute_log_joint(permuted, problem.rows), expected[order])


def test_stick_breaking_posterior_equals_the_sum_over_labelings():
    masses, means = [], []
    for order in map(np.array, permutations(range(3))):
        sizes = GROUP_SIZES[order]
        alphas, betas = 1 + sizes[:2], 2 + sizes[::-1].cumsum()[::-1][1:]
        fractions = alphas / (alphas + betas)
        masses.append(np.exp(betaln(alphas, betas).sum()))
        means.append((np.r_[fractions, 1] * np.r_[1, (1 - fractions).cumprod()])[order.argsort()])
    fit = workbench.compare(stick_breaking, VALUES, methods="mcmc")["fits"]["mcmc"]
    assert fit["status"] == "converged"
    assert fit["estimate"]["weights"] == pytest.approx(np.average(means, 0, masses), abs=0.006)
    assert fit["estimate"]["mu"] == pytest.approx([part.mean() for part in np.split(VALUES, [5, 35])], abs=0.06)
