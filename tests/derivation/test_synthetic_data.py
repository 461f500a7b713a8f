"""Synthetic data respects a program's indicator columns and the bounds of its priors."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy.special import softmax

import workbench


def censored(t, event):
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2)))
    rates = pyro.sample("rates", dist.Gamma(1.0, 1.0).expand([2]).to_event(1))
    with pyro.plate("rows", len(t)):
        z = pyro.sample("z", dist.Categorical(weights))
        with poutine.mask(mask=event == 1):
            pyro.sample("t", dist.Exponential(rates[z]), obs=t)
        with poutine.mask(mask=event == 0):
            pyro.factor("survival", -rates[z] * t)


def bounded_means(x):
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2)))
    means = pyro.sample("means", dist.Uniform(-20.0, 20.0).expand([2]).to_event(1))
    sds = pyro.sample("sds", dist.Uniform(0.0, 10.0).expand([2]).to_event(1))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(means[z], sds[z]), obs=x)


@pytest.mark.parametrize(("ignores_censoring", "verdict"), [(False, "exact"), (True, "wrong")])
def test_column_compared_with_one_is_an_indicator(ignores_censoring, verdict):
    def step(weights, rates, t, event):
        r = softmax(np.log(weights) + np.outer(event, np.log(rates)) - np.outer(t, rates), axis=1)
        return {"weights": r.mean(0), "rates": (r.sum(0) if ignores_censoring else event @ r) / (t @ r)}

    assert workbench.check(censored, update=step)["verdict"] == verdict


@pytest.mark.parametrize(("power", "verdict"), [(0.5, "exact"), (1, "wrong")])
def test_data_outside_a_uniform_prior_is_no_counterexample(power, verdict):
    def step(weights, means, sds, x):
        r = softmax(np.log(weights / sds) - ((x[:, None] - means) / sds) ** 2 / 2, axis=1)
        means = x @ r / r.sum(0)
        variances = (r * (x[:, None] - means) ** 2).sum(0) / r.sum(0)
        return {"weights": r.mean(0), "means": means, "sds": variances**power}

    assert workbench.check(bounded_means, update=step)["verdict"] == verdict
