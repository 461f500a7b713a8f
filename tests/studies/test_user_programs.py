"""Studies of plain Pyro programs: from a file, as a callable, and on other processes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.study_designs import build_design, drop_timings, find_row
from support.study_processes import TIMEOUT_SECONDS
from support.study_programs import PLAIN_TRUTH, PROGRAMS_SOURCE, define_programs

import workbench
from workbench.catalog.methods import METHODS
from workbench.modeling.isolation import isolate_global_state
from workbench.studies.plan import Plan

# The competitor holds the main process back until a worker has run a task.
SCRIPT_SOURCE = f"""{PROGRAMS_SOURCE}
import os, pathlib, time, workbench

def fit(data, parent_pid=int(os.environ.setdefault("PARENT_PID", str(os.getpid())))):
    if os.getpid() != parent_pid:
        pathlib.Path("worker-ran").touch()
    while not pathlib.Path("worker-ran").exists():
        time.sleep(0.05)
    return {PLAIN_TRUTH}

scenario = workbench.Scenario("a", 60, {PLAIN_TRUTH}, simulate={{"model": plain}}, starts=2)
study = workbench.Study(plain, [scenario], ["mle"], 3, 1, 200, competitors={{"wait": {{"fit": fit}}}})
workbench.study(study, workers=2).replicates.query("method == 'mle'").to_csv("table.csv", index=False)
"""


@pytest.fixture(autouse=True)
def _create_programs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("workbench.reporting.output.write_report", lambda *arguments: None)
    Path("programs.py").write_text(PROGRAMS_SOURCE)


def run_mle(model, truth=PLAIN_TRUTH, replicates=3, out=None, **overrides):
    design = build_design(truth, model, ["mle"], replicates, starts=2, **overrides)
    return workbench.study(design, workers=1, out=out)


def list_method_names(design):
    with isolate_global_state():
        return [competitor.name for competitor in Plan(workbench.Study.from_table(design)).competitors]


def test_function_is_found_relative_to_the_study_file(monkeypatch):
    Path("s.toml").write_text(
        'model = "programs.py:plain"\nmethods = ["mle"]\nreplicates = 3\nstarts = 2\n'
        "[[scenario]]\nrows = 100\ntruth = { weights = [0.3, 0.7], means = [-6, 6] }"
    )
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    result = workbench.study("../s.toml", workers=1)
    table = result.replicates.pivot(index="replicate", columns="parameter", values=["estimate", "std_error"])
    # The groups do not overlap, so a mean's standard error is 1 / sqrt(the size of its group).
    expected_errors = (100 * table["estimate", "weights[0]"]) ** -0.5
    assert table["std_error", "means[0]"].to_numpy() == pytest.approx(expected_errors.to_numpy(), rel=1e-4)
    assert table["estimate", "means[0]"].to_numpy() == pytest.approx(-6, abs=0.8)
    assert (result["model"], set(result["files"])) == ("programs.py:plain", {"programs.py", "programs.py:plain"})


def test_callable_of_a_script_gives_the_numbers_of_its_file_on_workers():
    Path("script.py").write_text(SCRIPT_SOURCE)
    subprocess.run([sys.executable, "script.py"], check=True, timeout=TIMEOUT_SECONDS)
    actual, expected = (
        table[["estimate", "std_error", "held_out"]]
        for table in (pd.read_csv("table.csv"), run_mle("programs.py:plain").replicates)
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("is_simulator", [False, True])
def test_callable_resumes_until_a_value_that_it_uses_changes(is_simulator):
    def run_study(replicate_count, source=PROGRAMS_SOURCE):
        program = define_programs(source)["plain"]
        overrides = {"simulate": {"model": program}} if is_simulator else {}
        model = "programs.py:plain" if is_simulator else program
        return drop_timings(run_mle(model, replicates=replicate_count, out="run", **overrides).replicates)

    table = run_study(1)
    pd.testing.assert_frame_equal(run_study(2).head(len(table)), table)
    with pytest.raises(workbench.InputError, match=f"differs in its {'scenarios' if is_simulator else 'code'}"):
        run_study(2, PROGRAMS_SOURCE.replace("SCALE = 1.0", "SCALE = 2.0"))


def test_program_simulates_for_a_model_with_another_column_name():
    design = build_design(PLAIN_TRUTH, replicates=3, rows=400, simulate={"model": "programs.py:plain"})
    row = find_row(workbench.study(design, workers=1)["summary"], parameter="variances[1]")
    assert row["mean"] == pytest.approx(1, abs=0.2)


def step_plain(weights, means, values):
    joint = weights * np.exp(-0.5 * (values[:, None] - means) ** 2)
    responsibilities = joint / joint.sum(1, keepdims=True)
    return {"weights": responsibilities.mean(0), "means": values @ responsibilities / responsibilities.sum(0)}


def test_stock_methods_and_a_named_step_match_their_partners():
    methods, competitor = ["mle", "map", "pyro-map", "svi", "pyro-svi"], {"update": {"update": step_plain}}
    design = build_design(PLAIN_TRUTH, "programs.py:plain", methods, 1, starts=2, competitor=competitor)
    table = workbench.study(design, workers=1).replicates
    assert set(table.status) == {"converged"}
    estimates = table.pivot(index="parameter", columns="method", values="estimate")
    for method, partner, tolerance in (("update", "mle", 1e-5), ("pyro-map", "map", 0.01), ("pyro-svi", "svi", 0.05)):
        assert estimates[method].to_numpy() == pytest.approx(estimates[partner].to_numpy(), abs=tolerance)


def test_step_with_an_unknown_name_is_rejected_before_any_fit():
    with pytest.raises(workbench.InputError, match=r"Competitor 'mine'.*asks for 'mu'"):
        run_mle("programs.py:plain", competitor={"mine": {"update": lambda weights, mu, values: None}})


def test_program_with_a_factor_needs_another_to_simulate():
    with pytest.raises(workbench.InputError, match=r"pyro\.factor.*simulate = "):
        run_mle("programs.py:with_factor")
    result = run_mle("programs.py:with_factor", replicates=1, simulate={"model": "programs.py:plain"})
    expected_estimates = run_mle("programs.py:plain", replicates=1).replicates.estimate.to_numpy()
    assert result.replicates.estimate.to_numpy() == pytest.approx(expected_estimates, rel=1e-6)


def test_scalar_predictor_and_component_setting_follow_from_the_program():
    result = run_mle("programs.py:lines", {"weights": [0.3, 0.3, 0.4], "slopes": [-3, 0, 3]}, 1, rows=200)
    assert find_row(result["summary"], parameter="slopes[2]")["mean"] == pytest.approx(3, abs=0.1)


def test_program_without_components_rejects_another_count():
    with pytest.raises(workbench.InputError, match=r"plain\(\) always has 2 component"):
        run_mle("programs.py:plain", components=3)


def test_all_means_every_method_that_applies():
    competitor = {"one-start": {"method": "mle", "starts": 1}}
    assert list_method_names(build_design(methods=["all"], competitor=competitor)) == [*METHODS, "one-start"]
    pyro_names = [name for name, spec in METHODS.items() if not spec.is_hand_written]
    assert list_method_names(build_design(PLAIN_TRUTH, "programs.py:plain") | {"methods": "all"}) == pyro_names
    with pytest.raises(workbench.InputError, match="em cannot run"):
        workbench.study(build_design(PLAIN_TRUTH, "programs.py:plain", ["all", "em"]))


@pytest.mark.parametrize(
    ("name", "truth", "compute_estimate"),
    [
        ("pareto", {"alpha": 3}, lambda data: {"alpha": 1 / np.log(data["x"] / 10).mean()}),
        ("exposure", {"rate": 3}, lambda data: {"rate": data["counts"].sum() / data["years"].sum()}),
        ("count_vectors", {"rates": [2, 5, 9]}, lambda data: {"rates": data["counts"].mean(0)}),
    ],
)
def test_program_with_a_restricted_support_gives_its_closed_form(name, truth, compute_estimate):
    result = run_mle(f"programs.py:{name}", truth, 2, rows=400, competitor={"formula": {"fit": compute_estimate}})
    table = result.replicates.pivot(index=["replicate", "parameter", "truth"], columns="method", values="estimate")
    assert table["mle"].to_numpy() == pytest.approx(table["formula"].to_numpy(), rel=1e-5)
    assert table["mle"].to_numpy() == pytest.approx(table.index.get_level_values("truth").to_numpy(), rel=0.2)


def test_posterior_methods_are_left_out_without_a_prior():
    design = build_design({"alpha": 3}, "programs.py:pareto")
    assert list_method_names(design | {"methods": None}) == ["mle", "map"]
    with pytest.raises(workbench.InputError, match=r"mcmc cannot run: pyro\.param gives alpha no prior"):
        workbench.study(design | {"methods": ["mcmc"]})


def test_error_of_an_angle_is_the_shortest_arc():
    def fit_with_errors(data):
        estimate = {"weights": [0.5, 0.5], "locs": [-np.pi + 0.01, 0]}
        return {"estimate": estimate, "std_error": {"locs": [0.1, 0.1]}}

    truth = {"weights": [0.5, 0.5], "locs": [np.pi - 1e-3, 0]}
    design = build_design(truth, "programs.py:angles", ["mle", "svi"], 3, starts=2)
    result = workbench.study(design | {"competitor": {"mine": {"fit": fit_with_errors}}}, workers=1)
    table = result.replicates.query("parameter == 'locs[0]'")
    assert (table.estimate > np.pi).any()
    assert table[["estimate", "lower", "upper"]].to_numpy() == pytest.approx(np.pi, abs=0.3)
    row = find_row(result["summary"], method="mine", parameter="locs[0]")
    assert (row["bias"], row["coverage"]) == (pytest.approx(0.011), 1)
