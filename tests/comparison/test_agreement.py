"""Which methods are paired, and the verdicts on them."""

from copy import replace

import numpy as np
import pytest

import workbench
from workbench.catalog.methods import METHODS
from workbench.catalog.models import get_builtin_models
from workbench.comparison.agreement import assess_agreement
from workbench.comparison.runner import run_comparison
from workbench.inference.fit import Status
from workbench.inference.problem import prepare_problem
from workbench.modeling.isolation import isolate_global_state
from workbench.reporting.pages.comparison_headline import summarize_agreement
from workbench.utils.serialization import to_json_value

HEIGHTS = np.random.default_rng(0).normal(np.repeat([160, 180], [60, 40]), 4)
# Appended to a copy of models/heights.py. It replaces one parameter of the correct M-step.
WRONG_M_STEP = """

correct_m_step = m_step


def m_step(sums, params, prior, fixed, equal_variance=False):
    updated, n = correct_m_step(sums, params, prior, fixed, equal_variance), sums["rows"]
    return {{**updated, "{site_name}": {expression}}}
"""


@pytest.fixture(scope="module")
def posterior_comparison():
    problem = prepare_problem("coins", np.random.default_rng(0).binomial(50, np.repeat([0.2, 0.7], 20)), trials=50)
    return problem, *run_comparison(problem, ["svi", "mcmc"])


def assess_pairs(problem, estimates, fits):
    with isolate_global_state():
        return assess_agreement(problem, estimates, fits, is_identifiable=True)


def compare_with_m_step(directory, site_name, expression):
    path = directory / "edited.py"
    source = get_builtin_models()["heights"].path.read_text()
    path.write_text(source + WRONG_M_STEP.format(site_name=site_name, expression=expression))
    return workbench.compare(path, HEIGHTS, methods="em,mle,em-map,map", starts=4)


@pytest.mark.parametrize(
    ("site_name", "expression"),
    [
        pytest.param("variances", 'updated["variances"] * n / (n - 1)', id="unbiased-variance"),
        pytest.param("variances", 'np.sqrt(updated["variances"])', id="standard-deviation-as-variance"),
        pytest.param("weights", 'params["weights"]', id="weights-not-updated"),
        pytest.param("means", 'updated["means"] + 0.05', id="biased-means"),
    ],
)
def test_wrong_m_step_never_agrees_with_gradient_methods(site_name, expression, tmp_path):
    result = compare_with_m_step(tmp_path, site_name, expression)
    assert not any(pair["agree"] or pair["verdict"] == "agree" for pair in result["agreement"])
    statuses = {name: fit["status"] for name, fit in result["fits"].items()}
    assert statuses["mle"] == statuses["map"] == "converged"
    assert {statuses["em"], statuses["em-map"]} <= {"not-converged", "failed"}
    assert "The methods agree" not in repr(result)


def test_wrapped_correct_m_step_agrees_with_gradient_methods(tmp_path):
    result = compare_with_m_step(tmp_path, "means", 'updated["means"]')
    assert [pair["verdict"] for pair in result["agreement"]] == ["agree", "agree"]


def test_verdict_does_not_depend_on_component_order_of_posterior(posterior_comparison):
    problem, record, estimates = posterior_comparison
    reversed_fields = {
        field: {name: values[..., ::-1].copy() for name, values in getattr(estimates["svi"], field).items()}
        for field in ("parameters", "reported_values", "std_error", "draws")
    }
    pairs = assess_pairs(problem, estimates | {"svi": replace(estimates["svi"], **reversed_fields)}, record.fits)
    assert record.agreement[0].is_agreement
    assert to_json_value(pairs) == to_json_value(record.agreement)


