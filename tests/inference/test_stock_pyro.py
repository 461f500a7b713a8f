"""`pyro-map`, `pyro-svi` and `pyro-nuts`. benchmarks/accuracy/stock_pyro.py has the longer check."""

from copy import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoDelta, init_to_value
from scipy import special, stats
from support.construct_cases import CASES
from support.model_cases import ModelCase, parametrize_families, parametrize_models

import workbench
from workbench.comparison.agreement import assess_agreement
from workbench.comparison.runner import run_comparison
from workbench.inference import stock_optimizer
from workbench.inference.fit import ReasonCode, Status
from workbench.inference.methods import stock_map, stock_svi
from workbench.inference.problem import prepare_problem
from workbench.inference.runner import run_method
from workbench.modeling.guides import NutsChain, compute_delta_gradient
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.program import Program, to_tensors
from workbench.modeling.stock_svi import StockObjective
from workbench.reporting.pages.comparison_methods import build_methods_paragraph

COUNTED_COINS = {"heads": [1, 3], "trials": [4, 4], "n": [2, 9]}  # 29 heads and 15 tails


@pytest.fixture
def coin_problem():
    return prepare_problem("coins", COUNTED_COINS, count="n", components=1, prior={"alpha": 5})


@pytest.fixture(scope="module")
def guide_comparison():
    problem = prepare_problem("coins", COUNTED_COINS, count="n", components=1, prior={"alpha": 5})
    return problem, *run_comparison(problem, ["svi", "pyro-svi"])


def list_verdicts(results):
    return [pair["verdict"] for pair in results["agreement"]]


@parametrize_models
def test_objective_with_counts_equals_plain_pyro_on_repeated_rows(model_case):
    table, rng = model_case.create_table(20), np.random.default_rng(0)
    problem = model_case.create_problem(table | {"n": rng.integers(1, 6, 20)}, count="n")
    program, layout, rows = problem.program, problem.layout, problem.rows
    with isolate_global_state():
        parameters = {site.name: site.sample_perturbed_value(rng, 0.3) for site in layout.free_sites}
        data = to_tensors(rows.take(rows.get_observation_indices()).columns)
        guide = AutoDelta(
            pyro.poutine.block(program.run, expose=list(parameters)), init_to_value(values=to_tensors(parameters))
        )
        expected = -TraceEnum_ELBO(max_plate_nesting=1).loss(program.run, guide, data)
        objective = StockObjective(program, rows, has_jacobian=False)
        assert objective.evaluate_vector(program.unconstrain_parameters(parameters)).elbo == pytest.approx(expected)


@pytest.mark.parametrize("name", CASES)
def test_objective_equals_the_eager_density_on_each_construct(name):
    problem = prepare_problem(CASES[name].model, CASES[name].data)
    program, rows = problem.program, problem.rows
    with isolate_global_state():
        vector = program.unconstrain_parameters(program.prior_medians) + 0.1 * np.sin(np.arange(problem.layout.size))
        _, value, gradient = StockObjective(program, rows, has_jacobian=False).evaluate_vector(vector)
        expected_value, expected_gradient = compute_delta_gradient(program, rows, vector)
    assert value == pytest.approx(expected_value, rel=1e-10)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-8, atol=1e-8, equal_nan=False)


@pytest.mark.parametrize("name", ["scaled", "masked"])
def test_nuts_potential_follows_trace_enum_elbo(name):
    """Pyro's NUTS on the program itself would scale inside the sum over components, and add log K for a masked row."""
    model, data = CASES[name].model, CASES[name].data
    problem = prepare_problem(model, data)
    program, size = problem.program, problem.layout.size
    with isolate_global_state():
        vector = 0.3 * np.sin(np.arange(size))
        values = to_tensors(program.constrain_vector(vector))
        guide = AutoDelta(pyro.poutine.block(model, expose=list(values)), init_to_value(values=values))
        loss = TraceEnum_ELBO(max_plate_nesting=1).loss(config_enumerate(model), guide, torch.tensor(data))
        chain = NutsChain(program, problem.rows, vector, 0.1 * np.eye(size), np.zeros(size), warmup_count=1)
        potential = chain.kernel.potential_fn({"position": torch.zeros(size)})
        assert float(potential + program.evaluate(vector).log_jacobian) == pytest.approx(loss)


def test_methods_paragraph_states_the_scale_of_the_rows():
    record = workbench.compare(CASES["scaled"].model, CASES["scaled"].data, methods="map", starts=1).record
    assert "weighted the rows so that they count as 60 observations" in build_methods_paragraph(record).text


def test_angles_on_both_sides_of_the_cut_agree():
    def model(x):
        angle = pyro.sample("angle", dist.Uniform(-np.pi, np.pi))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.VonMises(angle, 2.0), obs=x)

    problem = prepare_problem(model, np.r_[np.linspace(2, 3, 10), np.linspace(-3, -2, 10)])
    record, estimates = run_comparison(problem, ["map", "pyro-map"])
    for name, angle in (("map", np.pi - 1e-9), ("pyro-map", 1e-9 - np.pi)):
        estimates[name] = replace(estimates[name], parameters={"angle": np.array(angle)}, std_error=None)
    with isolate_global_state():
        assert assess_agreement(problem, estimates, record.fits, is_identifiable=True)[0].verdict == "agree"


@parametrize_families
def test_pyro_map_agrees_with_map(model_case):
    results = model_case.run_comparison(methods="map,pyro-map", starts=2)
    assert list_verdicts(results) == ["agree"]
    fit = results["fits"]["pyro-map"]
    assert fit["log_posterior"] == pytest.approx(results["fits"]["map"]["log_posterior"], abs=1e-6)
    assert fit["climb"][-1][1] == pytest.approx(fit["log_posterior"])
    assert fit["climb"][0][1] < fit["log_posterior"] - 0.01  # it did not start at the answer


