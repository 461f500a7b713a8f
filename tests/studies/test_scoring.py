"""What a study records of each fit, compared with theory, SciPy and `compare` on the same data."""

import numpy as np
import pytest
from scipy import stats
from support.study_designs import COINS_TRUTH, OVERLAPPING_TRUTH, build_design, find_row

import workbench
from workbench.catalog.methods import METHODS
from workbench.evaluation.estimates import summarize_fits
from workbench.inference.options import FitOptions
from workbench.inference.problem import Problem
from workbench.inference.runner import run_method
from workbench.modeling.isolation import isolate_global_state
from workbench.studies.plan import Plan

# Each truth lists its components in descending order, which is the reverse of the order that `compare` reports.
TRUTHS_AND_OPTIONS = {
    "heights": ({"weights": [0.3, 0.7], "means": [185, 160], "variances": [25, 36]}, {}),
    "coins": ({"weights": [0.3, 0.7], "probs": [0.8, 0.3]}, {"trials": 12}),
    "poisson": ({"weights": [0.3, 0.7], "rates": [12, 3]}, {}),
    "regression": ({"weights": [0.3, 0.7], "coefficients": [[4, 1], [0, -1]], "variances": [1, 0.5]}, {}),
    "gaussian": (
        {"weights": [0.3, 0.7], "means": [[4, 1], [0, 0]], "covariances": [[[1, 0.3], [0.3, 1]]]},
        {"settings": {"covariance": "tied"}},
    ),
    "latent-class": ({"weights": [0.3, 0.7], "probs": [[[0.8, 0.2]] * 4, [[0.25, 0.75]] * 4]}, {}),
}


def simulate_first_block(design):
    with isolate_global_state():
        plan = Plan(workbench.Study.from_table(design))
        return plan, plan.cells[0].simulate_block(plan.cells[0].get_block(0))


def test_separated_components_match_normal_sample_theory():
    result = workbench.study(build_design(replicates=400, rows=200, starts=2), workers=1)
    means, variances, weights = (
        find_row(result["summary"], parameter=f"{name}[0]") for name in ("means", "variances", "weights")
    )
    for row, measure, expected in [
        (means, "bias", 0),
        (means, "rmse", 0.2005),
        (means, "empirical_se", 0.2005),
        (means, "model_se", 0.1995),
        (means, "coverage", 0.946),
        (means, "width", 2 * 1.96 * 0.1987),
        (variances, "bias", -0.04),
        (weights, "rmse", 0.5 / np.sqrt(200)),
        (result["performance"][0], "held_out_loss", 5 / 2 / 200),
    ]:
        assert abs(row[measure] - expected) < 3 * row[f"{measure}_mcse"], measure
    assert (result["performance"][0]["accuracy"], result["performance"][0]["best_optimum"]) == (1, 1)


@pytest.mark.parametrize("model", TRUTHS_AND_OPTIONS)
def test_estimates_and_intervals_match_single_fit_under_true_labels(model):
    truth, options = TRUTHS_AND_OPTIONS[model]
    method = "em" if model in ("heights", "poisson", "gaussian") else "em-map"
    design = build_design(truth, model, [method], 3, 400, starts=4, **options)
    table = workbench.study(design, workers=1).replicates.query("replicate == 3").set_index("parameter")
    plan, replicates = simulate_first_block(design)
    problem = Problem(plan.model, replicates[2].dataset, FitOptions(settings=options.get("settings", {})))
    with isolate_global_state():
        [single] = summarize_fits([problem], [run_method(method, problem)], METHODS[method].target)
    assert table.log_likelihood.iloc[0] == pytest.approx(single.log_likelihood, abs=1e-3)
    assert table.truth["weights[0]"] == 0.3
    for parameter, row in table.iterrows():
        name, component_index, *inner_indices = parameter[:-1].replace("[", ",").split(",")
        index = (1 - int(component_index), *map(int, inner_indices))
        expected = [single.reported_values[name][index], single.std_error[name][index], *single.interval[name][index]]
        assert [row.estimate, row.std_error, row.lower, row.upper] == pytest.approx(expected, abs=0.01 * row.std_error)


