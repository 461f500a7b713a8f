"""AIC, BIC and ICL against their definitions, and the findings that `select` draws from them."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import workbench
from workbench.results.selection import SelectionRecord
from workbench.selection.decision import Decision
from workbench.selection.findings import list_warnings
from workbench.utils.serialization import from_json_value

EXAMPLES = Path(str(files("workbench"))) / "examples"
FAITHFUL = EXAMPLES / "faithful.csv"
TITANIC = Path(__file__).parents[1] / "fixtures/titanic.csv"


@pytest.fixture(scope="module")
def faithful_selection():
    return workbench.select("heights", FAITHFUL, column="waiting", components="1-3")


def test_criteria_match_their_definitions(faithful_selection):
    x = np.loadtxt(FAITHFUL, delimiter=",", skiprows=1)[:, 1]
    for row in faithful_selection["table"]:
        estimate, parameter_count = row["estimate"], 3 * row["components"] - 1
        joint = estimate["weights"] * stats.norm.pdf(x[:, None], estimate["means"], estimate["sds"])
        deviance, responsibilities = -2 * np.log(joint.sum(1)).sum(), joint / joint.sum(1, keepdims=True)
        assert row["parameters"] == parameter_count
        assert row["aic"] == pytest.approx(deviance + 2 * parameter_count)
        assert row["bic"] == pytest.approx(deviance + parameter_count * np.log(272))
        assert row["icl"] == pytest.approx(-2 * np.log(joint.max(1)).sum() + parameter_count * np.log(272))
        assert row["smallest_component"] == pytest.approx(responsibilities.sum(0).min())
        if row["components"] > 1:
            mean_entropy = stats.entropy(responsibilities, axis=1, base=row["components"]).mean()
            assert row["entropy"] == pytest.approx(1 - mean_entropy)
        assert estimate["means"] == sorted(estimate["means"])


def test_old_faithful_has_two_components(faithful_selection):
    assert faithful_selection.best == {"aic": 2, "bic": 2, "icl": 2}
    assert faithful_selection["table"][1]["bic"] == pytest.approx(2096.0325, abs=1e-3)
    assert faithful_selection["agree"]
    assert faithful_selection.fit().score() == pytest.approx(-1034.00175, abs=1e-4)
    assert faithful_selection.fit(3).membership().shape == (272, 3)


def test_frequency_table_equals_its_expanded_observations():
    path, options = EXAMPLES / "death-notices.csv", {"components": "1-2", "criteria": "held-out", "folds": 3}
    counted = workbench.select("poisson", path, column="notices", count="days", **options)
    expanded = workbench.select("poisson", np.repeat(*np.loadtxt(path, int, delimiter=",", skiprows=1).T), **options)
    for key in ("bic", "icl", "held_out", "held_out_se"):
        assert [row[key] for row in counted["table"]] == pytest.approx([row[key] for row in expanded["table"]])
    assert counted["table"][1]["bic"] == pytest.approx(2 * 1989.94586 + 3 * np.log(1096), abs=1e-3)
    assert counted.best["bic"] == 2
    assert counted.best["icl"] == 1
    assert counted["findings"][0].startswith("The criteria disagree: ICL chooses 1 component;")
    assert any("overlap" in finding for finding in counted["findings"])
    assert any("largest number tried" in warning for warning in counted["warnings"])


@pytest.mark.parametrize(
    ("model", "data", "options", "expected_counts"),
    [
        ("heights", FAITHFUL, {"column": "waiting", "equal_variance": True}, [2, 4]),
        ("heights", FAITHFUL, {"column": "waiting", "equal_variance": True, "fix": {"variances": 36}}, [1, 3]),
        ("gaussian", FAITHFUL, {}, [5, 11]),
        ("gaussian", FAITHFUL, {"covariance": "diagonal"}, [4, 9]),
        ("gaussian", FAITHFUL, {"covariance": "tied"}, [5, 8]),
        ("regression", FAITHFUL, {"column": "waiting", "predictor": "eruptions"}, [3, 7]),
        ("latent-class", TITANIC, {"count": "Freq"}, [6, 13]),
    ],
)
def test_only_free_parameters_are_counted(model, data, options, expected_counts):
    table = workbench.select(model, data, components=[1, 2], starts=4, **options)["table"]
    assert [row["parameters"] for row in table] == expected_counts


def test_collapsed_fit_is_never_selected():
    selection = workbench.select("heights", [1.0, 1.0, 2.0, 2.0, 3.5], components="1,4")
    assert selection["table"][1]["status"] == "degenerate"
    assert selection["table"][1]["bic"] is None
    assert selection.best["bic"] == 1
    assert not selection["agree"]
    assert "nothing to compare" in selection["findings"][0]
    with pytest.raises(workbench.InputError, match="Choose from: 1"):
        selection.fit(4)
    assert selection.figures().keys() == {"criteria"}


def test_unidentifiable_component_count_gets_warning():
    selection = workbench.select("coins", {"heads": [0, 1, 2, 3] * 9}, trials=3, components="1-3")
    assert [row["identifiable"] for row in selection["table"]] == [True, True, False]
    assert any("cannot tell the parameters apart" in warning for warning in selection["warnings"])
    assert "gains nothing from 3 components" in selection["findings"][-1]


def test_likelihood_decrease_with_more_components_gets_warning(faithful_selection):
    record = from_json_value(faithful_selection.results, SelectionRecord)
    candidates, decision = record.candidates, Decision(record.selected_counts, record.plausible_counts)
    assert list_warnings(candidates, [], decision, 0.05) == []
    candidates[2].log_likelihood = candidates[1].log_likelihood - 1
    assert "3 components fit worse than 2" in list_warnings(candidates, [], decision, 0.05)[0]


def test_many_distinct_rows_use_gradient_method_and_reach_em_maximum():
    x = np.random.default_rng(0).normal(np.repeat([0, 4], 3000))
    selection = workbench.select("heights", x, components="1-2", starts=2)
    em_fit = workbench.compare("heights", x, methods="em", starts=2)["fits"]["em"]
    assert selection["method"] == "mle"
    assert selection["table"][1]["log_likelihood"] == pytest.approx(em_fit["log_likelihood"], abs=1e-5)


def test_selection_succeeds_with_very_large_criterion_values():
    table = {"x": [0, 1, 2, 9], "n": [1e11, 2e11, 1e11, 1e10]}
    assert workbench.select("poisson", table, count="n", components="1-2").best["bic"] == 2
