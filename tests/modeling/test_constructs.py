"""Each Pyro construct against stock TraceEnum_ELBO and against SciPy."""

from functools import cache

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceEnum_ELBO, config_enumerate
from scipy import optimize, stats
from support.construct_cases import (
    CASES,
    COUNTS,
    VALUES,
    hierarchical,
    masked,
    mix,
    observe_rows,
    plain,
    sample_parameters,
    sequential_components,
    with_params,
)
from torch.distributions import constraints

import workbench
from workbench import ModelError
from workbench.density.kernels import Objective
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.program import to_tensors


@cache
def create_problem(name):
    return prepare_problem(CASES[name].model, CASES[name].data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.is_defined_in_pyro])
def test_log_posterior_equals_trace_enum_elbo(name):
    case, problem = CASES[name], create_problem(name)
    with isolate_global_state():
        vector = 0.4 * np.random.default_rng(0).normal(size=problem.layout.size)
        values = to_tensors(problem.program.constrain_vector(vector))
        for site in problem.layout.free_sites:
            if not site.has_prior:
                pyro.param(site.name, values.pop(site.name))
        model = config_enumerate(poutine.condition(case.model, values))
        expected = -TraceEnum_ELBO(max_plate_nesting=2).loss(model, lambda x: None, torch.tensor(case.data))
        actual, gradient = problem.create_density().compute_gradient(vector, Objective.MAP)
    assert actual == pytest.approx(expected, rel=1e-12)
    assert np.isfinite(gradient).all()
    assert problem.tracer.failure_reason is None


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("name", CASES)
def test_maximum_likelihood_equals_scipy(name):
    case = CASES[name]
    expected = optimize.minimize(
        lambda v: -(case.weights * case.compute_terms(case.data, v)).sum(), case.start, tol=1e-8
    )
    result = workbench.compare(case.model, case.data, methods="mle", starts=4)
    fit = result["fits"]["mle"]
    assert fit["status"] == "converged"
    assert fit["log_likelihood"] == pytest.approx(-expected.fun, abs=1e-6)
    assert fit["std_error"] is not None
    assert result["identifiable"]
    assert not any("traced" in warning for warning in result["warnings"])
    assert not pyro.get_param_store().keys()
    if case.can_simulate:
        # The fitted distribution function is the integral or the sum of SciPy's density at SciPy's optimum.
        grid = np.arange(30.0) if case.data is COUNTS else np.linspace(-10, 40, 20_001)
        masses = np.nan_to_num(np.exp(case.compute_terms(grid, expected.x))) * (grid[1] - grid[0])
        values = np.sort(result.fit().simulate(4000).iloc[:, 0])
        assert np.abs(np.searchsorted(values, grid, "right") / len(values) - masses.cumsum()).max() < 0.035
    else:
        with pytest.raises(ModelError, match=r"'obs' is a pyro\.factor"):
            result.fit().simulate(10)


def test_scale_is_a_frequency_weight():
    def tripled(x):
        parameters = sample_parameters()
        with pyro.plate("points", len(x)), poutine.scale(scale=3):
            observe_rows(x, *parameters)

    actual = workbench.compare(tripled, VALUES, methods="mle,svi", starts=4)
    expected = workbench.compare(plain, np.tile(VALUES, 3), methods="mle", starts=4)["fits"]["mle"]
    assert actual["fits"]["mle"]["std_error"]["means"] == pytest.approx(expected["std_error"]["means"], rel=1e-5)
    assert "loo" not in actual["fits"]["svi"]
    assert any("poutine.scale" in note for note in actual["data"]["notes"])


def test_criteria_do_not_count_masked_rows():
    actual, expected = (
        workbench.select(model, values, components=2, criteria="held-out", folds=2, starts=4)["table"][0]
        for model, values in ((masked, VALUES), (plain, VALUES[VALUES > -1.5]))
    )
    for criterion in ("bic", "icl", "held_out"):
        assert actual[criterion] == pytest.approx(expected[criterion], abs=1e-4)


