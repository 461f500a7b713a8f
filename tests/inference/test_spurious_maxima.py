"""The rule that ranks the maxima of an unbounded likelihood, and the quick part of the accuracy suite."""

import numpy as np
import pytest
from scipy import stats

import workbench
from benchmarks.accuracy.optima import SUCCESSES, evaluate_problem
from benchmarks.accuracy.scoring import run_em_from_truth
from benchmarks.cases import Case
from benchmarks.reference.likelihood import compute_log_likelihood

QUANTILES = np.linspace(0.005, 0.995, 100)
CHANCE_CLUSTER = np.r_[stats.norm.ppf(QUANTILES), stats.norm.ppf(QUANTILES, 2.5), 1.2 + np.array([0, 1, 2]) * 1e-3]
NARROW_START = {"weights": [0.985, 0.015], "means": [1.2, 1.201], "variances": [2.5, 1e-6]}


@pytest.mark.parametrize("method", ["em", "mle"])
def test_given_start_returns_the_maximum_that_it_reaches(method):
    fit = workbench.compare("heights", CHANCE_CLUSTER, methods=method, init=NARROW_START)["fits"][method]
    assert fit["status"] == "converged"
    assert fit["estimate"]["sds"][1] == pytest.approx(np.sqrt(2 / 3) * 1e-3, rel=0.1)


def test_higher_spurious_maximum_is_listed_with_its_objective_and_reason():
    narrow_fit = workbench.compare("heights", CHANCE_CLUSTER, methods="em", init=NARROW_START)["fits"]["em"]
    result = workbench.compare("heights", CHANCE_CLUSTER, methods="em")
    fit = result["fits"]["em"]
    assert fit["estimate"]["sds"] == pytest.approx([1, 1], abs=0.1)
    assert narrow_fit["log_likelihood"] > fit["log_likelihood"]
    (optimum,) = (o for o in fit["optima"] if o["objective"] == pytest.approx(narrow_fit["log_likelihood"], abs=1e-4))
    assert "narrow component" in optimum["flaw"]
    assert "no maximum" not in optimum["flaw"]
    assert any("spurious" in warning for warning in result["warnings"])


def test_narrow_component_on_integers_is_the_estimate():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(40, 0.8, 300), rng.normal(42, 12, 700)].round()
    truth = {"weights": np.array([0.3, 0.7]), "means": np.array([40.0, 42]), "variances": np.array([0.64, 144])}
    case = Case("", "heights", {"x": x}, np.ones(len(x)), truth)
    for fit in workbench.compare("heights", x, methods="em,mle")["fits"].values():
        assert fit["log_likelihood"] == pytest.approx(compute_log_likelihood(case, run_em_from_truth(case)), abs=1e-3)


def test_default_search_reaches_the_maximum_of_em_from_the_truth():
    results = [evaluate_problem(seed, max_row_count=500, with_peers=False) for seed in range(1000, 1016)]
    outcomes = [result.outcomes["workbench"][0] for result in results if result.outcomes]
    assert len(outcomes) >= 15
    assert sum(outcome not in SUCCESSES for outcome in outcomes) <= 1
    default_coverage, expected = np.mean([result.coverages for result in results if result.coverages], axis=0)
    assert default_coverage > expected - 0.05


def test_count_of_optima_includes_those_that_are_not_listed():
    answers = np.random.default_rng(1).integers(2, size=(100, 7))
    result = workbench.compare("latent-class", answers, components=4, methods="em", starts=64)
    fit = result["fits"]["em"]
    assert fit["optimum_count"] > len(fit["optima"])
    assert any(f"best of {fit['optimum_count']} optima" in warning for warning in result["warnings"])
