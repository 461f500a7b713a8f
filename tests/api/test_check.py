"""`check` with faulty code, the user's data and invalid options, as a function, a command and an assertion."""

import json

import numpy as np
import pytest
from support.em_updates import COINS, HEIGHTS, NORMALIZATION, apply_edit, compile_step, get_mistake_source

from workbench import InputError, check
from workbench.cli import main
from workbench.testing import assert_em_step

HEIGHTS_DATA = np.random.default_rng(0).normal([164, 177], [6, 7], (60, 2)).ravel().round()


def write_update(directory, source):
    """Write `source` to mine.py, and return the value of --update."""
    (directory / "mine.py").write_text(source)
    return f"{directory / 'mine.py'}:step"


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('data["heads"]', 'data["h"]', "mine.py, line 5: step() raised KeyError: 'h'. Here params has weights (2,)"),
        ("n = r.sum(0)", "raise SystemExit(3)", "line 9: step() raised SystemExit"),
        ("probs=probs", "probs=np.sqrt(-probs)", "returned NaN for probs. It begins in mine.py, line 17"),
        ("probs=probs", "p=probs", "without 'probs'"),
        ("probs=probs", "probs=probs[:, None]", "probs with shape (2, 1), where (2,) is needed"),
        ("probs=probs", "probs=['a', 'b']", "not an array of real numbers"),
        ("dict(weights=weights, probs=probs)", "weights, probs", "returned a tuple"),
        ("return dict", "dict", "returned None"),
        ("probs=probs", "probs=probs + 1", "leaves the parameter space: probs must lie in the range 0 to 1"),
        ("weights=weights", "weights=2 * weights", "weights must sum to 1, but they sum to 2"),
        ("n = r.sum(0)", "n = r.sum(0); w *= 2", "line 9: step() changes its argument params['weights']"),
        ("return dict", "data['heads'] = 0; return dict", "line 17: step() changes its argument data['heads']"),
    ],
)
def test_faulty_code_gives_a_code_finding(tmp_path, old, new, expected_message):
    result = check("coins", update=write_update(tmp_path, apply_edit("coins", old, new)))
    assert (result.verdict, result["findings"][0]["step"]) == ("wrong", "code")
    assert expected_message in result["findings"][0]["message"]
    assert "Your code" in repr(result)
    json.dumps(result.results, allow_nan=False)


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("def step(:\n", "line 1: loading the file raised SyntaxError"),
        ("def update(params, data): pass\n", r"no function step\(\). It defines: update"),
        ("def step(x): pass\n", r"must take \(params, data\)"),
    ],
)
def test_uncallable_update_is_an_input_error(tmp_path, source, expected_message):
    with pytest.raises(InputError, match=expected_message):
        check("coins", update=write_update(tmp_path, source))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"update": "mine.py"}, "FILE.py:FUNCTION"),
        ({"update": "absent.py:step"}, "no file absent.py"),
        ({"objective": "mode"}, "mle or map"),
        ({"column": "x"}, "goes with your own data"),
        ({"fix": {"means": [1, 2, 3]}}, "needs 2 values"),
        ({"data": [1.0, 2.0], "components": 3}, "no exact step"),
    ],
)
def test_invalid_options_are_rejected(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        check("heights", **options)


def test_user_data_with_equal_trials_gets_a_note():
    step = compile_step(get_mistake_source("mean of proportions"))
    result = check("coins", [5, 9, 8, 4, 7], trials=10, update=step)
    assert result.verdict == "exact"
    assert "same trials" in result["notes"][-1]
    assert check("coins", {"heads": [5, 9, 8, 1], "trials": [10, 10, 12, 4]}, update=step).verdict == "wrong"


def test_counts_are_expanded_and_user_start_is_first():
    calls, exact_step = [], compile_step(COINS)

    def step(params, data):
        calls.append((params["probs"].tolist(), len(data["heads"])))
        return exact_step(params, data)

    table = {"heads": [1, 4, 2], "n": [3, 2, 0]}
    assert check("coins", table, column="heads", count="n", trials=5, init={"probs": [0.2, 0.7]}, update=step)
    assert calls[0] == ([0.2, 0.7], 5)


def test_small_error_on_large_data_has_a_short_counterexample():
    heights = np.random.default_rng(1).normal(170, 9, 50_000)
    result = check("heights", heights, update=compile_step(get_mistake_source("n - 1 for n")))
    assert (result.verdict, result.faulty) == ("wrong", ["variances"])
    assert len(example_rows := result["counterexample"]["data"]["x"]) < 10
    assert np.isin(example_rows, heights).all()
    assert "2,000 of your 50,000 rows" in result["notes"][-1]


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e7)])
def test_verdict_is_invariant_to_data_units(scale, offset):
    data = HEIGHTS_DATA * scale + offset
    biased_source = apply_edit("heights", "** 2).sum(0) / n", "** 2).sum(0) / n * 1.001")
    assert check("heights", data, update=compile_step(HEIGHTS)).verdict == "exact"
    assert check("heights", data, update=compile_step(biased_source)).verdict == "wrong"


def test_wrong_e_step_is_not_ascending_on_separated_data():
    data = np.r_[HEIGHTS_DATA[:10], HEIGHTS_DATA[:6] + 200]
    assert check("heights", data, update=compile_step(get_mistake_source("heights without weights"))).verdict == "wrong"


def test_map_update_may_compute_default_prior():
    exact_step = compile_step(HEIGHTS)

    def step(params, data):
        x = data["x"]
        prior = {"concentration": 2, "dof": 3, "shrinkage": 0.01, "centre": x.mean(), "scale": x.var(ddof=1) / 4}
        return exact_step(params, data, prior)

    assert check("heights", update=step, objective="map", components=2).verdict == "exact"
    assert check("heights", HEIGHTS_DATA, update=step, objective="map").verdict == "exact"


def test_shared_parameter_may_be_returned_once_or_per_component():
    for expression in ("pooled", "np.full(len(n), pooled)"):
        replacement = f"    pooled = variances @ weights; variances = {expression}\n    return"
        step = compile_step(apply_edit("heights", "    return", replacement))
        assert check("heights", update=step, equal_variance=True, components=2).verdict == "exact"
    assert check("heights", update=compile_step(HEIGHTS), equal_variance=True)["findings"][0]["slip"] == "not-shared"


def test_fixed_parameter_must_not_change():
    assert check("two-coins", update=compile_step(COINS)).faulty == ["weights"]
    assert check("two-coins", update=compile_step(apply_edit("coins", "weights=weights, ", ""))).verdict == "exact"


def test_command_sets_exit_status_and_writes_only_with_out(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printing_update = write_update(tmp_path, apply_edit("coins", NORMALIZATION, f"{NORMALIZATION}; print(r)"))
    assert main(["check", "coins", "--update", printing_update, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "exact"
    assert main(["check", "coins", "--update", write_update(tmp_path, get_mistake_source("heads over tails"))]) == 1
    output = capsys.readouterr().out
    assert "M-step, probs: it is the odds" in output
    assert "probs[0]" in output
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]
    assert main(["check", "coins", "--update", "mine.py:step", "--out", "run"]) == 1
    assert "odds" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_assert_em_step_fails_with_diagnosis():
    damped_step = compile_step(apply_edit("coins", "probs=probs", "probs=(p + probs) / 2"))
    with pytest.raises(AssertionError, match="damped step"):
        assert_em_step("coins", damped_step, components=2)
    assert assert_em_step("coins", damped_step, allow_ascending=True, components=2).faulty == ["probs"]
