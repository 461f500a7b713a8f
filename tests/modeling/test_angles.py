"""Angles near ±π, against quadrature on the circle."""

import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.distributions import constraints

import workbench
from workbench.inference.problem import prepare_problem
from workbench.numerics.circular import Circle

RNG = np.random.default_rng(0)
NOISE = RNG.vonmises(0, 2, 40)
# The mean direction is 0.02 above −π.
ANGLES = Circle(-math.pi, math.tau).wrap(NOISE - np.angle(np.exp(1j * NOISE).sum()) + math.pi + 0.02)
SAMPLERS = {
    "von_mises": lambda: pyro.sample("angle", dist.VonMises(3.0, 0.5)),
    "uniform": lambda: pyro.sample("angle", dist.Uniform(-math.pi, math.pi)),
    "param": lambda: pyro.param("angle", torch.tensor(3.0), constraint=constraints.interval(-math.pi, math.pi)),
    "normal": lambda: pyro.sample("angle", dist.Normal(0.0, 10.0)),
}


def create_model(name, concentration=2.0):
    def model(x):
        angle = SAMPLERS[name]()
        with pyro.plate("points", len(x)):
            pyro.sample("obs", dist.VonMises(angle, concentration), obs=x)

    return model


@pytest.mark.parametrize("name", SAMPLERS)
def test_estimate_is_wrapped_and_its_interval_is_continuous(name):
    fit = workbench.compare(create_model(name), ANGLES, methods="mle", init={"angle": 3.0})["fits"]["mle"]
    std_error = (2 * np.abs(np.exp(1j * ANGLES).sum())) ** -0.5
    assert fit["estimate"]["angle"] == pytest.approx(0.02 - math.pi, abs=1e-6)
    assert fit["interval"]["angle"] == pytest.approx(0.02 - math.pi + 1.96 * std_error * np.array([-1, 1]), abs=1e-4)


@pytest.mark.parametrize(("name", "concentration"), [("von_mises", 2.0), ("uniform", 2.0), ("uniform", 0.05)])
def test_posterior_equals_quadrature(name, concentration):
    fit = workbench.compare(create_model(name, concentration), ANGLES, methods="mcmc")["fits"]["mcmc"]
    grid = fit["estimate"]["angle"] + np.linspace(-math.pi, math.pi, 2001)
    log_density = concentration * np.cos(ANGLES[:, None] - grid).sum(0) + (name == "von_mises") * np.cos(grid - 3) / 2
    weights = np.exp(log_density) / np.exp(log_density).sum()
    sd = np.sqrt(weights @ (grid - weights @ grid) ** 2)
    assert fit["status"] == "converged"
    assert abs(fit["estimate"]["angle"]) <= math.pi
    assert fit["estimate"]["angle"] == pytest.approx(weights @ grid, abs=0.1 * sd)
    assert fit["std_error"]["angle"] == pytest.approx(sd, rel=0.06)


def test_bootstrap_samples_do_not_wrap():
    fit = workbench.compare(create_model("uniform"), ANGLES, methods="mle").fit()
    samples = fit.bootstrap(20).samples["angle"]
    assert samples.min() < -math.pi < samples.max()
    assert np.ptp(samples) < 1


def test_coefficient_of_integer_predictor_is_not_an_angle():
    def model(day, y):
        intercept, slope = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in ("intercept", "slope"))
        with pyro.plate("points", len(y)):
            pyro.sample("obs", dist.VonMises(intercept + slope * day, 2.0), obs=y)

    assert list(prepare_problem(model, {"day": np.arange(40.0), "y": ANGLES}).layout.angles) == ["intercept"]