def test_masked_code_changes_neither_gradient_nor_degeneracy():
    def model(x):
        weights, means, sds = sample_parameters()
        with pyro.plate("points", len(x), dim=-2):
            z = pyro.sample("z", dist.Categorical(weights))
            with pyro.plate("columns", 2, dim=-1), poutine.mask(mask=x != -1):
                pyro.sample("obs", dist.LogNormal(means[z], sds[z]), obs=x)

    logs = np.c_[VALUES, VALUES + np.random.default_rng(1).normal(0, 0.5, len(VALUES))]
    is_observed = np.c_[np.ones(len(logs), bool), np.arange(len(logs)) % 3 > 0]

    def compute_loss(v):
        densities = [stats.lognorm.pdf(np.exp(logs), sd, scale=np.exp(mean)) for mean, sd in (v[1:3], v[3:])]
        return -mix(v[0], *(density.prod(1, where=is_observed) for density in densities)).sum()

    data = np.where(is_observed, np.exp(logs), -1)
    fit = workbench.compare(model, data, missing="NA", methods="mle", starts=4)["fits"]["mle"]
    assert fit["status"] == "converged"
    assert fit["log_likelihood"] == pytest.approx(-optimize.minimize(compute_loss, [0, -1, 1, 3, 1]).fun, abs=1e-6)


def test_param_has_a_flat_prior_and_leaves_the_store_unchanged():
    with pyro.get_param_store().scope():
        pyro.param("means", torch.zeros(7))
        fits = workbench.compare(with_params, VALUES, methods="mle,map,mcmc", starts=4)["fits"]
        assert {name: value.tolist() for name, value in pyro.get_param_store().items()} == {"means": [0] * 7}
    assert fits["mcmc"]["status"] == "skipped"
    assert fits["map"]["log_posterior"] == pytest.approx(fits["mle"]["log_likelihood"], abs=1e-6)


@pytest.mark.parametrize("keyword", ["covariance_matrix", "scale_tril"])
def test_matrix_param_equals_sample_covariance(keyword):
    constraint = constraints.lower_cholesky if keyword == "scale_tril" else constraints.positive_definite

    def model(x):
        matrix = pyro.param("matrix", torch.eye(2), constraint=constraint)
        with pyro.plate("points", len(x)):
            pyro.sample("obs", dist.MultivariateNormal(torch.zeros(2), **{keyword: matrix}), obs=x)

    points = np.c_[VALUES, np.roll(VALUES, 9)]
    expected = points.T @ points / len(points)
    actual = workbench.compare(model, points, methods="mle")["fits"]["mle"]["estimate"]["matrix"]
    np.testing.assert_allclose(actual, np.linalg.cholesky(expected) if keyword == "scale_tril" else expected, 1e-6)


def test_correlation_prior_is_traced_and_equals_torch():
    def model(x):
        factor = pyro.sample("factor", dist.LKJCholesky(3, 2.0))
        with pyro.plate("points", len(x)):
            pyro.sample("obs", dist.MultivariateNormal(torch.zeros(3), scale_tril=factor), obs=x)

    problem, vector = prepare_problem(model, VALUES.reshape(-1, 3)), np.array([0.3, -0.7, 0.5])
    transform = torch.distributions.CorrCholeskyTransform()
    factor = transform(torch.tensor(vector))
    with isolate_global_state():
        actual = problem.create_density().compute_site_values(vector)["factor"]
        log_jacobian = problem.program.evaluate(vector).log_jacobian
    np.testing.assert_allclose(actual, factor)
    np.testing.assert_allclose(log_jacobian, transform.log_abs_det_jacobian(torch.tensor(vector), factor))
    assert problem.tracer.failure_reason is None


def test_reparam_applies_only_to_a_hierarchical_prior():
    assert list(create_problem("reparameterized").layout.sites) == ["weights", "means", "sds"]
    layout = prepare_problem(hierarchical, VALUES).layout
    assert "means_decentered" in layout.sites
    assert list(layout.derived_shapes) == ["means"]


def test_sequential_plate_supports_autoguides():
    fits = workbench.compare(sequential_components, VALUES, methods="map", starts=4)["fits"]
    assert fits["map"]["status"] == "converged"
    assert fits["map"]["estimate"]["mean_0"] < fits["map"]["estimate"]["mean_1"]


def test_simulation_feeds_each_column_to_later_sites():
    def model(x, y):
        slope = pyro.sample("slope", dist.Normal(0.0, 5.0))
        with pyro.plate("points", len(x)):
            pyro.sample("first", dist.Normal(0.0, 2.0), obs=x)
            pyro.sample("second", dist.Normal(slope * x, 0.01), obs=y)

    frame = workbench.compare(model, {"x": VALUES, "y": 3 * VALUES}, methods="mle").fit().simulate(200)
    assert frame["x"].std() == pytest.approx(2, rel=0.2)
    np.testing.assert_allclose(frame["y"], 3 * frame["x"], atol=0.05)


def test_transformed_observation_is_not_simulated():
    fit = workbench.compare(lambda x: plain(x.log()), np.exp(VALUES), methods="mle", starts=4).fit()
    with pytest.raises(ModelError, match="cannot simulate"):
        fit.simulate(10)
