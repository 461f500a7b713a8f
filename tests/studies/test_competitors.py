"""A user's EM update or fitting function as a competitor."""

import numpy as np
import pytest
from scipy import stats
from support.study_designs import (
    COINS_TRUTH,
    SEPARATED_TRUTH,
    build_design,
    drop_timings,
    find_row,
    fit_by_threshold,
)

import workbench


def update_coins(params, data, prior=None, *, probs_factor=1.0):
    heads, trials = data["heads"], data["trials"]
    joint = params["weights"] * stats.binom.pmf(heads[:, None], trials[:, None], params["probs"])
    responsibilities = joint / joint.sum(1, keepdims=True)
    concentration, alpha, beta = (1, 1, 1) if prior is None else (prior[k] for k in ("concentration", "alpha", "beta"))
    counts = responsibilities.sum(0) + concentration - 1
    probs = (heads @ responsibilities + alpha - 1) / (trials @ responsibilities + alpha + beta - 2)
    return {"weights": counts / counts.sum(), "probs": probs_factor * probs}


def update_heights_with_shared_variance(params, data):
    """Index the variance by component, as `check` allows."""
    x, component_indices = data["x"][:, None], np.arange(len(params["weights"]))
    joint = params["weights"] * stats.norm.pdf(x, params["means"], np.sqrt(params["variances"][component_indices]))
    responsibilities = joint / joint.sum(1, keepdims=True)
    means = (responsibilities * x).sum(0) / responsibilities.sum(0)
    variance = (responsibilities * (x - means) ** 2).sum() / len(x)
    return {"weights": responsibilities.mean(0), "means": means, "variances": np.full(len(means), variance)}


def assert_same_fits(result, method, expected_method):
    table = result.replicates.set_index(["method", "replicate", "parameter"]).sort_index()
    assert set(table.status[method]) == {"converged"}
    actual, expected = (table.loc[name, ["estimate", "std_error"]].to_numpy() for name in (method, expected_method))
    assert actual == pytest.approx(expected, abs=1e-4)


def test_correct_update_matches_em_and_wrong_update_is_biased():
    competitors = {
        "correct": {"update": lambda params, data: update_coins(params, data)},
        "wrong": {"update": lambda params, data: update_coins(params, data, probs_factor=0.9)},
    }
    design = build_design(COINS_TRUTH, "coins", replicates=5, trials=15, starts=2, competitor=competitors)
    result = workbench.study(design, workers=1)
    assert_same_fits(result, "correct", "em")
    assert [row["best_optimum"] for row in result["performance"]] == [1, 1, 0]
    assert find_row(result["summary"], method="wrong", parameter="probs[1]")["bias"] < -0.04


@pytest.mark.parametrize(("objective", "method"), [("mle", "em"), ("map", "em-map")])
def test_update_gets_the_prior_only_for_map(objective, method):
    competitors = {"mine": {"update": update_coins, "objective": objective}}
    design = build_design(COINS_TRUTH, "coins", [method], 3, trials=15, starts=2, competitor=competitors)
    assert_same_fits(workbench.study(design, workers=1), "mine", method)


def test_update_gets_a_shared_variance_once_per_component():
    competitors = {"mine": {"update": update_heights_with_shared_variance}}
    design = build_design(replicates=3, starts=2, settings={"equal_variance": True}, competitor=competitors)
    assert_same_fits(workbench.study(design, workers=1), "mine", "em")


def test_fit_is_relabeled_with_its_own_standard_errors():
    truth, competitors = {**SEPARATED_TRUTH, "variances": [1, 9]}, {"threshold": {"fit": fit_by_threshold}}
    table = workbench.study(build_design(truth, starts=2, competitor=competitors), workers=1).replicates
    expected, actual = (
        table[table.method == name].set_index(["parameter", "replicate"]) for name in ("em", "threshold")
    )
    assert actual.estimate.to_numpy() == pytest.approx(expected.estimate.to_numpy())
    for column in ("std_error", "lower", "upper"):
        assert actual[column]["means[0]"].to_numpy() == pytest.approx(expected[column]["means[0]"].to_numpy(), rel=1e-4)
    assert actual.std_error["weights[0]"].isna().all()


@pytest.mark.parametrize(
    ("function", "expected_status", "expected_reason"),
    [
        (lambda data: 1 / 0, "failed", "ZeroDivisionError"),
        (lambda data: exit(3), "failed", "SystemExit"),
        (lambda data: None, "failed", "must be a dict"),
        (lambda data: {**SEPARATED_TRUTH, "means": [1, 2, 3]}, "failed", "'means' of shape [2]"),
        (lambda data: {**SEPARATED_TRUTH, "variances": [-1, 1]}, "failed", "must lie in"),
        (lambda data: {**SEPARATED_TRUTH, "means": [np.nan, 1]}, "failed", "must lie in"),
        (lambda data: {"draws": {k: [value] * 5 for k, value in SEPARATED_TRUTH.items()}}, "failed", "at least 100"),
        (
            lambda data: {**SEPARATED_TRUTH, "means": [data["x"][0], 170], "variances": [1e-30, 400]},
            "degenerate",
            "collapse",
        ),
        (lambda data: {"estimate": SEPARATED_TRUTH, "converged": False}, "not-converged", "converged=False"),
    ],
)
def test_faulty_fit_gives_a_counted_status(function, expected_status, expected_reason):
    design = build_design(methods=[], replicates=2, competitor={"mine": {"fit": function}})
    (group,) = workbench.study(design, workers=1)["troubles"]
    assert (group["status"], group["count"]) == (expected_status, 2)
    assert expected_reason in group["reason"]
    assert "--" not in group["reason"]


def test_exceptions_are_grouped_by_line_and_not_by_value():
    def fit(data):
        if data["x"][0] < 170:
            raise ValueError(f"the first value is {data['x'][0]}")
        raise ValueError(f"the first value is {data['x'][0]}")

    groups = workbench.study(build_design(methods=[], competitor={"mine": {"fit": fit}}), workers=1)["troubles"]
    assert (len(groups), sum(group["count"] for group in groups)) == (2, 10)


def test_fit_that_modifies_data_and_uses_global_rng_is_isolated():
    def fit_with_side_effects(data):
        data["x"] *= 0
        return {**SEPARATED_TRUTH, "means": np.random.normal(SEPARATED_TRUTH["means"])}  # noqa: NPY002

    competitors = {"impure": {"fit": fit_with_side_effects}, "threshold": {"fit": fit_by_threshold}}
    design = build_design(methods=[], replicates=3, competitor=competitors)
    initial_state = np.random.get_state()[1].copy()  # noqa: NPY002
    table = workbench.study(design, workers=1).replicates
    assert (np.random.get_state()[1] == initial_state).all()  # noqa: NPY002
    assert drop_timings(table).equals(drop_timings(workbench.study(design, workers=1).replicates))
    expected_estimates = workbench.study(design, methods="threshold", workers=1).replicates.estimate
    assert list(table.query("method == 'threshold'").estimate) == list(expected_estimates)