@parametrize_families
def test_short_runs_of_pyro_svi_and_pyro_nuts_approximate_mcmc(model_case, monkeypatch):
    monkeypatch.setattr(stock_svi, "MAX_STAGE_COUNT", 1)
    options = {"starts": 1, "chains": 2, "draws": 100}
    fits = model_case.run_comparison(methods="pyro-svi,pyro-nuts", **options)["fits"]
    reference = model_case.run_comparison(methods="mcmc", draws=1000)["fits"]["mcmc"]
    for fit in fits.values():
        assert fit["status"] == "not-converged"  # each used its whole budget
        for name, expected in reference["estimate"].items():
            error = np.abs(np.subtract(fit["estimate"][name], expected))
            assert (error <= 0.75 * np.array(reference["std_error"][name]) + 1e-12).all()


def test_pyro_map_needs_no_tuning_for_units_offsets_and_counts():
    case = ModelCase("regression")
    table = case.create_table()
    table = {name: 1e-9 * (column + 1e5) for name, column in table.items()} | {"n": np.full(60, 10**6)}
    results = case.run_comparison(table, "map,pyro-map", count="n", starts=2, fix={"weights": [0.6, 0.4]})
    assert list_verdicts(results) == ["agree"]


def test_pyro_map_finds_the_mode_of_a_beta_posterior(coin_problem):
    assert run_method("pyro-map", coin_problem).parameters["probs"] == pytest.approx([33 / 49], abs=1e-4)


def test_pyro_svi_approximates_a_beta_posterior(guide_comparison):
    _, record, _ = guide_comparison
    fit, posterior = record.fits["pyro-svi"], stats.beta(5 + 29, 2 + 15)
    log_evidence = 11 * np.log(4) + special.betaln(34, 17) - special.betaln(5, 2)
    assert (fit.status, record.agreement[0].verdict) == ("converged", "agree")
    assert fit.estimate["probs"] == pytest.approx([posterior.mean()], abs=0.15 * posterior.std())
    assert fit.std_error["probs"] == pytest.approx([posterior.std()], rel=0.1)
    assert fit.elbo == pytest.approx(log_evidence, abs=0.03)
    assert np.mean(fit.objective_trace, 0)[1] == pytest.approx(log_evidence, abs=0.2)


@pytest.mark.parametrize("is_identifiable", [True, False])
def test_guides_with_different_elbos_do_not_agree(guide_comparison, is_identifiable):
    problem, record, estimates = guide_comparison
    fits = record.fits | {"svi": replace(record.fits["svi"], elbo=record.fits["svi"].elbo - 0.3)}
    (pair,) = assess_agreement(problem, estimates, fits, is_identifiable)
    assert not pair.is_agreement
    assert "found different optima: the ELBO of pyro-svi is" in pair.summary


def test_exhausted_budget_of_pyro_map_is_not_converged(monkeypatch):
    monkeypatch.setattr(stock_optimizer, "MAX_STAGE_COUNT", 1)
    fit = run_method("pyro-map", ModelCase("heights").create_problem(init={"means": [2, 3]}))
    assert (fit.status, fit.reason_code) == (Status.NOT_CONVERGED, ReasonCode.ITERATION_LIMIT)


@pytest.mark.parametrize("method", ["pyro-map", "pyro-svi"])
def test_error_in_the_shared_density_fails_the_fit(method, coin_problem, monkeypatch):
    compute_log_likelihood = Program.compute_log_likelihood
    monkeypatch.setattr(Program, "compute_log_likelihood", lambda *args: compute_log_likelihood(*args) + 1e-3)
    monkeypatch.setattr(stock_svi, "MAX_STAGE_COUNT", 1)
    assert run_method(method, coin_problem).reason_code is ReasonCode.DENSITY_MISMATCH


@pytest.mark.parametrize(("method", "module"), [("pyro-map", stock_map), ("pyro-svi", stock_svi)])
def test_large_data_is_skipped_with_the_limit(method, module, monkeypatch):
    monkeypatch.setattr(module, "MAX_ELEMENTS", 100)
    fit = run_method(method, ModelCase("heights").create_problem())
    assert fit.status is Status.SKIPPED
    assert "limited to 50 distinct rows" in fit.reason


def test_fit_is_reproducible_and_leaves_global_state(coin_problem, monkeypatch):
    monkeypatch.setattr(stock_svi, "MAX_STAGE_COUNT", 1)
    random_state = torch.get_rng_state()
    with pyro.get_param_store().scope():
        pyro.param("mine", torch.ones(1))
        first, second = (run_method("pyro-svi", coin_problem).draws for _ in range(2))
        assert list(pyro.get_param_store().keys()) == ["mine"]
    np.testing.assert_array_equal(first, second)
    assert torch.equal(random_state, torch.get_rng_state())


def test_saved_run_plots_the_elbo_and_supports_the_bootstrap(tmp_path):
    workbench.compare(
        "coins", COUNTED_COINS, count="n", components=1, methods="map,pyro-map", init={"probs": [0.2]}
    ).save(tmp_path / "run")
    loaded = workbench.load(tmp_path / "run")
    trace, partner_line = loaded.figures()["elbo"].axes[0].lines
    assert trace.get_ydata()[0] < trace.get_ydata()[-1] == pytest.approx(partner_line.get_ydata()[0])
    actual, expected = (loaded.fit(name, data=COUNTED_COINS).bootstrap(20) for name in ("pyro-map", "map"))
    np.testing.assert_allclose(actual.samples["probs"], expected.samples["probs"], atol=1e-4)