def test_estimate_of_exactly_one_half_has_an_interval():
    design = build_design({"weights": [1.0], "probs": [0.5]}, "coins", ["em", "em-map"], rows=2, trials=4)
    table = workbench.study(design, workers=1).replicates.query("parameter == 'probs[0]' and estimate == 0.5")
    assert set(table.method) == {"em", "em-map"}
    assert ((table.lower < 0.5) & (table.upper > 0.5)).all()
    assert table.query("method == 'em'").std_error.to_numpy() == pytest.approx(np.sqrt(0.25 / 8), rel=1e-4)


def test_held_out_scores_match_scipy_and_methods_share_replicates():
    design = build_design(OVERLAPPING_TRUTH, methods=["em", "mle", "svi"], replicates=2, rows=400)
    table = workbench.study(design, workers=1).replicates.query("replicate == 2").set_index(["method", "parameter"])
    replicate, estimate = simulate_first_block(design)[1][1], table.estimate["em"]
    x = replicate.held_out_rows.columns["x"][:, None]
    weights, means, sds = (estimate.filter(like=name).to_numpy() for name in ("weights", "means", "sds"))
    joint = weights * stats.norm.pdf(x, means, sds)
    true_weights, true_means, true_variances = OVERLAPPING_TRUTH.values()
    true_joint = true_weights * stats.norm.pdf(x, true_means, np.sqrt(true_variances))
    scores = table.loc["em"].iloc[0]
    assert scores.held_out == pytest.approx(np.log(joint.sum(1)).mean())
    assert scores.held_out_loss == pytest.approx(np.log(true_joint.sum(1) / joint.sum(1)).mean())
    assert scores.accuracy == np.mean(joint.argmax(1) == replicate.held_out_labels)
    assert not np.isin(x, replicate.dataset.columns["x"]).any()
    assert table.estimate["mle"].to_numpy() == pytest.approx(estimate.to_numpy(), rel=1e-3)
    assert (abs(table.estimate["svi"] - estimate) < table.std_error["em"]).all()
    assert table.held_out["svi"].iloc[0] == pytest.approx(scores.held_out, abs=0.01)


def test_unidentifiable_design_has_no_likelihood_intervals():
    result = workbench.study(build_design(COINS_TRUTH, "coins", trials=1, replicates=5, starts=2), workers=1)
    assert all(row["coverage"] is None and row["intervals"] == 0 for row in result["summary"])
    assert "not identifiable" in repr(result)


def test_too_few_components_have_no_bias_and_a_larger_held_out_loss():
    truth = {"weights": [0.5, 0.3, 0.2], "means": [150, 170, 190], "variances": [4, 4, 4]}
    design = build_design(truth, rows=200, starts=8, competitor={"two": {"method": "em", "components": 2}})
    result = workbench.study(design, workers=1)
    assert find_row(result["summary"], method="two", parameter="means[0]")["bias"] is None
    assert find_row(result["performance"], method="two")["accuracy"] == pytest.approx(0.75, abs=0.07)
    assert find_row(result["standings"], criterion="held_out_loss")["leaders"] == ["em"]


def test_reference_fit_detects_local_optimum_of_the_only_method():
    truth = {"weights": [0.4, 0.3, 0.3], "means": [100, 190, 200], "variances": [4, 4, 4]}
    start = {"weights": [0.2, 0.2, 0.6], "means": [99, 101, 195], "variances": [4, 4, 25]}
    result = workbench.study(build_design(truth, rows=200, replicates=5, init=start), workers=1)
    assert result["performance"][0]["best_optimum"] == 0


def test_failure_reason_names_study_keys_and_not_flags():
    design = build_design(OVERLAPPING_TRUTH, methods=["mcmc"], replicates=1, draws=100, chains=2)
    (group,) = workbench.study(design, workers=1)["troubles"]
    assert "more draws" in group["reason"]
    assert "--" not in group["reason"]


def test_degenerate_fits_are_counted_and_kept_in_the_table():
    result = workbench.study(build_design(OVERLAPPING_TRUTH, replicates=30, rows=4, starts=4), workers=1)
    table, row = result.replicates.query("parameter == 'means[0]'"), result["summary"][0]
    assert list(table.replicate) == list(range(1, 31))
    assert 0 < row["failures"] == row["degenerate"] == sum(table.status == "degenerate") == table.estimate.isna().sum()
    assert sum(group["count"] for group in result["troubles"]) == row["failures"] + row["not_converged"]
    assert f"em {row['failures']} of 30" in " ".join(repr(result).split())
