"""`steps`, compared with textbook examples and with SciPy."""

import json
from importlib.resources import files
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

import workbench
from workbench import InputError, steps
from workbench.catalog.models import get_builtin_models
from workbench.cli import main

FAITHFUL = str(files("workbench") / "examples" / "faithful.csv")
ROUNDS = {"heads": [5, 9, 8, 4, 7], "trials": [10] * 5}  # Do and Batzoglou (2008)


def test_two_coins_match_do_and_batzoglou():
    iterations = steps("two-coins", ROUNDS, init={"probs": [0.6, 0.5]}, max_iter=10)["steps"]
    assert np.array(iterations[0]["responsibilities"])[:, 0] == pytest.approx([0.45, 0.80, 0.73, 0.35, 0.65], abs=0.005)
    assert iterations[0]["expected_counts"]["heads"] == pytest.approx([21.3, 11.7], abs=0.05)
    assert iterations[0]["expected_counts"]["tails"] == pytest.approx([8.6, 8.4], abs=0.05)
    assert iterations[1]["estimate"]["probs"] == pytest.approx([0.71, 0.58], abs=0.005)
    assert iterations[10]["estimate"]["probs"] == pytest.approx([0.80, 0.52], abs=0.005)
    assert iterations[10]["bound"] is None


def test_three_coins_match_li_hang_and_converge_on_a_ridge():
    result = steps("three-coins", [1, 1, 0, 1, 0, 0, 1, 0, 1, 1], init={"weights": [0.4, 0.6], "probs": [0.6, 0.7]})
    last = result["steps"][-1]["estimate"]
    assert [last["weights"][0], *last["probs"]] == pytest.approx([0.4064, 0.5368, 0.6432], abs=5e-5)
    assert (result["status"], result["iterations"]) == ("converged", 2)
    ends = np.array(result["views"]["starts"]["ends"])
    assert (ends.min(1) <= 0.6).all()
    assert (ends.max(1) >= 0.6).all()


