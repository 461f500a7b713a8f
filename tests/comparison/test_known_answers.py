"""Textbook examples and real data. Values from Li (2012), Do and Batzoglou (2008), mclust, flexmix and SciPy."""

from importlib.resources import files

import pytest
from pytest import approx  # noqa: PT013

import workbench

EXAMPLES = files("workbench") / "examples"
TEN_TOSSES = [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]
FIVE_ROUNDS = {"heads": [3, 2, 1, 3, 2], "trials": [5] * 5}
DO_AND_BATZOGLOU = {"heads": [5, 9, 8, 4, 7], "trials": [10] * 5}


def run_fits(model, data, methods, **options):
    return workbench.compare(model, data, methods=methods, **options)["fits"].values()


@pytest.mark.parametrize(
    ("start", "expected"), [((0.5, 0.5, 0.5), (0.5, 0.6, 0.6)), ((0.4, 0.6, 0.7), (0.4064, 0.5368, 0.6432))]
)
def test_three_coins_estimate_depends_on_initial_values(start, expected):
    init = {"weights": [start[0], 1 - start[0]], "probs": start[1:]}
    results = workbench.compare("three-coins", TEN_TOSSES, methods="em,mle", init=init)
    em, mle = results["fits"].values()
    assert [em["estimate"]["weights"][0], *em["estimate"]["probs"]] == approx(expected, abs=5e-5)
    assert [em["log_likelihood"], mle["log_likelihood"]] == approx([-6.730117] * 2, abs=1e-6)
    assert (results["identifiable"], results["identified_parameters"]) == (False, 1)
    assert [(pair["verdict"], pair["agree"]) for pair in results["agreement"]] == [("not-identifiable", True)]
    assert em["std_error"] is None


def test_two_coins_first_iteration_matches_textbook():
    em, hard_em = run_fits("two-coins", FIVE_ROUNDS, "em,hard-em", init={"probs": [0.2, 0.7]}, max_iter=1)
    assert em["estimate"]["probs"] == approx([0.346548, 0.528706], abs=1e-6)
    assert (em["status"], em["log_likelihood"]) == ("not-converged", approx(-6.566246, abs=1e-6))
    assert hard_em["estimate"]["probs"] == approx([1 / 3, 0.6], abs=1e-9)


def test_two_coins_components_coincide_although_labeled_estimates_differ():
    data = FIVE_ROUNDS | {"coin": list("ABABA")}
    results = workbench.compare("two-coins", data, methods="em", init={"probs": [0.2, 0.7]}, labels="coin")
    assert results["fits"]["em"]["estimate"]["probs"] == approx([0.44, 0.44], abs=1e-3)
    assert results["fits"]["em"]["log_likelihood"] == approx(-6.328467, abs=1e-6)
    labeled_fit = results["labelled"]
    assert (labeled_fit["labels"], labeled_fit["estimate"]["probs"]) == (["A", "B"], approx([0.4, 0.5]))
    assert any("Two components are the same" in warning for warning in results["warnings"])


def test_coins_match_do_and_batzoglou():
    for fit in run_fits("two-coins", DO_AND_BATZOGLOU, "em,mle", init={"probs": [0.6, 0.5]}):
        assert fit["estimate"]["probs"] == approx([0.796789, 0.519583], abs=1e-4)
        assert fit["log_likelihood"] == approx(-9.796924, abs=1e-6)
    em, *modes = run_fits("coins", DO_AND_BATZOGLOU, "em,em-map,map")
    assert em["log_likelihood"] == approx(-9.795419, abs=1e-6)
    assert [fit["estimate"]["probs"] for fit in modes] == [approx([0.510585, 0.758071], abs=1e-4)] * 2


def test_saxony_frequency_table_matches_reference():
    for fit in run_fits("coins", EXAMPLES / "saxony.csv", "em,mle", column="boys", trials=12, count="families"):
        assert fit["log_likelihood"] == approx(-12492.40622, abs=1e-4)
        assert fit["estimate"]["probs"] == approx([0.48143, 0.6164], abs=1e-3)


def test_galton_matches_mclust():
    results = workbench.compare(
        "heights", EXAMPLES / "galton.csv", labels="sex", methods="em,mle,em-map,map", prior={"concentration": 1}
    )
    em, mle, *modes = results["fits"].values()
    for fit in (em, mle):
        assert fit["log_likelihood"] == approx(-2499.14938, abs=1e-4)
        assert fit["estimate"]["means"] + fit["estimate"]["sds"] == approx([64.2673, 69.6543, 2.3494, 2.381], abs=5e-3)
    for fit in modes:
        assert fit["estimate"]["means"] + fit["estimate"]["sds"] == approx([64.2798, 69.7138, 2.3285, 2.3253], abs=5e-3)
    assert results["warnings"] == []
    assert any(finding.endswith("most in variances.") for finding in results["findings"])


def test_old_faithful_posterior_matches_numpyro():
    results = workbench.compare("heights", EXAMPLES / "faithful.csv", column="waiting", methods="em,svi,mcmc")
    em, svi, mcmc = results["fits"].values()
    assert em["log_likelihood"] == approx(-1034.00175, abs=1e-4)
    assert mcmc["estimate"]["means"] == approx([54.619, 80.076], abs=0.1)
    assert mcmc["std_error"]["means"] == approx([0.714, 0.514], abs=0.07)
    assert mcmc["mean_log_likelihood"] == approx(-1036.478, abs=0.25)
    assert mcmc["r_hat_max"] < 1.01
    assert mcmc["ess_bulk_min"] >= 1000
    assert svi["estimate"]["means"] == approx([54.619, 80.076], abs=0.2)


def test_single_coin_mle_mode_and_mean_match_closed_forms():
    em, mode, mcmc = run_fits("coins", {"heads": [3], "trials": [4]}, "em,map,mcmc", components=1)
    assert em["estimate"]["probs"] + mode["estimate"]["probs"] == approx([3 / 4, 2 / 3], abs=1e-7)
    assert mcmc["estimate"]["probs"] == approx([5 / 8], abs=0.02)


def test_map_omits_jacobian_and_default_starts_avoid_saddle_point():
    data = {"heads": [1, 2, 8, 9], "trials": [10] * 4}
    em, flat_prior_mode = run_fits("coins", data, "em,map", prior={"concentration": 1, "alpha": 1, "beta": 1})
    assert em["log_likelihood"] == approx(-7.462395, abs=1e-6)
    assert flat_prior_mode["estimate"]["probs"] == approx([0.150009, 0.849991], abs=1e-5)
    (mode,) = run_fits("coins", data, "map")
    assert mode["estimate"]["probs"] == approx([0.181853, 0.818147], abs=1e-5)