@pytest.mark.parametrize(
    ("samplers", "expected"),
    [
        (["pyro-nuts"], [("svi", "pyro-nuts")]),
        (["pyro-nuts", "mcmc"], [("svi", "mcmc"), ("mcmc", "pyro-nuts")]),
        (["gibbs", "mcmc"], [("svi", "mcmc"), ("gibbs", "mcmc")]),
    ],
)
def test_method_is_paired_with_its_first_available_partner(samplers, expected, posterior_comparison, monkeypatch):
    problem, record, estimates = posterior_comparison
    monkeypatch.setitem(METHODS, "gibbs", replace(METHODS["mcmc"], partners=("mcmc",)))
    fits = {"svi": record.fits["svi"]} | dict.fromkeys(samplers, record.fits["mcmc"])
    pairs = assess_pairs(problem, {"svi": estimates["svi"]} | dict.fromkeys(samplers, estimates["mcmc"]), fits)
    assert [pair.methods for pair in pairs] == expected
    assert all(pair.is_agreement for pair in pairs)


def summarize_edited_fit(posterior_comparison, name, transform_draws=np.copy, status=Status.CONVERGED):
    """Return the pair's verdict and the headline after editing one method's status or its draws of probs[1]."""
    problem, record, estimates = posterior_comparison
    draws = estimates[name].draws["probs"].reshape(-1, 2).copy()
    draws[:, 1] = transform_draws(draws[:, 1])
    spread = {
        "std_error": estimates[name].std_error | {"probs": draws.std(0)},
        "interval": estimates[name].interval | {"probs": np.quantile(draws, [0.025, 0.975], 0).T},
    }
    estimate = replace(estimates[name], fit=replace(estimates[name].fit, status=status), **spread)
    fits = record.fits | {name: replace(record.fits[name], status=status.value, **spread)}
    (pair,) = assess_pairs(problem, estimates | {name: estimate}, fits)
    return pair, summarize_agreement(replace(record, fits=fits, agreement=[pair]))


def test_equal_posteriors_get_unqualified_headline(posterior_comparison):
    assert summarize_edited_fit(posterior_comparison, "svi")[1] == ("good", "The methods agree.")


@pytest.mark.parametrize("factor", [1 / 3, 3])
def test_headline_names_parameter_with_different_uncertainty(factor, posterior_comparison):
    pair, headline = summarize_edited_fit(posterior_comparison, "svi", lambda x: x.mean() + factor * (x - x.mean()))
    assert pair.verdict == "different-widths"
    expected = "The methods agree on the estimates, but svi and mcmc differ on the uncertainty of probs[1]."
    assert headline == ("warning", expected)


def test_few_extreme_draws_do_not_change_verdict(posterior_comparison):
    pair, headline = summarize_edited_fit(posterior_comparison, "mcmc", lambda x: np.r_[-4, 5, x[2:]])
    assert pair.verdict == "agree"
    assert headline == ("good", "The methods agree on the estimates and 95% intervals.")


def test_unconverged_method_neither_agrees_nor_disagrees(posterior_comparison):
    pair, headline = summarize_edited_fit(posterior_comparison, "mcmc", status=Status.NOT_CONVERGED)
    assert (pair.verdict, pair.is_agreement) == ("not-converged", False)
    assert headline == ("warning", "No two methods can be compared; mcmc did not converge.")


@pytest.mark.parametrize(
    ("status", "severity", "clause"),
    [
        ("failed", "warning", "em failed"),
        ("degenerate", "warning", "em gave no estimate"),
        ("skipped", "good", "em was not compared"),
        ("converged", "good", "em was not compared"),
    ],
)
def test_headline_names_method_outside_pairs(status, severity, clause, posterior_comparison):
    _, record, _ = posterior_comparison
    record = replace(record, fits=record.fits | {"em": replace(record.fits["svi"], status=status)})
    assert summarize_agreement(record) == (severity, f"The pairs that can be compared agree; {clause}.")


def test_headline_is_qualified_if_prior_changes_estimate():
    result = workbench.compare("heights", HEIGHTS, methods="em,mle,em-map,map", starts=4, prior={"shrinkage": 20})
    assert [pair["verdict"] for pair in result["agreement"]] == ["agree", "agree"]
    expected = "The methods agree within each pair, but methods with different targets give different estimates."
    assert summarize_agreement(result.record) == ("warning", expected)
