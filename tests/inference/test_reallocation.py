"""The search finds small groups and assigns fixed values. Expected maxima are from plain EM started at the truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import workbench
from benchmarks.accuracy.scoring import run_em_from_truth
from benchmarks.cases import Case
from benchmarks.reference.likelihood import compute_log_likelihood
from workbench.inference import multistart
from workbench.inference.posterior import modes


def simulate_case(model, sizes, **truth):
    rng, truth = np.random.default_rng(0), {name: np.array(value, dtype=float) for name, value in truth.items()}
    labels = np.repeat(np.arange(len(sizes)), sizes)
    if model == "heights":
        columns = {"x": rng.normal(truth["means"][labels], np.sqrt(truth["variances"][labels]))}
    elif model == "gaussian":
        noise = rng.normal(size=(len(labels), truth["means"].shape[1]))
        columns = {"x": truth["means"][labels] + np.matvec(np.linalg.cholesky(truth["covariances"])[labels], noise)}
    else:
        x, (intercepts, slopes) = rng.normal(size=len(labels)), truth["coefficients"][labels].T
        columns = {
            "y": rng.normal(intercepts + slopes * x, np.sqrt(truth["variances"][labels])),
            "predictors": x[:, None],
        }
    return Case("", model, columns, np.ones(len(labels)), {"weights": np.divide(sizes, len(labels)), **truth})


SMALL_GROUPS = {
    "between": simulate_case("heights", [9000, 30, 9000], means=[0, 6, 12], variances=[1, 0.1, 1]),
    "nested": simulate_case("heights", [6000, 60, 6000], means=[0, 0.7, 8], variances=[1, 1e-4, 1]),
    "between in 3-D": simulate_case(
        "gaussian",
        [8000, 30, 8000],
        means=[[0, 0, 0], [5, 0, 0], [10, 0, 0]],
        covariances=np.multiply.outer([1, 0.05, 1], np.eye(3)),
    ),
    "nested in 2-D": simulate_case(
        "gaussian",
        [6000, 60, 6000],
        means=[[0, 0], [1, 0], [8, 0]],
        covariances=np.multiply.outer([1, 1e-3, 1], np.eye(2)),
    ),
    "line": simulate_case(
        "regression", [8000, 30, 8000], coefficients=[[0, 1], [6, 1], [12, 1]], variances=[1, 0.1, 1]
    ),
}


@pytest.mark.parametrize("name", SMALL_GROUPS)
def test_small_group_is_found(name):
    case = SMALL_GROUPS[name]
    data, keywords = case.to_compare_arguments()
    result = workbench.compare(
        case.model, data, methods="em,mle" if name in ("between", "nested in 2-D") else "em", **keywords
    )
    for fit in result["fits"].values():
        assert fit["status"] == "converged"
        assert fit["log_likelihood"] == pytest.approx(compute_log_likelihood(case, run_em_from_truth(case)), abs=1e-3)
    assert not any("single value" in warning or "fewer than" in warning for warning in result["warnings"])


@pytest.mark.parametrize(("seed", "method"), [(2, "em"), (3, "em"), (4, "mle")])
def test_fixed_weights_are_assigned_to_their_clusters(seed, method):
    """The clusters' own moments give a lower bound on the maximum."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation(20 * np.arange(1, 9))
    clusters = [rng.normal(8 * index, 1, size) for index, size in enumerate(sizes)]
    x = np.concatenate(clusters)
    bound = logsumexp([np.log(len(c) / len(x)) + stats.norm.logpdf(x, c.mean(), c.std()) for c in clusters], 0).sum()
    result = workbench.compare(
        "heights", x, components=8, fix={"weights": np.sort(sizes) / len(x)}, methods=method, starts=8
    )
    assert result["fits"][method]["log_likelihood"] > bound - 0.01


def test_search_that_still_improves_at_its_limit_is_not_converged(monkeypatch):
    monkeypatch.setattr(multistart, "MAX_ROUNDS_PER_COMPONENT", 0)
    fit = workbench.compare("coins", [1, 2, 8, 9], trials=10, methods="em")["fits"]["em"]
    assert fit["status"] == "not-converged"


def test_posterior_methods_find_a_small_group():
    result = workbench.compare("heights", SMALL_GROUPS["between"].columns["x"], components=3, methods="svi,mcmc")
    for fit in result["fits"].values():
        assert fit["status"] == "converged", fit["reason"]
        assert fit["estimate"]["means"] == pytest.approx([0, 6, 12], abs=0.2)


def test_mode_search_that_still_improves_at_its_limit_is_not_converged(monkeypatch):
    monkeypatch.setattr(modes, "MAX_ROUNDS_PER_COMPONENT", 0)
    fit = workbench.compare("coins", [1, 2, 8, 9], trials=10, methods="mcmc")["fits"]["mcmc"]
    assert (fit["status"], "still gave a higher mode" in fit["reason"]) == ("not-converged", True)


@pytest.mark.parametrize(
    ("model", "data"), [("heights", [160, 162, 164, 176, 178, 180]), ("poisson", [0, 1, 1, 8, 9, 12])]
)
def test_higher_unconverged_proposal_changes_the_status(monkeypatch, model, data):
    class RankingWithUnconvergedProposal(multistart.OptimumRanking):
        def __init__(self, optimizer, optima):
            super().__init__(optimizer, optima)
            best = self.select_best()
            self.add_optima(optimizer, [replace(best, objective_value=best.objective_value + 5, is_converged=False)])

    monkeypatch.setattr(multistart, "OptimumRanking", RankingWithUnconvergedProposal)
    assert workbench.compare(model, data, methods="em")["fits"]["em"]["status"] == "not-converged"
