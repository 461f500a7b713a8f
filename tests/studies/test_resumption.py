"""A resumed study refits a few saved replicates, and pools them only if they are reproduced."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.study_designs import SEPARATED_TRUTH, build_design, drop_timings
from support.study_processes import read_files

import workbench
from workbench.studies.outcomes import SCORE_NAMES, STATISTIC_NAMES, FitRecord
from workbench.studies.refit_comparison import RefitPair, describe_shift

MODEL_SOURCE = """
import os
import pyro
import pyro.distributions as dist

def model(data, components):
    weights = pyro.sample("weights", dist.Dirichlet(data["x"].new_full((components,), 2.0)))
    with pyro.plate("components", components):
        means = pyro.sample("means", dist.Normal(170.0, float(os.environ["PRIOR_SCALE"])))
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(means[z], float(os.environ["NOISE_SCALE"])), obs=data["x"])
"""
# `generator` is not seeded by the study. Its seed is in the environment, so that the tests are repeatable.
COMPETITOR_SOURCE = """
import os, pathlib
import numpy as np

generator = np.random.default_rng(int(os.environ["RUN_NUMBER"]))

def fit(data):
    with open("calls.txt", "a") as log:
        log.write(".")
    offset = eval(pathlib.Path("offset.txt").read_text())
    halves = np.array_split(np.sort(data["x"]), 2)
    return {"weights": [0.5, 0.5], "means": [h.mean() + offset for h in halves], "variances": [h.var() for h in halves]}
