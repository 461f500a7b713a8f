"""Maxima and standard errors against SciPy's optimizer and a numerical Hessian."""

from importlib.resources import files

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit
from support import scipy_reference
from support.model_cases import ModelCase

import workbench


def compute_normal_quantiles(count, mean, sd):
    return stats.norm.ppf((np.arange(count) + 0.5) / count, mean, sd)


def constrain_two_normals(vector):
    return {"weights": expit([vector[0], -vector[0]]), "means": vector[1:3], "variances": np.exp(vector[3:])}


def constrain_two_poissons(vector):
    return {"weights": expit([vector[0], -vector[0]]), "rates": np.exp(vector[1:])}


def constrain_zero_inflated_binomial(vector):
    return {"weights": expit([vector[0], -vector[0]]), "probs": [0, expit(vector[1])]}


DEATH_NOTICES = np.loadtxt(files("workbench") / "examples/death-notices.csv", delimiter=",", skiprows=1, dtype=int)
SLOWLY_CONVERGING_CASES = {
    "overlapping": (
        "heights",
        {"x": np.r_[compute_normal_quantiles(150, 165, 6), compute_normal_quantiles(50, 175, 6)]},
        constrain_two_normals,
        [1, 165, 175, 3.5, 3.5],
    ),
    "nearly-unimodal": (
        "heights",
        {"x": np.r_[compute_normal_quantiles(1500, 0, 1), compute_normal_quantiles(1000, 1.2, 1)]},
        constrain_two_normals,
        [0.4, 0, 1.2, 0, 0],
    ),
    "death-notices": ("poisson", {"x": np.repeat(*DEATH_NOTICES.T)}, constrain_two_poissons, [0, 0, 1]),
    "boundary": (
        "coins",
        {"heads": np.repeat(range(5), [40, 2, 9, 10, 4]), "trials": np.full(65, 4)},
        constrain_zero_inflated_binomial,
        [0, 0],
    ),
}


@pytest.mark.parametrize("case_name", SLOWLY_CONVERGING_CASES)
def test_optimizers_stop_within_tolerance_of_maximum(case_name):
    model, data, constrain_vector, start = SLOWLY_CONVERGING_CASES[case_name]

    def compute_loss(vector):
        return -scipy_reference.compute_log_likelihood(model, constrain_vector(vector), data)

    expected = -minimize(compute_loss, start, method="BFGS", jac="3-point", options={"gtol": 1e-7}).fun
    for options in ({}, {"init": constrain_vector(np.array(start, dtype=float))}):
        for method, fit in workbench.compare(model, data, methods="em,mle", **options)["fits"].items():
            assert fit["status"] == "converged"
            assert fit["log_likelihood"] == pytest.approx(expected, abs=1e-6), method


@pytest.mark.parametrize("model", ["coins", "poisson", "heights", "regression", "gaussian"])
def test_standard_errors_match_numerical_hessian_with_counts(model):
    model_case, counts = ModelCase(model), np.random.default_rng(2).integers(1, 4, 60)
    problem = model_case.create_problem()
    fit = model_case.run_comparison({**model_case.create_table(), "n": counts}, "em", count="n")["fits"]["em"]
    estimate = {name: np.array(fit["estimate"][name]) for name in problem.layout.slices}
    # One weight is determined by the other, and the upper triangle of a covariance matrix by the lower.
    free_masks = {name: np.ones(value.shape, dtype=bool) for name, value in estimate.items()}
    free_masks["weights"] = np.array([True, False])
    if "covariances" in free_masks:
        free_masks["covariances"] = np.tril(free_masks["covariances"])

    def select_free_elements(arrays):
        return np.concatenate([np.array(arrays[name])[mask] for name, mask in free_masks.items()])

    def compute_log_likelihood(vector):
        parameters = {name: np.zeros_like(value) for name, value in estimate.items()}
        for name, mask in free_masks.items():  # SciPy reads only the lower triangle
            parameters[name][mask], vector = np.split(vector, [mask.sum()])
        parameters["weights"][1] = 1 - parameters["weights"][0]
        return scipy_reference.compute_log_likelihood(model, parameters, problem.dataset.columns, counts)

    std_errors = select_free_elements(fit["std_error"])
    hessian = scipy_reference.compute_hessian(compute_log_likelihood, select_free_elements(estimate), std_errors / 100)
    np.testing.assert_allclose(std_errors, np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=2e-3)
    for name, value in estimate.items():
        lower, upper = np.moveaxis(fit["interval"][name], -1, 0)
        assert ((lower < value) & (value < upper)).all()
        np.testing.assert_allclose(upper - lower, 3.92 * np.array(fit["std_error"][name]), rtol=0.15)


def test_fair_coin_has_binomial_standard_error():
    comparison = workbench.compare("coins", {"heads": [50], "trials": [100]}, components=1, methods="em,mle")
    for fit in comparison["fits"].values():
        assert fit["std_error"]["probs"] == pytest.approx([0.05], rel=1e-4)
