"""`check` on realistic mistakes, and on correct updates that are written in different ways."""

import numpy as np
import pytest
from scipy import stats
from support.em_updates import (
    ASCENDING_UPDATES,
    EXACT_UPDATES,
    HEIGHTS,
    MISTAKES,
    apply_edit,
    compile_step,
    get_mistake_source,
)

from workbench import check


def check_edited_update(model, objective, old, new):
    return check(model, update=compile_step(apply_edit(model, old, new)), objective=objective, components=2)


def list_step_patterns(result):
    return [finding["slip"] for finding in result["findings"] if finding["step"] != "code"]


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake_is_detected_and_located(name):
    *edit, faulty_names, location, pattern = MISTAKES[name]
    result = check_edited_update(*edit)
    assert (result.verdict, result.faulty, result["blame"]) == ("wrong", faulty_names.split(), location)
    assert list_step_patterns(result)[0] == pattern
    assert not result
    assert f"{result['counterexample']['rows']} rows" in repr(result)


@pytest.mark.parametrize("name", EXACT_UPDATES)
def test_equivalent_update_is_exact(name, capsys):
    result = check_edited_update(*EXACT_UPDATES[name])
    assert (result.verdict, result.faulty, result["counterexample"]) == ("exact", [], None)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("name", ASCENDING_UPDATES)
def test_monotone_variant_is_ascending(name):
    *edit, faulty_names, pattern = ASCENDING_UPDATES[name]
    result = check_edited_update(*edit)
    assert (result.verdict, result.faulty) == ("ascending", faulty_names.split())
    assert result["findings"][0]["slip"] == pattern


def test_counterexample_and_objective_decrease_are_reproducible():
    source = get_mistake_source("mean over all rows")
    result = check("heights", update=compile_step(source), components=2)
    example = result["counterexample"]
    start, data = ({name: np.array(value) for name, value in example[key].items()} for key in ("start", "data"))
    assert example["rows"] < 10
    for key, step_source in (("right", HEIGHTS), ("yours", source)):
        for name, value in compile_step(step_source)(start, data).items():
            assert example[key][name] == pytest.approx(value, rel=1e-9)

    def compute_log_likelihood(parameters):
        densities = stats.norm.pdf(data["x"][:, None], parameters["means"], np.sqrt(parameters["variances"]))
        return np.log(densities @ parameters["weights"]).sum()

    expected_values = [compute_log_likelihood(start), compute_log_likelihood(example["yours"])]
    assert result["objection"]["heights"] == pytest.approx(expected_values)
    assert [finding["slip"] for finding in result["findings"]] == ["wrong-count", "follows"]


def test_mistakes_in_both_steps_are_both_located():
    source = get_mistake_source("heights without weights").replace("** 2).sum(0) / n", "** 2).sum(0) / (n - 1)")
    result = check("heights", update=compile_step(source))
    assert result["blame"] == "both"
    assert list_step_patterns(result) == ["missing-weight", "n-minus-1"]


def test_update_limited_to_two_components_gets_a_note():
    step = compile_step(apply_edit("coins", *EXACT_UPDATES["two coins only, as tuples"][2:]))
    assert "two components only" in check("coins", update=step)["notes"][0]
    assert check("coins", update=step, components=3).verdict == "wrong"