"""
COMPETITOR_DESIGN = build_design(competitor={"mine": {"fit": "mine.py:fit"}})


@pytest.fixture(autouse=True)
def _create_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("workbench.reporting.output.write_report", lambda *arguments: None)
    monkeypatch.setattr("workbench.studies.resumption.MAX_REFIT_COUNT", 30)
    for name, value in {"PRIOR_SCALE": "30", "NOISE_SCALE": "2", "RUN_NUMBER": "0"}.items():
        monkeypatch.setenv(name, value)
    Path("model.py").write_text(MODEL_SOURCE)
    Path("mine.py").write_text(COMPETITOR_SOURCE)


def run_study(replicate_count, offset="0", design=COMPETITOR_DESIGN):
    """Return the table of replicates. `offset` is the expression that the competitor adds to its means."""
    Path("offset.txt").write_text(offset)
    Path("calls.txt").write_text("")
    os.environ["RUN_NUMBER"] = str(int(os.environ["RUN_NUMBER"]) + 1)
    return drop_timings(workbench.study(design, replicates=replicate_count, workers=1, out="run").replicates)


def assert_refused(expected_message, *arguments, **keywords):
    files = read_files("run")
    with pytest.raises(workbench.InputError, match=expected_message):
        run_study(*arguments, **keywords)
    assert read_files("run") == files


def select_replicates(table, replicate_count):
    return table[table.replicate <= replicate_count].reset_index(drop=True)


@pytest.mark.parametrize(
    ("offset", "expected_message"),
    [
        ("1e-4", r"replicate 1 of mine in scenario 'a' with 60 rows, the estimate of means\[0\] was 1\d\d"),
        ("1 / 0", r"the status was converged and is now failed \(mine.py, line 10.*ZeroDivisionError"),
    ],
)
@pytest.mark.parametrize("replicate_count", [5, 8])
def test_changed_data_file_is_refused_until_it_is_restored(offset, expected_message, replicate_count):
    table = run_study(5)
    assert_refused(expected_message, replicate_count, offset)
    pd.testing.assert_frame_equal(select_replicates(run_study(8), 5), table, check_exact=True)
    assert len(Path("calls.txt").read_text()) == 3 + 3  # the refits and the new replicates


def test_change_during_an_earlier_run_is_detected():
    run_study(6, "0 if os.path.getsize('calls.txt') < 5 else 1")
    assert_refused("replicate 6 of mine", 8)


@pytest.mark.parametrize(
    ("variable", "overrides", "expected_message"),
    [
        ("PRIOR_SCALE", {"model": "model.py", "methods": ["map"]}, "of map .* the estimate of"),
        ("NOISE_SCALE", {"simulate": {"model": "model.py"}}, "of em .* the simulated data differs"),
    ],
)
def test_changed_input_of_a_model_is_refused(monkeypatch, variable, overrides, expected_message):
    design = build_design({"weights": [0.5, 0.5], "means": [160, 180]}, starts=2, **overrides)
    run_study(1, design=design)
    monkeypatch.setenv(variable, "3")
    assert_refused(expected_message, 2, design=design)


def test_built_in_methods_are_reproduced_silently(capsys):
    design = build_design(methods=["em", "em-map", "map", "svi", "mcmc"], starts=2, draws=100)
    table = run_study(1, design=design)
    pd.testing.assert_frame_equal(run_study(1, design=design), table, check_exact=True)
    assert "repeatable" not in capsys.readouterr().err


def test_slow_method_is_refitted_once(monkeypatch):
    run_study(6)
    for name in ("MAX_OPTIONAL_SECONDS", "MAX_OPTIONAL_FRACTION"):
        monkeypatch.setattr(f"workbench.studies.resumption.{name}", 0)
    run_study(6)
    assert Path("calls.txt").read_text() == "."


@pytest.mark.parametrize(
    "noise", ["generator.normal()", "int(generator.integers(2))", "generator.normal() / int(generator.integers(2))"]
)
def test_random_competitor_resumes_with_its_saved_fits(noise, capsys):
    table = run_study(10, noise)
    pd.testing.assert_frame_equal(select_replicates(run_study(11, noise), 10), table, check_exact=True)
    assert "not repeatable exactly" in capsys.readouterr().err


def test_shift_of_a_random_competitor_is_refused():
    run_study(10, "generator.normal(0, 0.1)")
    assert_refused(r"in 10 replicates of mine .* means\[0\] was .* on average", 11, "generator.normal(1, 0.1)")


def test_random_fits_too_few_to_test_are_replaced():
    run_study(3, "generator.normal()")
    table = run_study(4, "generator.normal(100)")
    assert (table.query("method == 'mine' and parameter == 'means[0]'").estimate > 200).all()


def test_exceptions_that_no_longer_occur_are_refitted(capsys):
    assert (run_study(6, "1 / (os.path.getsize('calls.txt') < 5) * 0").status == "failed").any()
    table = run_study(6)
    assert "Repeating 2 saved fits of mine" in capsys.readouterr().err
    expected_table = workbench.study(COMPETITOR_DESIGN, replicates=6, workers=1).replicates
    pd.testing.assert_frame_equal(table, drop_timings(expected_table), check_exact=True)


def test_rounding_of_another_processor_is_accepted_but_a_shift_is_not():
    rounding_error = "1e-6 * np.sin(1e6 * data['x'][0])"
    run_study(10)
    assert_refused("replicate 1 of mine", 10, rounding_error)
    with closing(sqlite3.connect("run/progress.sqlite")) as connection, connection:
        connection.execute("UPDATE fits SET platform_id = platform_id + 1")
    run_study(10, rounding_error)
    assert_refused("on average", 10, "1")


@pytest.mark.parametrize(("shift", "min_count", "max_count"), [(0, 0, 2), (2, 290, 300)])
def test_shift_test_has_its_level_and_power(shift, min_count, max_count):
    generator, names = np.random.default_rng(0), list(SEPARATED_TRUTH)
    size = len(SCORE_NAMES) + len(STATISTIC_NAMES) * len(names)

    def create_record(mean):
        return FitRecord(0, 0, "converged", None, None, generator.normal(mean, size=size).tobytes())

    samples = ([RefitPair(create_record(0), create_record(shift)) for _ in range(20)] for _ in range(300))
    assert min_count <= sum(describe_shift(pairs, names, 1) is not None for pairs in samples) <= max_count
