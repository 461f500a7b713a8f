"""Inputs on which a mixture fit can fail silently. Each test represents one class of input."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats
from support.model_cases import OPTIMIZERS, ModelCase, parametrize_families
from support.scipy_reference import compute_log_likelihood

import workbench
from workbench.inference import gradient_optimizer

HEIGHTS = ModelCase("heights").create_table()["x"] * 3 + 160


def run_comparison(model, data, methods=OPTIMIZERS, **options):
    return workbench.compare(model, data, methods=methods, **options).results


def create_coin_data(heads, trials):
    return {"heads": heads, "trials": [trials] * len(heads)}


def get_statuses(results):
    return [fit["status"] for fit in results["fits"].values()]


def has_warning(results, fragment):
    return any(fragment in warning for warning in results["warnings"])


@pytest.mark.parametrize("model", ["heights", "gaussian", "regression"])
def test_extreme_outlier_is_reported_and_map_still_converges(model):
    model_case = ModelCase(model)
    table = model_case.create_table()
    for name in model_case.get_keywords(table)["column"]:
        table[name][41] = 5000
    results = model_case.run_comparison(table, starts=6)
    assert get_statuses(results) == ["degenerate", "degenerate", "converged", "converged"]
    for name in ("em", "mle"):
        assert results["fits"][name]["estimate"] is None
        assert "has no maximum" in results["fits"][name]["reason"]
        assert "(row 42)" in results["fits"][name]["reason"]
    assert has_warning(results, "rests on the single value 5000")


def test_outlier_does_not_mask_other_components():
    counts = np.r_[ModelCase("poisson").create_table()["x"], 10**9]
    for fit in run_comparison("poisson", counts, "em,mle", components=3)["fits"].values():
        assert fit["estimate"]["rates"] == approx([2, 10, 1e9], rel=0.2)


def test_vanishing_weight_is_recovered_by_restart():
    results = run_comparison("heights", np.r_[HEIGHTS, 1700], "em,mle", fix={"variances": [100, 16]})
    for fit in results["fits"].values():
        assert fit["estimate"]["weights"] == approx([60 / 61, 1 / 61])


def test_collapse_onto_ties_lists_the_rows():
    start = {"weights": [0.5, 0.5], "means": [169, 172], "variances": [9, 64]}
    results = run_comparison("heights", [170, 170, 170, 170, 158, 164, 177, 183], "em,em-map", init=start)
    assert get_statuses(results) == ["degenerate", "converged"]
    assert "170 (rows 1, 2, 3, 4)" in results["fits"]["em"]["reason"]


def test_empty_component_is_degenerate():
    start = {"weights": [0.5, 0.5], "means": [170, 1700], "variances": [1, 1]}
    fit = run_comparison("heights", [160, 165, 175, 180], "em", init=start)["fits"]["em"]
    assert (fit["status"], fit["estimate"]) == ("degenerate", None)
    assert "no rows" in fit["reason"]


@pytest.mark.parametrize("options", [{}, {"equal_variance": True}, {"components": 3}], ids=str)
def test_one_component_per_distinct_value_has_map_but_no_mle(options):
    results = run_comparison("heights", [1, 1, 1, 2, 2, 2], **options)
    assert get_statuses(results) == ["degenerate", "degenerate", "converged", "converged"]


def test_spike_on_few_close_points_is_passed_over():
    x = np.r_[HEIGHTS, 168, 168.0001, 168.0002]
    assert min(run_comparison("heights", x, "em")["fits"]["em"]["estimate"]["sds"]) > 1


def test_narrow_component_on_many_rows_is_not_degenerate():
    x = np.r_[HEIGHTS, stats.norm.ppf(np.linspace(0.02, 0.98, 30), 168, 0.01)]
    for fit in run_comparison("heights", x, "em,mle")["fits"].values():
        assert min(fit["estimate"]["sds"]) == approx(0.01, rel=0.2)


def test_large_offset_with_small_variance_keeps_precision():
    for fit in run_comparison("heights", 1e9 + np.array([160, 162, 164, 176, 178, 180]), "em,mle")["fits"].values():
        assert fit["estimate"]["sds"] == approx([np.sqrt(8 / 3)] * 2, abs=1e-6)
        assert fit["log_likelihood"] == approx(-15.615002, abs=1e-6)


@pytest.mark.parametrize("trials", [10**7, 10**10])
def test_large_trial_counts_give_group_proportions(trials):
    is_second = np.arange(30) % 3 == 0
    heads = np.random.default_rng(0).binomial(trials, 0.4 + is_second * 20 / np.sqrt(trials))
    results = run_comparison("coins", create_coin_data(heads, trials))
    assert [pair["verdict"] for pair in results["agreement"]] == ["agree", "agree"]
    proportions = np.array([heads[~is_second].mean(), heads[is_second].mean()]) / trials
    errors = np.sqrt(proportions * (1 - proportions) / trials / [20, 10])
    for fit in results["fits"].values():
        assert fit["status"] == "converged"
        assert fit["estimate"]["probs"] == approx(proportions, abs=errors[0] / 100)
        assert fit["std_error"]["probs"] == approx(errors, rel=1e-3)


def test_rare_events_in_ten_million_trials_are_estimated():
    em, mcmc = run_comparison("two-coins", create_coin_data([4000, 9000], 10**7), "em,mcmc")["fits"].values()
    assert em["log_likelihood"] == approx(-11.923066, abs=1e-5)
    assert mcmc["estimate"]["probs"] == approx([4e-4, 9e-4], abs=3e-6)
    assert mcmc["status"] == "converged"


@pytest.mark.parametrize("init", [None, {"weights": [0.5, 0.5], "probs": [0, 1]}], ids=["search", "start"])
def test_boundary_maximum_has_no_standard_errors(init):
    results = run_comparison("coins", create_coin_data([0, 0, 10, 10], 10), init=init)
    assert get_statuses(results) == ["converged"] * 4
    for fit in (results["fits"]["em"], results["fits"]["mle"]):
        assert fit["estimate"]["probs"] == approx([0, 1], abs=1e-8)
        assert fit["log_likelihood"] == approx(4 * np.log(0.5), abs=1e-7)
        assert fit["std_error"] is None


def test_boundary_fixed_point_of_em_is_not_converged():
    em, mle = run_comparison("coins", create_coin_data([0, 1, 9, 10], 10), "em,mle", init={"probs": [0, 0.9]})[
        "fits"
    ].values()
    assert em["status"] == "not-converged"
    assert "boundary" in em["reason"]
    assert mle["estimate"]["probs"] == approx([0.05, 0.95], abs=1e-4)


def test_saddle_point_is_not_converged():
    results = run_comparison(
        "coins", create_coin_data([1, 2, 8, 9], 10), "em", init={"weights": [0.5, 0.5], "probs": [0.3, 0.3]}
    )
    assert get_statuses(results) == ["not-converged"]
    assert "saddle" in results["fits"]["em"]["reason"]


def test_prior_unbounded_at_boundary_has_no_mode():
    results = run_comparison(
        "coins", create_coin_data([0] * 20 + [3, 4, 5, 6], 10), "em-map,map", prior={"alpha": 0.5, "beta": 0.5}
    )
    assert all("has no mode" in fit["reason"] for fit in results["fits"].values())


@pytest.mark.parametrize(
    ("model", "data", "components", "max_log_likelihood"),
    [
        ("coins", create_coin_data([1, 2, 8, 9], 10), 4, -7.462395),
        ("coins", create_coin_data([3], 4), 2, stats.binom.logpmf(3, 4, 0.75)),
        ("coins", create_coin_data([0, 0, 0], 10), 2, 0),
        ("poisson", [0] * 9, 2, 0),
        ("poisson", [3, 4, 4, 5], 4, stats.poisson.logpmf([3, 4, 4, 5], 4).sum()),
    ],
)
def test_redundant_components_reach_maximum_of_bounded_likelihood(model, data, components, max_log_likelihood):
    results = run_comparison(model, data, components=components)
    assert get_statuses(results) == ["converged"] * 4
    assert [results["fits"][name]["log_likelihood"] for name in ("em", "mle")] == approx(
        [max_log_likelihood] * 2, abs=1e-6
    )
    assert results["agreement"][0]["verdict"] == "not-identifiable"


@parametrize_families
def test_single_component_gives_pooled_fit(model_case):
    results, data = (
        model_case.run_comparison(methods="em,mle", components=1),
        model_case.create_problem().dataset.columns,
    )
    pooled = results["fits"]["em"]["estimate"]
    assert results["agreement"][0]["verdict"] == "agree"
    assert pooled["weights"] == [1]
    assert results["fits"]["mle"]["log_likelihood"] == approx(compute_log_likelihood(model_case.model, pooled, data))


@pytest.mark.parametrize(
    ("model", "data", "components", "identified_count"),
    [
        ("coins", create_coin_data([0, 1, 2, 2], 2), 2, 2),
        ("coins", create_coin_data([0, 1, 2, 3], 3), 2, 3),
        ("coins", create_coin_data([0, 1, 2, 4], 4), 3, 4),
        ("latent-class", np.indices((2,) * 4).reshape(4, -1).T, 3, 13),  # Goodman (1974): one short of 14
    ],
)
def test_identifiability_follows_from_design(model, data, components, identified_count):
    results = run_comparison(model, data, "hard-em", components=components, starts=1)
    assert results["identified_parameters"] == identified_count
    assert results["identifiable"] == (identified_count == results["free_parameters"])


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        ("heights", [170.0] * 5, {}, "same value"),
        ("heights", [160, 170, 3.4e38], {}, "Change the unit"),
        ("heights", HEIGHTS * 1e-200, {}, "Change the unit"),
        ("heights", HEIGHTS, {"fix": {"weights": [0, 1]}}, "weight of 0"),
        ("coins", create_coin_data([0, 3, 10], 10), {"fix": {"probs": [0, 1]}}, "the row 3/10"),
        ("gaussian", np.c_[HEIGHTS, 2 * HEIGHTS + 1], {}, "exact combination"),
        ("gaussian", np.c_[HEIGHTS, HEIGHTS**2], {"covariance": "round"}, "not 'round'.$"),
    ],
)
def test_ill_posed_problem_raises_one_line_error(model, data, options, message):
    with pytest.raises(workbench.InputError, match=message) as error:
        run_comparison(model, data, **options)
    assert "\n" not in str(error.value)


def test_internal_error_fails_only_its_method(monkeypatch):
    monkeypatch.setattr(gradient_optimizer, "maximize_bfgs", lambda *arguments: 1 / 0)
    results = run_comparison("coins", create_coin_data([1, 2, 8, 9], 10), "mle,em")
    assert get_statuses(results) == ["failed", "converged"]
    assert "internal error (ZeroDivisionError" in results["fits"]["mle"]["reason"]
