"""Findings and warnings for different optima, boundary estimates, tiny components and labels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import workbench
from workbench.cli import main
from workbench.results.comparison import ComparisonRecord
from workbench.utils.serialization import from_json_value, to_json_value

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_different_optimum_is_not_reported_as_prior_effect():
    result = workbench.compare("heights", FIXTURES / "galaxies.csv", components=5, methods="em,em-map")
    text, fits = " ".join(result["findings"]), result["fits"]
    assert "prior moves" not in text
    assert "another optimum" in text
    assert fits["em-map"]["log_likelihood"] > fits["em"]["log_likelihood"]
    assert "above that of the selected maximum" in text


def test_finding_fields_equal_those_parsed_from_sentences():
    data = {"heads": [0, 0, 0, 0, 9, 8, 7, None], "trials": [20] * 8, "coin": list("aaaabbbb")}
    results = workbench.compare("coins", data, methods="em,mle,map,hard-em", labels="coin").results
    findings = from_json_value(results, ComparisonRecord).list_findings()
    assert [finding.text for finding in findings] == results["findings"] + results["warnings"]
    assert {(finding.severity, finding.methods) for finding in findings} >= {
        ("good", ("em", "mle")),
        ("good", ("map",)),
        ("note", ()),
        ("warning", ("em", "mle")),
        ("warning", ()),
    }
    parsed_findings = from_json_value(results | {"finding_details": None}, ComparisonRecord).list_findings()
    assert to_json_value(parsed_findings) == results["finding_details"]


def test_record_preserves_every_key_of_a_released_file():
    results = json.loads((FIXTURES / "run-format-1" / "results.json").read_text())
    assert to_json_value(from_json_value(results, ComparisonRecord)) == results


def test_warning_names_rows_of_outlier_component():
    heights = np.r_[np.random.default_rng(0).normal(170, 8, 200), -850, 1.72]
    assert "mainly -850, 1.72 (rows 201, 202)" in str(workbench.compare("heights", heights, methods="em")["warnings"])


def test_log_posterior_is_omitted_on_boundary():
    fits = workbench.compare("coins", [0, 0, 0, 0, 9, 8, 7], trials=20, methods="em,em-map")["fits"]
    assert fits["em"]["estimate"]["probs"][0] < 1e-6
    assert fits["em"]["log_posterior"] is None
    assert fits["em-map"]["log_posterior"] < 0


def test_accuracy_is_reported_with_its_upper_bound():
    result = workbench.compare("poisson", [0, 1, 2, 1, 20, 22, 19, 25], labels=list("aabbccdd"), methods="em")
    assert "classify 50.0% of the rows correctly; with more labels than components, no fit could pass 50.0%" in str(
        result["findings"]
    )


def test_count_and_trials_accept_arrays_and_frequency_table_is_rejected_as_data():
    def fit_em(*arguments, **options):
        return workbench.compare(*arguments, methods="em", **options)["fits"]["em"]["estimate"]

    events = pd.Series([0, 1, 1, 2, 2, 2, 9, 11, 11, 14])
    frequencies = events.value_counts()
    with pytest.raises(workbench.InputError, match="frequency table"):
        fit_em("poisson", frequencies)
    assert fit_em("poisson", frequencies.index, count=frequencies) == fit_em("poisson", events.rename("count")[::-1])
    rounds = {"heads": [1, 2, 17, 30], "trials": [10, 12, 20, 33]}
    assert fit_em("coins", rounds["heads"], trials=np.array(rounds["trials"])) == fit_em("coins", rounds)


def test_predict_command_simulates_given_trial_count(tmp_path, capsys):
    workbench.compare("coins", [1, 2, 8, 9], trials=10, methods="em", out=tmp_path / "run")
    assert main(["predict", str(tmp_path / "run"), "--simulate", "3", "--trials", "100"]) == 0
    assert capsys.readouterr().out.count(",100") == 3
