"""Model files that users write."""

import numpy as np
import pytest
from scipy import optimize, stats

import workbench
from workbench import InputError, ModelError

RNG = np.random.default_rng(0)
VALUES = np.r_[RNG.normal(-2, 1, 50), RNG.normal(3, 1, 30)].round(1)
NORMAL_SOURCE = """\
import pyro
import pyro.distributions as dist
import torch

def model(data, components):
    weights = pyro.sample("weights", dist.Dirichlet(torch.full((components,), 2.0)))
    with pyro.plate("components", components):
        means = pyro.sample("means", dist.Normal(0.0, 5.0))
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(means[z], 1.0), obs=data["x"])
"""
THREE_COINS_SOURCE = """\
import pyro
import pyro.distributions as dist
import torch

COLUMNS = {"y": "count"}

def model(data):
    pi, p, q = (pyro.sample(name, dist.Beta(2.0, 2.0)) for name in ("pi", "p", "q"))
    with pyro.plate("rows", len(data["y"])):
        z = pyro.sample("z", dist.Bernoulli(pi))
        pyro.sample("y", dist.Bernoulli(torch.where(z == 1, p, q)), obs=data["y"])
"""


@pytest.fixture
def write_model(tmp_path):
    def write_model(old="", new="", source=NORMAL_SOURCE):
        assert old in source
        (tmp_path / "mine.py").write_text(source.replace(old, new))
        return tmp_path / "mine.py"

    return write_model


def step_with_unit_variance(params, data):
    log_joint = np.log(params["weights"]) - (data["x"][:, None] - params["means"]) ** 2 / 2
    responsibilities = np.exp(log_joint - log_joint.max(1, keepdims=True))
    responsibilities /= responsibilities.sum(1, keepdims=True)
    return {"weights": responsibilities.mean(0), "means": data["x"] @ responsibilities / responsibilities.sum(0)}


def fit_with_scipy(compute_sd):
    def compute_loss(vector):
        densities = stats.norm.pdf(VALUES[:, None], vector[1:], compute_sd(vector[1:]))
        return -np.log(densities @ [vector[0], 1 - vector[0]]).sum()

    return optimize.minimize(compute_loss, [0.6, -2, 3], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12})


def test_model_without_em_runs_other_methods_and_report(write_model, tmp_path):
    fits = workbench.compare(write_model(), VALUES, out=tmp_path / "run")["fits"]
    assert [fit["status"] for fit in fits.values()] == ["skipped", "converged", "skipped", *["converged"] * 3]
    assert "no hand-written EM" in fits["em"]["reason"]
    assert fits["mle"]["log_likelihood"] == pytest.approx(-fit_with_scipy(lambda means: 1).fun, abs=1e-6)
    assert fits["mcmc"]["estimate"]["means"] == pytest.approx(fits["mle"]["estimate"]["means"], abs=0.05)
    assert "no hand-written EM" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_model_without_em_supports_steps_and_check_of_function(write_model):
    initial_parameters = {"weights": np.array([0.3, 0.7]), "means": np.array([-1.0, 1.0])}
    result = workbench.steps(write_model(), VALUES, init=initial_parameters, max_iter=1)
    expected = step_with_unit_variance(initial_parameters, {"x": VALUES})
    assert result["steps"][1]["estimate"]["means"] == pytest.approx(expected["means"])
    assert "numerically" in result["notes"][0]
    assert workbench.check(write_model(), update=step_with_unit_variance).verdict == "exact"
    with pytest.raises(InputError, match="--update"):
        workbench.check(write_model())


def test_program_that_branches_on_sampled_value_matches_scipy(write_model):
    path = write_model("means[z], 1.0", "means[z], 1.0 if (means[0] - means[1]).abs() > 3 else 2.0")
    fit = workbench.compare(path, VALUES, methods="mle")["fits"]["mle"]
    expected = fit_with_scipy(lambda means: 1 if np.ptp(means) > 3 else 2)
    assert fit["log_likelihood"] == pytest.approx(-expected.fun, abs=1e-6)
    assert fit["estimate"]["means"] == pytest.approx(expected.x[1:], abs=1e-4)


def test_synthetic_data_lies_in_program_support(write_model):
    source = NORMAL_SOURCE.replace("Normal(0.0, 5.0)", "Gamma(2.0, 0.1)")
    path = write_model("Normal(means[z], 1.0)", "Exponential(1 / means[z])", source)

    def step(params, data):
        joint = params["weights"] * stats.expon.pdf(data["x"][:, None], scale=params["means"])
        responsibilities = joint / joint.sum(1, keepdims=True)
        return {"weights": responsibilities.mean(0), "means": data["x"] @ responsibilities / responsibilities.sum(0)}

    assert workbench.check(path, update=step).verdict == "exact"


@pytest.mark.parametrize("is_correct", [True, False])
def test_check_supports_scalar_sites_of_three_coins(write_model, is_correct):
    def step(params, data):
        pi, p, q, y = params["pi"], params["p"], params["q"], data["y"]
        b, c = pi * p**y * (1 - p) ** (1 - y), (1 - pi) * q**y * (1 - q) ** (1 - y)
        mu = b / (b + c)
        return {"pi": mu.mean(), "p": mu @ y / mu.sum(), "q": (1 - mu) @ y / (1 - mu if is_correct else mu).sum()}

    result = workbench.check(write_model(source=THREE_COINS_SOURCE), update=step)
    assert (result.verdict, result.faulty) == (("exact", []) if is_correct else ("wrong", ["q"]))
    assert result.verdict in repr(result)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("        z = ", '        pyro.sample("u", dist.Normal(0.0, 1.0))\n        z = ', "'u' is a continuous latent"),
        ("        z = ", '        pyro.sample("b", dist.Bernoulli(0.5))\n        z = ', "has 2: 'b' and 'z'"),
        (', obs=data["x"]', "", "'x'"),
        ("Categorical(weights)", "Categorical(torch.ones(1))", "'z' takes 1 value"),
        ("means[z], 1.0", 'means[z], data["x"].std()', "summary of the data"),
        ("means[z]", "mean[z]", r"line 11: model\(\) raised NameError"),
        ("def model(data, components)", "def model(components)", "no parameter for the data"),
        ("import torch", 'import torch\nCOLUMNS = {"x": ["number"]}', "COLUMNS must map each column"),
    ],
)
def test_contract_violation_names_its_cause(write_model, old, new, expected_message):
    with pytest.raises(ModelError, match=expected_message):
        workbench.compare(write_model(old, new), VALUES, methods="mle")