def test_command_prints_sequence_probabilities_in_input_order(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.txt").write_text("HHTHT\nTTHHT\nHTTTT\nHTTHH\nTHHTT\n")
    assert main(["steps", "two-coins", "t.txt", "--init", "probs=0.2,0.7", "--max-iter", "1"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    table = [line[3:5] for line in lines if len(line) == 7 and line[2] == "5"]
    assert table == [["0.00512", "0.03087"], ["0.02048", "0.01323"], ["0.08192", "0.00567"], *table[:2]]
    assert (tmp_path / "reports" / "steps-two-coins" / "report.html").is_file()


def test_iteration_records_match_scipy():
    x = np.array([171.0, 158, 183, 158, 165, 190, 177])
    start = {"weights": [0.3, 0.7], "means": [180, 160], "variances": [50, 90]}
    iterations = steps("heights", x, init=start, max_iter=3)["steps"]

    def compute_likelihoods(step):
        return stats.norm.pdf(x[:, None], step["estimate"]["means"], step["estimate"]["sds"])

    for step, next_step in pairwise(iterations):
        joint = compute_likelihoods(step) * step["estimate"]["weights"]
        responsibilities = joint / joint.sum(1, keepdims=True)
        q = (responsibilities * np.log(compute_likelihoods(next_step) * next_step["estimate"]["weights"])).sum()
        assert np.allclose(step["likelihoods"], compute_likelihoods(step))
        assert np.allclose(step["responsibilities"], responsibilities)
        assert step["expected_counts"]["rows"] == pytest.approx(responsibilities.sum(0))
        assert step["log_likelihood"] == pytest.approx(np.log(joint.sum(1)).sum())
        assert step["q_before"] + step["entropy"] == pytest.approx(step["log_likelihood"])
        assert (step["q"], step["bound"]) == pytest.approx((q, q - (responsibilities * np.log(responsibilities)).sum()))


@pytest.mark.parametrize("method", ["em", "em-map", "hard-em"])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("heights", {"column": "waiting"}),
        ("poisson", {"column": "waiting"}),
        ("gaussian", {"column": ["eruptions", "waiting"]}),
        ("regression", {"column": "waiting", "predictor": "eruptions"}),
    ],
)
def test_bound_lies_between_objectives_and_is_maximal_at_next_estimate(model, options, method):
    result = steps(model, FAITHFUL, method=method, max_iter=3, **options)
    for step, next_step in pairwise(result["steps"]):
        assert step["objective"] - 1e-9 <= step["bound"] <= next_step["objective"] + 1e-9
    plot = result["views"]["bound"]
    bound, curve = np.array(plot["bounds"][0]), np.array(plot["objective"])
    assert (bound <= curve).all()
    assert bound[plot["next"][0]] == bound.max() == pytest.approx(result["steps"][0]["bound"], abs=0.05)
    assert len(result["views"]["fit"]["frames"]) == len(result["steps"])


def test_steps_match_compare():
    options = {"column": "waiting", "init": {"means": [80, 60]}, "max_iter": 4}
    fit = workbench.compare("heights", FAITHFUL, methods="em-map", **options)["fits"]["em-map"]
    last = steps("heights", FAITHFUL, method="em-map", **options)["steps"][-1]
    assert last["estimate"]["means"] == pytest.approx(fit["estimate"]["means"])
    assert last["log_likelihood"] == pytest.approx(fit["log_likelihood"])


def test_row_count_equals_repeated_rows():
    options = {"init": {"rates": [1, 4]}, "max_iter": 2}
    weighted_steps = steps("poisson", {"x": [5, 0, 2, 9], "n": [2, 3, 1, 0]}, column="x", count="n", **options)["steps"]
    repeated_steps = steps("poisson", [5, 5, 0, 0, 0, 2], **options)["steps"]
    assert [step["bound"] for step in weighted_steps] == [step["bound"] for step in repeated_steps]
    assert len(weighted_steps[0]["responsibilities"]) == 4


def test_start_map_has_two_symmetric_maxima_and_a_saddle():
    plot = steps("two-coins", ROUNDS, max_iter=1)["views"]["starts"]
    ends = np.array([answer["estimate"]["probs"] for answer in plot["answers"]])[plot["owners"]]
    assert ends[5, 30] == pytest.approx([0.7968, 0.5196], abs=1e-4)  # a row holds one value of probs[1]
    assert ends[30, 5] == pytest.approx([0.5196, 0.7968], abs=1e-4)
    assert ends[9, 9] == pytest.approx([0.66, 0.66])


def test_long_table_is_truncated_in_text_but_not_in_json():
    result = steps("heights", FAITHFUL, column="waiting", max_iter=1)
    assert "The first 20 of 272 rows" in repr(result)
    assert len(result["steps"][0]["responsibilities"]) == 272


def test_underflowing_likelihood_is_displayed():
    result = steps("two-coins", [1000, 1500], trials=2000, init={"probs": [0.5, 0.7]}, max_iter=1)
    assert "8.71e-603" in repr(result)


@pytest.mark.parametrize(
    ("start", "expected_message"),
    [
        ({"means": [3, 50], "variances": [4, 0.1]}, "collapses"),
        ({"means": [3, 1e4], "variances": [4, 1]}, "no rows left"),
    ],
)
def test_degenerate_run_keeps_completed_steps(start, expected_message, tmp_path):
    result = steps("heights", [1, 2, 3, 5, 50], init=start, out=tmp_path / "run")
    assert result["status"] == "degenerate"
    assert expected_message in result["reason"]
    assert json.loads((tmp_path / "run" / "results.json").read_text(encoding="utf-8"))["steps"][-1]["bound"] is None


def test_objective_decrease_gives_failed_status(tmp_path):
    source = get_builtin_models()["poisson"].path.read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(source.replace("events / exposure", "2 * events / exposure"), encoding="utf-8")
    result = steps(tmp_path / "mine.py", [0, 1, 1, 6, 8])
    assert result["status"] == "failed"
    assert "workbench check" in result["reason"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"method": "svi"}, "em, em-map, hard-em"),
        ({"max_iter": 10**6}, "10,000"),
        ({"init": {"probs": [0, 1]}}, "--init"),
    ],
)
def test_invalid_options_are_rejected(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        steps("coins", ROUNDS, **options)
